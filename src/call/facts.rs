//! What a call really touches, as plain data. Facts hold no payload, so the audit can keep them and
//! the gate can be run on them again.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Digest, Fault, SessionId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    pub tool: String,
    /// The digest of the canonical call.
    pub call: Digest,
    /// The digest of all that the effect depends on, besides the call.
    pub state: Digest,
    /// Absent for a tool that nobody declared.
    pub effect: Option<Effect>,
    /// What the call is aimed at, as a person would name it.
    pub targets: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub touches: Vec<Touch>,
    /// Why the journal could not restore what the call changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub irreversible: Option<String>,
    /// Why the call cannot succeed, if that is known already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Change,
    Command,
}

/// One path that a call reads or changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Touch {
    /// The real path: relative inside the workspace, absolute outside it.
    pub path: String,
    pub access: Access,
    pub place: Place,
    /// Other names of the same file, through links.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// A rule asked about its contents, and they hold a key or a token.
    #[serde(skip_serializing_if = "Not::not")]
    pub holds_secret: bool,
    /// Where it leads, if the call leaves a link here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<Touch>>,
}

impl Touch {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.path).chain(&self.aliases).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    #[default]
    Read,
    Write,
    /// A file's contents leave this path for another.
    Move,
    /// A file's contents go away.
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[default]
    Workspace,
    Outside,
    /// The broker's home or its policy.
    Broker,
}

/// What a grant is good for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub session: SessionId,
    pub tool: String,
    pub target: String,
    pub call: Digest,
    pub state: Digest,
}

impl Binding {
    pub fn new(session: SessionId, facts: &Facts) -> Self {
        let target = facts.targets.join(", ");
        Self { session, tool: facts.tool.clone(), target, call: facts.call, state: facts.state }
    }
}
