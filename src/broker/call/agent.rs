//! What an agent can ask for: to propose a call, to run it, to wait for it, and to withdraw it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::judging::Judged;
use super::outside::executor_of;
use super::{Answer, Calls, Execution, Request, Verdict};
use crate::call::{Call, Cancel, Code, Fault, ProposalId, Result, SessionId, Timestamp};
use crate::executor::Chain;
use crate::grant;
use crate::ledger::{Origin, Proposal, Stage};

const MAX_WAIT: Duration = Duration::from_secs(120);

impl Calls {
    /// Judges a call. If it is granted, the answer carries the grant.
    pub fn propose(&self, session: SessionId, request: Request) -> Result<Answer> {
        let submission = request.submit(session)?;
        let _key = submission.idempotency.map(|key| self.sessions.take_key(session, key)).transpose()?;
        let Judged { id, has_risen, .. } = self.judge(&submission, &Chain::default())?;
        Ok(self.answer(id)?.noting_rise(has_risen))
    }

    /// Judges a call and, if it is granted, executes it.
    pub fn call(self: &Arc<Self>, session: SessionId, request: Request, caller: &Cancel) -> Result<Answer> {
        let patience_s = request.patience_s;
        let submission = request.submit(session)?;
        let key = Arc::new(Mutex::new(None));
        let its_key = key.clone();
        let answer = self.start(&submission.call.tool.clone(), caller, patience_s, move |calls, chain| {
            *its_key.lock() = submission.idempotency.map(|key| calls.sessions.take_key(session, key)).transpose()?;
            calls.judge_and_run(&submission, chain)
        });
        // A repeat does not wait for the end of a job.
        if answer.is_ok() {
            key.lock().take();
        }
        self.add_notices(session, answer?)
    }

    /// Executes a call for which the agent holds a grant.
    pub fn execute(self: &Arc<Self>, session: SessionId, execution: Execution, caller: &Cancel) -> Result<Answer> {
        let Execution { grant, tool, args, patience_s } = execution;
        if let Some(executor) = executor_of(&self.sessions.policy(), &tool) {
            let message = format!("hand the grant to the outside executor `{executor}`.");
            return Err(Fault::refused(Code::Forbidden, message));
        }
        let call = Call { tool: tool.clone(), args };
        let answer = self.start(&tool, caller, patience_s, move |calls, chain| {
            calls.note_refusal(Some(session), calls.run_granted(session, &grant, &call, chain))
        });
        self.add_notices(session, answer?)
    }

    fn run_granted(&self, session: SessionId, token: &str, call: &Call, chain: &Chain) -> Result<Answer> {
        let presented = self.authority.read(token, Timestamp::now())?;
        if presented.binding().session != session {
            return Err(grant::mismatch());
        }
        let prepared = self.prepare_granted(&presented, call, chain)?;
        self.run(presented, prepared, chain)
    }

    /// Puts a grant that could not be spent on record.
    pub(super) fn note_refusal(&self, session: Option<SessionId>, executed: Result<Answer>) -> Result<Answer> {
        if let Err(fault) = &executed
            && !self.ledger.is_failing()
        {
            self.sessions.record(session, "grant_refused", fault.message.clone())?;
        }
        executed
    }

    /// Adds what a session has not been told yet. An answer that only leads to another is left alone, since
    /// a client may not show it to the model.
    fn add_notices(&self, session: SessionId, mut answer: Answer) -> Result<Answer> {
        if answer.verdict != Verdict::Denied && answer.status.is_none() && !answer.is_job() {
            return Ok(answer);
        }
        if let Some(text) = self.sessions.with_family(session, |family| family.take_notices(session))? {
            // The call itself is on record, so its answer leaves even if this write fails and sets a hold.
            let _ = self.sessions.commit();
            answer.message = format!("{} {text}", answer.message);
            answer.notice = Some(text);
        }
        Ok(answer)
    }

    /// An agent's proposal, once it no longer waits or runs, or when the time is up.
    pub fn wait(&self, session: SessionId, id: ProposalId, time: Duration, cancel: &Cancel) -> Result<Answer> {
        let origin = self.own_proposal(session, id)?.origin;
        // The broker runs its own proposals, so for those an approval is not the end of the wait.
        let goes_on = |stage| matches!(stage, Stage::Pending | Stage::Running) || origin != Origin::Agent;
        let until = Instant::now() + time.min(MAX_WAIT);
        self.sessions.wait_until(session, until, |family| !family.stage_of(id).is_some_and(goes_on))?;
        let stage = self.sessions.with_family_of(id, |family| family.stage_of(id));
        // A grant that nobody is there to take would use the approval up.
        if stage == Some(Stage::Approved)
            && origin == Origin::Agent
            && !cancel.poll()
            && let Ok(waiting) = self.sessions.payloads.waiting(id)
        {
            let prepared = self.prepare(&self.sessions.context(session)?, &waiting.call, origin, &Chain::default())?;
            self.collect_approval(id, &prepared)?;
        }
        self.answer(id)
    }

    /// Withdraws an agent's proposal, so that it never runs. One that is running is asked to stop.
    pub fn cancel(&self, session: SessionId, id: ProposalId) -> Result<Answer> {
        self.own_proposal(session, id)?;
        self.sessions.with_family(session, |family| {
            family.stop(id, Stage::Cancelled, "the agent withdrew it");
            Ok(())
        })?;
        self.answer(id)
    }

    fn own_proposal(&self, session: SessionId, id: ProposalId) -> Result<Proposal> {
        let proposal = self.sessions.proposal(id)?;
        if proposal.session != session {
            return Err(Fault::new(Code::NotFound, format!("there is no proposal {id}")));
        }
        Ok(proposal)
    }
}
