//! The paths that change in a workspace from some moment on. The watcher reports them, so no clock is asked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Beyond this, a recording is partial.
const MAX_PATHS: usize = 65_536;

#[derive(Default)]
struct Recorded {
    paths: BTreeSet<PathBuf>,
    /// Folders whose own mode or time was set, which says nothing of the files in them.
    folders: BTreeSet<PathBuf>,
    is_partial: bool,
}

/// It goes on until it is dropped.
pub struct Recording(Arc<Mutex<Recorded>>);

#[derive(Default)]
pub(super) struct Recordings(Vec<Weak<Mutex<Recorded>>>);

impl Recording {
    /// The paths up to the latest view, and whether some may be missing.
    pub fn paths(&self) -> (BTreeSet<PathBuf>, bool) {
        let recorded = self.0.lock();
        (recorded.paths.clone(), recorded.is_partial)
    }

    /// The folders whose own mode or time was set.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        self.0.lock().folders.clone()
    }
}

impl Recordings {
    pub fn start(&mut self) -> Recording {
        let recording = Recording(Arc::default());
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Arc::downgrade(&recording.0));
        recording
    }

    pub fn add(&self, path: &Path) {
        self.insert(path, |recorded| &mut recorded.paths);
    }

    pub fn add_folder(&self, path: &Path) {
        self.insert(path, |recorded| &mut recorded.folders);
    }

    fn insert(&self, path: &Path, set_of: fn(&mut Recorded) -> &mut BTreeSet<PathBuf>) {
        for recorded in self.0.iter().filter_map(Weak::upgrade) {
            let mut recorded = recorded.lock();
            let set = set_of(&mut recorded);
            if set.len() < MAX_PATHS {
                set.insert(path.into());
            } else {
                recorded.is_partial = true;
            }
        }
    }

    pub fn mark_partial(&self) {
        for recorded in self.0.iter().filter_map(Weak::upgrade) {
            recorded.lock().is_partial = true;
        }
    }
}
