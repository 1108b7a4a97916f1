//! Open proposals: how they enter, get their grant, and end. Every way out completes the trail.

use std::time::{Duration, Instant};

use super::{Answer, Broker, State};
use crate::call::{Cancel, Class, Code, Deadline, Fault, ProposalId, Result, SessionId, name_of};
use crate::executor::Prepared;
use crate::gate::{self, Decision, Permit, Remedy, Standing};
use crate::grant::{self, Grant};
use crate::ledger::{Origin, Proposal, Reach, Signed, Stage, Step};
use crate::policy::{Limit, Policy};

const MAX_WAIT: Duration = Duration::from_secs(120);

pub(super) struct Open {
    pub proposal: Proposal,
    /// When the present stage ends by itself.
    pub deadline: Option<Deadline>,
    pub grant: Option<Grant>,
    /// Stops the call while it runs.
    pub cancel: Cancel,
    /// The outside executor that owes its outcome.
    pub redeemer: Option<String>,
    /// The sanitizer that its result must go through.
    pub filter: Option<std::sync::Arc<crate::executor::Filter>>,
}

impl Open {
    pub fn new(proposal: Proposal, deadline: Option<Deadline>) -> Self {
        Self { proposal, deadline, grant: None, cancel: Cancel::default(), redeemer: None, filter: None }
    }

    pub fn start(&mut self, cancel: &Cancel) {
        (self.deadline, self.grant, self.cancel) = (None, None, cancel.clone());
    }
}

impl State {
    pub fn pending(&self) -> impl Iterator<Item = &Proposal> {
        self.open.values().map(|open| &open.proposal).filter(|proposal| proposal.stage == Stage::Pending)
    }

    pub fn open_in(&self, session: SessionId) -> impl Iterator<Item = &Proposal> {
        let ids = self.sessions.get(&session).into_iter().flat_map(|session| &session.open);
        ids.filter_map(|id| Some(&self.open.get(id)?.proposal))
    }

    pub fn open_mut(&mut self, id: ProposalId) -> Result<&mut Open> {
        self.open.get_mut(&id).ok_or_else(|| Fault::new(Code::NotPending, format!("{id} has ended")))
    }

    /// Says which limit one more open proposal would pass.
    fn lacks_room(&self, session: SessionId, decision: Stage) -> Option<String> {
        let is_full = |count: usize, limit| count as u64 >= self.policy.limit(limit);
        let waiting = || self.open_in(session).filter(|proposal| proposal.stage == Stage::Pending).count();
        match decision {
            Stage::Pending if is_full(waiting(), Limit::PendingPerSession) => {
                Some("this session has too many proposals waiting for a person")
            }
            Stage::Pending if is_full(self.pending().count(), Limit::Pending) => {
                Some("too many proposals are waiting for a person")
            }
            Stage::Granted if is_full(self.open_in(session).count(), Limit::OpenPerSession) => {
                Some("this session has too many unspent grants")
            }
            _ => None,
        }
        .map(String::from)
    }
}

impl Broker {
    pub(super) fn mint(&self, permit: Permit, id: ProposalId, policy: &Policy) -> Result<Grant> {
        self.authority.mint(permit, id, policy.seconds(Limit::GrantSeconds))
    }

    /// Records a judged proposal and the gate's decision.
    pub(super) fn enter(
        &self,
        mut proposal: Proposal,
        steps: [Step; 3],
        decision: Stage,
        remedies: Vec<Remedy>,
        grant: Option<Grant>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let (id, session) = (proposal.id, proposal.session);
        let no_room = state.lacks_room(session, decision);
        let decision = if no_room.is_some() { Stage::Denied } else { decision };
        let deadline =
            (decision == Stage::Pending).then(|| Deadline::after(state.policy.seconds(Limit::PendingSeconds)));
        let expires = deadline.map(|deadline| deadline.at);
        let decided = Step::Decided { decision, by: "the gate".into(), note: None, remedies, expires, signature: None };
        self.session_mut(&mut state, session)?.open.insert(id);

        // One hold of the queue, so that no commit can catch a part of the trail.
        let mut queue = self.ledger.write();
        steps.into_iter().chain([decided]).for_each(|step| queue.step(&mut proposal, step));
        if decision != Stage::Denied {
            let mut open = Open::new(proposal, deadline);
            match grant {
                Some(grant) => self.hand_out(&mut queue, &mut open, grant),
                None => drop(self.inbox_changed.notify_all()),
            }
            state.open.insert(id, open);
            return Ok(());
        }
        let why = no_room
            .clone()
            .unwrap_or_else(|| proposal.reasons.first().map(|reason| reason.message.clone()).unwrap_or_default());
        queue.end(&mut proposal, Stage::Denied, why);
        drop(queue);
        self.forget(&mut state, &proposal);
        if proposal.class == Some(Class::R4) && proposal.origin == Origin::Agent {
            self.count_forbidden_attempt(&mut state, session)?;
        }
        drop(state);
        match no_room {
            Some(why) => {
                self.payloads.drop_waiting(id);
                self.commit().and(Err(Fault::new(Code::TooManyProposals, format!("Nothing ran: {why}."))))
            }
            None => Ok(()),
        }
    }

