//! Mistakes in a policy, each with its file, line and column.

use std::fmt;
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Source;
use crate::call::{Code, Fault};

#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{file}:{line}:{column}: {message}\n  hint: {hint}")]
pub struct PolicyError {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Debug, Serialize, thiserror::Error)]
pub struct PolicyErrors(pub Vec<PolicyError>);

impl Source {
    pub fn error(&self, span: Range<usize>, message: impl Into<String>, hint: impl Into<String>) -> PolicyError {
        let before = self.text.get(..span.start).unwrap_or_default().trim_start_matches('\u{feff}');
        PolicyError {
            file: self.name.clone(),
            line: before.matches('\n').count() + 1,
            column: before.rsplit('\n').next().unwrap_or_default().chars().count() + 1,
            message: message.into(),
            hint: hint.into(),
        }
    }

    /// Reads the text as TOML.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        toml::from_str(&self.text).map_err(|error: toml::de::Error| {
            let (message, hint) = match error.message().split_once(", expected ") {
                Some((message, expected)) => (message, format!("expected {expected}")),
                None => (error.message(), "compare it with the examples in the manual".into()),
            };
            self.error(error.span().unwrap_or_default(), message, hint)
        })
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
