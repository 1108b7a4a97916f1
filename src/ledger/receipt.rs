//! Signed statements. A signature is Ed25519 over the statement's canonical JSON without its
//! `signature` member, so the fields of each statement stand in alphabetical order.

use ring::signature::{Ed25519KeyPair, KeyPair};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, Proposal};
use crate::call::{
    Change, Class, Code, Context, Digest, HomeId, Json, Level, ProposalId, Result, SessionId, Status, Timestamp,
};

/// Holds the audit key.
pub struct Signer(Ed25519KeyPair);

impl Signer {
    pub fn new(seed: &[u8; 32]) -> Result<Self> {
        Ed25519KeyPair::from_seed_unchecked(seed).map(Self).or_fault(Code::StoreFailed, "the audit key")
    }

    pub fn public_key(&self) -> String {
        hex::encode(self.0.public_key())
    }

    pub fn sign(&self, statement: &impl Serialize) -> String {
        hex::encode(self.0.sign(Json::of(statement).text().as_bytes()))
    }
}

/// What the broker signs about one execution.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub call: Digest,
    pub changes: Vec<Change>,
    pub class: Option<Class>,
    pub finished: Timestamp,
    /// The UUID of the home that ran the call. Absent if version 0.1.0 ran it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<HomeId>,
    /// Always `receipt`.
    pub kind: String,
    pub nonce: Option<Digest>,
    pub policy: Digest,
    pub proposal: ProposalId,
    pub result: Digest,
    /// Absent on a machine where commands are refused.
    pub sandbox: Option<Level>,
    pub session: SessionId,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub signature: String,
    pub state: Digest,
    pub status: Status,
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests_passed: Option<String>,
    pub tool: String,
}

impl Receipt {
    pub fn new(proposal: &Proposal, outcome: &Outcome) -> Self {
        Self {
            call: proposal.call,
            changes: outcome.changes.clone(),
            class: proposal.class,
            finished: outcome.finished,
            home: outcome.home,
            kind: "receipt".into(),
            nonce: proposal.nonce,
            policy: proposal.policy,
            proposal: proposal.id,
            result: outcome.result,
            sandbox: outcome.sandbox,
            session: proposal.session,
            tests_passed: outcome.tested.clone(),
            signature: outcome.signature.clone(),
            state: proposal.state,
            status: outcome.status,
            targets: proposal.targets.clone(),
            tool: proposal.tool.clone(),
        }
    }
}
