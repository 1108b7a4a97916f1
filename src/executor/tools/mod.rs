//! The tools. Each is a type for its arguments, whose doc comments are what a model reads.

mod apply_changes;
mod changing;
mod command;
pub(super) mod declared;
mod fs;
mod git;
mod http;
mod mail;
mod remote;
mod undo;

use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use apply_changes::ApplyChanges;
pub use undo::Undo;

use super::{Done, Run, Scope};
use crate::call::{Change, Effect, Facts, Json, Preview, Result};
use crate::policy::Policy;

pub(super) const FOR_AGENTS: &[Tool] = &[
    Tool::of::<fs::Read>("fs_read", Effect::Read),
    Tool::of::<fs::List>("fs_list", Effect::Read),
    Tool::of::<fs::Search>("fs_search", Effect::Read),
    Tool::of::<fs::Write>("fs_write", Effect::Change),
    Tool::of::<fs::Edit>("fs_edit", Effect::Change),
    Tool::of::<fs::Move>("fs_move", Effect::Change),
    Tool::of::<fs::Delete>("fs_delete", Effect::Change),
    Tool::of::<command::CommandRun>("command_run", Effect::Command),
    Tool::of::<http::HttpFetch>("http_fetch", Effect::Outward),
    Tool::of::<git::Status>("git_status", Effect::Read),
    Tool::of::<git::Diff>("git_diff", Effect::Read),
    Tool::of::<git::Log>("git_log", Effect::Read),
    Tool::of::<git::Switch>("git_switch", Effect::Change),
    Tool::of::<git::Restore>("git_restore", Effect::Change),
    Tool::of::<git::Commit>("git_commit", Effect::Change),
    Tool::of::<git::Merge>("git_merge", Effect::Change),
    Tool::of::<remote::Fetch>("git_fetch", Effect::Outward),
    Tool::of::<remote::Push>("git_push", Effect::Outward),
    Tool::of::<remote::Promote>("git_promote", Effect::Change),
    Tool::of::<mail::MailSend>("mail_send", Effect::Outward),
];

/// Tools that only the operator or the broker itself proposes.
pub(super) const INTERNAL: &[Tool] = &[
    Tool::of::<Undo>(Undo::TOOL, Effect::Change),
    Tool::of::<ApplyChanges>(ApplyChanges::TOOL, Effect::Change),
    Tool::of::<git::ApplyGit>(git::ApplyGit::TOOL, Effect::Change),
];

/// The tools that only the broker and the operator propose.
pub fn internal_tools() -> impl Iterator<Item = &'static str> {
    INTERNAL.iter().map(|tool| tool.name)
}

pub fn built_in_effect(name: &str) -> Option<Effect> {
    FOR_AGENTS.iter().find(|tool| tool.name == name).map(|tool| tool.effect)
}

trait Arguments: DeserializeOwned + JsonSchema {
    /// Resolves the real targets into `facts`, and changes nothing. Facts are added before anything
    /// that can fail, so that a forbidden path is refused as forbidden, not as missing.
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>>;
}

/// A prepared call. It holds the handles and the bytes that it will use.
pub(super) trait Action {
    fn preview(&self) -> Preview;
    /// The sanitizer that its result has yet to go through.
    fn filter(&self) -> Option<std::sync::Arc<super::Filter>> {
        None
    }
    fn perform(self: Box<Self>, run: &Run) -> Result<Done>;

    /// The changes to files that are known before it is performed.
    fn changes(&self) -> Vec<Change> {
        Vec::new()
    }

    /// Whether its success would mean that the tests have passed.
    fn runs_tests(&self) -> bool {
        false
    }
}

/// Models write one string as often as a list of one.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
#[schemars(inline)]
enum Words {
    Many(Vec<String>),
    One(String),
}

impl Words {
    fn list(words: Option<Self>) -> Vec<String> {
        match words {
            Some(Self::Many(words)) => words,
            Some(Self::One(word)) => vec![word],
            None => Vec::new(),
        }
    }
}

type Prepare = fn(&Json, &Scope, &mut Facts) -> Result<Box<dyn Action>>;

pub(super) struct Tool {
    pub name: &'static str,
    pub effect: Effect,
    pub prepare: Prepare,
    schema: fn() -> Schema,
}

/// A tool as an agent sees it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ToolInfo {
    pub name: String,
    pub description: String,
    pub effect: Effect,
    /// The JSON Schema of its arguments.
    pub input_schema: Json,
    /// The outside executor that redeems its grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<String>,
}

impl Tool {
    const fn of<A: Arguments>(name: &'static str, effect: Effect) -> Self {
        Self {
            name,
            effect,
            prepare: |args, scope, facts| args.read::<A>()?.prepare(scope, facts),
            schema: || schemars::schema_for!(A),
        }
    }

    pub fn info(&self, policy: &Policy) -> ToolInfo {
        let mut schema = (self.schema)();
        schema.remove("title");
        schema.remove("$schema");
        let mut description =
            schema.remove("description").and_then(|text| Some(text.as_str()?.replace('\n', " "))).unwrap_or_default();
        if self.effect == Effect::Command {
            description += " Declared commands:";
            description
                .extend(policy.commands().iter().map(|(name, command)| format!("\n- {name}: {}", command.description)));
        }
        ToolInfo {
            name: self.name.into(),
            description,
            effect: self.effect,
            input_schema: Json::of(&schema),
            executor: None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_policy_knows_every_tool() {
        let names: std::collections::BTreeSet<_> = super::FOR_AGENTS.iter().map(|tool| tool.name).collect();
        assert_eq!(names, crate::policy::BUILT_IN_TOOLS.iter().copied().collect());
    }
}
