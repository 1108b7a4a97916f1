//! The inotify watches on the folders of one tree. Each folder that was added is either watched, or known not
//! to be, so a change is either reported or lies below a path that is reported as unseen.
//!
//! The kernel queues an event before the change's system call returns, so draining the queue gives the present state.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Watch, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

use super::outermost;
use super::quota::{INSTANCES, Lacking, Taken, WATCHES};
use super::recording::Event;
use super::root::subtree;
use super::stamp::Stamp;

/// A writer may keep its file open, and a write through a map shows only when the file is closed.
const WRITES: Watch = Watch::IN_MODIFY.union(Watch::IN_CLOSE_WRITE);
const EVENTS: Watch =
    WRITES.union(Watch::IN_CREATE).union(Watch::IN_DELETE).union(Watch::IN_MOVE).union(Watch::IN_ATTRIB);

#[derive(Default)]
pub struct Watches {
    top: PathBuf,
    inotify: Option<(Inotify, Taken)>,
    folders: HashMap<WatchDescriptor, (PathBuf, Taken)>,
    watched: BTreeMap<PathBuf, WatchDescriptor>,
    /// Each with its stamp from before it was listed, if that had settled.
    unwatched: BTreeMap<PathBuf, (Option<Stamp>, Lacking)>,
}

impl Watches {
    pub fn new(top: &Path) -> Self {
        let mut watches = Self { top: top.into(), ..Self::default() };
        watches.seek_room();
        watches
    }

    fn seek_room(&mut self) {
        WATCHES.read_limit();
        if self.inotify.is_none() {
            INSTANCES.read_limit();
            let start = |taken| Some((Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?, taken));
            self.inotify = INSTANCES.take().and_then(start);
        }
    }

    /// To be called before a folder is listed: an entry made meanwhile is then seen one way or the other.
    pub fn add(&mut self, folder: &Path) {
        if self.watch(folder) {
            self.unwatched.remove(folder);
            return;
        }
        let stamp = self.top.join(folder).symlink_metadata().ok().filter(Stamp::has_settled);
        let quota = if self.inotify.is_some() { &WATCHES } else { &INSTANCES };
        self.unwatched.insert(folder.into(), (stamp.as_ref().map(Stamp::of), quota.lack()));
    }

    /// Says `false` if there is no room for the watch.
    fn watch(&mut self, folder: &Path) -> bool {
        let Some((inotify, _)) = &self.inotify else { return false };
        let old = self.watched.remove(folder);
        let reused = old.and_then(|old| self.folders.remove(&old)).map(|(_, taken)| taken);
        let Some(taken) = reused.or_else(|| WATCHES.take()) else { return false };
        let added = inotify.add_watch(&self.top.join(folder), EVENTS | Watch::IN_DONT_FOLLOW | Watch::IN_ONLYDIR);
        if let Some(old) = old.filter(|old| added != Ok(*old)) {
            let _ = inotify.rm_watch(old);
        }
        match added {
            Ok(watch) => {
                // A folder that was moved keeps its watch.
                if let Some((former, _)) = self.folders.insert(watch, (folder.into(), taken)) {
                    self.watched.remove(&former);
                }
                self.watched.insert(folder.into(), watch);
                true
            }
            // The folder is gone or closed to us. Its parent reports when that changes.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => true,
            Err(_) => false,
        }
    }

    /// Reports what the kernel has queued. If events were lost, the whole tree is unseen.
    pub fn drain(&mut self, mut report: impl FnMut(&Path, Event)) {
        while let Some((inotify, _)) = &self.inotify {
            match inotify.read_events() {
                Ok(events) => events.into_iter().for_each(|event| self.take_in(event, &mut report)),
                Err(Errno::EAGAIN) => return,
                Err(_) => return report(Path::new(""), Event::Unseen),
            }
        }
    }

    fn take_in(&mut self, event: InotifyEvent, report: &mut impl FnMut(&Path, Event)) {
        if event.mask.intersects(Watch::IN_Q_OVERFLOW | Watch::IN_UNMOUNT) {
            report(Path::new(""), Event::Unseen);
        } else if event.mask.contains(Watch::IN_IGNORED) {
            if let Some((folder, _)) = self.folders.remove(&event.wd) {
                self.watched.remove(&folder);
            }
        } else if let (Some((folder, _)), Some(name)) = (self.folders.get(&event.wd), event.name) {
            let path = folder.join(name);
            // Its watches would go on reporting under the old path, even from outside the tree.
            if event.mask.contains(Watch::IN_ISDIR | Watch::IN_MOVED_FROM) {
                self.remove_below(&path);
            }
            if event.mask.contains(Watch::IN_ISDIR | Watch::IN_ATTRIB) {
                report(&path, Event::FolderMetadata);
            } else {
                report(&path, if event.mask.intersects(WRITES) { Event::Contents } else { Event::Entry });
            }
        }
    }

    fn remove_below(&mut self, top: &Path) {
        let Some((inotify, _)) = &self.inotify else { return };
        for (_, watch) in self.watched.extract_if(subtree(top), |_, _| true) {
            self.folders.remove(&watch);
            let _ = inotify.rm_watch(watch);
        }
    }

    /// The outermost folders that have no watch.
    pub fn unwatched(&self) -> Vec<PathBuf> {
        outermost(self.unwatched.keys().cloned(), PathBuf::as_path)
    }

    /// It is readable while events wait.
    pub fn handle(&self) -> Option<OwnedFd> {
        self.inotify.as_ref()?.0.as_fd().try_clone_to_owned().ok()
    }

    /// Of the folders that have no watch, those whose entries may have changed. Each is to be added again if it
    /// still exists. The others get a watch if there is room by now.
    pub fn poll(&mut self) -> Vec<PathBuf> {
        if self.unwatched.is_empty() {
            return Vec::new();
        }
        self.seek_room();
        let mut changed = Vec::new();
        let mut newly_watched = Vec::new();
        let mut unwatched = std::mem::take(&mut self.unwatched);
        let mut has_room = true;
        for (folder, (stamp, _)) in &unwatched {
            has_room = has_room && self.watch(folder);
            if has_room {
                newly_watched.push(folder.clone());
            }
            let is_same = |now: Metadata| *stamp == Some(Stamp::of(&now));
            if !self.top.join(folder).symlink_metadata().is_ok_and(is_same) {
                changed.push(folder.clone());
            }
        }
        for folder in changed.iter().chain(&newly_watched) {
            unwatched.remove(folder);
        }
        self.unwatched = unwatched;
        changed
    }

    /// For a caller that is about to walk all the folders that have no watch, and add them again.
    pub fn take_unwatched(&mut self) -> Vec<PathBuf> {
        let outermost = self.unwatched();
        if !outermost.is_empty() {
            self.unwatched.clear();
            self.seek_room();
        }
        outermost
    }
}
