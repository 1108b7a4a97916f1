//! A family's open proposals: how they enter, move on and end. Every way out completes the trail.

use std::path::PathBuf;
use std::sync::Arc;

use super::family::FamilyState;
use super::{Family, OpenProposal, Sessions};
use crate::call::{Class, Code, Digest, Fault, ProposalId, Result, SessionId};

use crate::grant::Grant;
use crate::ledger::{AuditStep, Origin, Proposal, Queue, Stage};
use crate::policy::{Limit, Policy};

impl FamilyState {
    pub fn stage_of(&self, id: ProposalId) -> Option<Stage> {
        self.open.get(&id).map(|open| open.proposal.stage)
    }
}

impl Family<'_> {
    pub fn open_proposals(&self) -> impl Iterator<Item = &OpenProposal> {
        self.state.open.values()
    }

    pub fn open_in(&self, session: SessionId) -> impl Iterator<Item = &Proposal> {
        self.open_proposals().map(|open| &open.proposal).filter(move |proposal| proposal.session == session)
    }

    pub fn open(&mut self, id: ProposalId) -> Result<&mut OpenProposal> {
        self.state.open.get_mut(&id).ok_or_else(|| Fault::new(Code::NotPending, format!("{id} has ended")))
    }

    pub fn stage_of(&self, id: ProposalId) -> Option<Stage> {
        self.state.stage_of(id)
    }

    /// Takes a place for a new proposal, or says which limit it would pass.
    pub fn reserve(&self, session: SessionId, id: ProposalId, stage: Stage) -> Result<(), &'static str> {
        let is_full = |count: usize, limit| count as u64 >= self.rules.policy.limit(limit);
        if stage == Stage::Granted && is_full(self.open_in(session).count(), Limit::OpenPerSession) {
            return Err("this session has too many unspent grants");
        }
        if stage == Stage::Pending {
            let waiting = self.open_in(session).filter(|proposal| proposal.stage == Stage::Pending);
            if is_full(waiting.count(), Limit::PendingPerSession) {
                return Err("this session has too many proposals waiting for a person");
            }
            let pending = &mut self.shared.registry.lock().pending;
            if is_full(pending.len(), Limit::Pending) {
                return Err("too many proposals are waiting for a person");
            }
            pending.insert(id);
        }
        Ok(())
    }

    pub fn enter(&mut self, open: OpenProposal) {
        let id = open.proposal.id;
        let mut registry = self.shared.registry.lock();
        registry.proposals.insert(id, self.cell.clone());
        if open.proposal.stage == Stage::Pending {
            registry.pending.insert(id);
            self.shared.inbox.raise();
        }
        self.state.open.insert(id, open);
    }

    /// Records a person's approval, which may be the first of two.
    pub fn add_approval(&mut self, id: ProposalId, step: AuditStep) -> Result<Proposal> {
        let shared = self.shared;
        let open = self.open(id)?;
        shared.ledger.write().step(&mut open.proposal, step);
        let proposal = open.proposal.clone();
        if proposal.stage != Stage::Pending {
            shared.registry.lock().pending.remove(&id);
        }
        shared.inbox.raise();
        self.wake();
        Ok(proposal)
    }

    pub fn expire(&mut self, id: ProposalId) {
        let why = match self.stage_of(id) {
            Some(Stage::Pending) => "nobody decided in time",
            Some(Stage::Approved) => "the approval was not collected in time",
            _ => "the grant was not used in time",
        };
        self.stop(id, Stage::Expired, why);
    }

    /// Ends a proposal, so that it never runs. One that is running is asked to stop.
    pub fn stop(&mut self, id: ProposalId, stage: Stage, why: &str) {
        let Some(open) = self.state.open.get(&id) else { return };
        if open.proposal.stage == Stage::Running {
            return open.cancel.set_because(why);
        }
        let mut proposal = open.proposal.clone();
        self.shared.ledger.write().end(&mut proposal, stage, why.into());
        self.forget(&proposal);
    }

    pub fn stop_all(&mut self, is_affected: impl Fn(&OpenProposal) -> bool, stage: Stage, why: &str) {
        let affected = self.open_proposals().filter(|open| is_affected(open));
        for id in affected.map(|open| open.proposal.id).collect::<Vec<_>>() {
            self.stop(id, stage, why);
        }
    }

    /// Drops all that was kept for a proposal whose trail is complete.
    pub fn forget(&mut self, proposal: &Proposal) {
        let id = proposal.id;
        self.state.open.remove(&id);
        let mut registry = self.shared.registry.lock();
        registry.proposals.remove(&id);
        registry.pending.remove(&id);
        drop(registry);
        if let Some(nonce) = proposal.nonce {
            self.shared.ledger.void(nonce);
        }
        if let Some(batch) = proposal.batch() {
            self.shared.executor.release(batch);
        }
        if proposal.class > Some(Class::R1) {
            self.shared.payloads.drop_waiting(id);
            self.shared.inbox.raise();
        }
        self.wake();
    }
}

