//! The thread that keeps the home within its limits. Walking and deleting can take minutes, so none of
//! it happens on the upkeep thread, or under a family's lock.

use std::fs::{self, File};
use std::io;
use std::time::{Duration, Instant};

use super::Admin;
use crate::policy::Limit;

const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);
const MAX_LOG_BYTES: u64 = 8 << 20;

impl Admin {
    /// Prunes at the start and then every minute, until the broker stops. Old sessions are looked at once a day.
    pub fn keep_pruning(&self) {
        let mut sessions_pruned: Option<Instant> = None;
        while !self.sessions.is_stopping() {
            let policy = self.sessions.policy();
            // Whether a proposal has ended counts only once that is on disk.
            if self.sessions.commit().is_ok() {
                self.prune();
            }
            if let Err(error) = self.rotate_log() {
                tracing::warn!(%error, "cannot rotate the log");
            }
            // During an incident, old sessions are evidence.
            if sessions_pruned.is_none_or(|then| then.elapsed() > DAY) && self.sessions.rules().hold.is_none() {
                sessions_pruned = Some(Instant::now());
                if let Err(fault) = self.sessions.prune(&policy) {
                    tracing::warn!(code = ?fault.code, "cannot prune old sessions");
                }
            }
            self.executor.prune_state(&policy);
            std::thread::sleep(policy.seconds(Limit::SpareSeconds).min(MINUTE));
        }
    }

    fn prune(&self) {
        let is_open = |id| self.sessions.is_open(id);
        self.executor.prune(&self.sessions.policy(), is_open);
        self.sessions.payloads.prune(is_open);
        self.approvals.expire_mandates();
        self.sessions.unload_idle();
    }

    /// The log is this process's standard error, opened for appending, so it is copied and then emptied.
    fn rotate_log(&self) -> io::Result<()> {
        let log = self.home.path().join("broker.log");
        if log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
            fs::copy(&log, log.with_extension("log.1"))?;
            File::create(&log)?;
        }
        Ok(())
    }
}
