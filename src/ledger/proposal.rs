//! A proposal as its trail describes it. The live broker and the history both build it by applying
//! records, so they cannot disagree.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AuditStep, Origin, Outcome, Reach, Record, Stage};
use crate::call::{Batch, Class, Digest, Label, ProposalId, SessionId, Timestamp};
use crate::gate::{Reason, Remedy};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub id: ProposalId,
    pub session: SessionId,
    pub time: Timestamp,
    pub origin: Origin,
    /// Which of its command's changes it carries, if they come in several parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<NonZeroU32>,
    pub tool: String,
    pub targets: Vec<String>,
    pub stage: Stage,
    /// The session's label when it was judged.
    pub label: Label,
    pub class: Option<Class>,
    pub reasons: Vec<Reason>,
    pub remedies: Vec<Remedy>,
    /// The people who approved it.
    pub approvers: Vec<String>,
    /// When the present stage ends by itself.
    pub expires: Option<Timestamp>,
    /// Why it ended without running.
    pub why: Option<String>,
    pub outcome: Option<Outcome>,
    pub call: Digest,
    pub state: Digest,
    pub policy: Digest,
    pub nonce: Option<Digest>,
    pub idempotency: Option<Digest>,
}

impl Proposal {
    pub fn new(id: ProposalId, session: SessionId) -> Self {
        Self { id, session, ..Self::default() }
    }

    /// The saved changes that it carries.
    pub fn batch(&self) -> Option<Batch> {
        self.origin.batch(self.part)
    }

    pub fn from_trail(trail: impl IntoIterator<Item = Record>) -> Option<Self> {
        let mut trail = trail.into_iter().peekable();
        let first = trail.peek()?;
        let mut proposal = Self::new(first.proposal?, first.session?);
        trail.for_each(|record| proposal.apply(record));
        Some(proposal)
    }

    pub(super) fn apply(&mut self, record: Record) {
        match record.step {
            AuditStep::Proposed { tool, origin, part, idempotency } => {
                self.time = record.time;
                self.tool = tool;
                self.origin = origin;
                self.part = part;
                self.idempotency = idempotency;
            }
            AuditStep::Classified { class, reasons, policy, facts } => {
                self.class = class;
                self.reasons = reasons;
                self.policy = policy;
                self.targets = facts.targets;
                self.call = facts.call;
                self.state = facts.state;
            }
            AuditStep::Decided { decision, by, remedies, expires, .. } => {
                // The first of two approvals leaves it pending.
                if self.stage == Stage::Pending && decision != Stage::Denied {
                    self.approvers.push(by);
                }
                self.stage = decision;
                self.remedies = remedies;
                self.expires = expires;
            }
            AuditStep::Granted(Reach::Reached(grant)) => {
                self.stage = Stage::Granted;
                self.nonce = Some(grant.nonce);
                self.expires = Some(grant.expires);
            }
            AuditStep::Executed(Reach::Reached(outcome)) => {
                self.stage = outcome.status.into();
                self.expires = None;
                self.outcome = Some(outcome);
            }
            AuditStep::Executed(Reach::NotReached { not_reached, why }) => {
                self.stage = not_reached;
                self.expires = None;
                self.why = Some(why);
                if not_reached != Stage::Denied {
                    self.remedies = vec![Remedy::ProposeAgain];
                }
            }
            AuditStep::Identified { session_facts, .. } => self.label = session_facts.label,
            AuditStep::Granted(Reach::NotReached { .. }) | AuditStep::Event { .. } => {}
        }
    }
}
