//! When what a job wrote is due to land. Each landing is a proposal and a journal entry, so a job that keeps writing,
//! as to a log, gets them ever more seldom.

use std::time::{Duration, Instant, SystemTime};

/// A job is quiet when it has written nothing for this long.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Pace {
    quiet_at: Option<Instant>,
    /// The last landing of a quiet job, and the pause that follows it.
    last: Option<(Instant, Duration)>,
}

impl Pace {
    pub fn note_write(&mut self) {
        self.quiet_at = Some(Instant::now() + QUIET);
    }

    /// For folders that have no watch.
    pub fn suspect_write(&mut self) {
        self.quiet_at.get_or_insert(Instant::now() + QUIET * 10);
    }

    pub fn due_at(&self) -> Option<Instant> {
        let quiet_at = self.quiet_at?;
        Some(self.last.map_or(quiet_at, |(time, pause)| quiet_at.max(time + pause)))
    }

    /// Whether changes may land now. A new folder has no watch yet, so only its files' times tell if a job is quiet.
    pub fn admits(&mut self, must_be_quiet: bool, last_change: Option<SystemTime>) -> bool {
        let is_recent = |time: SystemTime| time.elapsed().is_ok_and(|age| age < QUIET / 2);
        if must_be_quiet && last_change.is_some_and(is_recent) {
            self.note_write();
            return false;
        }
        self.quiet_at = None;
        if !must_be_quiet {
            self.last = None;
        } else if last_change.is_some() {
            let longer = self.last.filter(|(time, pause)| time.elapsed() < *pause * 2).map(|(_, pause)| pause * 2);
            self.last = Some((Instant::now(), longer.map_or(QUIET * 2, |pause| pause.min(LONGEST_PAUSE))));
        }
        true
    }
}
