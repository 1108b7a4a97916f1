//! One policy file as it is written. Values that are checked later keep their place in the text.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::declarations::{ConditionRule, RoleRule, SanitizerRule};
use super::packages::{SettingsEdit, Store};
use super::result::ResultRule;
use super::spanned::{SpannedStrings, with_readers};
use super::terms::Terms;
use crate::call::{Class, Label, Secrecy, Trust};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// Built-in packs to add.
    #[schemars(with = "Vec<String>")]
    pub packs: SpannedStrings,
    /// Names of folders that can be rebuilt.
    #[schemars(with = "Vec<String>")]
    pub build_folders: SpannedStrings,
    #[schemars(with = "SandboxRules")]
    pub sandbox: SandboxRules<Spanned<String>>,
    #[schemars(with = "BTreeMap<String, CommandRule>")]
    pub command: BTreeMap<Spanned<String>, CommandRule>,
    /// Folders of test data whose keys are not credentials.
    #[schemars(with = "Vec<String>")]
    pub fixtures: SpannedStrings,
    /// Variables of dotenv files whose values are no secret, as `FILE:NAME`, or `NAME` for every such file.
    #[schemars(with = "Vec<String>")]
    pub development_values: SpannedStrings,
    #[schemars(with = "BTreeMap<Limit, u64>")]
    pub limits: BTreeMap<Limit, Spanned<u64>>,
    pub path: Vec<PathRule>,
    #[schemars(with = "BTreeMap<String, ToolRule>")]
    pub tool: BTreeMap<Spanned<String>, ToolRule>,
    /// The label of all that is in a workspace.
    pub workspace: Option<LabelRule>,
    /// Files may be changed only in a worktree session.
    pub worktree_only: Option<bool>,
    /// Rules like those for paths, for destinations.
    pub target: Vec<PathRule>,
    pub contact: Vec<ContactRule>,
    /// The person's own addresses and names.
    #[schemars(with = "Vec<String>")]
    pub me: SpannedStrings,
    /// Types of destination, besides `email`, `url` and `host`.
    #[schemars(with = "BTreeMap<String, TypeRule>")]
    pub r#type: BTreeMap<Spanned<String>, TypeRule>,
    #[schemars(with = "Vec<Terms>")]
    pub mandate: Vec<Spanned<Terms>>,
    #[schemars(with = "BTreeMap<String, Budget>")]
    pub budget: BTreeMap<Spanned<String>, Budget>,
    #[schemars(with = "BTreeMap<String, RoleRule>")]
    pub role: BTreeMap<Spanned<String>, RoleRule>,
    #[schemars(with = "BTreeMap<String, ServerRule>")]
    pub server: BTreeMap<Spanned<String>, ServerRule>,
    /// Ways to rewrite one value of a call, and so to lower its class.
    #[schemars(with = "BTreeMap<String, SanitizerRule>")]
    pub sanitizer: BTreeMap<Spanned<String>, SanitizerRule>,
    pub network: Network,
    #[schemars(with = "Option<Mail>")]
    pub mail: Option<Spanned<Mail>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelRule {
    /// Untrusted, unless it is stated.
    pub trust: Option<Trust>,
    /// Internal, unless it is stated.
    pub class: Option<Secrecy>,
    /// Who may read it already.
    #[schemars(with = "Option<Vec<String>>")]
    pub readers: Option<SpannedStrings>,
}

