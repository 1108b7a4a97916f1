//! Repeated calls. A repeat under an idempotency key gets the first answer, and a repeat of a call
//! that waits for a person joins it, so that nobody is asked twice.

use super::Calls;
use super::request::Submission;
use crate::broker::session::Family;
use crate::call::{Code, Fault, ProposalId, Result};
use crate::executor::Prepared;
use crate::gate::{self, Decision};
use crate::ledger::{Proposal, Stage};

impl Calls {
    /// The earlier proposal that this one repeats.
    pub(super) fn repeated(&self, submission: &Submission, prepared: &Prepared) -> Result<Option<ProposalId>> {
        let Some(key) = submission.idempotency else {
            return self
                .sessions
                .with_family(submission.session, |family| self.join_open(family, submission, prepared));
        };
        let Some(id) = self.ledger.read().with_idempotency(key)? else { return Ok(None) };
        if self.sessions.proposal(id)?.call != prepared.facts.call {
            let message = format!("this idempotency key belongs to {id}, a different call.");
            return Err(Fault::refused(Code::IdempotencyConflict, message));
        }
        Ok(Some(id))
    }

    /// An open proposal of the same call is joined, or else superseded.
    fn join_open(
        &self,
        family: &mut Family,
        submission: &Submission,
        prepared: &Prepared,
    ) -> Result<Option<ProposalId>> {
        let facts = &prepared.facts;
        let involves_person = |open: &Proposal| open.stage == Stage::Pending || !open.approvers.is_empty();
        let batch = submission.origin.batch(submission.part);
        let is_same = |open: &&Proposal| match (open.batch(), batch) {
            // Another run of a command, or a later part of a job's, which holds the very same changes.
            (Some(first), Some(again)) if first != again => {
                open.stage == Stage::Pending && open.tool == facts.tool && prepared.has_state(open.state)
            }
            _ => open.origin == submission.origin && open.call == facts.call && involves_person(open),
        };
        // To start a job again is to start another.
        let mut joinable = family.open_proposals().filter(|open| !open.is_job).map(|open| &open.proposal);
        let same = joinable.find(|open| open.session == submission.session && is_same(open));
        drop(joinable);
        let Some(&Proposal { id, stage, origin, part, state, .. }) = same else {
            return Ok(None);
        };
        let session_facts = self.approvals.session_facts(family, submission.session, submission.origin, facts)?;
        let decision = gate::decide(&family.rules.policy, &session_facts, facts).decision;
        if stage == Stage::Pending && matches!(decision, Decision::Grant(_)) {
            family.stop(id, Stage::Superseded, "a new mandate or policy covers the call, and it was proposed again");
            return Ok(None);
        }
        let is_held_back = session_facts.hold.is_some() && !prepared.is_inspected;
        if !prepared.has_state(state) && stage != Stage::Running && !is_held_back {
            family.stop(id, Stage::Superseded, "what the call would touch changed, and it was proposed again");
            return Ok(None);
        }
        if let Some(again) = batch
            && origin.batch(part) != batch
        {
            self.executor.release(again);
        }
        Ok(Some(id))
    }
}
