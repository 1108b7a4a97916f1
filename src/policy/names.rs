//! What a path's name tells before any rule is asked: that it is an editor's copy of another file, or
//! that an installed package ships it. `risk-classes/names.toml` lists the forms.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use serde::Deserialize;

use super::PathRule;
use super::pattern::Patterns;

/// As in `#.env.bak#~`.
const MAX_COPIES_OF_COPIES: usize = 3;

static NAMES: LazyLock<Option<Names>> = LazyLock::new(Names::built_in);

#[derive(Deserialize)]
struct Document {
    copies: Vec<String>,
    in_packages: Vec<String>,
    not_in_packages: Vec<String>,
}

struct Names {
    any_copy: RegexSet,
    copies: Vec<Regex>,
    in_packages: Patterns,
    not_in_packages: Vec<String>,
}

impl Names {
    fn built_in() -> Option<Self> {
        let document: Document = toml::from_str(include_str!("../../risk-classes/names.toml")).ok()?;
        let copies: Vec<_> = document.copies.iter().map(|form| format!("(?s)^{form}$")).collect();
        Some(Self {
            any_copy: RegexSet::new(&copies).ok()?,
            copies: copies.iter().map(|form| Regex::new(form).ok()).collect::<Option<_>>()?,
            in_packages: Patterns::new(document.in_packages.iter().map(|text| (0, text.as_str()))).ok()?,
            not_in_packages: document.not_in_packages,
        })
    }

    fn copied_from<'a>(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.copies.iter().filter_map(move |form| Some(form.captures(name)?.get(1)?.as_str()))
    }
}

/// The paths of which a folded path may be a copy. `.npmrc.swp` is of `npmrc` or of `.npmrc`.
pub(super) fn originals(folded: &str) -> Vec<String> {
    let name = folded.rsplit('/').next().unwrap_or(folded);
    let Some(names) = NAMES.as_ref().filter(|names| names.any_copy.is_match(name)) else { return Vec::new() };
    let folder = folded.strip_suffix(name).unwrap_or_default();
    let mut originals = Vec::new();
    let mut copies = vec![name];
    for _ in 0..MAX_COPIES_OF_COPIES {
        copies = copies.into_iter().flat_map(|copy| names.copied_from(copy)).collect();
        originals.extend(copies.iter().map(|original| format!("{folder}{original}")));
    }
    originals
}

/// Whether a path lies inside an installed package, where this rule does not match.
pub(super) fn is_left_to_package(rule: &PathRule, path: &str) -> bool {
    NAMES.as_ref().is_some_and(|names| {
        (rule.credential || names.not_in_packages.contains(rule.name.get_ref())) && names.in_packages.covers(path)
    })
}
