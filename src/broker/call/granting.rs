//! Grants: minting one, asking the gate again when time has passed, and spending it.

use super::Calls;
use crate::broker::session::{Family, OpenProposal};
use crate::call::{Call, Cancel, Code, Fault, ProposalId, Result, name_of};
use crate::executor::{Chain, Prepared};
use crate::gate::{self, Decision, Permit};
use crate::grant::{self, Grant, Presented, Verified};
use crate::ledger::{AuditStep, Origin, Proposal, Queue, Reach, Signed, Spent, Stage};
use crate::policy::{COMMAND_TOOL, Limit, Policy};

/// Ends a proposal that no longer holds, and gives the fault for its caller.
fn supersede(family: &mut Family, id: ProposalId, why: &str) -> Fault {
    family.stop(id, Stage::Superseded, why);
    Fault::refused(Code::GrantSuperseded, format!("{why}."))
}

impl Calls {
    pub(super) fn mint(&self, permit: Permit, id: ProposalId, policy: &Policy) -> Result<Grant> {
        self.authority.mint(permit, id, policy.seconds(Limit::GrantSeconds))
    }

    pub(super) fn hand_out(&self, queue: &mut Queue, open: &mut OpenProposal, grant: Grant) {
        self.ledger.admit(&grant);
        let signed = Signed { nonce: grant.nonce, expires: grant.deadline.at };
        queue.step(&mut open.proposal, AuditStep::Granted(Reach::Reached(signed)));
        open.deadline = Some(grant.deadline);
        open.grant = Some(grant);
    }

    /// Turns an approval into a grant, if the call is still what the person saw.
    pub(super) fn collect_approval(&self, id: ProposalId, prepared: &Prepared) -> Result<()> {
        let collected = self.sessions.with_family_of(id, |family| {
            // If this fails, the proposal's stage tells the caller why.
            let permit = self.judge_again(family, id, Stage::Approved, prepared).ok()?;
            let grant = self.mint(permit, id, &family.rules.policy);
            let open = family.open(id).ok()?;
            Some(grant.map(|grant| self.hand_out(&mut self.ledger.write(), open, grant)))
        });
        collected.unwrap_or(Ok(()))
    }

    /// Asks the gate about an open proposal as things stand now, with its approval as one more fact. A proposal
    /// that has expired, or no longer holds, is ended.
    pub(super) fn judge_again(
        &self,
        family: &mut Family,
        id: ProposalId,
        stage: Stage,
        prepared: &Prepared,
    ) -> Result<Permit> {
        let facts = &prepared.facts;
        let policy = &family.rules.policy;
        let open = family.open(id)?;
        let proposal = &open.proposal;
        if proposal.stage != stage {
            return Err(Fault::new(Code::NotPending, format!("{id} is {}", name_of(&proposal.stage))));
        }
        if open.is_overdue() {
            family.expire(id);
            return Err(grant::expired());
        }
        // For a call that is no longer admitted, the gate gives the better reason below.
        let is_same =
            proposal.call == facts.call && proposal.targets == facts.targets && prepared.has_state(proposal.state);
        if prepared.is_inspected && !is_same {
            return Err(supersede(family, id, "what the call would touch has changed since it was judged"));
        }
        // It was being judged during an activation, so its facts may be the old policy's.
        if stage == Stage::Granted && proposal.approvers.is_empty() && proposal.policy != policy.digest() {
            return Err(supersede(family, id, "a new policy was activated while it was judged"));
        }
        let approved = proposal.class.filter(|_| stage == Stage::Pending || !proposal.approvers.is_empty());
        let judged_at = proposal.label.clone();
        let &Proposal { session, origin, .. } = proposal;
        let mut session_facts = self.approvals.session_facts(family, session, origin, facts)?;
        session_facts.approved = approved;
        // A job would start on the view of a lower label.
        let is_raised_job = prepared.is_background() && !session_facts.label.flows_to(policy.workspace_label());
        if (is_raised_job || (facts.outward.is_some() && approved.is_some())) && session_facts.label != judged_at {
            return Err(supersede(family, id, "the session's label has risen since the call was judged"));
        }
        let verdict = gate::decide(policy, &session_facts, facts);
        let why = verdict.reasons.first().map_or("the verdict has changed", |reason| &reason.message);
        match verdict.decision {
            Decision::Grant(permit) if is_same => Ok(permit),
            _ => Err(supersede(family, id, why)),
        }
    }

