//! The executor alone touches the world. It first *prepares* a call, which changes nothing and
//! yields the facts for the gate. Its one entrance for effects, [`Executor::perform`], takes a
//! [`Spent`] grant.
#![doc = include_str!("order.md")]

mod change;
mod confined;
mod git;
mod history;
mod net;
mod prepare;
mod rehearsal;
mod remote;
mod sandbox;
mod sanitize;
mod scope;
mod secrets;
mod seen;
mod smtp;
mod tools;
mod upstream;
mod vault;
mod workspace;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use change::{Held, Journal, Locks};
pub use change::{TakenBack, Unflushed};
use parking_lot::Mutex;
use ring::hmac;

pub use prepare::{Prepared, Resolved};
pub use rehearsal::Scene;
pub use remote::Worktree;
use sandbox::Sandbox;
pub use sandbox::{LAUNCHER_ARGUMENT, Support, WorkspaceState, disk_usage, launch};
pub use sanitize::Filter;
pub use scope::{Names, Scope};
use tools::Tool;
pub use tools::{Rewind, ToolInfo, Undo, built_in_effect, internal_tools};
pub use upstream::{Definitions, Difference, ServerDeps, ServerInfo};
pub use vault::{Detector, NewSecret, SecretInfo, Vault};
pub use workspace::Marks;
use workspace::{FolderId, Workspace};

use crate::call::{
    Access, Call, Cancel, Change, Class, Code, Context, Digest, Fault, Json, Level, ProposalId, Result, SessionId,
    Status,
};
use crate::gate::{self, SessionFacts};
use crate::home::Home;
use crate::ledger::{EffectToken, Origin, Proposal, Spend, Spent};
use crate::policy::Policy;

/// Workspaces that are kept open and watched while no call uses them.
const MAX_IDLE_WORKSPACES: usize = 32;

pub struct Executor {
    pub vault: Arc<Vault>,
    pub servers: upstream::Servers,
    clients: net::Clients,
    /// The empty folder that stands in for a session with no workspace.
    nowhere: PathBuf,
    journal: Journal,
    held: Held,
    seen: seen::Seen,
    sandbox: Arc<Sandbox>,
    placeholders: Arc<secrets::Placeholders>,
    shadows: git::Shadows,

    /// Kept for as long as git may run outside the sandbox.
    _git_isolation: Arc<git::Isolation>,
    locks: Arc<Locks>,
    workspaces: Mutex<HashMap<PathBuf, Arc<Workspace>>>,
    /// The permission bits that the user's new files do not get.
    umask: u32,
    state_key: hmac::Key,
    /// It serves a policy test, so it starts no server.
    is_rehearsing: bool,
}

/// On whose behalf, and under which rules, a call is prepared.
pub struct CallContext {
    pub policy: Arc<Policy>,
    /// The broker's home and the policy's folder.
    pub own: Arc<[PathBuf]>,
    /// Empty for a session with no workspace.
    pub workspace: PathBuf,
    /// For a worktree session, the checkout that it branched from.
    pub checkout: Option<PathBuf>,
    /// The first session of its family.
    pub family: SessionId,
    pub marks: Marks,
    pub session_facts: SessionFacts,
}

/// What a performed call gave.
pub struct Done {
    pub status: Status,
    pub result: Json,
    pub error: Option<Fault>,
    pub changes: Vec<Change>,
    /// The level that it ran at, if it ran a program.
    pub sandbox: Option<Level>,
    /// The proposal that carried its changes.
    pub follow_up: Option<ProposalId>,
    /// That proposal landed at once.
    pub has_landed: bool,
    /// The git tree on which it passed the tests.
    pub tested: Option<String>,
}

/// What the broker gives a call to run with.
pub struct RunContext<'a> {
    pub id: ProposalId,
    pub cancel: &'a Cancel,
    pub proceed: &'a dyn Fn(Origin, Call) -> Result<Sequel>,
}

/// A call that followed from another, as it was judged and perhaps run, and its result.
pub type Sequel = (Proposal, Option<Json>);

/// What a tool works with while it performs.
struct Run<'a> {
    executor: &'a Executor,
    spend: Spend<'a>,
    id: ProposalId,
    cancel: &'a Cancel,
    proceed: &'a dyn Fn(Origin, Call) -> Result<Sequel>,
}

impl Run<'_> {
    /// The right to write, start a program or connect. It waits until the call is on record.
    fn token(&self) -> Result<EffectToken> {
        self.spend.token()
    }

    /// Lands a change that the session itself made.
    fn land(&self, view: &workspace::View, transaction: &change::Transaction) -> Result<Vec<Change>> {
        let Executor { seen, journal, .. } = self.executor;
        seen.follow(view, transaction, || journal.apply(&self.spend, self.id, view, transaction))
    }

    /// Proposes an internal call for what this one changed. It may have to wait for a person.
    fn propose(&self, call: Call) -> Result<Proposal> {
        Ok((self.proceed)(Origin::Command(self.id), call)?.0)
    }

    /// Makes a call in the agent's name, if that needs nobody's approval.
    fn follow(&self, call: Call) -> Result<Sequel> {
        (self.proceed)(Origin::Redirect(self.id), call)
    }
}

