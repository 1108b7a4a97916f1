//! What the broker does by itself over time, and when it stops.

use std::time::Duration;

use super::Admin;
use crate::call::Result;
use crate::ledger::{Table, verify_home};

const TICK: Duration = Duration::from_millis(250);
const CHECKPOINT_TICKS: u64 = 8;
/// How long the calls that were asked to stop get to record their outcome.
const STOP_TIME: Duration = Duration::from_secs(10);

impl Admin {
    /// Expires and signs, until the broker stops.
    pub fn keep_up(&self) {
        for tick in 0.. {
            if self.sessions.is_stopping() {
                return;
            }
            for id in self.sessions.expire_overdue() {
                self.calls.give_up_on(id);
            }
            // A job ends with its mandate.
            if !self.executor.jobs.detached().is_empty() {
                self.approvals.expire_mandates();
            }
            self.calls.land_late_writes();
            self.tend_servers();
            self.flush_edits();
            // A failure has set a hold, and the next tick tries again.
            let _ = if tick % CHECKPOINT_TICKS == 0 {
                self.sessions.checkpoint().map(drop)
            } else {
                self.sessions.commit()
            };
            std::thread::sleep(TICK);
        }
    }

    /// Syncs the latest small edits, whose journal entries the ledger has kept until now.
    fn flush_edits(&self) {
        for id in self.executor.flush() {
            self.ledger.write().remove(Table::JournalEntry, id);
        }
    }

    /// Checks the whole audit, and holds the broker if it does not verify.
    pub fn watch_audit(&self) {
        if let Err(fault) = verify_home(&self.home, None) {
            self.sessions.hold_for(&fault);
        }
    }

    /// Leaves the whole log signed.
    pub fn finish_stop(&self) -> Result<()> {
        self.calls.wait_for_running(STOP_TIME);
        while self.calls.land_late_writes() {}
        self.tend_servers();
        self.flush_edits();
        self.executor.close();
        self.ledger.write().event(None, "stop", "");
        self.sessions.checkpoint().map(drop)
    }
}
