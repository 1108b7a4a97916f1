//! What a call really touches, as plain data. Facts hold no payload, so the audit can keep them and
//! the gate can be run on them again.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Class, Destination, Digest, Fault, Label, Outward, SessionId};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outward: Option<Outward>,
    /// The ports that a command publishes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// What the tool itself finds grave about the call, such as a forced push.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<Objection>,
    /// The label of the data that it handles, besides the paths that it touches.
    #[serde(skip_serializing_if = "Label::is_lowest")]
    pub carries: Label,
    /// The label of its result.
    #[serde(skip_serializing_if = "Label::is_lowest")]
    pub gives: Label,
    /// The objects whose contents it hands on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Destination>,
    /// Absolute paths outside the working files that it writes, and that its label must stick to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// The arguments that budgets sum, in millionths.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub amounts: BTreeMap<String, u64>,
    /// The sanitizer that its arguments went through, or that its result will.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sanitizer: Option<String>,
    /// The sanitizers that would take its credential out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cleared_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Objection {
    pub rule: String,
    pub class: Class,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    pub number: u16,
    /// What expects another server there, such as "a mandate".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_by: Option<String>,
}

impl Facts {
    /// Makes each destination a target. Facts are logged, so one that may hold a credential is cut.
    pub fn set_outward(&mut self, mut outward: Outward) {
        let mut seen = std::collections::BTreeSet::new();
        outward.destinations.retain(|destination| seen.insert((destination.key(), destination.whole)));
        if outward.credential.is_some() {
            for destination in &mut outward.destinations {
                *destination = Destination::new(&destination.kind, format!("({} withheld)", destination.kind));
            }
        }
        self.targets = outward.destinations.iter().map(|destination| destination.value.clone()).collect();
        self.outward = Some(outward);
    }

    /// What a mandate would have to cover: the destinations, or else the targets.
    pub fn aims(&self) -> Cow<'_, [Destination]> {
        match &self.outward {
            Some(outward) => Cow::Borrowed(&outward.destinations),
            None => self.targets.iter().map(|target| Destination::new("target", target)).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Change,
    Command,
    Outward,
    /// A declared tool's change that nobody else sees.
    Private,
}

/// One path that a call reads or changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Touch {
    /// The real path: relative inside the workspace or a lent folder, absolute outside them.
    pub path: String,
    /// The lent folder that it lies in, as the agent would write it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lent_as: Option<String>,
    pub access: Access,
    pub place: Place,
    /// Other names of the same file, through links.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// A rule asked about its contents, and they hold a key or a token.
    #[serde(skip_serializing_if = "Not::not")]
    pub holds_secret: bool,
    /// It is a folder, or nothing, both before the call and after it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_folder: bool,
    /// It is deleted, and was build output or the session's own work.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_generated: bool,
    /// Where it leads, if the call leaves a link here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<Touch>>,
    /// The label that stuck to it when a session wrote it.
    #[serde(skip_serializing_if = "Label::is_lowest")]
    pub mark: Label,
}

impl Touch {
    /// The path as the agent would write it.
    pub fn shown(&self) -> Cow<'_, str> {
        match &self.lent_as {
            None => self.path.as_str().into(),
            Some(folder) if self.path == "." => folder.into(),
            Some(folder) => format!("{folder}/{}", self.path).into(),
        }
    }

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