    fn hand_out(&self, queue: &mut crate::ledger::Queue, open: &mut Open, grant: Grant) {
        self.ledger.admit(&grant);
        queue.step(
            &mut open.proposal,
            Step::Granted(Reach::Reached(Signed { nonce: grant.nonce, expires: grant.deadline.at })),
        );
        (open.deadline, open.grant) = (Some(grant.deadline), Some(grant));
    }

    /// Turns an approval into a grant, if the call is still what the person saw.
    pub(super) fn collect(&self, id: ProposalId, prepared: &Prepared) -> Result<()> {
        let mut state = self.state.lock();
        if state.open.get(&id).is_none_or(|open| open.proposal.stage != Stage::Approved) {
            return Ok(());
        }
        match self.judge_again(&mut state, id, Stage::Approved, prepared) {
            Ok(permit) => {
                let grant = self.mint(permit, id, &state.policy)?;
                self.hand_out(&mut self.ledger.write(), state.open_mut(id)?, grant);
            }
            Err(fault) => self.end_for(&mut state, id, &fault),
        }
        Ok(())
    }

    /// Asks the gate about an open proposal as things stand now, with its approval as one more fact.
    pub(super) fn judge_again(
        &self,
        state: &mut State,
        id: ProposalId,
        stage: Stage,
        prepared: &Prepared,
    ) -> Result<Permit> {
        let facts = &prepared.facts;
        let superseded = |why: &str| Fault::new(Code::GrantSuperseded, format!("Nothing ran: {why}."));
        let active = state.policy.digest();
        let Open { proposal, deadline, .. } = state.open_mut(id)?;
        if proposal.stage != stage {
            return Err(Fault::new(Code::NotPending, format!("{id} is {}", name_of(&proposal.stage))));
        }
        if deadline.is_some_and(|deadline| deadline.has_passed()) {
            return Err(grant::expired());
        }
        // For a call that is no longer admitted, the gate gives the better reason below.
        let is_same =
            (proposal.call, &proposal.targets) == (facts.call, &facts.targets) && prepared.has_state(proposal.state);
        if prepared.is_inspected && !is_same {
            return Err(superseded("what the call would touch has changed since it was judged"));
        }
        // It was being judged during an activation, so its facts may be the old policy's.
        if stage == Stage::Granted && proposal.approvers.is_empty() && proposal.policy != active {
            return Err(superseded("a new policy was activated while it was judged"));
        }
        let approved = proposal.class.filter(|_| stage == Stage::Pending || !proposal.approvers.is_empty());
        let (session, origin) = (proposal.session, proposal.origin);
        let judged_at = proposal.label.clone();
        let standing = Standing { approved, ..self.standing_for(state, session, origin, facts)? };
        if facts.outward.is_some() && approved.is_some() && standing.label != judged_at {
            return Err(superseded("the session's label has risen since the call was judged"));
        }
        let verdict = gate::decide(&state.policy, &standing, facts);
        match verdict.decision {
            Decision::Grant(permit) if is_same => Ok(permit),
            _ => Err(superseded(verdict.reasons.first().map_or("the verdict has changed", |reason| &reason.message))),
        }
    }

    /// Ends a proposal that was found to be expired or superseded.
    pub(super) fn end_for(&self, state: &mut State, id: ProposalId, fault: &Fault) {
        match fault.code {
            Code::GrantExpired => self.expire(state, id),
            Code::GrantSuperseded => self.end(
                state,
                id,
                Stage::Superseded,
                fault.message.trim_start_matches("Nothing ran: ").trim_end_matches('.'),
            ),
            _ => {}
        }
    }

    /// Gives the true reason why a grant cannot be spent. A replayed write, for one, fails the state
    /// check first, because its own first run changed the file.
    pub(super) fn refuse_grant(&self, id: ProposalId, fault: Fault) -> Fault {
        let mut state = self.state.lock();
        if let Some(open) = state.open.get(&id)
            && (open.proposal.stage == Stage::Granted || fault.code == Code::GrantExpired)
        {
            self.end_for(&mut state, id, &fault);
            return fault;
        }
        drop(state);
        let proposal = match self.proposal(id) {
            Ok(proposal) => proposal,
            Err(fault) if fault.code == Code::NotFound => return grant::void(),
            Err(fault) => return fault,
        };
        let code = match proposal.stage {
            Stage::Expired => return grant::expired(),
            Stage::Superseded => Code::GrantSuperseded,
            Stage::Running | Stage::Succeeded | Stage::Failed | Stage::Unknown => Code::GrantSpent,
            _ => Code::GrantVoid,
        };
        Fault::new(code, format!("Nothing ran: {}.", proposal.why.as_deref().unwrap_or("the grant has been spent")))
    }

