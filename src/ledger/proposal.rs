//! A proposal as its trail describes it. The live broker and the history both build it by applying
//! records, so they cannot disagree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Origin, Outcome, Reach, Record, Step};
use crate::call::{Class, Digest, Label, ProposalId, SessionId, Status, Timestamp};
use crate::gate::{Reason, Remedy};

/// How far a proposal has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Waits for a person.
    Pending,
    /// Waits for the agent to collect its grant.
    Approved,
    Granted,
    Running,
    Succeeded,
    Failed,
    Unknown,
    #[default]
    Denied,
    Expired,
    Cancelled,
    /// What it would touch changed after it was judged.
    Superseded,
    /// A hold, a new policy or a restart ended it.
    Void,
}

impl Stage {
    pub const OPEN: [Self; 4] = [Self::Pending, Self::Approved, Self::Granted, Self::Running];

    pub fn is_open(self) -> bool {
        Self::OPEN.contains(&self)
    }
}

impl From<Status> for Stage {
    fn from(status: Status) -> Self {
        match status {
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
            Status::Unknown => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub id: ProposalId,
    pub session: SessionId,
    pub time: Timestamp,
    pub origin: Origin,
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

    pub fn from_trail(trail: impl IntoIterator<Item = Record>) -> Option<Self> {
        let mut trail = trail.into_iter().peekable();
        let first = trail.peek()?;
        let mut proposal = Self::new(first.proposal?, first.session?);
        trail.for_each(|record| proposal.apply(record));
        Some(proposal)
    }

    pub(super) fn apply(&mut self, record: Record) {
        match record.step {
            Step::Proposed { tool, origin, idempotency } => {
                (self.time, self.tool, self.origin, self.idempotency) = (record.time, tool, origin, idempotency);
            }
            Step::Classified { class, reasons, policy, facts } => {
                (self.class, self.reasons, self.policy) = (class, reasons, policy);
                (self.targets, self.call, self.state) = (facts.targets, facts.call, facts.state);
            }
            Step::Decided { decision, by, remedies, expires, .. } => {
                // The first of two approvals leaves it pending.
                self.approvers.extend((self.stage == Stage::Pending && decision != Stage::Denied).then_some(by));
                (self.stage, self.remedies, self.expires) = (decision, remedies, expires);
            }
            Step::Granted(Reach::Reached(grant)) => {
                (self.stage, self.nonce, self.expires) = (Stage::Granted, Some(grant.nonce), Some(grant.expires));
            }
            Step::Executed(Reach::Reached(outcome)) => {
                (self.stage, self.expires) = (outcome.status.into(), None);
                self.outcome = Some(outcome);
            }
            Step::Executed(Reach::NotReached { not_reached, why }) => {
                (self.stage, self.expires, self.why) = (not_reached, None, Some(why));
                if not_reached != Stage::Denied {
                    self.remedies = vec![Remedy::ProposeAgain];
                }
            }
            Step::Identified { session_facts, .. } => self.label = session_facts.label,
            Step::Granted(Reach::NotReached { .. }) | Step::Event { .. } => {}
        }
    }
}
