//! Upstream MCP servers: how each is started or reached, and all that it may touch.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use toml::Spanned;

use super::check::Checker;
use super::document::ServerRule;
use super::{BUILT_IN_TOOLS, Policy, ToolRule};

const DEFAULT_SECONDS: u64 = 120;

impl ServerRule {
    /// How long it has for each answer.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_s.unwrap_or(DEFAULT_SECONDS))
    }

    /// What is run or dialled.
    pub fn launch(&self) -> Vec<String> {
        self.run.iter().chain(&self.url).cloned().collect()
    }

    pub(super) fn checked(mut self, name: &Spanned<String>, check: &mut Checker) -> Self {
        if let Some((why, hint)) = self.mistake(name.get_ref()) {
            check.fail(name.span(), format!("the server `{name}` {why}"), hint);
        }
        self.unlisted.server = Some(name.to_string());
        self
    }

    fn mistake(&self, name: &str) -> Option<(&'static str, &'static str)> {
        let written = || self.write.iter().chain(&self.write_unjudged).map(Path::new);
        let paths = || self.read.iter().map(Path::new).chain(written());
        let is_rooted = |path: &Path| {
            (path.has_root() || path.starts_with("~"))
                && path.iter().count() > 1
                && path.iter().all(|part| part != "..")
        };
        let is_nested = |path: &Path| written().any(|outer| path != outer && path.starts_with(outer));
        let is_unjudged_too =
            |path: &String| self.write_unjudged.iter().any(|other| Path::new(other) == Path::new(path));
        let is_web = |url: &String| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let is_host = |host: &String| !host.contains(['/', '*', '@']) && is_web(&format!("http://{host}"));
        let is_confined = paths().count() + self.hosts.len() + self.env.len() + self.secrets.len() > 0;
        // The first `_` of a tool's name ends its server's. The broker's own `apply_` tools are no server's.
        let is_name = (1..=32).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if !is_name || name == "apply" {
            Some(("cannot have this name", "use up to 32 letters, digits or `-`, and not `apply`"))
        } else if self.run.is_empty() == self.url.is_none() {
            Some(("needs either `run` or `url`", "write `run = [\"program\", \"argument\"]`, or its endpoint"))
        } else if !self.url.iter().all(is_web) {
            Some(("has no valid `url`", "write an http or https URL"))
        } else if self.url.is_some() && is_confined {
            Some((
                "runs elsewhere, so it takes no paths, hosts or variables",
                "store its token with `grantgate secret set --host`",
            ))
        } else if !paths().all(is_rooted) {
            Some(("has a path that cannot be used", "name a file or a folder, starting with `/` or `~/`"))
        } else if paths().any(is_nested) {
            Some(("could replace a path that lies in one of its `write` paths", "keep only the outer one"))
        } else if self.write.iter().any(is_unjudged_too) {
            Some(("has a path in both `write` and `write_unjudged`", "keep it in one of them"))
        } else if !self.hosts.iter().all(is_host) {
            Some(("has a host that cannot be used", "write `name` or `name:port`"))
        } else if self.timeout_s.is_some_and(|seconds| !(1..=86_400).contains(&seconds)) {
            Some(("has a `timeout_s` that is out of range", "use 1 to 86400"))
        } else {
            None
        }
    }
}

impl Policy {
    pub fn servers(&self) -> &BTreeMap<String, ServerRule> {
        &self.servers
    }

    /// The rule for a server's tool that has no contract. A built-in tool is never a server's.
    pub(super) fn unlisted(&self, tool: &str) -> Option<&ToolRule> {
        let server = self.servers.get(tool.split_once('_')?.0)?;
        (!BUILT_IN_TOOLS.contains(&tool)).then_some(&server.unlisted)
    }
}

impl Checker<'_> {
    /// The server that a tool would belong to. Which tools it has is known only once it runs.
    pub(super) fn server_of(&self, tool: &str) -> Option<String> {
        let (server, _) = tool.split_once('_').filter(|_| !self.tools.contains(tool))?;
        self.tools.contains(&format!("{server}_*")).then(|| server.into())
    }
}
