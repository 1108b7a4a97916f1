//! How a call is described: to the person who decides it, and in its receipt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Exactly what a call would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// The effect in plain words.
    pub headline: String,
    pub sections: Vec<Section>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Section {
    pub title: String,
    pub format: Format,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Text,
    Diff,
}

impl Preview {
    pub fn new(headline: impl Into<String>) -> Self {
        Self { headline: headline.into(), sections: Vec::new() }
    }

    /// Adds a section, unless it would be empty.
    pub fn with(mut self, title: &str, format: Format, body: impl Into<String>) -> Self {
        let body = body.into();
        if !body.is_empty() {
            self.sections.push(Section { title: title.into(), format, body });
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Succeeded,
    Failed,
    /// The effect may or may not have happened. It is never tried again.
    Unknown,
}

/// One changed path. Receipts sign these, so the fields stand in canonical order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Lines added.
    pub added: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub kind: ChangeKind,
    /// The first and last line of each run of new lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<[usize; 2]>,
    pub path: String,
    /// Lines removed.
    pub removed: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Created,
    Modified,
    Deleted,
    Moved,
}

/// How commands are confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Namespaces, with an overlay at the workspace's real path.
    Overlay,
    /// No namespaces: a private copy of the workspace.
    Copy,
}
