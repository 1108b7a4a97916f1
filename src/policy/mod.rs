//! Turns TOML into a checked, compiled [`Policy`]. A policy that exists is valid, and holds the
//! built-in R4 rules.

mod check;
mod command;
mod compile;
mod condition;
mod contract;
mod declarations;
mod document;
mod environment;
mod error;
mod names;
mod outward;
mod packages;
mod paths;
mod pattern;
mod ports;
mod result;
mod role;
mod sanitizer;
mod schema;
mod server;
mod source;
mod spanned;
mod summary;
mod terms;
mod widening;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;

pub use command::{Command, Whole};
pub use condition::Condition;
pub use contract::Schema;
pub use declarations::{Builtin, Side};
pub use document::{
    Budget, Limit, Mail, MailSecurity, Network, On, PathRule, SandboxRules, ServerRule, ToolRule, When,
};
pub use error::{PolicyError, PolicyErrors};
pub use outward::{OutwardRules, UNIT};
pub use packages::{RelativePath, Store, StoreLayout};
pub use paths::PathRules;
pub use pattern::Patterns;
pub use ports::{KnownEndpoints, loopback_ports};
pub use result::ResultRule;
pub use role::Role;
pub use sanitizer::Sanitizer;
pub use schema::document_schema;
pub use source::Source;
pub use summary::ToolSummary;
pub use terms::Terms;
pub use widening::Amendment;

use crate::call::{Digest, Label};

#[derive(Debug)]
pub struct Policy {
    /// Covers the built-in files and the operator's.
    digest: Digest,
    /// Those files, in the order in which they were laid over each other.
    sources: Vec<Source>,
    limits: BTreeMap<Limit, u64>,
    paths: PathRules,
    tools: BTreeMap<String, ToolRule>,
    commands: BTreeMap<String, Command>,
    sandbox: SandboxRules,
    relocated: Patterns,
    build_folders: Vec<String>,
    development_values: Vec<String>,
    schemas: BTreeMap<String, Schema>,
    roles: BTreeMap<String, Role>,
    sanitizers: BTreeMap<String, Sanitizer>,
    conditions: BTreeMap<String, Vec<Condition>>,
    servers: BTreeMap<String, ServerRule>,
    targets: PathRules,
    outward: OutwardRules,
    /// Found when a command first needs them.
    named_ports: OnceLock<BTreeSet<u16>>,
    workspace: Label,
    worktree_only: bool,
}

/// The effect that a test command leaves. For a push it counts only on the tree that is pushed.
pub const TESTS_PASSED: &str = "tests_passed";

pub const COMMAND_TOOL: &str = "command_run";
/// Whoever may start a command may follow and end it.
pub const JOB_TOOLS: [&str; 2] = ["job_output", "job_stop"];

/// The tools that the executor implements.
pub const BUILT_IN_TOOLS: &[&str] = &[
    "fs_read",
    "fs_list",
    "fs_search",
    "fs_write",
    "fs_edit",
    "fs_move",
    "fs_delete",
    COMMAND_TOOL,
    "job_output",
    "job_stop",
    "mail_send",
    "http_fetch",
    "git_status",
    "git_diff",
    "git_log",
    "git_switch",
    "git_restore",
    "git_commit",
    "git_merge",
    "git_fetch",
    "git_push",
    "git_promote",
];

impl Policy {
    /// Private, so that no policy in use lacks the built-in rules.
    fn empty() -> Self {
        Self {
            digest: Digest::default(),
            sources: Vec::new(),
            limits: BTreeMap::new(),
            paths: PathRules::default(),
            relocated: Patterns::default(),
            tools: BTreeMap::new(),
            commands: BTreeMap::new(),
            sandbox: SandboxRules::default(),
            build_folders: Vec::new(),
            development_values: Vec::new(),
            schemas: BTreeMap::new(),
            roles: BTreeMap::new(),
            sanitizers: BTreeMap::new(),
            conditions: BTreeMap::new(),
            servers: BTreeMap::new(),
            targets: PathRules::default(),
            outward: OutwardRules::default(),
            named_ports: OnceLock::new(),
            workspace: Label::default(),
            worktree_only: false,
        }
    }

    pub fn targets(&self) -> &PathRules {
        &self.targets
    }

    pub fn outward(&self) -> &OutwardRules {
        &self.outward
    }

    pub fn network(&self) -> &Network {
        &self.outward.network
    }

    pub fn workspace_label(&self) -> &Label {
        &self.workspace
    }

    pub fn is_worktree_only(&self) -> bool {
        self.worktree_only
    }

    /// The tools that the policy itself declares.
    pub fn contracts(&self) -> impl Iterator<Item = (&String, &ToolRule)> {
        self.tools.iter().filter(|(_, rule)| rule.is_contract())
    }

    /// Whether some rule depends on a call's arguments.
    pub fn reads_arguments(&self) -> bool {
        self.tools.values().any(|rule| rule.is_contract() || !rule.when.is_empty())
    }

    pub fn conditions(&self, tool: &str) -> &[Condition] {
        self.conditions.get(tool).map_or(&[], Vec::as_slice)
    }

    pub fn schema(&self, tool: &str) -> Option<&Schema> {
        self.schemas.get(tool)
    }

    pub fn declares(&self, tool: &str) -> bool {
        BUILT_IN_TOOLS.contains(&tool) || self.tool(tool).is_some()
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits.get(&limit).copied().unwrap_or(0)
    }

    pub fn seconds(&self, limit: Limit) -> Duration {
        Duration::from_secs(self.limit(limit))
    }

    pub fn days(&self, limit: Limit) -> Duration {
        Duration::from_secs(self.limit(limit).saturating_mul(24 * 3600))
    }

    pub fn bytes(&self, mebibytes: Limit) -> u64 {
        self.limit(mebibytes) << 20
    }

    pub fn paths(&self) -> &PathRules {
        &self.paths
    }

    pub fn commands(&self) -> &BTreeMap<String, Command> {
        &self.commands
    }

    pub fn relocated(&self) -> &Patterns {
        &self.relocated
    }

    pub fn sandbox(&self) -> &SandboxRules {
        &self.sandbox
    }

    /// Whether some part of this path has a build folder's name.
    pub fn has_build_name(&self, path: &std::path::Path) -> bool {
        path.iter().any(|part| self.build_folders.iter().any(|name| part == name.as_str()))
    }

    /// Whether the operator has declared that a variable of a dotenv file holds no secret.
    pub fn is_development_value(&self, file: &str, name: &str) -> bool {
        self.development_values.iter().any(|entry| entry == name || entry.rsplit_once(':') == Some((file, name)))
    }

    pub fn tool(&self, name: &str) -> Option<&ToolRule> {
        self.tools.get(name).or_else(|| self.unlisted(name))
    }
}
