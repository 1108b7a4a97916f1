//! Turns TOML into a checked, compiled [`Policy`]. A policy that exists is valid, and holds the
//! built-in R4 rules.

mod command;
mod compile;
mod document;
mod error;
mod paths;
mod pattern;
mod source;

use std::collections::BTreeMap;
use std::time::Duration;

pub use command::{Command, Whole};
pub use document::{Limit, On, PathRule, SandboxRules, ToolRule, When};
pub use error::{PolicyError, PolicyErrors};
pub use paths::PathRules;
pub use pattern::Patterns;
pub use source::Source;

use crate::call::Digest;

#[derive(Debug)]
pub struct Policy {
    /// Covers the built-in files and the operator's.
    digest: Digest,
    limits: BTreeMap<Limit, u64>,
    paths: PathRules,
    tools: BTreeMap<String, ToolRule>,
    commands: BTreeMap<String, Command>,
    sandbox: SandboxRules,
    build_folders: Vec<String>,
}

/// The tools that the executor implements.
pub const BUILT_IN_TOOLS: &[&str] =
    &["fs_read", "fs_list", "fs_search", "fs_write", "fs_edit", "fs_move", "fs_delete", "command_run"];

impl Policy {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits.get(&limit).copied().unwrap_or(0)
    }

    pub fn seconds(&self, limit: Limit) -> Duration {
        Duration::from_secs(self.limit(limit))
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

    pub fn sandbox(&self) -> &SandboxRules {
        &self.sandbox
    }

    pub fn build_folders(&self) -> &[String] {
        &self.build_folders
    }

    pub fn tool(&self, name: &str) -> Option<&ToolRule> {
        self.tools.get(name)
    }
}
