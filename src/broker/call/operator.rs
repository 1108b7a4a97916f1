//! What a person's decision does to a call.

use super::request::Submission;
use super::{Answer, Calls};
use crate::broker::approval::{Approval, Denial};
use crate::call::{Code, Fault, ProposalId, Result};
use crate::executor::Chain;
use crate::ledger::{Origin, Stage};

impl Calls {
    /// The call is prepared and judged again, so that an approval counts only for what the person saw.
    pub fn approve(&self, id: ProposalId, approval: &Approval) -> Result<Answer> {
        let proposal = self.approvals.require_pending(id)?;
        let approver = self.approvals.check(&proposal, approval)?;
        let context = self.sessions.context(proposal.session)?;
        if let Some(why) = &context.session_facts.hold {
            return Err(Fault::new(Code::OnHold, format!("nothing can be approved during a hold ({why})")));
        }
        let call = self.sessions.payloads.waiting(id)?.call;
        let chain = Chain::default();
        let prepared = self.prepare(&context, &call, proposal.origin, &chain)?;
        let recorded = self.sessions.with_family(proposal.session, |family| {
            self.judge_again(family, id, Stage::Pending, &prepared)?;
            self.approvals.record(family, id, approver, &prepared.facts)
        });
        let approved = match recorded {
            Ok(approved) => approved,
            // If it has ended, that is the better reason.
            Err(fault) => return self.approvals.require_pending(id).and(Err(fault)),
        };
        if approved.origin != Origin::Agent && approved.stage == Stage::Approved {
            // No agent will come to collect what the broker proposed itself.
            let submission = Submission::internal(approved.session, approved.origin, call);
            return self.judge_and_run(&Submission { part: approved.part, ..submission }, &chain);
        }
        drop(prepared);
        self.sessions.commit().map(|()| Answer::new(approved, None, None))
    }

    /// An approval that has not been used yet can be taken back this way too.
    pub fn deny(&self, id: ProposalId, denial: Denial) -> Result<Answer> {
        self.approvals.deny(id, denial)?;
        self.answer(id)
    }
}
