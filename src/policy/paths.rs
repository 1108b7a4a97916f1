//! Finds the path rules that apply to a name.

use super::names::{is_left_to_package, originals};
use super::pattern::{self, Patterns, fold, prefixes};
use super::spanned::with_readers;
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
    /// depth and above, so `.env.example/.env` is still matched. For rules about reading, an editor's
    /// copy has its original's name too.
    pub fn matching(&self, path: &str) -> Vec<&PathRule> {
        let (mut numbers, folded) = (Vec::new(), fold(path));
        for prefix in prefixes(&folded) {
            for number in self.naming(&self.matches, prefix) {
                if self.fits(number, prefix.len() < folded.len()) && !self.is_shipped(number, path, prefix) {
                    numbers.push(number);
                }
            }
            if !numbers.is_empty() {
                let excepted = self.naming(&self.exceptions, prefix);
                numbers.retain(|number| !excepted.contains(number));
            }
        }
        numbers.sort_unstable();
        numbers.dedup();

        let rules = numbers.into_iter().filter_map(|number| self.rules.get(number));
        let is_copy_of_fixture =
            || !path.starts_with('/') && originals(&folded).iter().any(|path| self.is_fixture(path));
        rules.filter(|rule| !(rule.credential && (self.is_fixture(path) || is_copy_of_fixture()))).collect()
    }

    /// The rules with a pattern for a folded path itself, and those about reading with one for its original.
    fn naming(&self, patterns: &Patterns, folded: &str) -> Vec<usize> {
        let mut numbers: Vec<_> = patterns.naming(folded).collect();
        for original in originals(folded) {
            numbers.extend(patterns.naming(&original).filter(|number| self.is_about_reading(*number)));
        }
        numbers
    }

    fn is_about_reading(&self, number: usize) -> bool {
        self.rules.get(number).is_some_and(|rule| rule.on == On::Any)
    }

    /// Whether what a rule matched, a `part` of the path, is an installed package's own affair.
    fn is_shipped(&self, number: usize, path: &str, part: &str) -> bool {
        !path.starts_with('/') && self.rules.get(number).is_some_and(|rule| is_left_to_package(rule, part))
    }

    /// Whether a rule's pattern matches the path itself, whatever its exceptions.
    pub fn names(&self, path: &str) -> bool {
        !self.naming(&self.matches, &fold(path)).is_empty()
    }

    pub fn is_fixture(&self, path: &str) -> bool {
        !path.starts_with('/') && self.fixtures.covers(path)
    }

    /// The rules that a link at this path would redirect.
    pub fn passing_through(&self, path: &str) -> Vec<&PathRule> {
        let folded = fold(path);
        let numbers = self.passages.naming(&folded).filter(|number| !self.is_shipped(*number, path, path));
        numbers.filter_map(|number| self.rules.get(number)).collect()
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
        let numbers = self.naming(&self.matches, &fold(path));
        numbers.into_iter().any(|number| self.fits(number, is_folder) && self.is_about_reading(number))
    }
}

impl PathRule {
    /// The label that it gives its files.
    pub fn given_label(&self) -> Option<Label> {
        Some(with_readers(Label::of(Trust::Trusted, self.label?), self.readers.as_ref()))
    }
}
