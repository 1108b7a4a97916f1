//! Cargo goes by times, and may have built from a file's former contents after it was edited, or after a
//! change that did not land. So when a file is copied anew, nothing that cargo built stays newer than it.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::executor::workspace::{Layer, TICK, changed_at};

/// The earliest time from which cargo's files may be out of date.
#[derive(Default)]
pub struct Edits(Option<SystemTime>);

impl Edits {
    /// Any file counts, since a crate can include one from anywhere, and `src/env` only has a build folder's name.
    pub fn add(&mut self, source: &Metadata, is_known: bool) {
        if !source.is_file() {
            return;
        }
        // Nothing was built from a file before it came, however old it claims to be.
        let time = if is_known { source.modified().ok() } else { Some(changed_at(source)) };
        self.0 = self.0.into_iter().chain(time).min();
    }

    /// Cargo's files keep their order, so it rebuilds only what depends on a newer source. Gives the inodes
    /// of those that were aged.
    pub fn age_files_in(&self, cargo: &Path) -> io::Result<HashSet<u64>> {
        let mut aged = HashSet::new();
        let Some(earliest) = self.0 else { return Ok(aged) };
        let latest = earliest.checked_sub(TICK).unwrap_or(earliest);
        let lister = Layer::new(cargo.into(), false);
        let mut ahead = vec![PathBuf::new()];
        while let Some(folder) = ahead.pop() {
            for (path, entry) in lister.entries(&folder)? {
                if entry.is_dir() {
                    ahead.push(path);
                } else if entry.is_file() && entry.modified()? > latest {
                    File::open(cargo.join(path))?.set_modified(latest)?;
                    aged.insert(entry.ino());
                }
            }
        }
        Ok(aged)
    }
}
