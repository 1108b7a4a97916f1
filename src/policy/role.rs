//! Roles: the tools and paths that a session may use, and whom it may start.

use toml::Spanned;

use super::check::Checker;
use super::declarations::RoleRule;
use super::spanned::SpannedStrings;
use super::{COMMAND_TOOL, JOB_TOOLS, Patterns, Policy};
use crate::call::{Access, Touch};

#[derive(Debug)]
pub struct Role {
    pub rule: RoleRule,
    read: Option<Paths>,
    write: Option<Paths>,
}

/// A folder called `a.md` must not make Markdown of all that is in it, so the two kinds are apart.
#[derive(Debug, Default)]
struct Paths {
    files: Patterns,
    folders: Patterns,
}

impl Paths {
    fn new(patterns: &SpannedStrings, check: &mut Checker) -> Self {
        check.patterns(patterns);
        let kind = |is_folder| {
            let texts = patterns.iter().map(|text| text.get_ref().as_str());
            Patterns::new(
                texts.filter(|text| (text.ends_with('/') || text.ends_with("**")) == is_folder).map(|text| (0, text)),
            )
        };
        Self { files: kind(false).unwrap_or_default(), folders: kind(true).unwrap_or_default() }
    }

    fn include(&self, path: &str) -> bool {
        self.files.names(path) || self.folders.covers(path)
    }
}

impl Role {
    pub(super) fn new(name: &Spanned<String>, rule: RoleRule, check: &mut Checker) -> Self {
        rule.tools
            .iter()
            .filter(|tool| !tool.get_ref().ends_with('*'))
            .for_each(|tool| check.tool(tool.span(), tool.get_ref()));
        let [read, write] = [&rule.read, &rule.write].map(|patterns| Some(Paths::new(patterns.as_ref()?, check)));
        let role = Self { rule, read, write };
        let sees_all = super::BUILT_IN_TOOLS
            .iter()
            .find(|tool| (tool.starts_with("git_") || **tool == COMMAND_TOOL) && role.may_use(tool));
        if let Some(tool) = sees_all.filter(|_| role.read.is_some()) {
            check.fail(
                name.span(),
                format!("`{tool}` sees the whole workspace, so `read` would not hold"),
                "take the tool away, or remove `read`",
            );
        }
        role
    }

    pub fn may_use(&self, tool: &str) -> bool {
        let names = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == tool, |start| tool.starts_with(start));
        self.rule.tools.iter().any(|pattern| names(pattern.get_ref()))
            || (JOB_TOOLS.contains(&tool) && self.may_use(COMMAND_TOOL))
    }

    pub fn may_start(&self, role: Option<&str>) -> bool {
        self.rule.starts.iter().any(|allowed| role.is_none_or(|role| allowed.get_ref() == role))
    }

    /// A folder holds nothing itself: what is in it is judged file by file.
    pub fn may_touch(&self, touch: &Touch) -> bool {
        let includes = |paths: &Option<Paths>| paths.as_ref().is_none_or(|paths| paths.include(&touch.path));
        touch.is_folder || includes(&self.read) && (touch.access == Access::Read || includes(&self.write))
    }
}

impl Policy {
    pub fn roles(&self) -> &std::collections::BTreeMap<String, Role> {
        &self.roles
    }

    /// The first of some roles that does not allow something. One that the policy has lost allows nothing.
    pub fn refusing_role<'a>(&self, names: &'a [String], allows: impl Fn(&Role) -> bool) -> Option<&'a String> {
        names.iter().find(|name| !self.roles.get(*name).is_some_and(&allows))
    }
}
