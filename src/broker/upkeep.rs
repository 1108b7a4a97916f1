//! What the broker does by itself over time, and when it stops.

use std::time::Duration;

use super::Broker;
use crate::call::{Result, Timestamp};
use crate::ledger::{Origin, Shelf, Stage, verify_home};

const TICK: Duration = Duration::from_millis(250);
const CHECKPOINT_TICKS: u64 = 8;
const IDLE: Duration = Duration::from_secs(3600);

impl Broker {
    /// Expires and signs, until the broker stops.
    pub fn keep_up(&self) {
        for tick in 0.. {
            let mut state = self.state.lock();
            if state.stopping {
                return;
            }
            let is_due = |deadline: crate::call::Deadline| deadline.has_passed();
            let due = state.open.values().filter(|open| open.deadline.is_some_and(is_due));
            let (redeemed, waiting): (Vec<_>, _) = due
                .map(|open| (open.proposal.id, open.proposal.stage))
                .partition(|(_, stage)| *stage == Stage::Running);
            waiting.into_iter().for_each(|(id, _)| self.expire(&mut state, id));
            drop(state);
            redeemed.into_iter().for_each(|(id, _)| self.give_up_on(id));
            self.tend_servers();
            self.flush_edits();
            // A failure has set a hold, and the next tick tries again.
            let _ = if tick % CHECKPOINT_TICKS == 0 { self.checkpoint().map(drop) } else { self.commit() };
            std::thread::sleep(TICK);
        }
    }

    /// Syncs the latest small edits, whose journal entries the ledger has kept until now.
    fn flush_edits(&self) {
        for id in self.executor.flush() {
            self.ledger.write().remove(Shelf::JournalEntry, id);
        }
    }

    pub(super) fn prune(&self) {
        let is_open = |id| {
            let open = &self.state.lock().open;
            open.contains_key(&id) || open.values().any(|open| open.proposal.origin == Origin::Command(id))
        };
        self.executor.prune(&self.policy(), is_open);
        self.payloads.prune(is_open);
        self.expire_mandates(&mut self.state.lock());
        let now = Timestamp::now();
        self.state.lock().sessions.retain(|_, session| !session.open.is_empty() || now.since(session.last_used) < IDLE);
    }

    /// Checks the whole audit, and holds the broker if it does not verify.
    pub fn watch_audit(&self) {
        if let Err(fault) = verify_home(&self.home, None) {
            self.hold_for(&fault);
        }
    }

    /// Wakes those who wait, and asks running calls to stop.
    pub fn begin_stop(&self) {
        let mut state = self.state.lock();
        state.stopping = true;
        state.open.values().filter(|open| open.proposal.stage == Stage::Running).for_each(|open| open.cancel.set());
        self.changed.notify_all();
        self.inbox_changed.notify_all();
    }

    /// Leaves the whole log signed.
    pub fn finish_stop(&self) -> Result<()> {
        self.tend_servers();
        self.flush_edits();
        self.executor.close();
        self.ledger.write().event(None, "stop", "");
        self.checkpoint().map(drop)
    }
}
