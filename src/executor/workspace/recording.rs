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
}

impl Recordings {
    pub fn start(&mut self) -> Recording {
        let recording = Recording(Arc::default());
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Arc::downgrade(&recording.0));
        recording
    }

    pub fn add(&self, path: &Path) {
        for recorded in self.0.iter().filter_map(Weak::upgrade) {
            let mut recorded = recorded.lock();
            recorded.is_partial |= recorded.paths.len() == MAX_PATHS;
            if recorded.paths.len() < MAX_PATHS {
                recorded.paths.insert(path.into());
            }
        }
    }

    pub fn mark_partial(&self) {
        for recorded in self.0.iter().filter_map(Weak::upgrade) {
            recorded.lock().is_partial = true;
        }
    }
}
