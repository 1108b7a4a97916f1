//! Mistakes in a policy, each with its file, line and column.

use std::fmt;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::Source;
use super::document::Document;
use crate::call::{Code, Fault};

const MAX_QUOTED_CHARS: usize = 200;
const MAX_MISTAKES_OF_FORM: usize = 100;

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{file}:{line}:{column}: {message}\n  hint: {hint}")]
pub struct PolicyError {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub hint: String,
    /// The start of the line. A fault leaves it out, since faults are logged.
    pub source_line: String,
}

#[derive(Clone, Debug, Serialize, thiserror::Error)]
pub struct PolicyErrors(pub Vec<PolicyError>);

impl Source {
    pub fn error(&self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) -> PolicyError {
        let before = self.text.get(..span.start).unwrap_or_default().trim_start_matches('\u{feff}');
        let mut lines = self.text.trim_start_matches('\u{feff}').lines();
        let line = lines.nth(before.matches('\n').count()).unwrap_or_default();
        PolicyError {
            source_line: line.chars().take(MAX_QUOTED_CHARS).collect(),
            file: self.name.clone(),
            line: before.matches('\n').count() + 1,
            column: before.rsplit('\n').next().unwrap_or_default().chars().count() + 1,
            message: message.into(),
            hint: hint.into(),
        }
    }

    /// Reads the text as TOML.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        toml::from_str(&self.text).map_err(|error| self.misread(&error))
    }

    /// Reading stops at its first mistake, so a policy file that has one is read again, rule by rule.
    pub(super) fn document(&self) -> Result<Document, Vec<PolicyError>> {
        self.parse().map_err(|first| {
            let rules = DeTable::parse(&self.text).into_iter().flat_map(|table| table.into_inner());
            let rules = rules.flat_map(|(key, value)| {
                parts(value).into_iter().map(move |part| DeTable::from_iter([(key.clone(), part)]))
            });
            let mistakes =
                rules.filter_map(|rule| Document::deserialize(Deserializer::from(Spanned::new(0..0, rule))).err());
            let mut errors: Vec<_> =
                mistakes.take(MAX_MISTAKES_OF_FORM).map(|error| self.misread(&error)).chain([first]).collect();
            errors.sort_by_key(|error| (error.line, error.column));
            errors.dedup_by_key(|error| (error.line, error.column));
            errors
        })
    }

    fn misread(&self, error: &toml::de::Error) -> PolicyError {
        let (message, hint) = match error.message().split_once(", expected ") {
            Some((message, expected)) => {
                let found = message.strip_prefix("unknown ").and_then(|rest| rest.split('`').nth(1));
                let names = expected.split('`').skip(1).step_by(2);
                (message, suggest(found.unwrap_or_default(), names, format!("expected {expected}")))
            }
            None => (error.message(), "compare it with the examples in the manual".into()),
        };
        self.error(error.span().unwrap_or_default(), message, hint)
    }
}

/// A list or a table of rules, as one for each rule. Anything else stays whole.
fn parts(value: Spanned<DeValue<'_>>) -> Vec<Spanned<DeValue<'_>>> {
    let span = value.span();
    let parts = match value.into_inner() {
        DeValue::Array(rules) if !rules.is_empty() => {
            rules.into_iter().map(|rule| DeValue::Array([rule].into_iter().collect())).collect()
        }
        DeValue::Table(rules) if !rules.is_empty() && rules.values().all(|rule| rule.get_ref().is_table()) => {
            rules.into_iter().map(|rule| DeValue::Table(DeTable::from_iter([rule]))).collect()
        }
        whole => vec![whole],
    };
    parts.into_iter().map(|part| Spanned::new(span.clone(), part)).collect()
}

/// The name that was probably meant, or else the general hint.
pub(super) fn suggest(
    found: &str,
    names: impl IntoIterator<Item = impl AsRef<str>>,
    hint: impl Into<String>,
) -> String {
    let found = found.chars().take(64).collect::<String>().to_lowercase();
    let distances = names.into_iter().map(|name| (strsim::osa_distance(&found, &name.as_ref().to_lowercase()), name));
    match distances.filter(|(distance, _)| distance * 3 <= found.len()).min_by_key(|(distance, _)| *distance) {
        Some((_, name)) => format!("did you mean `{}`?", name.as_ref()),
        None => hint.into(),
    }
}

impl fmt::Display for PolicyErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl From<PolicyErrors> for Fault {
    fn from(errors: PolicyErrors) -> Self {
        Self::new(Code::InvalidPolicy, errors.to_string())
    }
}
