//! The end of a call that ran: its receipt is signed and its outcome committed. Only then does the result leave.

use super::{Answer, Calls};
use crate::broker::session::names_in;
use crate::call::{Class, Code, Digest, Fault, Result, Secrecy, Status, Timestamp};
use crate::executor::Done;
use crate::ledger::{AuditStep, Origin, Proposal, Reach, Receipt};

impl Calls {
    pub(in crate::broker) fn finish(&self, proposal: Proposal, done: Done) -> Result<Answer> {
        let id = proposal.id;
        let answer = self.record_outcome(proposal, done);
        self.executor.jobs.end(id, answer.as_ref().map(|answer| answer.result.as_ref()));
        answer
    }

    fn record_outcome(&self, mut proposal: Proposal, done: Done) -> Result<Answer> {
        let Done { mut outcome, result, unsanitized } = done;
        outcome.finished = Timestamp::now();
        outcome.result = Digest::of(result.text());
        outcome.sandbox = outcome.sandbox.or(self.executor.sandbox().level);
        outcome.is_journalled = proposal.class != Some(Class::R0) && self.executor.has_journalled(proposal.id);
        outcome.home = Some(self.ledger.home_id());
        outcome.signature = self.ledger.signer().sign(&Receipt::new(&proposal, &outcome));
        let kept = match proposal.idempotency {
            Some(_) => self.sessions.payloads.keep_result(proposal.id, &result),
            None => Ok(()),
        };
        let is_read = outcome.status == Status::Succeeded && matches!(proposal.tool.as_str(), "fs_read" | "http_fetch");
        let names = names_in(&result);
        let class = self.sessions.with_family(proposal.session, |family| {
            family.root()?.reading.add(&proposal, names, is_read);
            family.add_outcome(&proposal, &outcome, unsanitized.as_ref().unwrap_or(&result), unsanitized.is_none())?;
            if proposal.origin == Origin::Operator && outcome.is_journalled {
                family.add_notice(&proposal, &outcome)?;
            }
            self.ledger.write().step(&mut proposal, AuditStep::Executed(Reach::Reached(outcome)));
            family.forget(&proposal);
            Ok(family.keeper(proposal.session)?.history.label.class)
        })?;
        if let Err(fault) = self.sessions.commit().and(kept) {
            let message = format!("the call may have run, but its outcome could not be recorded: {fault}");
            return Err(Fault::new(Code::OutcomeUnknown, message));
        }
        let has_risen = class >= Secrecy::Confidential && class > proposal.label.class;
        Ok(Answer::new(proposal, None, Some(result)).noting_rise(has_risen))
    }
}