impl Executor {
    /// `state_key` keys the digests of what calls depend on. It must last as long as proposals wait.
    pub fn new(home: &Home, state_key: Digest) -> Result<Self> {
        let mut sandbox = Sandbox::probe(home.folder("sandbox")?)?;
        sandbox.adopt_cgroup();
        Self::with_sandbox(home, state_key, sandbox)
    }

    fn with_sandbox(home: &Home, state_key: Digest, sandbox: Sandbox) -> Result<Self> {
        // The mask can only be read by setting it.
        let umask = nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
        nix::sys::stat::umask(umask);
        let sandbox = Arc::new(sandbox);
        Ok(Self {
            vault: Vault::open(home)?.into(),
            clients: Default::default(),
            nowhere: home.folder("nowhere")?,
            _git_isolation: git::Isolation::start(sandbox.scratch()?),
            journal: Journal::open(home, sandbox.clone())?,
            sandbox,
            placeholders: secrets::Placeholders::new(home)?.into(),
            servers: upstream::Servers::new(home.folder("servers")?),
            held: Held(home.folder("held")?),
            seen: seen::Seen::new(home.folder("seen")?),
            shadows: Default::default(),

            locks: Arc::default(),
            workspaces: Mutex::default(),
            umask: umask.bits(),
            state_key: hmac::Key::new(hmac::HMAC_SHA256, &state_key.0),
            is_rehearsing: false,
        })
    }

    /// Fails on a kernel that cannot confine a path to a folder.
    pub fn check_kernel() -> Result<()> {
        Workspace::open(Path::new("/")).map(drop)
    }

    /// Tries the sandbox in a folder of its own, for when no broker runs.
    pub fn probe_sandbox(folder: &Path) -> Result<Support> {
        Ok(Sandbox::probe(folder.into())?.support().clone())
    }

    pub fn sandbox(&self) -> &Support {
        self.sandbox.support()
    }

    pub fn close(&self) {
        self.sandbox.close();
    }

    /// Drops a command's saved changes, once their proposal has ended.
    pub fn release(&self, command: ProposalId) {
        self.held.release(command, &self.sandbox);
    }

    /// The tools that an agent may propose, but for those of upstream servers.
    pub fn tools(&self, policy: &Policy) -> Vec<ToolInfo> {
        let offered = |tool: &&Tool| !policy.tool(tool.name).is_some_and(|rule| rule.deny);
        let declared = policy
            .contracts()
            .filter(|(_, rule)| !rule.deny && rule.server.is_none())
            .map(|(name, rule)| tools::declared::info(policy, name, rule));
        tools::FOR_AGENTS.iter().filter(offered).map(|tool| tool.info(policy)).chain(declared).collect()
    }

    /// The real path of a folder, if it is fit to be a workspace.
    pub fn check_workspace(&self, path: &Path, policy: &Policy, own: &[PathBuf]) -> Result<PathBuf> {
        let unfit =
            |why| Err(Fault::new(Code::InvalidWorkspace, format!("{} cannot be a workspace: {why}", path.display())));
        if path.is_relative() {
            return unfit("the path must be absolute");
        }
        let real = path.canonicalize().or_fault(Code::InvalidWorkspace, path.display())?;
        let touch = crate::call::Touch { path: workspace::shown(&real), access: Access::Read, ..Default::default() };
        if real.to_str().is_none() || !real.is_dir() {
            unfit("it is not a folder with a UTF-8 name")
        } else if real.parent().is_none() || ["/proc", "/sys"].iter().any(|system| real.starts_with(system)) {
            unfit("it is a part of the system")
        } else if own.iter().any(|own| real.starts_with(own)) {
            unfit("it belongs to the broker or its policy")
        } else if gate::class_of(policy, &touch) == Some(Class::R4) {
            unfit("it holds credentials or git's metadata")
        } else {
            Ok(real)
        }
    }

    /// Performs a call. `record` gets the outcome while the call still has its locks, so that after a
    /// crash only the last change to a path can lack one.
    pub fn perform<T>(&self, spent: Spent<Prepared>, context: RunContext, record: impl FnOnce(Done) -> T) -> T {
        let (Prepared { action, locks: _locks, .. }, spend) = spent.release();
        let RunContext { id, cancel, proceed } = context;
        let run = Run { executor: self, spend, id, cancel, proceed };
        let done = action.and_then(|action| {
            if !run.spend.only_reads() && !action.takes_its_own_token() {
                run.token()?;
            }
            action.perform(&run)
        });
        record(done.unwrap_or_else(Done::from))
    }

    /// Settles a change that a crash interrupted. Says whether it was rolled back.
    pub fn recover(&self, workspace: &Path, id: ProposalId) -> Result<bool> {
        self.journal.recover(id, workspace)
    }

