//! One policy file as it is written. Values that are checked later keep their place in the text.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use crate::call::Class;

pub type Words = Vec<Spanned<String>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// Built-in packs to add.
    pub packs: Words,
    /// Names of folders that can be rebuilt.
    pub build_folders: Words,
    pub sandbox: SandboxRules<Spanned<String>>,
    pub command: BTreeMap<Spanned<String>, CommandRule>,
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
    CommandSeconds,
    CommandMaxSeconds,
    CpuSeconds,
    MemoryMib,
    Processes,
    DiskMib,
    OutputKib,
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

/// What a command sees outside the workspace.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, bound = "Text: Deserialize<'de>")]
pub struct SandboxRules<Text = String> {
    /// Readable paths: absolute, or starting with `~` or `$VARIABLE`.
    pub read: Vec<Text>,
    /// Folders of the command's home that persist.
    pub caches: Vec<Text>,
    /// Files of the user's home that are copied, less their credentials.
    pub settings: Vec<Text>,
    /// Variables that are passed on.
    pub env: Vec<String>,
    /// Variables that are set.
    pub set: BTreeMap<String, String>,
}

impl<Text> Default for SandboxRules<Text> {
    fn default() -> Self {
        Self { read: Vec::new(), caches: Vec::new(), settings: Vec::new(), env: Vec::new(), set: BTreeMap::new() }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandRule {
    /// Tells the agent what it is for.
    pub description: String,
    /// The program and its fixed arguments.
    pub run: Vec<String>,
    /// Where it runs, unless the call says otherwise.
    pub cwd: Option<String>,
    /// A regular expression that each further argument must match whole. Without it, none is taken.
    pub args: Option<Spanned<String>>,
    /// How many arguments it must be given.
    pub arg_count: Option<usize>,
    /// Marks a test command, and matches the arguments with which it still runs every test.
    pub tests: Option<Spanned<String>>,
    /// Takes away a command that an earlier file declared.
    pub remove: bool,
}
