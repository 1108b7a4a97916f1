//! Checks each file and lays it over the ones before it: the built-in R4 rules, the default policy,
//! the packs, then the operator's files.

use std::collections::{BTreeSet, HashMap};

use toml::Spanned;

use super::check::{Checker, Layer};
use super::document::{CommandRule, Document};
use super::error::suggest;
use super::{
    BUILT_IN_TOOLS, Command, PathRule, PathRules, Patterns, Policy, PolicyErrors, SandboxRules, Source, TESTS_PASSED,
};
use crate::call::Digest;

const MAX_LIMIT: u64 = 1_000_000_000;

struct Draft {
    policy: Policy,
    paths: Vec<PathRule>,
    targets: Vec<PathRule>,
    rule_layers: HashMap<String, Layer>,
    fixtures: Vec<String>,
}

impl Policy {
    /// The default policy, extended by the operator's files.
    pub fn compile(own: &[Source]) -> Result<Self, PolicyErrors> {
        let (forbidden, defaults, packs) = (Source::forbidden(), Source::defaults(), Source::packs());
        let mut errors = Vec::new();
        let mut parse = |layer, source| {
            Some((layer, source, Source::document(source).map_err(|mistakes| errors.extend(mistakes)).ok()?))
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
        let sources = files.iter().map(|(_, source, _)| (*source).clone()).collect();
        let declared = files.iter().flat_map(|(_, _, document)| &document.tool).filter(|(_, rule)| rule.is_contract());
        let mut tools: BTreeSet<_> =
            declared.map(|(name, _)| name.to_string()).chain(BUILT_IN_TOOLS.iter().map(ToString::to_string)).collect();
        tools.extend(files.iter().flat_map(|(_, _, document)| document.server.keys()).map(|name| format!("{name}_*")));
        let rules =
            || files.iter().flat_map(|(_, source, document)| document.tool.values().map(move |rule| (source, rule)));
        let effects: BTreeSet<_> =
            rules().flat_map(|(_, rule)| &rule.records).map(ToString::to_string).chain([TESTS_PASSED.into()]).collect();
        for (source, rule) in rules() {
            for effect in
                rule.requires.iter().chain(&rule.excludes).filter(|effect| !effects.contains(effect.get_ref()))
            {
                let hint = suggest(effect.get_ref(), &effects, "add it to some tool's `records`");
                errors.push(source.error(effect.span(), format!("no tool records `{effect}`"), hint));
            }
        }
        let mut draft = Draft {
            policy: Policy::empty(),
            paths: Vec::new(),
            targets: Vec::new(),
            rule_layers: HashMap::new(),
            fixtures: Vec::new(),
        };
        for (layer, source, document) in files {
            draft.add(document, &mut Checker { source, layer, tools: &tools, errors: &mut errors });
        }
        if !errors.is_empty() {
            return Err(PolicyErrors(errors));
        }
        let Draft { policy, paths, targets, fixtures, .. } = draft;
        let too_big = |error: globset::Error| {
            PolicyErrors(vec![own.last().unwrap_or(&forbidden).error(0..0, error.to_string(), "use fewer patterns")])
        };
        Ok(Self {
            digest,
            sources,
            paths: PathRules::new(paths, &fixtures).map_err(too_big)?,
            targets: PathRules::new(targets, &[]).map_err(too_big)?,
            relocated: Patterns::new(policy.sandbox.relocated.iter().map(String::as_str).enumerate())
                .map_err(too_big)?,
            ..policy
        })
    }
}

/// `NAME` or `FILE:NAME`, with no pattern in either.
fn is_variable(entry: &str) -> bool {
    let (file, name) = entry.rsplit_once(':').unwrap_or((".env", entry));
    !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        && file.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('*'))
}

