//! The steps of a call up to the gate's verdict, and putting that on record.

use std::sync::atomic::Ordering;

use super::Calls;
use super::request::Submission;
use crate::broker::session::{Family, OpenProposal, Waiting};
use crate::call::{Call, Class, Code, Deadline, Fault, ProposalId, Result};
use crate::executor::{CallContext, Chain, Prepared};
use crate::gate::{self, Decision, Remedy, SessionFacts, Verdict};
use crate::grant::Grant;
use crate::ledger::{AuditStep, Origin, Proposal, Stage};
use crate::policy::Limit;

/// A call that the gate has decided.
pub(super) struct Judged {
    pub id: ProposalId,
    pub prepared: Prepared,
    /// Looking into its targets made the session confidential.
    pub has_risen: bool,
}

/// A new proposal's trail, up to the gate's decision.
struct Entry {
    proposal: Proposal,
    steps: [AuditStep; 3],
    decision: Stage,
    remedies: Vec<Remedy>,
    grant: Option<Grant>,
}

impl Calls {
    pub(super) fn next_id(&self) -> ProposalId {
        ProposalId(self.last_proposal.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) fn context_for(&self, submission: &Submission) -> Result<CallContext> {
        if self.ledger.is_failing() {
            self.sessions.commit()?;
        }
        let mut context = self.sessions.context(submission.session)?;
        if let Some(workspace) = &submission.workspace {
            context.workspace.clone_from(workspace);
        }
        Ok(context)
    }

    /// Resolves a call by its names and, only if the gate admits it, looks into its targets.
    pub(super) fn prepare(
        &self,
        context: &CallContext,
        call: &Call,
        origin: Origin,
        chain: &Chain,
    ) -> Result<Prepared> {
        let resolved = self.executor.resolve(context, call, origin, chain);
        let id = context.session_facts.session;
        let session_facts = self
            .sessions
            .with_family(id, |family| self.approvals.session_facts(family, id, origin, &resolved.facts))?;
        let prepared = match gate::admit(&context.policy, &session_facts, &resolved.facts) {
            Some(admission) => resolved.inspect(&admission),
            None => resolved.refuse(),
        };
        match &prepared.facts.fault {
            // It gave up waiting for a lock. Its state is unknown, and must not pass for a changed one.
            Some(fault) if fault.code == Code::Cancelled => Err(fault.clone()),
            _ => Ok(prepared),
        }
    }

    /// Raises the session to what was inspected. Gives its facts after that, and whether it became confidential.
    pub(super) fn take_on_label(
        &self,
        id: ProposalId,
        submission: &Submission,
        prepared: &Prepared,
    ) -> Result<(SessionFacts, bool)> {
        let &Submission { session, origin, .. } = submission;
        self.sessions.with_family(session, |family| {
            let mut has_risen = false;
            if prepared.is_inspected && origin != Origin::Operator {
                has_risen = family.raise_to_inspected(session, id, &prepared.facts)?;
            }
            Ok((self.approvals.session_facts(family, session, origin, &prepared.facts)?, has_risen))
        })
    }

    /// Mints the grant, or keeps the call for a person, and enters the proposal.
    pub(super) fn record_verdict(
        &self,
        id: ProposalId,
        submission: &Submission,
        context: &CallContext,
        session_facts: SessionFacts,
        prepared: &Prepared,
        verdict: Verdict,
    ) -> Result<()> {
        let mut remedies = verdict.remedies;
        let mut grant = None;
        let decision = match verdict.decision {
            Decision::Grant(permit) => {
                grant = Some(self.mint(permit, id, &context.policy)?);
                Stage::Granted
            }
            // The request that met a redirect cannot wait for a person.
            Decision::Ask if matches!(submission.origin, Origin::Redirect(_)) => {
                remedies = vec![Remedy::ProposeAgain];
                Stage::Denied
            }
            Decision::Ask => {
                let waiting = Waiting {
                    call: submission.call.clone(),
                    reason: submission.reason.clone(),
                    background: self.approvals.background(&session_facts, &prepared.facts, verdict.class)?,
                    preview: prepared.preview(),
                };
                self.sessions.payloads.keep_waiting(id, &waiting)?;
                Stage::Pending
            }
            Decision::Deny => Stage::Denied,
        };
        let steps = [
            AuditStep::Proposed {
                tool: submission.call.tool.clone(),
                origin: submission.origin,
                part: submission.part,
                idempotency: submission.idempotency,
            },
            AuditStep::Identified { workspace: context.workspace.display().to_string(), session_facts },
            AuditStep::Classified {
                class: verdict.class,
                reasons: verdict.reasons,
                policy: context.policy.digest(),
                facts: Box::new(prepared.facts.clone()),
            },
        ];
        let entry = Entry { proposal: Proposal::new(id, submission.session), steps, decision, remedies, grant };
        let Some(why) = self.sessions.with_family(submission.session, |family| self.enter(family, entry))? else {
            return Ok(());
        };
        self.sessions.payloads.drop_waiting(id);
        self.sessions.commit()?;
        Err(Fault::refused(Code::TooManyProposals, format!("{why}.")))
    }

    /// A proposal that would pass a limit is denied, and then that limit is given.
    fn enter(&self, family: &mut Family, entry: Entry) -> Result<Option<&'static str>> {
        let Entry { mut proposal, steps, decision, remedies, grant } = entry;
        family.session(proposal.session)?;
        let no_room = family.reserve(proposal.session, proposal.id, decision).err();
        let decision = if no_room.is_some() { Stage::Denied } else { decision };
        let waiting_time = family.rules.policy.seconds(Limit::PendingSeconds);
        let deadline = (decision == Stage::Pending).then(|| Deadline::after(waiting_time));
        let expires = deadline.map(|deadline| deadline.at);
        let decided =
            AuditStep::Decided { decision, by: "the gate".into(), note: None, remedies, expires, signature: None };

        // The queue stays locked, so that no commit can catch a part of the trail.
        let mut queue = self.ledger.write();
        for step in steps.into_iter().chain([decided]) {
            queue.step(&mut proposal, step);
        }
        if decision != Stage::Denied {
            let mut open = OpenProposal::new(proposal, deadline);
            if let Some(grant) = grant {
                self.hand_out(&mut queue, &mut open, grant);
            }
            drop(queue);
            family.enter(open);
            return Ok(None);
        }
        let why =
            no_room.or(proposal.reasons.first().map(|reason| reason.message.as_str())).unwrap_or_default().to_owned();
        queue.end(&mut proposal, Stage::Denied, why);
        drop(queue);
        family.forget(&proposal);
        if proposal.class == Some(Class::R4) && proposal.origin == Origin::Agent {
            family.count_forbidden_attempt(proposal.session)?;
        }
        Ok(no_room)
    }
}
