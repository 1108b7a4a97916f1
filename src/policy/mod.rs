//! Turns TOML into a checked, compiled [`Policy`]. A policy that exists is valid, and holds the
//! built-in R4 rules.

mod compile;
mod document;
mod error;
mod paths;
mod pattern;
mod source;

use std::collections::BTreeMap;
use std::time::Duration;

pub use document::{Limit, On, PathRule, ToolRule, When};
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
}

/// The tools that the executor implements.
pub const BUILT_IN_TOOLS: &[&str] =
    &["fs_read", "fs_list", "fs_search", "fs_write", "fs_edit", "fs_move", "fs_delete"];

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

    pub fn tool(&self, name: &str) -> Option<&ToolRule> {
        self.tools.get(name)
    }
}
