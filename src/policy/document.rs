//! One policy file as it is written. Values that are checked later keep their place in the text.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use crate::call::Class;

pub type Words = Vec<Spanned<String>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// Folders of test data whose keys are not credentials.
    pub fixtures: Words,
    pub limits: BTreeMap<Limit, Spanned<u64>>,
    pub path: Vec<PathRule>,
    pub tool: BTreeMap<Spanned<String>, ToolRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    DeletedFiles,
    ChangeMib,
    JournalMib,
    JournalDays,
    GrantSeconds,
    PendingSeconds,
    ApprovalSeconds,
    Sessions,
    PendingPerSession,
    Pending,
    OpenPerSession,
    ForbiddenAttempts,
}

/// Raises the class of calls that touch certain paths.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PathRule {
    pub name: Spanned<String>,
    /// Completes "this path is protected because ...".
    pub why: Option<String>,
    pub class: Spanned<Class>,
    #[serde(default)]
    pub on: On,
    #[serde(default)]
    pub when: When,
    /// The files hold credentials, unless they are fixtures.
    #[serde(default)]
    pub credential: bool,
    #[serde(rename = "match")]
    pub patterns: Spanned<Words>,
    #[serde(default)]
    pub except: Words,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    /// Reading and changing.
    #[default]
    Any,
    /// Changing only.
    Write,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    #[default]
    Always,
    /// Only if the file holds a key or a token.
    HoldsSecret,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRule {
    /// The lowest class that a call of this tool gets.
    pub class: Option<Class>,
    /// Refuse every call of this tool.
    pub deny: bool,
}
