//! Sanitizers as the operator declares them. Each makes one label change on one value, and nothing else
//! lowers a class.

use toml::Spanned;

use super::check::Checker;
use super::declarations::{Builtin, SanitizerRule, Side};
use super::{BUILT_IN_TOOLS, Patterns, Policy};
use crate::call::{Facts, Label, Secrecy, check_name, name_of};

#[derive(Debug)]
pub struct Sanitizer {
    pub name: String,
    /// Absent if it is a program.
    pub builtin: Option<Builtin>,
    pub run: Vec<String>,
    pub on: Side,
    tools: Vec<String>,
    paths: Option<Patterns>,
    /// From which class, and to which.
    change: Option<(Secrecy, Secrecy)>,
}

impl Sanitizer {
    pub(super) fn new(name: &Spanned<String>, rule: SanitizerRule, policy: &Policy, check: &mut Checker) -> Self {
        let SanitizerRule { builtin, run, on, tools, paths, from, to } = rule;
        if let Err(why) = check_name(name.get_ref()) {
            check.fail(name.span(), format!("`{name}` cannot be a name"), why);
        }
        if builtin.is_some() != run.is_empty() {
            check.fail(
                name.span(),
                format!("`{name}` needs one way to rewrite"),
                "give it `builtin` or `run`, not both",
            );
        }
        if from.is_some() != to.is_some() || from.is_some() && from <= to {
            let hint = "give `from` and a lower `to`, or neither";
            check.fail(name.span(), format!("`{name}` does not lower a class"), hint);
        }
        for tool in &tools {
            check.tool(tool.span(), tool.get_ref());
            if !policy.can_sanitize(tool.get_ref(), on) {
                let hint = "results: fs_read and declared tools; arguments: mail_send, http_fetch and a server's tools";
                check.fail(tool.span(), format!("the {} of `{tool}` cannot be sanitized", name_of(&on)), hint);
            }
            if paths.is_some() && tool.get_ref() != "fs_read" {
                check.fail(tool.span(), "`paths` is only for fs_read", "declare another sanitizer for this tool");
            }
        }
        let paths = paths.map(|paths| {
            check.patterns(&paths);
            Patterns::new(paths.iter().map(|path| (0, path.get_ref().as_str()))).unwrap_or_default()
        });
        let tools = tools.into_iter().map(Spanned::into_inner).collect();
        Self { name: name.to_string(), builtin, run, on, tools, paths, change: from.zip(to) }
    }

    /// Whether it is fit for the files that a call reads.
    pub fn covers(&self, facts: &Facts) -> bool {
        self.paths.as_ref().is_none_or(|paths| facts.touches.iter().all(|touch| paths.covers(&touch.path)))
    }

    /// The label of a value that has been through it. Trust stays as it was.
    pub fn lower(&self, label: &Label) -> Label {
        match self.change {
            Some((from, to)) if to < label.class && label.class <= from => {
                Label { trust: label.trust, class: to, readers: label.readers.clone().filter(|_| to > Secrecy::Public) }
            }
            _ => label.clone(),
        }
    }

    /// What it does, for an agent and for the person who decides.
    pub fn summary(&self) -> String {
        let what = match self.builtin {
            Some(Builtin::Secrets) => "takes credentials out of",
            Some(Builtin::Emails) => "takes e-mail addresses out of",
            Some(Builtin::PersonalData) => "takes personal data out of",
            None => "rewrites",
        };
        let value = if self.on == Side::Result { "the result" } else { "the text sent" };
        let change = self.change.map(|(from, to)| format!(" ({} to {})", name_of(&from), name_of(&to)));
        format!("`{}` {what} {value}{}", self.name, change.unwrap_or_default())
    }
}

impl Policy {
    /// Those that a call of this tool may ask for.
    pub fn sanitizers<'a>(&'a self, tool: &'a str) -> impl Iterator<Item = &'a Sanitizer> {
        let names = move |sanitizer: &&Sanitizer| sanitizer.tools.iter().any(|name| name == tool);
        self.sanitizers.values().filter(names).filter(|sanitizer| self.can_sanitize(tool, sanitizer.on))
    }

    pub fn sanitizer<'a>(&'a self, tool: &'a str, name: &str) -> Option<&'a Sanitizer> {
        self.sanitizers(tool).find(|sanitizer| sanitizer.name == name)
    }

    /// An outside executor gets its arguments from the agent, so the broker cannot rewrite them.
    fn can_sanitize(&self, tool: &str, on: Side) -> bool {
        match (on, BUILT_IN_TOOLS.contains(&tool)) {
            (Side::Result, is_built_in) => !is_built_in || tool == "fs_read",
            (Side::Arguments, true) => matches!(tool, "mail_send" | "http_fetch"),
            (Side::Arguments, false) => self.tool(tool).is_none_or(|rule| rule.executor.is_none()),
        }
    }
}
