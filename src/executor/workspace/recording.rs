//! The paths that change in a tree from some moment on. A watcher reports them, so no clock is asked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Alarm;

/// Beyond this many paths, anything may have changed.
const MAX_PATHS: usize = 65_536;

/// What is known of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    /// It came, went or was replaced, or a file's mode or time was set.
    Entry,
    /// A file was written.
    Contents,
    /// A folder's own mode or time was set, which says nothing of the files in it.
    FolderMetadata,
    /// Changes at or below it may have gone unreported.
    Unseen,
}

#[derive(Clone, Default)]
pub struct Changes {
    /// Each may have changed with all below it.
    pub paths: BTreeSet<PathBuf>,
    /// Folders whose own mode or time was set.
    pub folders: BTreeSet<PathBuf>,
    /// At and below these, only a walk tells what has changed.
    pub unseen: BTreeSet<PathBuf>,
}

/// It goes on until it is dropped.
pub struct Recording(Arc<Mutex<Recorded>>);

#[derive(Default)]
struct Recorded {
    changes: Changes,
    alarm: Option<Alarm>,
}

#[derive(Default)]
pub(super) struct Recordings(Vec<Weak<Mutex<Recorded>>>);

impl Changes {
    /// For a tree of which nothing is known.
    pub fn unknown() -> Self {
        Self { unseen: [PathBuf::new()].into(), ..Self::default() }
    }

    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(&self.folders).chain(&self.unseen)
    }

    pub fn add(&mut self, path: &Path, event: Event) {
        let set = match event {
            Event::Entry | Event::Contents => &mut self.paths,
            Event::FolderMetadata => &mut self.folders,
            Event::Unseen => &mut self.unseen,
        };
        if set.len() < MAX_PATHS {
            set.insert(path.into());
        } else {
            self.unseen.insert(PathBuf::new());
        }
    }
}

impl Recording {
    /// Up to the latest view.
    pub fn changes(&self) -> Changes {
        self.0.lock().changes.clone()
    }

    /// Has an alarm ring for each change that is reported.
    pub fn ring(&self, alarm: &Alarm) {
        self.0.lock().alarm = Some(alarm.clone());
    }
}

impl Recordings {
    pub fn start(&mut self) -> Recording {
        let recording = Recording(Arc::default());
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Arc::downgrade(&recording.0));
        recording
    }

    /// One that another watcher started tells nothing, since that watcher may have ended long ago.
    pub fn take(&self, recording: &Recording) -> Option<Changes> {
        let is_ours = self.0.iter().any(|ours| ours.as_ptr() == Arc::as_ptr(&recording.0));
        is_ours.then(|| std::mem::take(&mut recording.0.lock().changes))
    }

    pub fn add(&self, path: &Path, event: Event) {
        for recorded in self.0.iter().filter_map(Weak::upgrade) {
            let mut recorded = recorded.lock();
            recorded.changes.add(path, event);
            // Folders that have no watch are unseen at every look.
            recorded.alarm.iter().filter(|_| event != Event::Unseen).for_each(Alarm::ring);
        }
    }
}
