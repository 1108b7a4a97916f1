//! Package caches. Each workspace has its own, which persist between commands. They start with what the person
//! has downloaded, so that a project which builds for them builds here without a network. The person's are
//! never written, and a command whose caches have not changed pays only for a look at a few folders.

mod lend;
mod place;
mod poetry;
mod pre_commit;
mod projects;
mod watched;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use lend::Request;
pub use place::Places;
use projects::Projects;
use watched::Watched;

use super::Site;
use super::layout::System;
use super::protocol::Stage;
use super::relocate::Relocation;
use crate::call::Digest;
use crate::executor::workspace::{Cache, FolderId};
use crate::home::private_folder;
use crate::policy::StoreLayout;

/// In a workspace's state. The second holds a link to each folder of the person's that commands may read. A
/// cache is reached under that name, since at the overlay level its usual path belongs to the workspace's own.
const OWN_FOLDER: &str = "cache";
const LENT_FOLDER: &str = "lent";

/// By the workspace's state folder.
#[derive(Default)]
pub struct Caches(Mutex<HashMap<PathBuf, Arc<Mutex<Known>>>>);

/// What was found and lent for one workspace, under one policy.
#[derive(Default)]
struct Known {
    policy: Digest,
    folder: Option<FolderId>,
    projects: Projects,
    recorded: place::Recorded,
    /// By the store's name and the workspace's copy.
    loans: HashMap<(String, Option<PathBuf>), Loan>,
    /// The stores that each mirror's latest command could write. It could not write the folders above them.
    in_mirrors: HashMap<PathBuf, Vec<PathBuf>>,
}

struct Loan {
    request: Request,
    watched: Watched,
    /// The links through which commands read it.
    aliases: Vec<PathBuf>,
}

/// What one command is given.
#[derive(Default)]
pub struct Provided {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Paths, and the folder to mount at each.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// For the policy's derived variables.
    pub values: Vec<(String, String)>,
    /// The broker's names for the person's stores, and their own.
    aliases: Vec<(PathBuf, PathBuf)>,
}

impl Caches {
    pub fn forget(&self, state: &Path) {
        self.0.lock().remove(state);
    }

    /// Has `remove` take away every cache of a workspace that commands write.
    pub fn discard(&self, site: &Site, remove: impl Fn(&Path)) {
        let known = self.of(site);
        let mut known = known.lock();
        known.in_mirrors.values().flatten().for_each(|folder| remove(folder));
        remove(&site.state.join(OWN_FOLDER));
        *known = Known::default();
    }

    /// Makes a workspace's caches, and says which of them take the path of the person's.
    pub fn prepare(&self, site: &Site, system: &System) -> io::Result<Places> {
        let known = self.of(site);
        let mut known = known.lock();
        let folder = site.state.join(OWN_FOLDER);
        if known.policy != site.policy.digest() || known.folder.is_none() || known.folder != FolderId::at(&folder) {
            private_folder(&folder)?;
            private_folder(&site.state.join(LENT_FOLDER))?;
            // Commands write here, so it is changed as a workspace is: never through a link.
            let cache = Cache::open(&folder)?;
            for name in &site.policy.sandbox().caches {
                or_warn(cache.make_folders(Path::new(name)));
            }
            let in_mirrors = std::mem::take(&mut known.in_mirrors);
            *known = Known { policy: site.policy.digest(), folder: Some(cache.id()), in_mirrors, ..Known::default() };
        }
        let Known { projects, recorded, .. } = &mut *known;
        projects.refresh(site);
        Ok(Places::find(site, system, projects, recorded))
    }

    /// Lends what is new. At the copy level, `mirror` holds the workspace's copy at its whole path.
    pub fn provide(
        &self,
        site: &Site,
        system: &System,
        stage: &Stage,
        places: &Places,
        mirror: Option<&Path>,
    ) -> Provided {
        let known = self.of(site);
        let mut known = known.lock();
        let mut provided = Provided::default();
        for (name, store) in &site.policy.sandbox().store {
            let folder = match places.provide(name, site, stage, mirror, &mut provided) {
                Some(folder) => folder,
                None => stage.cache.join(&store.to),
            };
            let projects = known.projects.named(&store.project);
            if projects.is_empty() && !store.project.is_empty() {
                continue;
            }
            let is_other_copy = |((other, _), loan): (&(String, _), &Loan)| {
                (other == name && loan.request.folder != folder).then(|| loan.request.folder.clone())
            };
            let mut other_copies: Vec<_> = known.loans.iter().filter_map(is_other_copy).collect();
            other_copies.sort();
            let mut request = Request {
                from: store.from.iter().find_map(|path| system.expand(path)),
                alias: site.state.join(LENT_FOLDER).join("stores").join(name),
                user_home: system.user_home.clone(),
                mirror: mirror.map(Into::into),
                folder_id: FolderId::at(&folder),
                folder,
                projects,
                other_copies,
            };
            let key = (name.clone(), request.mirror.clone());
            if !known.loans.get(&key).is_some_and(|loan| loan.serves(&request)) {
                let mut watched = Watched::default();
                let lend = match store.layout {
                    Some(StoreLayout::Poetry) => poetry::lend,
                    Some(StoreLayout::PreCommit) => pre_commit::lend,
                    None => lend::lend,
                };
                let aliases = or_warn(lend(site, store, &request, &mut watched));
                request.folder_id = FolderId::at(&request.folder);
                known.loans.insert(key.clone(), Loan { request, watched, aliases });
            }
            if let Some(Loan { request, aliases, .. }) = known.loans.get(&key).filter(|loan| !loan.aliases.is_empty()) {
                provided.readable.extend_from_slice(aliases);
                provided.values.push((format!("lent.{name}"), request.alias.display().to_string()));
                provided.aliases.extend(request.from.clone().map(|from| (request.alias.clone(), from)));
            }
        }
        known.in_mirrors.extend(mirror.map(|mirror| (mirror.into(), provided.writable.clone())));
        provided
    }

    fn of(&self, site: &Site) -> Arc<Mutex<Known>> {
        self.0.lock().entry(site.state.clone()).or_default().clone()
    }
}

impl Provided {
    /// For files on their way back from the copy that `mirror` holds, which must name no folder of the broker's.
    pub fn outward(&self, stage: &Stage, system: &System, mirror: &Path) -> io::Result<Relocation> {
        let own = [
            (mirror.join(""), "/".into()),
            (stage.home.clone(), system.user_home.clone()),
            (stage.cache.clone(), system.user_home.clone()),
            (stage.tmp.clone(), "/tmp".into()),
        ];
        Relocation::outward(own.into_iter().chain(self.aliases.iter().cloned()))
    }
}

impl Loan {
    fn serves(&self, request: &Request) -> bool {
        self.request == *request && self.watched.is_current()
    }
}

/// A command can close or fill a folder of its caches. That must not keep the next from starting, and mending it.
fn or_warn<T: Default>(outcome: io::Result<T>) -> T {
    outcome.inspect_err(|error| tracing::warn!(%error, "cannot prepare a package cache")).unwrap_or_default()
}