impl LabelRule {
    pub fn label(&self) -> Label {
        let label = Label::of(self.trust.unwrap_or(Trust::Untrusted), self.class.unwrap_or(Secrecy::Internal));
        with_readers(label, self.readers.as_ref())
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TypeRule {
    /// How a person writes a value of it, with `{}` for the value, as in `channel #{}`.
    #[schemars(with = "Vec<String>")]
    pub written: SpannedStrings,
    /// A regular expression that a value must match whole to count as named.
    #[schemars(with = "Option<String>")]
    pub matches: Option<Spanned<String>>,
}

/// Destinations that the operator knows.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContactRule {
    #[serde(rename = "match")]
    #[schemars(with = "Vec<String>")]
    pub patterns: SpannedStrings,
    /// The highest class that they may be sent. Internal, unless it is stated.
    pub cleared: Option<Secrecy>,
}

/// A limit on what a session and its children do in all.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// `calls`, `bytes`, or the name of an argument.
    pub sum: String,
    #[schemars(with = "f64")]
    pub limit: Spanned<f64>,
    /// Every outward call, if it is empty.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub tools: SpannedStrings,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Endpoints, as `host:port`, that may have a loopback or private address.
    pub private: Vec<String>,
    /// The URL of a proxy for every connection.
    pub proxy: Option<String>,
    /// PEM files of further certificate authorities.
    pub ca: Vec<std::path::PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    pub host: String,
    /// 465 for `tls`, 587 for `starttls` and 25 for `none`, unless it is stated.
    pub port: Option<u16>,
    #[serde(default)]
    pub security: MailSecurity,
    /// The sender, as `Name <address>` or an address.
    pub from: String,
    pub user: Option<String>,
    /// The name of the stored secret that is the user's password.
    pub secret: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MailSecurity {
    Tls,
    #[default]
    Starttls,
    /// Only for a server on this machine.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    DeletedFiles,
    ChangeMib,
    JournalMib,
    JournalDays,
    SpareSeconds,
    WorkspaceDays,
    HomeDays,
    CacheMib,
    CopiesMib,
    SessionDays,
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
    LogMib,
    Jobs,
    JobsPerSession,
    JobSeconds,
    FetchMib,
    FetchSeconds,
    DownloadMib,
    MailMib,
    OutcomeSeconds,
    SanitizerSeconds,
    ChildDepth,
    Children,
}

/// Raises the class of calls that touch certain paths, or labels what is there.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PathRule {
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// Completes "this path is protected because ...".
    pub why: Option<String>,
    #[schemars(with = "Option<Class>")]
    pub class: Option<Spanned<Class>>,
    /// How secret the files are.
    pub label: Option<Secrecy>,
    /// Who may read them already.
    #[schemars(with = "Option<Vec<String>>")]
    pub readers: Option<SpannedStrings>,
    #[serde(default)]
    pub on: On,
    #[serde(default)]
    pub when: When,
    /// The files hold credentials, unless they are fixtures.
    #[serde(default)]
    pub credential: bool,
    #[serde(rename = "match")]
    #[schemars(with = "Vec<String>")]
    pub patterns: Spanned<SpannedStrings>,
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub except: SpannedStrings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum On {
    /// Reading and changing.
    #[default]
    Any,
    /// Changing only.
    Write,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    #[default]
    Always,
    /// Only if the file holds a key or a token.
    HoldsSecret,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRule {
    /// The lowest class that a call of this tool gets.
    pub class: Option<Class>,
    /// Refuse every call of this tool.
    pub deny: bool,
    /// Effects that must have happened in the session, such as `tests_passed`.
    #[schemars(with = "Vec<String>")]
    pub requires: SpannedStrings,
    /// Effects that must not have.
    #[schemars(with = "Vec<String>")]
    pub excludes: SpannedStrings,
    /// Effects that a call of it leaves.
    #[schemars(with = "Vec<String>")]
    pub records: SpannedStrings,
    /// Grant a destination that the person named, if it may already read all that the session has read.
    pub grant_named: bool,
    /// Declares a tool of your own, which this outside executor runs.
    #[schemars(with = "Option<String>")]
    pub executor: Option<Spanned<String>>,
    /// The upstream server that its name begins with.
    #[serde(skip)]
    pub server: Option<String>,
    /// Tells the agent what it is for.
    pub description: Option<String>,
    /// The JSON Schema of its arguments, as a table or as JSON text.
    #[schemars(with = "Option<serde_json::Value>")]
    pub schema: Option<Spanned<toml::Value>>,
    /// The arguments that are destinations, each with its type.
    #[schemars(with = "BTreeMap<String, String>")]
    pub targets: BTreeMap<Spanned<String>, String>,
    /// It only fetches from its destinations, as a GET does.
    pub fetches: bool,
    /// The label of its result.
    pub result: Option<ResultRule>,
    /// The arguments that name objects whose contents the call hands on, each with its type.
    #[schemars(with = "BTreeMap<String, String>")]
    pub sources: BTreeMap<Spanned<String>, String>,
    /// Grant a call to an object that nobody but the person can read.
    pub grant_private: bool,
    pub when: Vec<ConditionRule>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerRule {
    /// The program and its arguments, for a server that speaks on its standard streams.
    pub run: Vec<String>,
    /// The endpoint of a server that speaks Streamable HTTP.
    pub url: Option<String>,
    pub read: Vec<String>,
    /// What it may change, through the gate and the journal. This needs the overlay level.
    pub write: Vec<String>,
    /// What it may change in place. Nothing that it does there is judged, journalled or undoable.
    pub write_unjudged: Vec<String>,
    pub hosts: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Variables, each with the name of the stored secret that it is set to.
    pub secrets: BTreeMap<String, String>,
    pub(super) timeout_s: Option<u64>,
    /// Stands for the contract of each tool that has none.
    #[serde(skip)]
    pub(super) unlisted: ToolRule,
}

/// What a command sees outside the workspace.
#[derive(Debug, Deserialize, JsonSchema)]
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
    /// Variables that are made of words, each left out if a `${name}` in it has no value.
    pub derived: BTreeMap<String, Vec<String>>,
    /// How files in `settings` are changed.
    pub edit: BTreeMap<String, SettingsEdit>,
    /// Where tools keep their downloads, and what of the user's is lent.
    pub store: BTreeMap<String, Store>,
    /// Files whose absolute paths are rewritten for a copy of the workspace.
    pub relocated: Vec<Text>,
}

impl<Text> Default for SandboxRules<Text> {
    fn default() -> Self {
        Self {
            read: Vec::new(),
            caches: Vec::new(),
            settings: Vec::new(),
            env: Vec::new(),
            set: BTreeMap::new(),
            derived: BTreeMap::new(),
            edit: BTreeMap::new(),
            store: BTreeMap::new(),
            relocated: Vec::new(),
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandRule {
    /// Tells the agent what it is for.
    pub description: String,
    /// The program and its fixed arguments.
    pub run: Vec<String>,
    /// The program to run in its place where it is not installed.
    pub fallback: Option<String>,
    /// Where it runs, unless the call says otherwise.
    pub cwd: Option<String>,
    /// A regular expression that each further argument must match whole. Without it, none is taken.
    #[schemars(with = "Option<String>")]
    pub args: Option<Spanned<String>>,
    /// How many arguments it must be given.
    pub arg_count: Option<usize>,
    /// Marks a test command, and matches the arguments with which it still runs every test.
    #[schemars(with = "Option<String>")]
    pub tests: Option<Spanned<String>>,
    /// Takes away a command that an earlier file declared.
    pub remove: bool,
}
