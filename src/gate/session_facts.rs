//! What the broker knows about a session, as far as it bears on one call.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Class, Label, MandateId, SessionId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SessionFacts {
    pub session: SessionId,
    #[serde(skip_serializing_if = "Label::is_lowest")]
    pub label: Label,
    /// Why the session or the whole broker is on hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// The class at which a person approved this very call, against this very state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Class>,
    /// The operator made the call, as with `undo`.
    #[serde(skip_serializing_if = "Not::not")]
    pub by_operator: bool,
    /// The broker made the call, for what another one changed.
    #[serde(skip_serializing_if = "Not::not")]
    pub by_broker: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub in_worktree: bool,
    /// Its own role, then those of the sessions above it. All of them bind it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    #[serde(skip_serializing_if = "Testing::is_untested")]
    pub testing: Testing,
    /// The label of the call's sources, beyond the session's own.
    #[serde(skip_serializing_if = "Label::is_lowest")]
    pub sources: Label,
    /// It is a child that hands back nothing but one value.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_isolated: bool,
    /// One for each of the call's aims, in their order.
    #[serde(rename = "ties", skip_serializing_if = "Vec::is_empty")]
    pub provenance: Vec<Provenance>,
    /// What has been taken from each budget that the call draws on, in millionths.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub spent: BTreeMap<String, u64>,
    /// The effects so far.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub effects: BTreeSet<String>,
}

/// Who chose a destination.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provenance {
    /// It stands in the person's own words.
    #[serde(skip_serializing_if = "Not::not")]
    pub named: bool,
    /// The person typed this very URL, and it has not been fetched yet.
    #[serde(skip_serializing_if = "Not::not")]
    pub typed: bool,
    /// A person approved a call to it earlier in the session.
    #[serde(skip_serializing_if = "Not::not")]
    pub approved: bool,
    /// For an object that the session has been told of: who can read it, the person aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<BTreeSet<String>>,
    /// A mandate of the operator's that covers it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mandate: Option<MandateId>,
}

/// How a session's own changes stand towards the tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Testing {
    #[default]
    Untested,
    Green,
    /// The tests passed, and it has changed files since.
    Changed,
}

impl Testing {
    fn is_untested(&self) -> bool {
        *self == Self::Untested
    }
}
