//! Roles, sanitizers and conditions, as a policy file writes them.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::spanned::SpannedStrings;
use crate::call::{Class, Secrecy};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RoleRule {
    /// The tools that it may use. `git_*` is each that starts so.
    #[schemars(with = "Vec<String>")]
    pub tools: SpannedStrings,
    /// The only files that it may read. A pattern that ends in `/` is a folder.
    #[schemars(with = "Option<Vec<String>>")]
    pub read: Option<SpannedStrings>,
    /// The only files that it may change.
    #[schemars(with = "Option<Vec<String>>")]
    pub write: Option<SpannedStrings>,
    /// The roles of the children that it may start.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub starts: SpannedStrings,
    /// The tests must pass before its first change, and again before it commits.
    #[serde(default)]
    pub green: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SanitizerRule {
    /// The patterns that it takes out.
    pub(super) builtin: Option<Builtin>,
    /// Your own program and its arguments. It reads text on standard input, and prints what may pass.
    #[serde(default)]
    pub(super) run: Vec<String>,
    pub(super) on: Side,
    /// The tools whose calls may ask for it.
    #[schemars(with = "Vec<String>")]
    pub(super) tools: SpannedStrings,
    /// The files that it is fit for. Any, unless it is stated.
    #[schemars(with = "Option<Vec<String>>")]
    pub(super) paths: Option<SpannedStrings>,
    /// The highest class that it lowers.
    pub(super) from: Option<Secrecy>,
    /// The class of what it gives.
    pub(super) to: Option<Secrecy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Builtin {
    Secrets,
    Emails,
    PersonalData,
}

/// Which value of a call is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Result,
    Arguments,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConditionRule {
    /// A path into the arguments. The condition holds if it does for any value there.
    #[schemars(with = "String")]
    pub argument: Spanned<String>,
    /// It holds for a greater number, and for whatever is not a number.
    pub above: Option<f64>,
    /// The same, for a lesser number. It can stand beside `above`.
    pub below: Option<f64>,
    /// It holds for a value that this regular expression matches whole.
    #[schemars(with = "Option<String>")]
    pub matches: Option<Spanned<String>>,
    /// It holds unless there are values, and this regular expression matches each whole.
    #[schemars(with = "Option<String>")]
    pub unless: Option<Spanned<String>>,
    /// The class that it gives. Without one, the call is denied.
    pub class: Option<Class>,
    /// Shown to the agent and the reviewer.
    pub why: Option<String>,
}