    /// Writes again the small edits that a power cut took.
    pub fn replay(&self, entries: &[Unflushed]) -> Result<()> {
        self.journal.replay(entries)
    }

    /// Syncs the latest small edits. Gives the proposals whose entries the ledger can drop.
    pub fn flush(&self) -> Vec<ProposalId> {
        self.journal.flush()
    }

    /// Whether the journal has what a proposal changed.
    pub fn has_journalled(&self, id: ProposalId) -> bool {
        self.journal.has(id)
    }

    /// Where the folder that a proposal changed is now. If it was moved, it is looked for beside its old
    /// place, among the open workspaces, and at and above `hint`.
    pub fn workspace_changed_by(&self, id: ProposalId, hint: Option<&Path>) -> Result<Option<PathBuf>> {
        let Some(saved) = self.journal.load(id)?.filter(|saved| saved.root.is_absolute()) else { return Ok(None) };
        let is_it = |path: &PathBuf| saved.root_id.is_some() && FolderId::at(path) == saved.root_id;
        if is_it(&saved.root) {
            return Ok(Some(saved.root));
        }
        let hint = hint.and_then(|hint| hint.canonicalize().ok());
        let mut places: Vec<_> = hint.iter().flat_map(|hint| hint.ancestors()).map(PathBuf::from).collect();
        places.extend(self.workspaces.lock().values().filter_map(|workspace| workspace.current_path()));
        let beside = saved.root.parent().and_then(|folder| std::fs::read_dir(folder).ok());
        places.extend(beside.into_iter().flatten().flatten().map(|entry| entry.path()));
        match places.into_iter().find(is_it).or_else(|| saved.root.canonicalize().ok()) {
            Some(place) => Ok(Some(place)),
            None => {
                let message = format!("{} is gone: if it was moved, run this in its new place", saved.root.display());
                Err(Fault::new(Code::InvalidWorkspace, message))
            }
        }
    }

    /// One diff for these changes to a workspace, and those of them that have left the journal.
    pub fn diff(&self, workspace: &Path, ids: &[ProposalId]) -> Result<(String, Vec<ProposalId>)> {
        self.journal.diff(workspace, ids, &self.placeholders)
    }

    /// `is_open` must hold for a command too while the proposal of its changes is open.
    pub fn prune(&self, policy: &Policy, is_open: impl Fn(ProposalId) -> bool) {
        self.held.prune(&is_open, &self.sandbox);
        self.seen.prune(policy);
        self.journal.prune(policy, is_open);
    }

    /// Keeps the copies, package caches and history stores within their limits. It can take minutes.
    pub fn prune_state(&self, policy: &Policy) {
        self.sandbox.prune(policy, &|state| self.shadows.release(state, &self.sandbox));
    }

    fn workspace_for(&self, context: &CallContext, is_needed: bool) -> Result<Arc<Workspace>> {
        if !context.workspace.as_os_str().is_empty() {
            return self.workspace(&context.workspace);
        }
        if is_needed {
            return Err(Fault::new(Code::InvalidWorkspace, "this session was opened with no workspace"));
        }
        self.workspace(&self.nowhere)
    }

    fn workspace(&self, path: &Path) -> Result<Arc<Workspace>> {
        let mut open = self.workspaces.lock();
        if let Some(workspace) = open.get(path).filter(|workspace| workspace.is_current()) {
            return Ok(workspace.clone());
        }
        if open.len() >= MAX_IDLE_WORKSPACES {
            open.retain(|_, workspace| Arc::strong_count(workspace) > 1);
        }
        let workspace = Arc::new(Workspace::open(path)?);
        open.insert(path.into(), workspace.clone());
        Ok(workspace)
    }
}

impl Done {
    /// What someone else's program reports of a call.
    pub fn reported(vault: &Vault, status: Status, result: &Json) -> Self {
        let scrubbed = serde_json::from_slice(&vault.scrub(result.text().as_bytes()));
        let error = match status {
            Status::Succeeded => None,
            Status::Failed => Some(Fault::new(Code::ToolFailed, "the tool reported a failure")),
            Status::Unknown => {
                Some(Fault::new(Code::OutcomeUnknown, "the tool could not tell whether it had an effect"))
            }
        };
        Self { status, error, ..Self::succeeded(&scrubbed.unwrap_or_else(|_| Json::of("[secret]"))) }
    }

    fn succeeded(result: &impl serde::Serialize) -> Self {
        Self {
            status: Status::Succeeded,
            result: Json::of(result),
            error: None,
            changes: Vec::new(),
            sandbox: None,
            follow_up: None,
            has_landed: false,
            tested: None,
        }
    }
}

impl From<Fault> for Done {
    fn from(fault: Fault) -> Self {
        let status = if fault.code == Code::OutcomeUnknown { Status::Unknown } else { Status::Failed };
        Self { status, error: Some(fault.clone()), ..Self::succeeded(&serde_json::json!({ "error": fault })) }
    }
}
