//! Tells whether an entry has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use super::root::changed_at;

/// File times can be this coarse.
pub const TICK: Duration = Duration::from_millis(10);
/// And this coarse on a file system that keeps no fraction of a second.
const COARSEST_TICK: Duration = Duration::from_secs(2);

/// Which entry stands at a path, and when it last changed.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub inode: u64,
    pub changed: SystemTime,
}

impl Stamp {
    pub fn of(entry: &Metadata) -> Self {
        Self { inode: entry.ino(), changed: changed_at(entry) }
    }

    /// Whether any later change gives another stamp. To be asked before the entry is read.
    pub fn has_settled(entry: &Metadata) -> bool {
        let tick = if entry.ctime_nsec() == 0 { COARSEST_TICK } else { TICK };
        changed_at(entry).elapsed().is_ok_and(|age| age > tick)
    }
}
