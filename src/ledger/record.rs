//! Audit records. They hold digests and facts, never payloads.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Stage;
use crate::call::{
    Batch, Change, Class, Digest, Facts, Fault, HomeId, Level, ProposalId, SessionId, Status, Timestamp,
};
use crate::gate::{Reason, Remedy, SessionFacts};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<ProposalId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    #[serde(flatten)]
    pub step: AuditStep,
}

/// The six steps of every proposal, and events that belong to none.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "snake_case")]
#[schemars(rename = "Step")]
pub enum AuditStep {
    Proposed {
        tool: String,
        origin: Origin,
        /// Which of its command's changes it carries, if they come in several parts.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        part: Option<NonZeroU32>,
        /// The digest of the idempotency key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        idempotency: Option<Digest>,
    },
    Identified {
        workspace: String,
        #[serde(rename = "standing")]
        session_facts: SessionFacts,
    },
    Classified {
        class: Option<Class>,
        reasons: Vec<Reason>,
        policy: Digest,
        facts: Box<Facts>,
    },
    /// Once by the gate, and again by each person who answers.
    Decided {
        decision: Stage,
        by: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        remedies: Vec<Remedy>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expires: Option<Timestamp>,
        /// A passkey's assertion, as JSON.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signature: Option<String>,
    },
    Granted(Reach<Signed>),
    Executed(Reach<Outcome>),
    Event {
        event: String,
        detail: String,
        /// Every export holds an event, and so names its home. Absent in a record of 0.1.0.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        home: Option<HomeId>,
    },
}

/// Who made a proposal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Agent,
    Operator,
    /// The broker, for what this command changed.
    Command(ProposalId),
    /// The broker, for the redirect that this request met.
    Redirect(ProposalId),
}

impl Origin {
    pub fn batch(self, part: Option<NonZeroU32>) -> Option<Batch> {
        let Self::Command(of) = self else { return None };
        Some(Batch { of, part: part.map_or(0, NonZeroU32::get) })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Reach<T> {
    NotReached { not_reached: Stage, why: String },
    Reached(T),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Signed {
    pub nonce: Digest,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub status: Status,
    pub finished: Timestamp,
    /// The digest of the result's JSON.
    pub result: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Level>,
    /// The proposal that carried a command's changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follow_up: Option<ProposalId>,
    /// That proposal landed at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_landed: bool,
    /// The journal got an entry for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_journalled: bool,
    /// The git tree on which the tests passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tested: Option<String>,
    /// The receipt's `home`. Absent in a record of 0.1.0, whose signature does not cover one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<HomeId>,
    /// The receipt's signature.
    pub signature: String,
}

impl Outcome {
    /// Whether the journal once had an entry for it. A record of 0.1.0 tells that only by its changes.
    pub fn had_entry(&self) -> bool {
        self.is_journalled || (self.follow_up.is_none() && !self.changes.is_empty())
    }
}

/// The end of the chain: a record's number, and the SHA-256 of its exported line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    pub seq: i64,
    pub hash: Digest,
}

impl Head {
    /// How the line of the record after this one begins.
    pub(super) fn opening(self) -> String {
        format!(r#"{{"seq":{},"prev":"{}","#, self.seq.saturating_add(1), self.hash)
    }

    /// The exported line of the record after this one.
    pub(super) fn line(self, body: &str) -> String {
        self.opening() + body.strip_prefix('{').unwrap_or(body)
    }

    pub(super) fn next(self, body: &str) -> Self {
        Self { seq: self.seq.saturating_add(1), hash: Digest::of(self.line(body)) }
    }
}

impl std::fmt::Display for Head {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl std::str::FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(seq, hash): (&str, &str)| Some(Self { seq: seq.parse().ok()?, hash: hash.parse().ok()? });
        text.split_once(':').and_then(read).ok_or("expected SEQ:HASH, as `audit verify` prints it")
    }
}