impl Sessions {
    /// A proposal as it now stands, with all that is told of it on disk.
    pub(in crate::broker) fn proposal(&self, id: ProposalId) -> Result<Proposal> {
        let open = self.with_family_of(id, |family| Some(family.open(id).ok()?.proposal.clone()));
        self.commit()?;
        open.map_or_else(|| self.ledger.read().proposal(id), Ok)
    }

    pub(in crate::broker) fn grant_of(&self, id: ProposalId) -> Option<Grant> {
        self.with_family_of(id, |family| family.open(id).ok()?.grant.clone())
    }

    /// The proposals that wait for a person, oldest first.
    pub(in crate::broker) fn pending(&self) -> Vec<ProposalId> {
        let registry = self.registry.lock();
        // A place is reserved a moment before its proposal enters.
        registry.pending.iter().copied().filter(|id| registry.proposals.contains_key(id)).collect()
    }

    /// Whether a proposal is open, or the one that carries its changes is.
    pub(in crate::broker) fn is_open(&self, id: ProposalId) -> bool {
        let mut is_open = false;
        self.each_busy_family(|family| {
            is_open |= family
                .open_proposals()
                .any(|open| open.proposal.id == id || open.proposal.origin == Origin::Command(id));
        });
        is_open
    }

    /// Ends the proposals that have waited too long. Gives the running ones whose outcome is overdue.
    pub(in crate::broker) fn expire_overdue(&self) -> Vec<ProposalId> {
        let mut running = Vec::new();
        self.each_busy_family(|family| {
            let overdue = family.open_proposals().filter(|open| open.is_overdue());
            for id in overdue.map(|open| open.proposal.id).collect::<Vec<_>>() {
                if family.stage_of(id) == Some(Stage::Running) {
                    running.push(id);
                } else {
                    family.expire(id);
                }
            }
        });
        running
    }

    /// Puts a policy in force, unless another has replaced `old` meanwhile. Unspent grants and unused approvals
    /// end, and so do jobs. What else runs goes on, and what waits is judged again when it is decided.
    pub(in crate::broker) fn replace_policy(
        &self,
        old: Digest,
        policy: Arc<Policy>,
        own: Arc<[PathBuf]>,
        record: impl FnOnce(&mut Queue),
    ) -> bool {
        let mut rules = self.rules.write();
        if rules.policy.digest() != old {
            return false;
        }
        // Voided first, so that no commit holds the new policy and an approval from before it.
        self.each_busy_family_under(&rules, |family| {
            family.stop_all(OpenProposal::is_unused_permission, Stage::Void, "a new policy voided it");
            family.cancel_jobs(|_| policy.digest() != old, "a new policy was activated");
        });
        rules.policy = policy;
        rules.own = own;
        record(&mut self.ledger.write());
        true
    }
}
