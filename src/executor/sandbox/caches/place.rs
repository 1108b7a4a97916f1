//! Some tools write their store's path into the project, whole or relative to it. So that the person and the
//! agent can take turns, the command's store then takes the path of the person's: mounted there at the overlay
//! level, and a folder in the mirror at the copy level. Nothing at that path outside is read or written.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::projects::{self, Projects};
use super::watched::Watched;
use super::{Provided, or_warn};
use crate::executor::sandbox::Site;
use crate::executor::sandbox::layout::System;
use crate::executor::sandbox::protocol::Stage;
use crate::executor::sandbox::relocate::Relocation;
use crate::executor::workspace::Cache;
use crate::policy::Store;

/// For each file that may record a store's path, what it said when it was last read.
#[derive(Default)]
pub struct Recorded(HashMap<PathBuf, (Watched, Option<PathBuf>)>);

/// The person's path for each store that is `in_place`, unless a command cannot be given that.
pub struct Places(BTreeMap<String, Option<PathBuf>>);

impl Places {
    pub(super) fn find(site: &Site, system: &System, projects: &Projects, recorded: &mut Recorded) -> Self {
        let mut places = BTreeMap::new();
        for (name, store) in site.policy.sandbox().store.iter().filter(|(_, store)| store.in_place) {
            let usual = store.from.iter().filter_map(|path| system.expand(path));
            let mut candidates = recorded.path(site, store, projects).into_iter().chain(usual);
            let is_apart = |path: &Path, other: &Path| !path.starts_with(other) && !other.starts_with(path);
            let place = candidates.find(|path| {
                is_free(path, site, system) && places.values().flatten().all(|taken: &PathBuf| is_apart(path, taken))
            });
            places.insert(name.clone(), place);
        }
        Self(places)
    }

    /// For files on their way into the copy that `mirror` holds.
    pub fn inward(&self, workspace: &Path, mirror: &Path) -> io::Result<Relocation> {
        let paths = self.0.values().flatten().map(PathBuf::as_path).chain([workspace]);
        Relocation::inward(paths.map(|path| (path.into(), mirrored(mirror, path))))
    }

    /// Gives a command one store, and says which folder that is. Absent if the store is not `in_place`.
    pub(super) fn provide(
        &self,
        name: &str,
        site: &Site,
        stage: &Stage,
        mirror: Option<&Path>,
        provided: &mut Provided,
    ) -> Option<PathBuf> {
        let (place, store) = self.0.get(name).zip(site.policy.sandbox().store.get(name))?;
        let mut folder = stage.cache.join(&store.to);
        let mut seen_at = folder.clone();
        match (place, mirror) {
            // The person keeps it in the project, so there it is an ordinary folder.
            (Some(place), _) if place.starts_with(site.workspace) => {
                seen_at = mirror.map_or_else(|| place.clone(), |mirror| mirrored(mirror, place));
            }
            (Some(place), Some(mirror)) if make_folder(mirror, &mirrored(mirror, place)) => {
                folder = mirrored(mirror, place);
                seen_at.clone_from(&folder);
                provided.writable.push(folder.clone());
            }
            (Some(place), None) if can_mount_at(place, stage) && make_folder(&stage.cache, &folder) => {
                seen_at.clone_from(place);
                provided.mounts.push((place.clone(), folder.clone()));
            }
            _ => {}
        }
        provided.values.push((format!("place.{name}"), seen_at.display().to_string()));
        Some(folder)
    }
}

impl Recorded {
    fn path(&mut self, site: &Site, store: &Store, projects: &Projects) -> Option<PathBuf> {
        let rule = store.recorded.as_ref()?;
        projects.named(&store.project).into_iter().find_map(|project| {
            let file = project.with_file_name(&*rule.file);
            let whole = site.workspace.join(&file);
            if !self.0.get(&whole).is_some_and(|(watched, _)| watched.is_current()) {
                let mut watched = Watched::default();
                watched.add(whole.clone());
                let text = projects::read(site.workspace, &file);
                let path = rule.path.captures(&text).and_then(|found| Some(found.get(1)?.as_str().into()));
                self.0.insert(whole.clone(), (watched, path));
            }
            self.0.get(&whole)?.1.clone()
        })
    }
}

/// An agent can write a recorded path, so it must be plain, and cover nothing else that a command is given.
fn is_free(path: &Path, site: &Site, system: &System) -> bool {
    let is_plain =
        |part| matches!(part, Component::Normal(name) if name.len() < 256 && !name.as_encoded_bytes().contains(&0));
    let home = &system.user_home;
    let rules = site.policy.sandbox();
    let in_home = rules.caches.iter().chain(&rules.settings).map(|name| home.join(name));
    let lent = site.lent.iter().map(|lent| lent.top.clone());
    let links = site.links.iter().map(|(link, _)| link.clone());
    let mut taken = in_home.chain(lent).chain(links).chain(["/proc", "/sys", "/dev"].map(PathBuf::from));
    let holds_place = |folder: &PathBuf| path.starts_with(folder) && !home.starts_with(folder);
    path.is_absolute()
        && path.as_os_str().len() < 1024
        && path.components().skip(1).all(is_plain)
        && ![home, site.workspace, &site.state, "/var/tmp".as_ref(), "/tmp".as_ref()]
            .iter()
            .any(|own| own.starts_with(path))
        && !site.private.iter().any(holds_place)
        && !taken.any(|other| other.starts_with(path) || holds_place(&other))
}

/// It must cover no toolchain. Within one, which is read-only, the folder must be there already.
fn can_mount_at(place: &Path, stage: &Stage) -> bool {
    let exists = || place.is_dir() && place.canonicalize().is_ok_and(|real| real == place);
    stage.readable.iter().all(|path| !path.starts_with(place) && (!place.starts_with(path) || exists()))
}

fn make_folder(top: &Path, folder: &Path) -> bool {
    or_warn(make_folder_within(top, folder).map(|()| true))
}

/// Follows no link that a command has left below `top`.
pub fn make_folder_within(top: &Path, folder: &Path) -> io::Result<()> {
    Cache::open(top)?.make_folders(folder.strip_prefix(top).map_err(io::Error::other)?)
}

pub fn mirrored(mirror: &Path, path: &Path) -> PathBuf {
    mirror.join(path.strip_prefix("/").unwrap_or(path))
}
