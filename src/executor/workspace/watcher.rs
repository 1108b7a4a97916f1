//! Keeps track of a workspace's links, guarded files and writes, so that no call has to walk it.
//!
//! The kernel queues an inotify event before the change's system call returns, so draining the queue
//! gives the present state. Whenever watching fails, the watcher walks everything again instead.
//! So it does, each time, on a file system where inotify misses changes.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::{self, DirEntry, FileType};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Watch, InitFlags, Inotify, WatchDescriptor};

use super::aliases::Aliases;
use super::mounts::{Mount, mounts_of};
use super::recording::Recordings;
use super::{Workspace, below};
use crate::call::Digest;
use crate::policy::Policy;

const MAX_SIGHTED: usize = 4096;
/// Beyond this, the whole workspace counts as written.
const MAX_WRITTEN: usize = 65_536;
/// Leaves room, within the kernel's 4,096 bytes, for a name and for the path of a layer.
const MAX_FOLDER_BYTES: usize = 3000;

/// A writer may keep its file open, and a write through a map shows only when the file is closed.
const WRITES: Watch = Watch::IN_MODIFY.union(Watch::IN_CLOSE_WRITE);

fn is_too_deep(folder: &Path) -> bool {
    folder.as_os_str().len() > MAX_FOLDER_BYTES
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
}

#[derive(Default)]
pub(super) struct Watcher {
    policy: Digest,
    /// Absent if some folder could not be watched.
    inotify: Option<Inotify>,
    mounts: Vec<Mount>,
    folders: HashMap<WatchDescriptor, PathBuf>,
    links: BTreeSet<PathBuf>,
    closed: BTreeSet<PathBuf>,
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
        match self.changed_paths().filter(|_| self.policy == policy.digest() && self.mounts == mounts) {
            Some(mut paths) => {
                if !self.is_local() {
                    self.recordings.mark_partial();
                }
                paths.extend(mounts.into_iter().filter(|mount| !mount.is_watchable).map(|mount| mount.path));
                for path in paths {
                    self.revisit(workspace, policy, &path);
                    self.note_written(path);
                }
            }
            None => {
                let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
                let recordings = std::mem::take(&mut self.recordings);
                recordings.mark_partial();
                *self = Self {
                    policy: policy.digest(),
                    inotify,
                    mounts,
                    sightings: self.sightings,
                    recordings,
                    ..Self::default()
                };
                self.note_written(PathBuf::new());
                self.walk(workspace, policy, PathBuf::new());
            }
        }
        let watcher = || PathIndex {
            aliases: Aliases::find(workspace, policy, &self.links, &self.guarded),
            guarded: self.guarded.clone(),
            closed: self.closed.clone(),
        };
        (self.path_index.get_or_insert_with(|| Arc::new(watcher())).clone(), self.sightings)
    }

    /// Whether this kernel sees every change, and keeps the time of every file.
    pub fn is_local(&self) -> bool {
        self.mounts.iter().all(|mount| mount.is_watchable)
    }

    /// The guarded names that came or went after the first `sightings`.
    pub fn sighted_since(&self, sightings: usize) -> Vec<PathBuf> {
        self.sighted.iter().rev().take(self.sightings.saturating_sub(sightings)).cloned().collect()
    }

    /// Absent if events were lost.
    fn changed_paths(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        loop {
            let events = match self.inotify.as_ref()?.read_events() {
                Ok(events) => events,
                Err(Errno::EAGAIN) => return Some(paths),
                Err(_) => return None,
            };
            for event in events {
                if event.mask.intersects(Watch::IN_Q_OVERFLOW | Watch::IN_UNMOUNT) {
                    return None;
                } else if event.mask.contains(Watch::IN_IGNORED) {
                    self.folders.remove(&event.wd);
                } else if let (Some(folder), Some(name)) = (self.folders.get(&event.wd), event.name) {
                    let path = folder.join(name);
                    if event.mask.contains(Watch::IN_ISDIR | Watch::IN_ATTRIB) {
                        self.recordings.add_folder(&path);
                    } else {
                        self.recordings.add(&path);
                    }
                    if event.mask.intersects(WRITES) && !folder.ends_with(".git") {
                        self.note_written(path);
                    } else {
                        paths.insert(path);
                    }
                }
            }
        }
    }

    fn note_written(&mut self, path: PathBuf) {
        if path.as_os_str().is_empty() || self.written.len() >= MAX_WRITTEN {
            self.written = [PathBuf::new()].into();
        } else if !path.ancestors().any(|folder| self.written.contains(folder)) {
            self.written.insert(path);
        }
    }

    /// Forgets all at and below a path, and looks again.
    fn revisit(&mut self, workspace: &Workspace, policy: &Policy, path: &Path) {
        if !path.iter().any(|part| part == ".git")
            && policy.paths().may_restrict_reading(&path.to_string_lossy(), false)
        {
            self.sightings += 1;
            self.sighted.push_back(path.into());
            self.sighted.drain(..self.sighted.len().saturating_sub(MAX_SIGHTED));
        }
        for set in [&mut self.links, &mut self.guarded, &mut self.closed] {
            for gone in below(set, path).cloned().collect::<Vec<_>>() {
                set.remove(&gone);
                self.path_index = None;
            }
        }
        if let Ok(Some(metadata)) = workspace.metadata(path)
            && self.note(policy, path, metadata.file_type())
        {
            self.walk(workspace, policy, path.into());
        }
    }

    fn walk(&mut self, workspace: &Workspace, policy: &Policy, top: PathBuf) {
        let mut folders = vec![top];
        while let Some(folder) = folders.pop() {
            let absolute = workspace.path().join(&folder);
            // Watch first: an entry made during the listing is then seen one way or the other.
            if !is_too_deep(&absolute) {
                self.watch(policy, &absolute, &folder);
            }
            let (entries, is_closed) = list_folder(&absolute);
            if is_closed {
                self.closed.insert(folder.clone());
                self.path_index = None;
            }
            for entry in entries {
                let path = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| self.note(policy, &path, kind)) {
                    folders.push(path);
                }
            }
        }
    }

    fn watch(&mut self, policy: &Policy, absolute: &Path, folder: &Path) {
        let mut events = Watch::IN_CREATE
            | Watch::IN_DELETE
            | Watch::IN_MOVE
            | Watch::IN_ATTRIB
            | Watch::IN_DONT_FOLLOW
            | Watch::IN_ONLYDIR;
        if folder.ends_with(".git") {
            // An editor may save git's configuration in place.
            events |= Watch::IN_CLOSE_WRITE;
        } else if !policy.paths().is_fixture(&folder.to_string_lossy()) {
            events |= WRITES;
        }
        match self.inotify.as_ref().map(|inotify| inotify.add_watch(absolute, events)) {
            Some(Ok(watch)) => drop(self.folders.insert(watch, folder.into())),
            // The folder is gone or closed to us. Its parent reports when that changes.
            None | Some(Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES)) => {}
            Some(Err(error)) => {
                tracing::warn!(%error, "cannot watch the workspace, so each call will walk it; raise fs.inotify.max_user_watches");
                self.inotify = None;
            }
        }
    }

    /// Records an entry, and says whether to look inside it.
    fn note(&mut self, policy: &Policy, path: &Path, kind: FileType) -> bool {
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
        if kind.is_symlink() {
            self.links.insert(path.into());
            self.path_index = None;
        }
        kind.is_dir()
    }
}
