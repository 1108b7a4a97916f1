//! Repeated calls. A repeat under an idempotency key gets the first answer, and a repeat of a call
//! that waits for a person joins it, so that nobody is asked twice.

use super::Broker;
use super::pipeline::Submission;
use crate::call::{Code, Digest, Fault, ProposalId, Result};
use crate::executor::Prepared;
use crate::gate::{self, Decision};
use crate::ledger::{Origin, Proposal, Stage};

/// Lets the next call with the same key go on, when dropped.
pub(super) struct KeyInUse<'a>(&'a Broker, Digest);

impl Drop for KeyInUse<'_> {
    fn drop(&mut self) {
        self.0.state.lock().keys_in_use.remove(&self.1);
        self.0.changed.notify_all();
    }
}

impl Broker {
    /// Waits until no other call with this key is being answered.
    pub(super) fn take_key(&self, submission: &Submission) -> Result<Option<KeyInUse<'_>>> {
        let Some(key) = submission.idempotency else { return Ok(None) };
        let mut state = self.state.lock();
        while !state.keys_in_use.insert(key) {
            self.changed.wait(&mut state);
        }
        drop(state);
        let taken = KeyInUse(self, key);
        self.commit().map(|()| Some(taken))
    }

    /// The earlier proposal that this one repeats.
    pub(super) fn repeated(&self, submission: &Submission, prepared: &Prepared) -> Result<Option<ProposalId>> {
        let facts = &prepared.facts;
        if let Some(key) = submission.idempotency {
            let Some(id) = self.ledger.read().with_idempotency(key)? else { return Ok(None) };
            if self.proposal(id)?.call != facts.call {
                return Err(Fault::new(
                    Code::IdempotencyConflict,
                    format!("Nothing ran: this idempotency key belongs to {id}, a different call."),
                ));
            }
            return Ok(Some(id));
        }
        let mut state = self.state.lock();
        let involves_person = |open: &Proposal| open.stage == Stage::Pending || !open.approvers.is_empty();
        let is_same = |open: &&Proposal| match (open.origin, submission.origin) {
            // Another run of a command, which made the very same changes.
            (Origin::Command(first), Origin::Command(again)) if first != again => {
                open.stage == Stage::Pending && open.tool == facts.tool && prepared.has_state(open.state)
            }
            (first, again) => first == again && open.call == facts.call && involves_person(open),
        };

        let Some(open) = state.open_in(submission.session).find(is_same) else { return Ok(None) };
        let (id, stage, origin, is_unchanged) = (open.id, open.stage, open.origin, prepared.has_state(open.state));
        let standing = self.standing_for(&mut state, submission.session, submission.origin, facts)?;
        let why = if stage == Stage::Pending
            && matches!(gate::decide(&state.policy, &standing, facts).decision, Decision::Grant(_))
        {
            "a new mandate or policy covers the call, and it was proposed again"
        } else if is_unchanged || stage == Stage::Running || (standing.hold.is_some() && !prepared.is_inspected) {
            if let Origin::Command(again) = submission.origin
                && origin != submission.origin
            {
                self.executor.release(again);
            }
            return Ok(Some(id));
        } else {
            "what the call would touch changed, and it was proposed again"
        };
        self.end(&mut state, id, Stage::Superseded, why);
        Ok(None)
    }
}
