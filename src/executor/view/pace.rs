//! When what a job wrote is due to land. Each landing is a proposal and a journal entry, so a job that keeps writing,
//! as to a log, gets only so many.

use std::time::{Duration, Instant, SystemTime};

/// A job is quiet when it has written nothing for this long.
const QUIET: Duration = Duration::from_millis(500);
/// What a job that is never quiet has written lands after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A job gets `BURST` landings in a row, and then one for each `INTERVAL`.
const INTERVAL: Duration = Duration::from_secs(30);
const BURST: u32 = 20;

#[derive(Default)]
pub struct Pace {
    /// When the job will have been quiet, and the latest time for a landing.
    pending: Option<(Instant, Instant)>,
    /// When all the landings so far will have had their interval.
    paid_at: Option<Instant>,
}

impl Pace {
    pub fn note_write(&mut self) {
        let now = Instant::now();
        self.pending = Some((now + QUIET, self.pending.map_or(now + LONGEST_WAIT, |(_, latest)| latest)));
    }

    /// For folders that have no watch.
    pub fn suspect_write(&mut self) {
        let now = Instant::now();
        self.pending.get_or_insert((now + QUIET * 10, now + LONGEST_WAIT));
    }

    pub fn due_at(&self) -> Option<Instant> {
        let (quiet_at, latest) = self.pending?;
        let earliest = self.paid_at.and_then(|paid_at| paid_at.checked_sub(INTERVAL * BURST));
        earliest.max(Some(quiet_at.min(latest)))
    }

    /// Whether a job's changes land now. A new folder has no watch yet, so only its files' times tell if it is quiet.
    pub fn admits(&mut self, last_change: Option<SystemTime>) -> bool {
        let now = Instant::now();
        let is_recent = last_change.is_some_and(|time| time.elapsed().is_ok_and(|age| age < QUIET / 2));
        if is_recent && self.pending.is_some_and(|(_, latest)| now < latest) {
            self.note_write();
            return false;
        }
        self.paid_at = Some(self.paid_at.map_or(now, |paid_at| paid_at.max(now)) + INTERVAL);
        true
    }

    pub fn note_landing(&mut self) {
        self.pending = None;
    }
}
