//! How the broker is doing.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Admin;
use crate::call::{Digest, HomeId, ProposalId, Result};
use crate::executor::{Support, WatchShortage};
use crate::ledger::{Filter, Stage};

/// The public halves of the broker's Ed25519 keys, in hex.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    /// Verifies grants.
    pub grant: String,
    /// Verifies receipts and checkpoints.
    pub audit: String,
}

/// How the broker is doing.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub version: String,
    /// The home's UUID. Absent from a broker of version 0.1.0.
    pub home: Option<HomeId>,
    pub policy: Digest,
    pub sandbox: Support,
    /// The kernel's limits that leave some folders without a watch, which makes calls slower.
    #[serde(default)]
    pub watch_shortages: Vec<WatchShortage>,
    /// The workspaces whose last command ran at the copy level though this machine has the overlay level, and why.
    #[serde(default)]
    pub lowered_workspaces: BTreeMap<String, String>,
    pub hold: Option<String>,
    pub sessions: usize,
    pub pending: usize,
    /// The latest calls whose outcome is unknown.
    pub unknown: Vec<ProposalId>,
}

impl Admin {
    pub fn keys(&self) -> Keys {
        Keys { grant: self.calls.authority.public_key(), audit: self.ledger.signer().public_key() }
    }

    pub fn overview(&self) -> Result<Overview> {
        let unknown = self.log(&Filter { stage: Some(Stage::Unknown), ..Filter::default() })?;
        let rules = self.sessions.rules();
        Ok(Overview {
            version: env!("CARGO_PKG_VERSION").into(),
            home: Some(self.ledger.home_id()),
            policy: rules.policy.digest(),
            sandbox: self.executor.sandbox().clone(),
            watch_shortages: WatchShortage::all(),
            lowered_workspaces: self.executor.lowered_workspaces(),
            hold: rules.hold,
            sessions: self.sessions.count_in_use(),
            pending: self.sessions.pending().len(),
            unknown: unknown.iter().map(|proposal| proposal.id).collect(),
        })
    }
}
