//! The files and folders that some work looked at, so that it is done again only when one has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::executor::workspace::changed_at;

/// When each had last changed, if it existed.
#[derive(Default)]
pub struct Watched(BTreeMap<PathBuf, Option<SystemTime>>);

impl Watched {
    /// Comes before the look, so that a change during it counts.
    pub fn add(&mut self, path: PathBuf) {
        self.0.entry(path).or_insert_with_key(|path| stamp(path));
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, then)| stamp(path) == *then)
    }
}

fn stamp(path: &Path) -> Option<SystemTime> {
    path.metadata().ok().map(|metadata| changed_at(&metadata))
}
