//! A file whose times say when a copy was last in step. The manifest ends with the broker, and with the
//! marker the next broker need not read every file.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

use crate::executor::workspace::{TICK, changed_at};

const NAME: &str = "synced";

#[derive(Clone, Copy)]
pub struct Marker {
    began: SystemTime,
    ended: SystemTime,
}

impl Marker {
    pub fn read(folder: &Path) -> Option<Self> {
        let file = folder.join(NAME).symlink_metadata().ok()?;
        Some(Self { began: file.modified().ok()?, ended: changed_at(&file) })
    }

    /// Returns when the clock of file times has moved on, so that a command's first write gives a file a
    /// stamp that it does not have yet.
    pub fn write(folder: &Path, began: SystemTime) -> io::Result<()> {
        let file = File::create(folder.join(NAME))?;
        file.set_modified(began - TICK)?;
        let ended = changed_at(&file.metadata()?);
        // Bounded, since the clock may be set back.
        for _ in 0..=TICK.as_millis() {
            if SystemTime::UNIX_EPOCH + Duration::from(clock_gettime(ClockId::CLOCK_REALTIME_COARSE)?) > ended {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Whether neither an entry nor its copy has changed, or been renamed, since that sync.
    pub fn covers(&self, real: &Metadata, copy: &Metadata) -> bool {
        changed_at(real) < self.began && changed_at(copy) <= self.ended
    }
}
