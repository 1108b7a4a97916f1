//! Package caches. Each workspace has its own, which persist between commands. Cargo's starts with
//! links to the crates that the user has downloaded, so that a project which builds for them builds
//! here without a network.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::Mutex;

use super::Site;
use super::layout::System;
use super::pre_commit::Hooks;
use crate::executor::workspace::{Cache, changed_at};
use crate::home::private_folder;

/// For each workspace's cache, the state of the user's crates and hooks when they were last lent.
#[derive(Default)]
pub struct Lent(Mutex<HashMap<PathBuf, [Vec<SystemTime>; 2]>>);

/// What is lent from cargo's home: by link what never changes, and by copy what cargo rewrites.
const LINKED: &[&str] = &["registry/cache/*/*", "registry/src/*/*", "git/checkouts/*/*"];
const COPIED: &[&str] = &["registry/index/*/config.json", "registry/index/*/.cache/**/*", "git/db/**/*"];

/// A cache is reached under this name in the workspace's state, since at the overlay level its usual
/// path belongs to the workspace's own.
pub fn lent_paths(state: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(state.join("lent")).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Lent {
    pub fn forget(&self, state: &Path) {
        self.0.lock().remove(state);
    }

    pub fn refresh(&self, site: &Site, system: &System) -> io::Result<()> {
        let cargo = system.variable("CARGO_HOME").map_or_else(|| system.user_home.join(".cargo"), PathBuf::from);
        let hooks = Hooks::of(site.workspace, &system.user_home);
        let stamps = [if has_crate(site.workspace) { stamps(&cargo) } else { Vec::new() }, hooks.stamps()];
        let mut lent = self.0.lock();
        if lent.get(&site.state) == Some(&stamps) && site.state.exists() {
            return Ok(());
        }
        private_folder(&site.state.join("cache"))?;
        // Commands write here, so it is changed as a workspace is: never through a link.
        let cache = Cache::open(&site.state.join("cache"))?;
        site.policy.sandbox().caches.iter().try_for_each(|name| cache.make_folders(Path::new(name)))?;
        private_folder(&site.state.join("lent"))?;
        let [has_crates, has_hooks] = stamps.each_ref().map(|stamps| !stamps.is_empty());
        if has_crates {
            lend(&cargo, &site.state, &cache)?;
        }
        if has_hooks {
            hooks.lend(&site.state.join("lent"), &cache)?;
        }
        lent.insert(site.state.clone(), stamps);
        Ok(())
    }
}

fn has_crate(workspace: &Path) -> bool {
    let folders = || {
        fs::read_dir(workspace)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    };
    workspace.join("Cargo.toml").exists() || folders().take(64).any(|folder| folder.path().join("Cargo.toml").exists())
}

fn matches(cargo: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(&cargo.to_string_lossy())))
        .into_iter()
        .flatten()
        .flatten()
}

fn stamps(cargo: &Path) -> Vec<SystemTime> {
    let folders = ["registry/cache/*", "registry/src/*", "git/checkouts/*"]
        .into_iter()
        .flat_map(|pattern| matches(cargo, pattern));
    folders.filter_map(|folder| Some(changed_at(&folder.metadata().ok()?))).collect()
}

fn lend(cargo: &Path, state: &Path, cache: &Cache) -> io::Result<()> {
    for path in ["registry", "git"].map(|name| state.join("lent").join(name)) {
        let _ = fs::remove_file(&path);
        std::os::unix::fs::symlink(cargo.join(path.file_name().unwrap_or_default()), &path)?;
    }
    for (pattern, is_linked) in
        LINKED.iter().map(|pattern| (pattern, true)).chain(COPIED.iter().map(|pattern| (pattern, false)))
    {
        for source in matches(cargo, pattern) {
            let Ok(name) = source.strip_prefix(cargo) else { continue };
            let own = Path::new(".cargo").join(name);
            let is_older = |ours: fs::Metadata| {
                !is_linked && ours.modified().ok() < source.metadata().and_then(|theirs| theirs.modified()).ok()
            };
            // A clone's configuration can hold the address that it came from, token and all.
            if !cache.metadata(&own)?.is_none_or(is_older)
                || !(is_linked || source.is_file())
                || source.ends_with("config")
                || source.ends_with("FETCH_HEAD")
            {
                continue;
            }
            cache.make_folders(own.parent().unwrap_or(&own))?;
            if is_linked {
                cache.put_link(&own, &state.join("lent").join(name))?
            } else {
                cache.put_copy(&own, &source)?
            }
        }
    }
    Ok(())
}
