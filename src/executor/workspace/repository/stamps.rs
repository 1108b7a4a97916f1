//! Tells whether any of some files has changed, by their times.
//!
//! File times are coarse, so a second change within one tick of the clock would not show. Each way to
//! take stamps allows for that.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::executor::workspace::changed_at;

/// When each of some paths had last changed.
pub struct Stamps(Vec<(PathBuf, Option<SystemTime>)>);

impl Stamps {
    /// For files that are about to be read. Waits until the tick of the latest change has passed.
    pub fn before_reading(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let stamps = Self::take(paths);
        let newest = stamps.times().filter_map(|time| time.elapsed().ok()).min();
        std::thread::sleep(newest.map_or(Duration::ZERO, |age| tick().saturating_sub(age)));
        stamps
    }

    /// For files that have been read since `started`. Absent if one may have changed meanwhile.
    pub fn after_reading(paths: impl IntoIterator<Item = PathBuf>, started: SystemTime) -> Option<Self> {
        let stamps = Self::take(paths);
        let meanwhile = started - tick()..=SystemTime::now();
        let is_unsure = stamps.times().any(|time| meanwhile.contains(&time));
        (!is_unsure).then_some(stamps)
    }

    pub fn hold(&self) -> bool {
        self.0.iter().all(|(path, then)| time_of(path) == *then)
    }

    fn take(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), time_of(&path))).collect())
    }

    fn times(&self) -> impl Iterator<Item = SystemTime> {
        self.0.iter().filter_map(|(_, time)| *time)
    }
}

fn time_of(path: &Path) -> Option<SystemTime> {
    path.metadata().ok().map(|entry| changed_at(&entry))
}

fn tick() -> Duration {
    nix::time::clock_getres(nix::time::ClockId::CLOCK_REALTIME_COARSE).map_or(Duration::from_millis(10), Duration::from)
}
