//! What a mandate covers.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Destination, Facts, RequestKind, pattern};

/// What a mandate says yes to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub tool: String,
    /// Exact targets, or narrow patterns.
    pub targets: Vec<String>,
    /// For `command_run`: the targets are services for `connect`, as `host:port`, and not `hosts` to download from.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub connect: bool,
    /// Only GET and HEAD requests.
    #[serde(default)]
    pub get_only: bool,
    /// Only requests with this HTTP method.
    #[serde(default)]
    pub method: Option<String>,
    /// Only a push of this commit, by its full id.
    #[serde(default)]
    pub commit: Option<String>,
}

/// `host:port`, spelt as a call's destination is.
fn service(target: &str) -> Result<String, String> {
    let parsed = target.rsplit_once(':').filter(|_| !target.contains('*')).and_then(|(host, port)| {
        Some(format!("{}:{}", url::Host::parse(host).ok()?, port.parse::<std::num::NonZeroU16>().ok()?))
    });
    parsed.ok_or_else(|| "a service is one `host:port`, such as `localhost:5432`, with no scheme or `*`".into())
}

impl Terms {
    /// The terms in the form in which they are matched, or what is wrong with them.
    pub fn checked(mut self) -> Result<Self, String> {
        let is_id = |id: &String| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if self.targets.is_empty() {
            return Err("a mandate needs at least one target".into());
        }
        // An agent can make a commit whose id starts as it likes.
        if !self.commit.iter().all(is_id) {
            return Err("name the commit by its full id, as `git rev-parse` prints it".into());
        }
        let is_narrowed = self.get_only || self.method.is_some() || self.commit.is_some();
        if self.connect && (self.tool != "command_run" || is_narrowed) {
            return Err("a mandate to connect is for `command_run`, and cannot be narrowed by method or commit".into());
        }
        for target in &mut self.targets {
            match self.tool.as_str() {
                _ if self.connect => *target = service(target)?,
                "git_push" if !target.contains('/') => {
                    return Err(format!("`{target}` is not REMOTE/BRANCH, as in `origin/fix-*`"));
                }
                "command_run" if target.contains("://") => {
                    return Err(format!("`{target}` is not a host: write `name` or `name:port`"));
                }
                _ => {}
            }
        }
        self.method = self.method.map(|method| method.to_uppercase());
        self.commit = self.commit.map(|id| id.to_lowercase());
        self.targets = self.targets.iter().map(|target| pattern::check(target)).collect::<Result<_, _>>()?;
        Ok(self)
    }

    /// Whether a call is of the kind that it is for. Targets are matched apart.
    pub fn admit(&self, facts: &Facts, destination: &Destination) -> bool {
        let outward = facts.outward.as_ref();
        self.tool == facts.tool
            && self.connect == destination.service.is_some()
            && (!self.get_only || outward.is_some_and(|outward| outward.request_kind != RequestKind::Send))
            && (self.method.is_none() || outward.is_some_and(|outward| outward.method == self.method))
            && (self.commit.is_none() || outward.is_some_and(|outward| outward.commit == self.commit))
    }
}
