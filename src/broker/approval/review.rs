//! What a person is shown in order to decide. The page and the terminal both lay out a [`Review`].

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Approvals;
use crate::broker::session::Note;
use crate::call::{Class, Code, Digest, Preview, ProposalId, Result};
use crate::ledger::Proposal;

const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    #[serde(flatten)]
    pub proposal: Proposal,
    pub workspace: String,
    pub preview: Preview,
    /// Where each destination came from, and what the session has read.
    pub background: Vec<Note>,
    /// The agent's own words. Nobody has checked them.
    pub reason: Option<String>,
    /// For R3, the target to type back.
    pub confirm: Option<String>,
    /// How many people must still approve it.
    pub approvals_needed: usize,
    /// Why nothing can be approved now.
    pub hold: Option<String>,
    /// Stands for the call and the state that were shown.
    pub digest: Digest,
}

/// What waits for a person, in brief.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pulse {
    /// Changes whenever a review would.
    pub version: Digest,
    /// Oldest first, each with a number that changes when its review does.
    pub pending: Vec<(ProposalId, u64)>,
    pub hold: Option<String>,
    /// Goes up with each record in the audit.
    pub activity: i64,
}

/// The one that the gate objects to, so that typing it back means having seen it. It is the first
/// target if the objection is to the whole call, or if version 0.1.0 recorded the proposal.
pub(in crate::broker) fn gravest_target(proposal: &Proposal) -> Option<&String> {
    let objected = proposal.reasons.first().and_then(|reason| reason.target.as_ref());
    objected.filter(|target| proposal.targets.contains(target)).or(proposal.targets.first())
}

pub(super) fn shown_digest(proposal: &Proposal) -> Digest {
    Digest::of_value(&(proposal.id, proposal.call, proposal.state))
}

impl Approvals {
    pub fn pending(&self) -> Result<Vec<Review>> {
        // One that is decided meanwhile drops out.
        let reviews = self.sessions.pending().into_iter().map(|id| self.review(id));
        reviews.filter(|review| !matches!(review, Err(fault) if fault.code == Code::NotPending)).collect()
    }

    pub fn review(&self, id: ProposalId) -> Result<Review> {
        let proposal = self.require_pending(id)?;
        let waiting = self.sessions.payloads.waiting(id)?;
        let context = self.sessions.context(proposal.session)?;
        Ok(Review {
            digest: shown_digest(&proposal),
            confirm: gravest_target(&proposal).filter(|_| proposal.class == Some(Class::R3)).cloned(),
            approvals_needed: self.approvals_needed(&proposal),
            proposal,
            workspace: context.workspace.display().to_string(),
            hold: context.session_facts.hold,
            preview: waiting.preview,
            background: waiting.background,
            reason: waiting.reason,
        })
    }

    /// Where two people are enrolled, R3 takes two. So it is never decided by whoever runs the session alone.
    pub(super) fn approvals_needed(&self, proposal: &Proposal) -> usize {
        let takes_two = proposal.class == Some(Class::R3) && self.identity.has_several_people();
        if takes_two && proposal.approvers.is_empty() { 2 } else { 1 }
    }

    /// Answers once the version is no longer `seen`, or when the time is up.
    pub fn pulse(&self, seen: Option<Digest>, time: Duration) -> Pulse {
        let until = Instant::now() + time.min(MAX_WAIT);
        loop {
            let signals = self.sessions.inbox.count();
            let hold = self.sessions.rules().hold;
            let pending: Vec<_> =
                self.sessions.pending().into_iter().filter_map(|id| Some((id, self.edition(id)?))).collect();
            let version = Digest::of_value(&(&pending, &hold));
            if Some(version) != seen || self.sessions.is_stopping() || Instant::now() >= until {
                return Pulse { version, pending, hold, activity: self.ledger.write().head().seq };
            }
            self.sessions.inbox.wait_past(signals, until);
        }
    }

    /// A number that changes when a proposal's review does.
    fn edition(&self, id: ProposalId) -> Option<u64> {
        self.sessions.with_family_of(id, |family| {
            let approvers = family.open(id).ok()?.proposal.approvers.len() as u64;
            let is_held = family.hold().ok()?.is_some();
            Some(self.identity.changes_of_people() << 3 | approvers << 1 | u64::from(is_held))
        })
    }
}