    /// Prepares the call that a grant comes with. A grant that cannot be spent starts nothing.
    pub(in crate::broker) fn prepare_granted(
        &self,
        presented: &Presented,
        call: &Call,
        chain: &Chain,
    ) -> Result<Prepared> {
        if presented.binding().call != call.digest() {
            return Err(grant::mismatch());
        }
        let id = presented.proposal();
        if self.sessions.grant_of(id).is_none() {
            return Err(self.refuse_grant(id, grant::void()));
        }
        self.prepare(&self.sessions.context(presented.binding().session)?, call, Origin::Agent, chain)
    }

    /// Verifies a grant, asks the gate again, and spends it.
    pub(in crate::broker) fn spend(
        &self,
        presented: Presented,
        prepared: Prepared,
        cancel: &Cancel,
    ) -> Result<(Spent<'_, Prepared>, Proposal)> {
        let id = presented.proposal();
        let session = presented.binding().session;
        let spent = presented.verify(prepared).and_then(|verified| {
            self.sessions.with_family(session, |family| self.spend_verified(family, id, verified, cancel))
        });
        spent.map_err(|fault| self.refuse_grant(id, fault))
    }

    fn spend_verified(
        &self,
        family: &mut Family,
        id: ProposalId,
        verified: Verified<Prepared>,
        cancel: &Cancel,
    ) -> Result<(Spent<'_, Prepared>, Proposal)> {
        let facts = &verified.prepared().facts;
        let is_outward = facts.outward.is_some() || !facts.sources.is_empty();
        let _one_at_a_time = is_outward.then(|| self.outward_spend.lock());
        let permit = self.judge_again(family, id, Stage::Granted, verified.prepared())?;
        // Charges are queued first, so that no commit holds the spend without them.
        let proposal = family.open(id)?.proposal.clone();
        if proposal.approvers.is_empty() && !self.approvals.use_mandates(&permit.charges().mandates) {
            return Err(supersede(family, id, "the mandate that covered it has ended"));
        }
        family.charge(&proposal, facts, permit.charges())?;
        let open = family.open(id)?;
        open.deadline = None;
        open.grant = None;
        open.cancel = cancel.clone();
        open.is_job = verified.prepared().is_background();
        open.has_network = facts.tool == COMMAND_TOOL && (facts.outward.is_some() || !facts.ports.is_empty());
        open.mandates.clone_from(&permit.charges().mandates);

        Ok((self.ledger.spend(verified, permit, &mut open.proposal)?, proposal))
    }

    /// Gives the true reason why a grant cannot be spent. A replayed write, for one, fails the state
    /// check first, because its own first run changed the file.
    fn refuse_grant(&self, id: ProposalId, fault: Fault) -> Fault {
        let was_unspent = self.sessions.with_family_of(id, |family| {
            let is_unspent = family.stage_of(id)? == Stage::Granted;
            match fault.code {
                Code::GrantExpired if is_unspent => family.expire(id),
                Code::GrantSuperseded if is_unspent => family.stop(id, Stage::Superseded, grant::STATE_CHANGED),
                _ => {}
            }
            Some(is_unspent)
        });
        if was_unspent == Some(true) {
            return fault;
        }
        let proposal = match self.sessions.proposal(id) {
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
        Fault::refused(code, format!("{}.", proposal.why.as_deref().unwrap_or("the grant has been spent")))
    }
}
