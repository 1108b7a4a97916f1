//! Checks each file and lays it over the ones before it: the built-in R4 rules, the default policy,
//! the packs, then the operator's files.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use toml::Spanned;

use super::document::{CommandRule, Document, Words};
use super::{
    BUILT_IN_TOOLS, Limit, On, PathRule, PathRules, Policy, PolicyError, PolicyErrors, Source, ToolRule, pattern,
};
use super::{Command, SandboxRules, Whole};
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
    commands: BTreeMap<String, Command>,
    sandbox: SandboxRules,
    build_folders: Vec<String>,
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
        let (forbidden, defaults, packs) = (Source::forbidden(), Source::defaults(), Source::packs());
        let mut errors = Vec::new();
        let mut parse = |layer, source| {
            Some((layer, source, Source::parse::<Document>(source).map_err(|error| errors.push(error)).ok()?))
        };
        let mut files: Vec<_> = parse(Layer::Forbidden, &forbidden).into_iter().collect();
        files.extend(defaults.iter().filter_map(|source| parse(Layer::Default, source)));
        let own_files: Vec<_> = own.iter().filter_map(|source| parse(Layer::Operator, source)).collect();
        let is_wanted = |name: &str| {
            own_files.iter().any(|(_, _, document)| document.packs.iter().any(|pack| pack.get_ref() == name))
        };
        files.extend(
            packs.iter().filter(|(name, _)| is_wanted(name)).filter_map(|(_, source)| parse(Layer::Default, source)),
        );
        files.extend(own_files);

        let digest = Digest::of_value(&files.iter().map(|(_, source, _)| &source.text).collect::<Vec<_>>());
        let mut draft = Draft::default();
        for (layer, source, document) in files {
            draft.add(document, &mut Checker { source, layer, errors: &mut errors });
        }
        if !errors.is_empty() {
            return Err(PolicyErrors(errors));
        }
        let Draft { limits, rules, fixtures, tools, commands, sandbox, build_folders, .. } = draft;
        let too_big = |error: globset::Error| {
            PolicyErrors(vec![own.last().unwrap_or(&forbidden).error(0..0, error.to_string(), "use fewer patterns")])
        };
        Ok(Self {
            digest,
            paths: PathRules::new(rules, &fixtures).map_err(too_big)?,
            limits,
            tools,
            commands,
            sandbox,
            build_folders,
        })
    }
}

impl Draft {
    fn add(&mut self, document: Document, check: &mut Checker) {
        for (limit, value) in document.limits {
            if !(1..=MAX_LIMIT).contains(value.get_ref()) {
                check.fail(value.span(), "this limit is out of range", format!("use 1 to {MAX_LIMIT}"));
            }
            self.limits.insert(limit, value.into_inner());
        }
        let packs: Vec<_> = Source::packs().into_iter().map(|(name, _)| name).collect();
        for pack in document.packs.iter().filter(|pack| !packs.contains(&pack.get_ref().as_str())) {
            check.fail(
                pack.span(),
                format!("no pack is called `{pack}`"),
                format!("the packs are {}", packs.join(", ")),
            );
        }
        let is_name = |name: &str| !name.contains(['/', '*']) && !matches!(name, "" | "." | "..");
        self.build_folders.extend(check.each(
            document.build_folders,
            is_name,
            "write a folder's plain name, such as `out`",
        ));
        self.add_sandbox(document.sandbox, check);
        document.command.into_iter().for_each(|(name, rule)| self.add_command(name, rule, check));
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
                check.fail(name.span(), format!("this rule can never match: no tool is called `{name}`"), hint);
            }
            self.tools.insert(name.into_inner(), rule);
        }
    }

    fn add_sandbox(&mut self, rules: SandboxRules<Spanned<String>>, check: &mut Checker) {
        let is_plain = |path: &str| path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        let is_rooted = |path: &str| {
            path.starts_with(['/', '~', '$']) && is_plain(path.trim_matches('/')) && path.trim_end_matches('/') != "~"
        };
        self.sandbox.read.extend(check.each(
            rules.read,
            is_rooted,
            "name a toolchain's folder, starting with `/`, `~/` or `$VARIABLE`",
        ));
        let (is_in_home, hint) = (
            |path: &str| is_plain(path) && !path.starts_with('~'),
            "write it relative to the home folder, such as `.cache`",
        );
        self.sandbox.caches.extend(check.each(rules.caches, is_in_home, hint));
        self.sandbox.settings.extend(check.each(rules.settings, is_in_home, hint));
        self.sandbox.env.extend(rules.env);
        self.sandbox.set.extend(rules.set);
    }

    fn add_command(&mut self, name: Spanned<String>, rule: CommandRule, check: &mut Checker) {
        let CommandRule { description, run, cwd, args, arg_count, tests, remove } = rule;
        if remove {
            if self.commands.remove(name.get_ref()).is_none() {
                check.fail(
                    name.span(),
                    format!("there is no command `{name}` to remove"),
                    "check its spelling, and the packs in use",
                );
            }
        } else if run.is_empty() {
            check.fail(name.span(), format!("`{name}` has no program"), "add `run = [\"program\", \"argument\"]`");
        } else {
            let [args, tests] = [args, tests].map(|pattern| check.whole(&pattern?));
            self.commands.insert(name.into_inner(), Command { description, run, cwd, args, arg_count, tests });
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
            Some(Layer::Operator) => {
                check.fail(name.span(), format!("two rules are called `{name}`"), "rename one, or merge them")
            }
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

    /// The words as plain strings, with an error for each that is not valid.
    fn each(&mut self, words: Words, is_valid: impl Fn(&str) -> bool, hint: &str) -> Vec<String> {
        for word in words.iter().filter(|word| !is_valid(word.get_ref())) {
            self.fail(word.span(), format!("`{word}` cannot be used here"), hint);
        }
        words.into_iter().map(Spanned::into_inner).collect()
    }

    fn whole(&mut self, pattern: &Spanned<String>) -> Option<Whole> {
        Whole::new(pattern.get_ref())
            .map_err(|why| self.fail(pattern.span(), why, "write a regular expression in single quotes"))
            .ok()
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
        let folder = fixture.get_ref().trim_start_matches('/').split_once('/').map(|(folder, _)| folder);
        if folder.is_none_or(|folder| folder.starts_with('.') || folder.contains(['*', '?', '[', '{'])) {
            let hint = "start with the folder that holds your test data, as in `tests/keys/*.pem`";
            self.fail(fixture.span(), format!("`{fixture}` could cover a real credential"), hint);
        }
    }

    fn path_rule(&mut self, rule: &PathRule) {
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
        let floor = if rule.on == On::Write { Class::R1 } else { Class::R0 };
        if *rule.class.get_ref() <= floor {
            let message = format!("this rule can never take effect: such calls are {floor} already");
            self.fail(
                rule.class.span(),
                message,
                "a rule only raises a class; to loosen a default rule, replace it by name",
            );
        }
    }
}