impl Draft {
    fn add(&mut self, mut document: Document, check: &mut Checker) {
        self.policy.outward.add(&mut document, check);
        if let Some(rule) = document.workspace {
            check.destinations(rule.readers.as_deref().unwrap_or_default());
            self.policy.workspace = rule.label();
        }
        self.policy.worktree_only = document.worktree_only.unwrap_or(self.policy.worktree_only);
        for (limit, value) in document.limits {
            if !(1..=MAX_LIMIT).contains(value.get_ref()) {
                check.fail(value.span(), "this limit is out of range", format!("use 1 to {MAX_LIMIT}"));
            }
            self.policy.limits.insert(limit, value.into_inner());
        }
        let packs: Vec<_> = Source::packs().into_iter().map(|(name, _)| name).collect();
        for pack in document.packs.iter().filter(|pack| !packs.contains(&pack.get_ref().as_str())) {
            check.fail(
                pack.span(),
                format!("no pack is called `{pack}`"),
                suggest(pack.get_ref(), &packs, format!("the packs are {}", packs.join(", "))),
            );
        }
        let is_name = |name: &str| !name.contains(['/', '*']) && !matches!(name, "" | "." | "..");
        self.policy.build_folders.extend(check.each(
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
        self.policy.development_values.extend(check.each(
            document.development_values,
            is_variable,
            "write a file's path from the top of the workspace and a variable's name, as in `.env:DATABASE_URL`",
        ));
        let starts: Vec<_> = document.role.values().flat_map(|rule| rule.starts.clone()).collect();
        for (name, rule) in document.role {
            self.policy.roles.insert(name.to_string(), super::Role::new(&name, rule, check));
        }
        for role in starts.iter().filter(|role| !self.policy.roles.contains_key(role.get_ref())) {
            let hint = suggest(role.get_ref(), self.policy.roles.keys(), "declare it in this file or an earlier one");
            check.fail(role.span(), format!("no role is called `{role}`"), hint);
        }
        for rule in document.path {
            self.make_room_for(&rule, check);
            self.paths.push(rule);
        }
        for rule in document.target {
            if rule.label.is_some() {
                check.fail(rule.name.span(), "a target has no label", "to clear it for a class, add a `[[contact]]`");
            }
            self.make_room_for(&rule, check);
            self.targets.push(rule);
        }
        for (name, rule) in document.server {
            self.policy.servers.insert(name.to_string(), rule.checked(&name, check));
        }
        for (name, mut rule) in document.tool {
            rule.server = check.server_of(name.get_ref());
            check.tool(name.span(), name.get_ref());
            if self.policy.tool(name.get_ref()).is_some_and(|earlier| rule.would_drop(earlier)) {
                check.fail(
                    name.span(),
                    format!("this would replace the contract of `{name}`"),
                    "change it where it is declared, or declare it whole",
                );
            }
            self.policy.schemas.remove(name.get_ref());
            self.policy.schemas.extend(rule.check_contract(&name, check).map(|schema| (name.to_string(), schema)));
            self.policy
                .conditions
                .insert(name.to_string(), rule.when.iter().map(|rule| super::Condition::new(rule, check)).collect());
            self.policy.tools.insert(name.into_inner(), rule);
        }
        for (name, rule) in document.sanitizer {
            let sanitizer = super::Sanitizer::new(&name, rule, &self.policy, check);
            self.policy.sanitizers.insert(name.into_inner(), sanitizer);
        }
    }

    fn add_sandbox(&mut self, rules: SandboxRules<Spanned<String>>, check: &mut Checker) {
        let is_plain = |path: &str| path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        let is_rooted = |path: &str| {
            path.starts_with(['/', '~', '$']) && is_plain(path.trim_matches('/')) && path.trim_end_matches('/') != "~"
        };
        self.policy.sandbox.read.extend(check.each(
            rules.read,
            is_rooted,
            "name a toolchain's folder, starting with `/`, `~/` or `$VARIABLE`",
        ));
        let (is_in_home, hint) = (
            |path: &str| is_plain(path) && !path.starts_with('~'),
            "write it relative to the home folder, such as `.cache`",
        );
        self.policy.sandbox.caches.extend(check.each(rules.caches, is_in_home, hint));
        self.policy.sandbox.settings.extend(check.each(rules.settings, is_in_home, hint));
        self.policy.sandbox.env.extend(rules.env);
        self.policy.sandbox.set.extend(rules.set);
        self.policy.sandbox.derived.extend(rules.derived);
        self.policy.sandbox.edit.extend(rules.edit);
        self.policy.sandbox.store.extend(rules.store);
        check.patterns(&rules.relocated);
        self.policy.sandbox.relocated.extend(rules.relocated.into_iter().map(Spanned::into_inner));
    }

    fn add_command(&mut self, name: Spanned<String>, rule: CommandRule, check: &mut Checker) {
        let CommandRule { description, run, fallback, cwd, args, arg_count, tests, remove } = rule;
        if remove {
            if self.policy.commands.remove(name.get_ref()).is_none() {
                check.fail(
                    name.span(),
                    format!("there is no command `{name}` to remove"),
                    suggest(name.get_ref(), self.policy.commands.keys(), "check its spelling, and the packs in use"),
                );
            }
        } else if run.is_empty() {
            check.fail(name.span(), format!("`{name}` has no program"), "add `run = [\"program\", \"argument\"]`");
        } else {
            let [args, tests] = [args, tests].map(|pattern| check.whole(&pattern?));
            self.policy
                .commands
                .insert(name.into_inner(), Command { description, run, fallback, cwd, args, arg_count, tests });
        }
    }

    /// Checks a rule, and drops the default one that it replaces.
    fn make_room_for(&mut self, rule: &PathRule, check: &mut Checker) {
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
            Some(Layer::Default) => [&mut self.paths, &mut self.targets]
                .into_iter()
                .for_each(|rules| rules.retain(|other| other.name != *name)),
            None => {}
        }
        check.path_rule(rule);
    }
}
