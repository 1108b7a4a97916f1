//! The main path: proposed, identified, classified, decided, granted, executed.

use super::judging::Judged;
use super::outside::executor_of;
use super::request::Submission;
use super::{Answer, Calls};
use crate::call::{Result, SessionId, Timestamp};
use crate::executor::{ApplyLateWrites, Chain, FollowUp, Performed, Prepared, Sequel};
use crate::gate;
use crate::grant::Presented;

impl Calls {
    pub(super) fn judge_and_run(&self, submission: &Submission, chain: &Chain) -> Result<Answer> {
        let Judged { id, prepared, has_risen } = self.judge(submission, chain)?;
        let is_ours = executor_of(&self.sessions.policy(), &submission.call.tool).is_none();
        let answer = match self.sessions.grant_of(id) {
            Some(grant) if is_ours => {
                self.run(self.authority.read(&grant.token, Timestamp::now())?, prepared, chain)?
            }
            _ => {
                drop(prepared);
                self.answer(id)?
            }
        };
        Ok(answer.noting_rise(has_risen))
    }

    /// The first five steps: identify the caller, resolve and inspect the call, ask the gate, mint the grant.
    pub(super) fn judge(&self, submission: &Submission, chain: &Chain) -> Result<Judged> {
        let context = self.context_for(submission)?;
        let prepared = self.prepare(&context, &submission.call, submission.origin, chain)?;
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
    pub(super) fn run(&self, presented: Presented, prepared: Prepared, chain: &Chain) -> Result<Answer> {
        let (spent, proposal) = self.spend(presented, prepared, &chain.cancel)?;
        let mut performed = self.executor.perform(spent, proposal.id, chain);
        loop {
            match performed {
                Performed::Finished(done, _locks) => return self.finish(proposal, *done),
                Performed::Waits(follow_up, call) => {
                    performed = call.resume(self.follow(proposal.session, follow_up, chain))
                }
            }
        }
    }

    /// Proposes what upstream servers wrote after they had answered. Says whether there was any.
    pub(in crate::broker) fn land_late_writes(&self) -> bool {
        let all = self.executor.servers.late_writes(&self.sessions.policy(), self.sessions.is_stopping());
        for late in &all {
            if let Err(fault) = self.follow(late.session, ApplyLateWrites::follow_up(late), &Chain::default()) {
                tracing::warn!(code = ?fault.code, "what a server wrote after {} has not landed", late.call);
            }
        }
        !all.is_empty()
    }

    /// A command's changes, or a redirect, take the same six steps as a call of their own.
    fn follow(&self, session: SessionId, follow_up: FollowUp, chain: &Chain) -> Result<Sequel> {
        let FollowUp { origin, part, call } = follow_up;
        let submission = Submission { part, ..Submission::internal(session, origin, call) };
        let answer = self.judge_and_run(&submission, &chain.for_follow_up())?;
        Ok((self.sessions.proposal(answer.id)?, answer.result))
    }
}
