//! Checks each file and lays it over the ones before it: the built-in R4 rules, the default policy,
//! then the operator's files.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use toml::Spanned;

use super::document::{Document, Words};
use super::{
    BUILT_IN_TOOLS, Limit, On, PathRule, PathRules, Policy, PolicyError, PolicyErrors, Source,
    ToolRule, pattern,
};
use crate::call::{Class, Digest};

const MAX_LIMIT: u64 = 1_000_000_000;

/// Whose file a rule came from. A later layer may replace a rule of the default layer alone.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Forbidden,
    Default,
    Operator,
}

#[derive(Default)]
struct Draft {
    limits: BTreeMap<Limit, u64>,
    rules: Vec<PathRule>,
    rule_layers: HashMap<String, Layer>,
    fixtures: Vec<String>,
    tools: BTreeMap<String, ToolRule>,
}

/// Collects the mistakes in one file.
struct Checker<'a> {
    source: &'a Source,
    layer: Layer,
    errors: &'a mut Vec<PolicyError>,
}

impl Policy {
    /// The default policy, extended by the operator's files.
    pub fn compile(own: &[Source]) -> Result<Self, PolicyErrors> {
        let (forbidden, default) = (Source::forbidden(), Source::default_policy());
        let mut sources = vec![(Layer::Forbidden, &forbidden), (Layer::Default, &default)];
        sources.extend(own.iter().map(|source| (Layer::Operator, source)));

        let (mut draft, mut errors) = (Draft::default(), Vec::new());
        for &(layer, source) in &sources {
            match source.parse() {
                Ok(document) => {
                    draft.add(document, &mut Checker { source, layer, errors: &mut errors })
                }
                Err(error) => errors.push(error),
            }
        }
        if !errors.is_empty() {
            return Err(PolicyErrors(errors));
        }
        let too_big = |error: globset::Error| {
            PolicyErrors(vec![own.last().unwrap_or(&default).error(
                0..0,
                error.to_string(),
                "use fewer patterns",
            )])
        };
        Ok(Self {
            digest: Digest::of_value(
                &sources.iter().map(|(_, source)| &source.text).collect::<Vec<_>>(),
            ),
            paths: PathRules::new(draft.rules, &draft.fixtures).map_err(too_big)?,
            limits: draft.limits,
            tools: draft.tools,
        })
    }
}

impl Draft {
    fn add(&mut self, document: Document, check: &mut Checker) {
        for (limit, value) in document.limits {
            if !(1..=MAX_LIMIT).contains(value.get_ref()) {
                check.fail(
                    value.span(),
                    "this limit is out of range",
                    format!("use 1 to {MAX_LIMIT}"),
                );
            }
            self.limits.insert(limit, value.into_inner());
        }
        check.patterns(&document.fixtures);
        for fixture in document.fixtures {
            check.fixture(&fixture);
            self.fixtures.push(format!("/{}", fixture.get_ref().trim_start_matches('/')));
        }
        for rule in document.path {
            self.add_path_rule(rule, check);
        }
        for (name, rule) in document.tool {
            if !BUILT_IN_TOOLS.contains(&name.get_ref().as_str()) {
                let hint = format!("the tools are {}", BUILT_IN_TOOLS.join(", "));
                check.fail(
                    name.span(),
                    format!("this rule can never match: no tool is called `{name}`"),
                    hint,
                );
            }
            self.tools.insert(name.into_inner(), rule);
        }
    }

    fn add_path_rule(&mut self, rule: PathRule, check: &mut Checker) {
        let name = &rule.name;
        match self.rule_layers.insert(name.to_string(), check.layer) {
            Some(Layer::Forbidden) => check.fail(
                name.span(),
                format!("`{name}` is built in and cannot be replaced"),
                "give your rule another name",
            ),
            Some(Layer::Operator) => check.fail(
                name.span(),
                format!("two rules are called `{name}`"),
                "rename one, or merge them",
            ),
            Some(Layer::Default) => self.rules.retain(|other| other.name != *name),
            None => {}
        }
        check.path_rule(&rule);
        self.rules.push(rule);
    }
}

impl Checker<'_> {
    fn fail(&mut self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) {
        self.errors.push(self.source.error(span, message, hint));
    }

    fn patterns(&mut self, patterns: &Words) {
        for text in patterns {
            if let Err((message, hint)) = pattern::check(text.get_ref()) {
                self.fail(text.span(), message, hint);
            }
        }
    }

    /// Fixtures are the one way to narrow an R4 rule, so they must lie in a named subfolder.
    fn fixture(&mut self, fixture: &Spanned<String>) {
        let folder =
            fixture.get_ref().trim_start_matches('/').split_once('/').map(|(folder, _)| folder);
        if folder
            .is_none_or(|folder| folder.starts_with('.') || folder.contains(['*', '?', '[', '{']))
        {
            let hint = "start with the folder that holds your test data, as in `tests/keys/*.pem`";
            self.fail(fixture.span(), format!("`{fixture}` could cover a real credential"), hint);
        }
    }

    fn path_rule(&mut self, rule: &PathRule) {
        let patterns = rule.patterns.get_ref();
        self.patterns(patterns);
        self.patterns(&rule.except);
        if patterns.is_empty() {
            self.fail(
                rule.patterns.span(),
                "this rule can never match: it has no pattern",
                "list at least one",
            );
        }
        for exception in &rule.except {
            let text = pattern::trim(exception.get_ref());
            let same =
                |other: &Spanned<String>| pattern::trim(other.get_ref()).eq_ignore_ascii_case(text);
            if matches!(text, "*" | "**" | "**/*") || patterns.iter().any(same) {
                self.fail(
                    exception.span(),
                    "this exception leaves a pattern that can never match",
                    "narrow it, or remove both",
                );
            }
        }
        let floor = if rule.on == On::Write { Class::R1 } else { Class::R0 };
        if *rule.class.get_ref() <= floor {
            let message =
                format!("this rule can never take effect: such calls are {floor} already");
            self.fail(
                rule.class.span(),
                message,
                "a rule only raises a class; to loosen a default rule, replace it by name",
            );
        }
    }
}
