//! Finds the path rules that apply to a name.

use super::document::with_readers;
use super::pattern::{self, Patterns, fold, prefixes};
use super::{On, PathRule, When};
use crate::call::{Label, Trust};

#[derive(Debug, Default)]
pub struct PathRules {
    rules: Vec<PathRule>,
    matches: Patterns,
    exceptions: Patterns,
    /// The folders that patterns pass through, such as `.github`. A link there redirects the rule.
    passages: Patterns,
    fixtures: Patterns,
}

impl PathRules {
    pub(super) fn new(rules: Vec<PathRule>, fixtures: &[String]) -> Result<Self, globset::Error> {
        let numbered = || rules.iter().enumerate();
        let patterns =
            || numbered().flat_map(|(n, rule)| rule.patterns.get_ref().iter().map(move |p| (n, p.get_ref().as_str())));
        let passages = patterns().flat_map(|(n, text)| {
            let text = pattern::trim(text);
            let literal =
                move |folder: &&str| folder.len() < text.len() && !folder.is_empty() && !folder.ends_with('*');
            prefixes(text)
                .filter(literal)
                .filter(|folder| pattern::check(folder).is_ok())
                .map(move |folder| (n, folder))
        });
        Ok(Self {
            matches: Patterns::new(patterns())?,
            exceptions: Patterns::new(
                numbered().flat_map(|(n, rule)| rule.except.iter().map(move |p| (n, p.get_ref().as_str()))),
            )?,
            passages: Patterns::new(passages)?,
            fixtures: Patterns::new(fixtures.iter().map(|text| (0, text.as_str())))?,
            rules,
        })
    }

    pub fn all(&self) -> &[PathRule] {
        &self.rules
    }

    /// The rules that match a path or a folder above it. An exception undoes matches at its own
    /// depth and above, so `.env.example/.env` is still matched.
    pub fn matching(&self, path: &str) -> Vec<&PathRule> {
        let (mut numbers, folded) = (Vec::new(), fold(path));
        for prefix in prefixes(&folded) {
            numbers
                .extend(self.matches.naming(prefix).filter(|number| self.fits(*number, prefix.len() < folded.len())));
            if !numbers.is_empty() {
                self.exceptions.naming(prefix).for_each(|excepted| numbers.retain(|number| *number != excepted));
            }
        }
        numbers.sort_unstable();
        numbers.dedup();

        let rules = numbers.into_iter().filter_map(|number| self.rules.get(number));
        rules.filter(|rule| !(rule.credential && self.is_fixture(path))).collect()
    }

    /// Whether a rule's pattern matches the path itself, whatever its exceptions.
    pub fn names(&self, path: &str) -> bool {
        self.matches.names(path)
    }

    pub fn is_fixture(&self, path: &str) -> bool {
        !path.starts_with('/') && self.fixtures.covers(path)
    }

    /// The rules that a link at this path would redirect.
    pub fn passing_through(&self, path: &str) -> Vec<&PathRule> {
        self.passages.naming(&fold(path)).filter_map(|number| self.rules.get(number)).collect()
    }

    /// Whether a rule depends on what the file holds.
    pub fn asks_contents(&self, path: &str) -> bool {
        self.matching(path).iter().any(|rule| rule.when == When::HoldsSecret)
    }

    /// A rule about contents is about files: `credentials/login.py` is not named `credentials`.
    fn fits(&self, number: usize, is_folder: bool) -> bool {
        !is_folder || self.rules.get(number).is_some_and(|rule| rule.when == When::Always)
    }

    /// Whether the last part of the path brings it under a rule about reading. For walks, which
    /// have asked about the folders above already.
    pub fn may_restrict_reading(&self, path: &str, is_folder: bool) -> bool {
        self.matches
            .naming(&fold(path))
            .any(|number| self.fits(number, is_folder) && self.rules.get(number).is_some_and(|rule| rule.on == On::Any))
    }
}

impl PathRule {
    /// The label that it gives its files.
    pub fn given_label(&self) -> Option<Label> {
        Some(with_readers(Label::of(Trust::Trusted, self.label?), self.readers.as_ref()))
    }
}
