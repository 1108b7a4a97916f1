//! A command's home and temporary folder. A session's own last from one of its commands to the next, and are
//! no other session's. Commands write them, so nothing here follows a link.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;

use super::protocol::Stage;
use super::state::touch;
use super::{Level, Sandbox, Site};
use crate::call::SessionId;
use crate::executor::workspace::{Cache, open_up};
use crate::home::private_folder;
use crate::policy::{Limit, Policy};

/// Below the sandbox's folder. It is short, since a Unix socket's path must be.
pub const SESSIONS_FOLDER: &str = "s";

type Settings = Vec<(PathBuf, String)>;

/// The person's settings files, as each session's home last got them.
#[derive(Default)]
pub struct Furnished(Mutex<HashMap<PathBuf, Settings>>);

/// Holds a `home` and a `tmp`.
pub struct SessionFolder(pub PathBuf);

impl SessionFolder {
    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }
}

impl Sandbox {
    pub(super) fn folder_of(&self, session: SessionId) -> SessionFolder {
        SessionFolder(self.folder.join(SESSIONS_FOLDER).join(session.0.to_string()))
    }

    /// Makes a session's folders ready for its next command. What a command did to a settings file stays
    /// until the person changes theirs.
    pub(super) fn prepare_session(&self, folder: &SessionFolder, stage: &Stage) -> io::Result<()> {
        let mut furnished = self.furnished.0.lock();
        for own in [folder.home(), folder.tmp()] {
            open_up(&own).or_else(|_| private_folder(&own))?;
        }
        touch(&folder.0);
        let home = Cache::open(&folder.home())?;
        let known = furnished.entry(folder.0.clone()).or_default();
        if *known != stage.home_files {
            let changed = known.iter().chain(&stage.home_files);
            for (name, _) in changed.filter(|file| known.contains(file) != stage.home_files.contains(file)) {
                let _ = home.remove(name);
            }
            known.clone_from(&stage.home_files);
        }
        // A command may have closed or filled a place. It then goes without, as it chose to.
        let _ = furnish(&home, stage);
        Ok(())
    }

    /// Removes a session's home and temporary files.
    pub fn end_session(&self, session: SessionId) {
        self.remove_session_folder(&self.folder_of(session).0);
    }

    /// Most hosts never end a session, so its folders also go when no command has used them for a time.
    pub(super) fn prune_sessions(&self, policy: &Policy) {
        let longest_run = policy.seconds(Limit::CommandMaxSeconds).max(policy.seconds(Limit::JobSeconds));
        let longest = policy.days(Limit::HomeDays).max(longest_run);
        for entry in fs::read_dir(self.folder.join(SESSIONS_FOLDER)).into_iter().flatten().flatten() {
            let last_used = entry.metadata().and_then(|folder| folder.modified());
            if last_used.is_ok_and(|time| super::prune::age(time) > longest) {
                self.remove_session_folder(&entry.path());
            }
        }
    }

    fn remove_session_folder(&self, folder: &Path) {
        let mut furnished = self.furnished.0.lock();
        furnished.remove(folder);
        if folder.exists() {
            self.remove_later(folder);
        }
    }
}

/// At the overlay level: where a command finds folders that last, and those folders.
pub fn lasting_places(session: Option<&SessionFolder>, stage: &Stage, site: &Site) -> Vec<(PathBuf, PathBuf)> {
    if stage.level != Level::Overlay {
        return Vec::new();
    }
    let mut places = Vec::new();
    if let Some(folder) = session {
        places.extend([(stage.home.clone(), folder.home()), (stage.tmp.clone(), folder.tmp())]);
    }
    // A cache is a link in the home, unless something is mounted below it, as Poetry's environments are.
    let mounted = || stage.readable.iter().map(PathBuf::as_path).chain([site.workspace]);
    for (name, cache) in stage.home_links.iter().filter(|(_, target)| target.starts_with(&stage.cache)) {
        let place = stage.home.join(name);
        if mounted().any(|path| path.starts_with(&place) && path != place) {
            places.push((place, cache.clone()));
        }
    }
    places.retain(|(place, _)| !place.starts_with(site.workspace));
    places
}

/// Puts into a home the settings files that it lacks, and its links to the caches and toolchains. It goes on
/// past a failure, and gives the last.
pub fn furnish(home: &Cache, stage: &Stage) -> io::Result<()> {
    let mut outcome = Ok(());
    let mut put = |name: &Path, write: &dyn Fn() -> io::Result<()>| {
        match home.make_folders(name.parent().unwrap_or(Path::new(""))).and_then(|()| write()) {
            // The policy can make a whole folder of the person's readable, which then has its own.
            Err(error) if error.kind() != io::ErrorKind::ReadOnlyFilesystem => outcome = Err(error),
            _ => {}
        }
    };
    for (name, text) in &stage.home_files {
        if !matches!(home.metadata(name), Ok(Some(_))) {
            put(name, &|| home.put_text(name, text));
        }
    }
    for (name, target) in &stage.home_links {
        // A session whose label has risen has other caches than before.
        let is_due = match home.read_link(name) {
            Ok(now) => now != *target,
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            // Another owner's file can send a session from the overlay level to a copy at any time.
            Err(_) => stage.level == Level::Copy && is_unused_mount_point(home, name),
        };
        if is_due {
            put(name, &|| home.put_link(name, target));
        }
    }
    outcome
}

/// What the overlay level leaves in a home where it has mounted something: an empty folder or file.
fn is_unused_mount_point(home: &Cache, name: &Path) -> bool {
    match home.metadata(name) {
        Ok(Some(entry)) if entry.is_dir() => home.children(name).is_ok_and(|children| children.is_empty()),
        Ok(Some(entry)) => entry.is_file() && entry.len() == 0,
        _ => false,
    }
}
