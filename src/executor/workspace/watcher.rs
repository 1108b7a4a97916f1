//! Keeps track of a workspace's links, guarded files and writes, so that no call has to walk it.
//!
//! After lost events it walks everything again. So it does, each time, on a file system where inotify misses
//! changes. Folders that the kernel's limits leave without a watch are polled, and listed again if they changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, DirEntry, FileType};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::aliases::Aliases;
use super::mounts::{Mount, mounts_of};
use super::owners::is_foreign;
use super::recording::{Event, Recordings};
use super::stamp::Stamp;
use super::watches::Watches;
use super::{Workspace, below, subtree};
use crate::call::Digest;
use crate::policy::Policy;

const MAX_SIGHTED: usize = 4096;
/// Beyond this, the whole workspace counts as written.
const MAX_WRITTEN: usize = 65_536;
/// Leaves room, within the kernel's 4,096 bytes, for a name and for the path of a layer.
const MAX_FOLDER_BYTES: usize = 3000;

fn is_too_deep(folder: &Path) -> bool {
    folder.as_os_str().len() > MAX_FOLDER_BYTES
}

fn is_git_config(path: &Path) -> bool {
    path.ends_with(".git/config")
}

/// A folder's entries, and whether it is closed, and so must be hidden whole.
pub fn list_folder(folder: &Path) -> (impl Iterator<Item = DirEntry> + use<>, bool) {
    // Listing a folder takes no right to enter it, but listing `.` in it does.
    let listing =
        if is_too_deep(folder) { Err(io::ErrorKind::InvalidFilename.into()) } else { fs::read_dir(folder.join(".")) };
    let is_closed = match &listing {
        // Root can list any folder, but in the sandbox it is bound by the mode.
        Ok(_) => folder.metadata().is_ok_and(|entry| entry.permissions().mode() & 0o500 != 0o500),
        Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
    };
    (listing.into_iter().flatten().flatten(), is_closed)
}

/// What a view needs to know beyond the path in hand.
#[derive(Default)]
pub struct PathIndex {
    pub aliases: Aliases,
    /// Entries whose name, or whose folder's name, falls under a rule about reading.
    pub guarded: BTreeSet<PathBuf>,
    /// Folders that could not be looked into, and so may hold anything.
    pub closed: BTreeSet<PathBuf>,
    /// The topmost entries that we could change, and that have another owner or group.
    pub foreign: BTreeSet<PathBuf>,
}

#[derive(Default)]
pub(super) struct Watcher {
    policy: Digest,
    /// Absent until the workspace has been walked.
    watches: Option<Watches>,
    mounts: Vec<Mount>,
    /// While some folder has no watch: the stamp of each of git's configuration files, if it had settled.
    git_configs: BTreeMap<PathBuf, Option<Stamp>>,
    links: BTreeSet<PathBuf>,
    closed: BTreeSet<PathBuf>,
    foreign: BTreeSet<PathBuf>,
    guarded: BTreeSet<PathBuf>,
    /// The latest guarded names in events, and how many there have been.
    sighted: VecDeque<PathBuf>,
    sightings: usize,
    pub recordings: Recordings,
    /// Paths at or below which contents may have changed.
    pub written: BTreeSet<PathBuf>,
    /// Absent when the sets above have changed.
    path_index: Option<Arc<PathIndex>>,
}

impl Watcher {
    pub fn refresh(&mut self, workspace: &Workspace, policy: &Policy) -> (Arc<PathIndex>, usize) {
        let mounts = mounts_of(workspace.path());
        let changed = (self.policy == policy.digest() && self.mounts == mounts).then(|| self.changed_paths(workspace));
        if let Some(paths) = changed.flatten() {
            let mut covered: Option<PathBuf> = None;
            for path in paths {
                self.note_sighting(policy, &path);
                if !covered.as_ref().is_some_and(|folder| path.starts_with(folder)) {
                    self.revisit(workspace, policy, &path);
                    self.note_written(path.clone());
                    covered = Some(path);
                }
            }
        } else {
            self.stop();
            self.policy = policy.digest();
            self.mounts = mounts;
            self.watches = Some(Watches::new(workspace.path()));
            self.walk(workspace, policy, PathBuf::new());
        }
        let watcher = || PathIndex {
            aliases: Aliases::find(workspace, policy, &self.links, &self.guarded),
            guarded: self.guarded.clone(),
            closed: self.closed.clone(),
            foreign: self.foreign.clone(),
        };
        (self.path_index.get_or_insert_with(|| Arc::new(watcher())).clone(), self.sightings)
    }

    /// Gives up the watches, and all that is known. The next refresh walks the workspace.
    pub fn stop(&mut self) {
        let recordings = std::mem::take(&mut self.recordings);
        recordings.add(Path::new(""), Event::Unseen);
        let sighted = std::mem::take(&mut self.sighted);
        *self = Self { sighted, sightings: self.sightings, recordings, ..Self::default() };
        self.note_written(PathBuf::new());
    }

    pub fn handle(&self) -> Option<OwnedFd> {
        self.watches.as_ref()?.handle()
    }

    /// Whether this kernel sees every change, and keeps the time of every file.
    pub fn is_local(&self) -> bool {
        self.mounts.iter().all(|mount| mount.is_watchable)
    }

    /// The guarded names that came or went after the first `sightings`.
    pub fn sighted_since(&self, sightings: usize) -> Vec<PathBuf> {
        self.sighted.iter().rev().take(self.sightings.saturating_sub(sightings)).cloned().collect()
    }

