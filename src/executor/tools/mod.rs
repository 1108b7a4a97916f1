//! The tools. Each is a type for its arguments, whose doc comments are what a model reads.

mod apply_changes;
mod changing;
mod command;
mod declared;
mod dispatch;
mod done;
mod elsewhere;
mod filter;
mod forward;
mod fs;
mod git;
mod http;
mod job;
mod landing;
mod mail;
mod perform;
mod prepare;
mod progress;
mod remote;
mod run;
mod sanitize;
mod scope;
mod server_writes;
mod undo;

use std::sync::Arc;

use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use apply_changes::ApplyChanges;
pub use done::Done;
use filter::Filter;
pub use forward::upstream_info;
pub use fs::{DECODER_ARGUMENT, decode};
pub use perform::{OutsideCalls, Performed, Suspended, perform, rehearse};
pub use prepare::{CallContext, Prepared, Resolved, resolve};
use progress::Progress;
pub use progress::{FollowUp, Sequel};
pub use run::{Run, RunParts};
pub use scope::{Names, PrepareParts, Scope};
pub use server_writes::ApplyLateWrites;
pub use undo::{Parts, Rewind, Undo};

use crate::call::{Change, Code, Effect, Facts, Fault, Json, Preview, Result};
use crate::policy::{COMMAND_TOOL, JOB_TOOLS, Policy};

pub(super) const FOR_AGENTS: &[Tool] = &[
    Tool::of::<fs::Read>("fs_read", Effect::Read),
    Tool::of::<fs::List>("fs_list", Effect::Read),
    Tool::of::<fs::Search>("fs_search", Effect::Read),
    Tool::of::<fs::Write>("fs_write", Effect::Change),
    Tool::of::<fs::Edit>("fs_edit", Effect::Change),
    Tool::of::<fs::Move>("fs_move", Effect::Change),
    Tool::of::<fs::Delete>("fs_delete", Effect::Change),
    Tool::of::<command::CommandRun>("command_run", Effect::Command),
    Tool::of::<job::JobOutput>("job_output", Effect::Read),
    Tool::of::<job::JobStop>("job_stop", Effect::Read),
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
const INTERNAL: &[Tool] = &[
    Tool::of::<Undo>(Undo::TOOL, Effect::Change),
    Tool::of::<Rewind>(Rewind::TOOL, Effect::Change),
    Tool::of::<ApplyChanges>(ApplyChanges::TOOL, Effect::Change),
    Tool::of::<ApplyLateWrites>(ApplyLateWrites::TOOL, Effect::Command),
    Tool::of::<git::ApplyGit>(git::ApplyGit::TOOL, Effect::Change),
];

/// The tools that an agent may propose, but for those of upstream servers.
pub fn offered(policy: &Policy) -> Vec<ToolInfo> {
    let is_denied = |name| policy.tool(name).is_some_and(|rule| rule.deny);
    let is_offered =
        |tool: &&Tool| !(is_denied(tool.name) || JOB_TOOLS.contains(&tool.name) && is_denied(COMMAND_TOOL));
    let declared = policy
        .contracts()
        .filter(|(_, rule)| !rule.deny && rule.server.is_none())
        .map(|(name, rule)| declared::info(policy, name, rule));
    FOR_AGENTS.iter().filter(is_offered).map(|tool| tool.info(policy)).chain(declared).collect()
}

/// The tools that only the broker and the operator propose.
pub fn internal_tools() -> impl Iterator<Item = &'static str> {
    INTERNAL.iter().map(|tool| tool.name)
}

pub fn built_in_effect(name: &str) -> Option<Effect> {
    find(name, true).map(|tool| tool.effect)
}

pub(super) fn find(name: &str, is_agents: bool) -> Option<&'static Tool> {
    let tools = if is_agents { FOR_AGENTS } else { INTERNAL };
    tools.iter().find(|tool| tool.name == name)
}

pub(super) fn no_such_tool() -> Fault {
    Fault::new(Code::NotFound, "no such tool")
}

/// In both steps, facts are added before anything that can fail, so that a forbidden path is refused as
/// forbidden, not as missing.
trait Arguments: DeserializeOwned + JsonSchema + 'static {
    /// What the first step hands to the second.
    type Resolved;

    /// Adds the facts that follow from the arguments and from names.
    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved>;

    /// Adds the facts that follow from contents, and the state that the effect depends on.
    fn inspect(self, resolved: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>>;
}

/// The inspection of a resolved call, which waits for the gate to admit it.
pub(super) type Plan = Box<dyn FnOnce(&Scope, &mut Facts) -> Result<Box<dyn Action>>>;

pub(super) fn nothing_to_inspect(action: Box<dyn Action>) -> Plan {
    Box::new(move |_, _| Ok(action))
}

/// A prepared call. It holds the handles and the bytes that it will use.
pub(super) trait Action {
    fn preview(&self) -> Preview;
    /// The sanitizer that its result has yet to go through.
    fn filter(&self) -> Option<Arc<Filter>> {
        None
    }
    fn perform(self: Box<Self>, run: &Run) -> Result<Progress>;

    /// Whether it asks for its token itself, so that its journal entry can share that sync.
    fn takes_its_own_token(&self) -> bool {
        false
    }

    /// The changes to files that are known before it is performed.
    fn changes(&self) -> Vec<Change> {
        Vec::new()
    }

    /// Whether it goes on as a job once it has started.
    fn is_background(&self) -> bool {
        false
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
enum OneOrMany {
    Many(Vec<String>),
    One(String),
}

impl OneOrMany {
    fn list(words: Option<&Self>) -> &[String] {
        match words {
            Some(Self::Many(words)) => words,
            Some(Self::One(word)) => std::slice::from_ref(word),
            None => &[],
        }
    }
}

pub(super) struct Tool {
    pub name: &'static str,
    pub effect: Effect,
    pub resolve: fn(&Json, &Names, &mut Facts) -> Result<Plan>,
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
            resolve: |args, names, facts| {
                let arguments: A = args.read()?;
                let resolved = arguments.resolve(names, facts)?;
                Ok(Box::new(move |scope, facts| arguments.inspect(resolved, scope, facts)))
            },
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
