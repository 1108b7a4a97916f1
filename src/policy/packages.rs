//! The parts of `[sandbox]` that describe package managers. Each value is checked as it is read.

use std::ops::Deref;
use std::path::Path;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

/// A folder in which a tool keeps what it has downloaded.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Store {
    /// Where the user's is: the first whose variable is set. Each starts with `/`, `~/` or `$VARIABLE`.
    pub from: Vec<String>,
    /// Where the command's is, in its home.
    pub to: RelativePath,
    /// Names of files. If there are any, the store is lent only to a workspace that has one.
    #[serde(default)]
    pub project: Vec<RelativePath>,
    /// Folders of the user's store that commands can read. `.` is all of it.
    #[serde(default)]
    pub read: Vec<RelativePath>,
    /// Entries within those that appear in the command's store.
    #[serde(default)]
    pub link: Vec<RelativePath>,
    /// Files that are copied there.
    #[serde(default)]
    pub copy: Vec<RelativePath>,
    /// Files that are not copied.
    #[serde(default)]
    pub except: Vec<RelativePath>,
    /// Each match in a `project` file fills in `${1}` and so on in `link` and `copy`.
    pub names: Option<Expression>,
    /// What the store writes before a small letter that stands for a capital in such a name.
    pub capitals: Option<char>,
    /// The command's store takes the path of the user's.
    #[serde(default)]
    pub in_place: bool,
    /// Where a project says which path that is.
    pub recorded: Option<Recorded>,
    /// For a store that patterns cannot describe.
    pub layout: Option<StoreLayout>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StoreLayout {
    /// A Python environment for each project. This project's is copied.
    Poetry,
    /// Hooks, and a database of them. This project's are linked.
    PreCommit,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recorded {
    /// Relative to the folder of a `project` file.
    pub file: RelativePath,
    /// Its first group is the path.
    pub path: Expression,
}

/// How a settings file is changed for commands.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsEdit {
    /// What is taken out.
    pub omit: Option<Expression>,
    /// Added as the last lines, even if the user has no such file.
    pub append: Option<String>,
}

/// A path or a pattern that stays below the folder that it is relative to.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct RelativePath(String);

/// A regular expression.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Expression(#[schemars(with = "String")] Regex);

impl TryFrom<String> for RelativePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "." {
            return Ok(Self(String::new()));
        }
        if text.starts_with('~') || text.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(format!("`{text}` must be a relative path, with no `~`, `..` or empty part"));
        }
        Ok(Self(text))
    }
}

impl Deref for RelativePath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<Path> for RelativePath {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| error.to_string().lines().last().unwrap_or_default().into())
    }
}

impl Deref for Expression {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}