    /// The paths at and below which names may have changed. Absent if events were lost.
    fn changed_paths(&mut self, workspace: &Workspace) -> Option<BTreeSet<PathBuf>> {
        let mut watches = self.watches.take()?;
        let mut paths = BTreeSet::new();
        let mut has_lost_events = false;
        watches.drain(|path, event| {
            self.recordings.add(path, event);
            match event {
                Event::Unseen => has_lost_events = true,
                // An editor may save git's configuration in place.
                Event::Contents if !is_git_config(path) => self.note_written(path.into()),
                _ => drop(paths.insert(path.to_owned())),
            }
        });
        let unwatched = watches.unwatched();
        paths.extend(watches.poll());
        self.watches = Some(watches);
        if !unwatched.is_empty() {
            paths.extend(self.poll_git_configs(workspace));
        }
        // Polling a folder does not show a write to one of its files.
        for folder in unwatched {
            self.recordings.add(&folder, Event::Unseen);
            self.note_written(folder);
        }
        for mount in self.mounts.iter().filter(|mount| !mount.is_watchable) {
            self.recordings.add(&mount.path, Event::Unseen);
            paths.insert(mount.path.clone());
        }
        (!has_lost_events).then_some(paths)
    }

    /// Those that may have changed since the last poll.
    fn poll_git_configs(&mut self, workspace: &Workspace) -> Vec<PathBuf> {
        let old = std::mem::take(&mut self.git_configs);
        for path in self.guarded.iter().filter(|path| is_git_config(path)) {
            let entry = workspace.metadata(path).ok().flatten().filter(Stamp::has_settled);
            self.git_configs.insert(path.clone(), entry.as_ref().map(Stamp::of));
        }
        let changed = self.git_configs.iter().filter(|(path, stamp)| stamp.is_none() || old.get(*path) != Some(stamp));
        changed.map(|(path, _)| path.clone()).collect()
    }

    fn note_written(&mut self, path: PathBuf) {
        if path.as_os_str().is_empty() || self.written.len() >= MAX_WRITTEN {
            self.written = [PathBuf::new()].into();
        } else if !path.ancestors().any(|folder| self.written.contains(folder)) {
            self.written.insert(path);
        }
    }

    fn note_sighting(&mut self, policy: &Policy, path: &Path) {
        if !path.iter().any(|part| part == ".git")
            && policy.paths().may_restrict_reading(&path.to_string_lossy(), false)
        {
            self.sightings += 1;
            self.sighted.push_back(path.into());
            self.sighted.drain(..self.sighted.len().saturating_sub(MAX_SIGHTED));
        }
    }

    /// Forgets all at and below a path, and looks again.
    fn revisit(&mut self, workspace: &Workspace, policy: &Policy, path: &Path) {
        let known: BTreeSet<_> = below(&self.guarded, path).cloned().collect();
        for set in [&mut self.links, &mut self.guarded, &mut self.closed, &mut self.foreign] {
            if set.extract_if(subtree(path), |_| true).count() > 0 {
                self.path_index = None;
            }
        }
        if let Ok(Some(metadata)) = workspace.metadata(path)
            && self.note(workspace, policy, path, metadata.file_type())
        {
            self.walk(workspace, policy, path.into());
            // A folder that is new or has no watch reports none of its entries.
            let new: Vec<_> = below(&self.guarded, path).filter(|name| !known.contains(*name)).cloned().collect();
            new.iter().for_each(|name| self.note_sighting(policy, name));
        }
    }

    /// Build folders come last, so that they are the ones to go without if the watches run out.
    fn walk(&mut self, workspace: &Workspace, policy: &Policy, top: PathBuf) {
        let mut folders = VecDeque::from([top]);
        while let Some(folder) = folders.pop_back() {
            let absolute = workspace.path().join(&folder);
            if let Some(watches) = self.watches.as_mut().filter(|_| !is_too_deep(&absolute)) {
                watches.add(&folder);
            }
            let (entries, is_closed) = list_folder(&absolute);
            if is_closed {
                self.closed.insert(folder.clone());
                self.path_index = None;
            }
            for entry in entries {
                let name = PathBuf::from(entry.file_name());
                let path = folder.join(&name);
                if !entry.file_type().is_ok_and(|kind| self.note(workspace, policy, &path, kind)) {
                    continue;
                }
                if policy.has_build_name(&name) {
                    folders.push_front(path);
                } else {
                    folders.push_back(path);
                }
            }
        }
    }

    /// Records an entry, and says whether to look inside it.
    fn note(&mut self, workspace: &Workspace, policy: &Policy, path: &Path, kind: FileType) -> bool {
        let parent = path.parent().unwrap_or(path);
        let in_guarded = self.guarded.contains(parent);
        // Of git's own folder, only the configuration and the hooks can name a workspace file.
        if in_guarded && parent.ends_with(".git") && !path.ends_with("config") && !path.ends_with("hooks") {
            return false;
        }
        if in_guarded || policy.paths().may_restrict_reading(&path.to_string_lossy(), kind.is_dir()) {
            self.guarded.insert(path.into());
            self.path_index = None;
        }
        if !parent.ancestors().any(|folder| self.foreign.contains(folder)) && is_foreign(&workspace.path().join(path)) {
            self.foreign.insert(path.into());
            self.path_index = None;
        }
        if kind.is_symlink() {
            self.links.insert(path.into());
            self.path_index = None;
        }
        kind.is_dir()
    }
}