    pub(super) fn expire(&self, state: &mut State, id: ProposalId) {
        let why = match state.open.get(&id).map(|open| open.proposal.stage) {
            Some(Stage::Pending) => "nobody decided in time",
            Some(Stage::Approved) => "the approval was not collected in time",
            _ => "the grant was not used in time",
        };
        self.end(state, id, Stage::Expired, why);
    }

    /// Ends an open proposal without running it.
    pub(super) fn end(&self, state: &mut State, id: ProposalId, stage: Stage, why: &str) {
        let Some(Open { mut proposal, .. }) = state.open.remove(&id) else { return };
        self.ledger.write().end(&mut proposal, stage, why.into());
        self.forget(state, &proposal);
    }

    /// Drops all that was kept for a proposal that has ended.
    pub(super) fn forget(&self, state: &mut State, proposal: &Proposal) {
        state.open.remove(&proposal.id);
        if let Some(session) = state.sessions.get_mut(&proposal.session) {
            session.open.remove(&proposal.id);
        }
        if let Some(nonce) = proposal.nonce {
            self.ledger.void(nonce);
        }
        if let Origin::Command(command) = proposal.origin {
            self.executor.release(command);
        }
        if proposal.class > Some(Class::R1) {
            self.payloads.drop_waiting(proposal.id);
            self.inbox_changed.notify_all();
        }
        self.changed.notify_all();
    }

    pub(super) fn grant_of(&self, id: ProposalId) -> Option<Grant> {
        self.state.lock().open.get(&id)?.grant.clone()
    }

    /// A proposal as it now stands, with all that is told of it on disk.
    pub(super) fn proposal(&self, id: ProposalId) -> Result<Proposal> {
        let open = self.state.lock().open.get(&id).map(|open| open.proposal.clone());
        self.commit()?;
        open.map_or_else(|| self.ledger.read().proposal(id), Ok)
    }

    pub(super) fn answer(&self, id: ProposalId) -> Result<Answer> {
        let proposal = self.proposal(id)?;
        let grant =
            self.grant_of(id).filter(|grant| Some(grant.nonce) == proposal.nonce && proposal.origin == Origin::Agent);
        let result = proposal.idempotency.and_then(|_| self.payloads.result(id)).filter(|_| proposal.outcome.is_some());
        Ok(Answer::new(proposal, grant, result))
    }

    fn own_proposal(&self, session: SessionId, id: ProposalId) -> Result<Proposal> {
        let foreign = || Fault::new(Code::NotFound, format!("there is no proposal {id}"));
        Some(self.proposal(id)?).filter(|proposal| proposal.session == session).ok_or_else(foreign)
    }

    /// An agent's proposal, once it no longer waits or runs, or when the time is up.
    pub fn wait(&self, session: SessionId, id: ProposalId, time: Duration, cancel: &Cancel) -> Result<Answer> {
        let origin = self.own_proposal(session, id)?.origin;
        let until = Instant::now() + time.min(MAX_WAIT);
        let mut state = self.state.lock();
        let stage = |state: &State| state.open.get(&id).map(|open| open.proposal.stage);
        // The broker runs its own proposals, so for those an approval is not the end of the wait.
        let goes_on = |stage| matches!(stage, Stage::Pending | Stage::Running) || origin != Origin::Agent;
        while stage(&state).is_some_and(goes_on) && !state.stopping && Instant::now() < until {
            self.changed.wait_until(&mut state, until);
        }
        let is_approved = stage(&state) == Some(Stage::Approved) && origin == Origin::Agent;
        drop(state);
        // A grant that nobody is there to take would use the approval up.
        if is_approved
            && !cancel.poll()
            && let Ok(waiting) = self.payloads.waiting(id)
        {
            self.collect(id, &self.prepare(&self.setting(session)?, &waiting.call, origin)?)?;
        }
        self.answer(id)
    }

    /// Withdraws an agent's proposal, so that it never runs. One that is running is asked to stop.
    pub fn cancel(&self, session: SessionId, id: ProposalId) -> Result<Answer> {
        self.own_proposal(session, id)?;
        self.stop(&mut self.state.lock(), id, Stage::Cancelled, "the agent withdrew it");
        self.answer(id)
    }

    pub(super) fn stop(&self, state: &mut State, id: ProposalId, stage: Stage, why: &str) {
        match state.open.get(&id) {
            Some(open) if open.proposal.stage == Stage::Running => open.cancel.set(),
            _ => self.end(state, id, stage, why),
        }
    }
}
