//! The main path: proposed, identified, classified, decided, granted, executed.

use super::judging::Judged;
use super::outside::executor_of;
use super::request::Submission;
use super::{Answer, Calls};
use crate::call::{Cancel, Result, Timestamp};
use crate::executor::{Prepared, RunContext};
use crate::gate;
use crate::grant::Presented;

impl Calls {
    pub(super) fn judge_and_run(&self, submission: &Submission, cancel: &Cancel) -> Result<Answer> {
        let Judged { id, prepared, has_risen } = self.judge(submission)?;
        let is_ours = executor_of(&self.sessions.policy(), &submission.call.tool).is_none();
        let answer = match self.sessions.grant_of(id) {
            Some(grant) if is_ours => {
                self.run(self.authority.read(&grant.token, Timestamp::now())?, prepared, cancel)?
            }
            _ => {
                drop(prepared);
                self.answer(id)?
            }
        };
        Ok(answer.noting_rise(has_risen))
    }

    /// The first five steps: identify the caller, resolve and inspect the call, ask the gate, mint the grant.
    pub(super) fn judge(&self, submission: &Submission) -> Result<Judged> {
        let context = self.context_for(submission)?;
        let prepared = self.prepare(&context, &submission.call, submission.origin)?;
        submission.check_shown(&prepared)?;
        let repeated = self.repeated(submission, &prepared)?;
        let id = repeated.unwrap_or_else(|| self.next_id());
        let (session_facts, has_risen) = self.take_on_label(id, submission, &prepared)?;
        if repeated.is_some() {
            self.collect_approval(id, &prepared)?;
        } else {
            let verdict = gate::decide(&context.policy, &session_facts, &prepared.facts);
            self.record_verdict(id, submission, &context, session_facts, &prepared, verdict)?;
        }
        Ok(Judged { id, prepared, has_risen })
    }

    /// The sixth step: spend the grant, perform the call, record its outcome.
    pub(super) fn run(&self, presented: Presented, prepared: Prepared, cancel: &Cancel) -> Result<Answer> {
        let (spent, proposal) = self.spend(presented, prepared, cancel)?;
        let (id, session) = (proposal.id, proposal.session);
        let proceed = |origin, call| {
            let answer = self.judge_and_run(&Submission::internal(session, origin, call), cancel)?;
            Ok((self.sessions.proposal(answer.id)?, answer.result))
        };
        self.executor.perform(spent, RunContext { id, cancel, proceed: &proceed }, |done| self.finish(proposal, done))
    }
}
