//! Collects the mistakes in one policy file.

use std::collections::BTreeSet;
use std::ops::Range;

use toml::Spanned;

use super::error::suggest;
use super::spanned::SpannedStrings;
use super::{On, PathRule, PolicyError, Source, Whole, pattern};
use crate::call::{self, Class};

/// Whose file a rule came from. A later layer may replace a rule of the default layer alone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layer {
    Forbidden,
    Default,
    Operator,
}

pub(super) struct Checker<'a> {
    pub source: &'a Source,
    pub layer: Layer,
    /// Every tool that is built in, or that some file declares, and `NAME_*` for each server.
    pub tools: &'a BTreeSet<String>,
    pub errors: &'a mut Vec<PolicyError>,
}

impl Checker<'_> {
    pub fn fail(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        self.errors.push(self.source.error(span, message, hint));
    }

    /// The words as plain strings, with an error for each that is not valid.
    pub fn each(&mut self, words: SpannedStrings, is_valid: impl Fn(&str) -> bool, hint: &str) -> Vec<String> {
        for word in words.iter().filter(|word| !is_valid(word.get_ref())) {
            self.fail(word.span(), format!("`{word}` cannot be used here"), hint);
        }
        words.into_iter().map(Spanned::into_inner).collect()
    }

    pub fn whole(&mut self, pattern: &Spanned<String>) -> Option<Whole> {
        Whole::new(pattern.get_ref())
            .map_err(|why| self.fail(pattern.span(), why, "write a regular expression in single quotes"))
            .ok()
    }

    pub fn patterns(&mut self, patterns: &SpannedStrings) {
        for text in patterns {
            if let Err((message, hint)) = pattern::check(text.get_ref()) {
                self.fail(text.span(), message, hint);
            }
        }
    }

    /// Fixtures are the one way to narrow an R4 rule, so the operator's must lie in a named subfolder.
    pub fn fixture(&mut self, fixture: &Spanned<String>) {
        if self.layer != Layer::Operator {
            return;
        }
        let folder = fixture.get_ref().trim_start_matches('/').split_once('/').map(|(folder, _)| folder);
        if folder.is_none_or(|folder| folder.starts_with('.') || folder.contains(['*', '?', '[', '{'])) {
            let hint = "start with the folder that holds your test data, as in `tests/keys/*.pem`";
            self.fail(fixture.span(), format!("`{fixture}` could cover a real credential"), hint);
        }
    }

    pub fn path_rule(&mut self, rule: &PathRule) {
        let patterns = rule.patterns.get_ref();
        self.patterns(patterns);
        self.patterns(&rule.except);
        if patterns.is_empty() {
            self.fail(rule.patterns.span(), "this rule can never match: it has no pattern", "list at least one");
        }
        for exception in &rule.except {
            let text = pattern::trim(exception.get_ref());
            let same = |other: &Spanned<String>| pattern::trim(other.get_ref()).eq_ignore_ascii_case(text);
            if matches!(text, "*" | "**" | "**/*") || patterns.iter().any(same) {
                self.fail(
                    exception.span(),
                    "this exception leaves a pattern that can never match",
                    "narrow it, or remove both",
                );
            }
        }
        self.destinations(rule.readers.as_deref().unwrap_or_default());
        let floor = if rule.on == On::Write { Class::R1 } else { Class::R0 };
        match &rule.class {
            Some(class) if *class.get_ref() <= floor && rule.label.is_none() => {
                let message = format!("this rule can never take effect: such calls are {floor} already");
                let hint = "a rule only raises a class; to loosen a default rule, replace it by name";
                self.fail(class.span(), message, hint);
            }
            None if rule.label.is_none() => {
                self.fail(rule.name.span(), "this rule does nothing", "give it a `class` or a `label`")
            }
            _ if rule.label.is_some() && rule.on == On::Write => {
                self.fail(rule.name.span(), "a label is about reading", "remove `on`, or make two rules")
            }
            _ => {}
        }
    }

    pub fn destinations(&mut self, patterns: &[Spanned<String>]) -> Vec<String> {
        let hint = "name an address, a host, a URL or a branch";
        let check = |text: &Spanned<String>| {
            call::pattern::check(text.get_ref()).map_err(|why| self.fail(text.span(), why, hint)).ok()
        };
        patterns.iter().filter_map(check).collect()
    }

    pub fn tool(&mut self, span: Range<usize>, name: &str) {
        if name.contains('*') || !self.tools.contains(name) && self.server_of(name).is_none() {
            // A pack spells its tools rightly, so what is missing is their server.
            let hint = match name.split_once('_').filter(|_| self.layer == Layer::Default) {
                Some((server, _)) => format!("this pack needs its server: declare `[server.{server}]` in your policy"),
                None => {
                    let tools = self.tools.iter().cloned().collect::<Vec<_>>().join(", ");
                    suggest(name, self.tools, format!("the tools are {tools}"))
                }
            };
            self.fail(span, format!("this rule can never match: no tool is called `{name}`"), hint);
        }
    }
}
