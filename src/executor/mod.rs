//! The executor alone touches the world. It first *prepares* a call, which changes nothing and
//! yields the facts for the gate. Its one entrance for effects, [`Executor::perform`], takes a
//! [`Spent`] grant.
//!
//! [`Executor`] owns the parts and lends each step those that it needs. A part uses only those listed below it.
#![doc = include_str!("order.md")]

mod history;

mod tools;

mod jobs;

mod upstream;

mod view;

mod change;

mod git;

mod net;

mod sandbox;

mod workspace;

mod secrets;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::hmac;

pub use change::{Chain, TakenBack, Unflushed};
use change::{Journal, Locks, SavedChanges, Seen};
use git::Shadows;
pub use git::Worktree;
pub(crate) use git::{check_name as check_git_name, repository_of};
pub use jobs::{Job, PAGE_WARNING, Query};
pub use net::LocalPorts;
use sandbox::Sandbox;
pub use sandbox::{LAUNCHER_ARGUMENT, SESSIONS_FOLDER, Support, WorkspaceState, disk_usage, launch};
pub use secrets::{Detector, NewSecret, SecretInfo, Vault};
pub use tools::{
    ApplyLateWrites, CallContext, DECODER_ARGUMENT, Done, FollowUp, Names, Parts, Performed, Prepared, Resolved,
    Rewind, Scope, Sequel, Suspended, ToolInfo, Undo, built_in_effect, decode, internal_tools,
};
use tools::{OutsideCalls, PrepareParts, RunParts};
pub use upstream::{Definitions, Difference, ServerDeps, ServerInfo};
use workspace::{FolderId, Isolation, Workspace, Workspaces};
pub(crate) use workspace::{Git, outermost};
pub use workspace::{Marks, WatchShortage};

use crate::call::{
    Access, Batch, Call, Cancel, Class, Code, Context, Digest, Fault, Json, ProposalId, Result, SessionId,
};
use crate::gate;
use crate::home::Home;
use crate::ledger::{Origin, Spent};
use crate::policy::{Limit, Policy};

pub struct Executor {
    pub vault: Arc<Vault>,
    pub servers: upstream::Servers,
    pub ports: Arc<LocalPorts>,
    pub jobs: jobs::Jobs,
    clients: net::Clients,
    journal: Journal,
    saved_changes: SavedChanges,
    seen: Seen,
    sandbox: Arc<Sandbox>,
    placeholders: Arc<secrets::Placeholders>,
    shadows: Arc<Shadows>,
    standings: view::Standings,
    outside: OutsideCalls,

    /// Kept for as long as git may run outside the sandbox.
    _git_isolation: Arc<Isolation>,
    locks: Arc<Locks>,
    workspaces: Arc<Workspaces>,
    /// The permission bits that the user's new files do not get.
    umask: u32,
    state_key: hmac::Key,
    /// It serves a policy test, so it starts no server.
    is_rehearsing: bool,
}

impl Executor {
    /// `state_key` keys the digests of what calls depend on. It must last as long as proposals wait.
    pub fn new(home: &Home, state_key: Digest) -> Result<Self> {
        let mut sandbox = Sandbox::probe(home.folder("sandbox")?)?;
        sandbox.adopt_cgroup();
        Self::with_sandbox(home, state_key, sandbox)
    }

    /// For a policy test. It judges calls as if it had a sandbox, and a server's tools by their contracts alone.
    pub fn for_rehearsal(home: &Home, state_key: Digest) -> Result<Self> {
        let sandbox = Sandbox::assumed(home.folder("sandbox")?)?;
        Ok(Self { is_rehearsing: true, ..Self::with_sandbox(home, state_key, sandbox)? })
    }

    fn with_sandbox(home: &Home, state_key: Digest, sandbox: Sandbox) -> Result<Self> {
        // The mask can only be read by setting it.
        let umask = nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
        nix::sys::stat::umask(umask);
        let sandbox = Arc::new(sandbox);
        let vault = Arc::new(Vault::open(home)?);
        let ports = Arc::new(LocalPorts::new(home.endpoint(), vault.clone()));
        Ok(Self {
            vault,
            clients: net::Clients::new(ports.clone()),
            ports,

            _git_isolation: Isolation::start(sandbox.scratch()?),
            journal: Journal::open(home, sandbox.clone())?,
            sandbox,
            placeholders: secrets::Placeholders::new(home)?.into(),
            servers: upstream::Servers::new(home.folder("servers")?),
            jobs: jobs::Jobs::new(home),
            saved_changes: SavedChanges(home.folder("held")?),
            seen: Seen::new(home.folder("seen")?),
            shadows: Arc::default(),
            standings: Default::default(),
            outside: OutsideCalls::default(),

            locks: Arc::default(),
            workspaces: Workspaces::new(home.folder("nowhere")?).into(),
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

    pub fn lowered_workspaces(&self) -> BTreeMap<String, String> {
        self.sandbox.lowered_workspaces()
    }

    /// The long step that commands in a workspace are waiting for, if there is one.
    pub fn activity(&self, workspace: &Path) -> Option<&'static str> {
        self.workspaces.activity(workspace)
    }

    pub fn close(&self) {
        self.standings.close();
        self.sandbox.close();
    }

    /// Removes a session's home and temporary files.
    pub fn end_session(&self, session: SessionId) {
        self.standings.end_session(session);
        self.sandbox.end_session(session);
    }

    /// Drops a command's saved changes, once their proposal has ended.
    pub fn release(&self, batch: Batch) {
        self.saved_changes.release(batch, &self.sandbox);
        self.standings.wake();
    }

    /// The tools that an agent may propose, but for those of upstream servers.
    pub fn tools(&self, policy: &Policy) -> Vec<ToolInfo> {
        tools::offered(policy)
    }

    /// The pinned tools of the servers that are not suspended.
    pub fn upstream_tools(&self, server_deps: &ServerDeps) -> Vec<ToolInfo> {
        let pinned = self.servers.pinned(server_deps);
        pinned.iter().filter_map(|(name, pin)| tools::upstream_info(&server_deps.policy, name, pin)).collect()
    }

    pub fn server_deps(&self, policy: Arc<Policy>, own: Arc<[PathBuf]>, marks: Marks) -> ServerDeps {
        ServerDeps {
            client: self.clients.under(&policy),
            sandbox: self.sandbox.clone(),
            vault: self.vault.clone(),
            workspaces: self.workspaces.clone(),
            placeholders: self.placeholders.clone(),
            shadows: self.shadows.clone(),
            saved_changes: self.saved_changes.clone(),
            policy,
            own,
            marks,
        }
    }

    /// The real path of a folder, if it is fit to be a workspace.
    pub fn check_workspace(&self, path: &Path, policy: &Policy, own: &[PathBuf]) -> Result<PathBuf> {
        Self::check_folder(path, "a workspace", policy, own)
    }

    /// The real path of a folder, if it is fit to be lent read-only.
    pub fn check_lent_folder(&self, path: &Path, policy: &Policy, own: &[PathBuf]) -> Result<PathBuf> {
        let real = Self::check_folder(path, "lent", policy, own)?;
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if home.is_some_and(|home| home.starts_with(&real)) {
            let message = format!("{} cannot be lent: it is your home folder, or holds it", path.display());
            return Err(Fault::new(Code::InvalidWorkspace, message));
        }
        Ok(real)
    }

    fn check_folder(path: &Path, purpose: &str, policy: &Policy, own: &[PathBuf]) -> Result<PathBuf> {
        let unfit =
            |why| Err(Fault::new(Code::InvalidWorkspace, format!("{} cannot be {purpose}: {why}", path.display())));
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

    /// Finds a call's real targets by name. A call that changes files also locks their paths.
    pub fn resolve<'a>(&'a self, context: &CallContext, call: &Call, origin: Origin, chain: &'a Chain) -> Resolved<'a> {
        let parts = PrepareParts {
            chain,
            workspaces: &self.workspaces,
            placeholders: &self.placeholders,
            vault: &self.vault,
            sandbox: &self.sandbox,
            clients: &self.clients,
            servers: &self.servers,
            shadows: &self.shadows,
            starts_servers: !self.is_rehearsing,
            locks: &self.locks,
            journal: &self.journal,
            saved_changes: &self.saved_changes,
            seen: &self.seen,
            umask: self.umask,
            state_key: &self.state_key,
        };
        tools::resolve(parts, context, call, origin)
    }

    /// Performs a call, up to its end or its first follow-up.
    pub fn perform<'a>(&'a self, spent: Spent<'a, Prepared>, id: ProposalId, chain: &'a Chain) -> Performed<'a> {
        let parts = RunParts {
            workspaces: &self.workspaces,
            vault: &self.vault,
            sandbox: &self.sandbox,
            shadows: &self.shadows,
            jobs: &self.jobs,
            standings: &self.standings,
            locks: &self.locks,
            journal: &self.journal,
            saved_changes: &self.saved_changes,
            seen: &self.seen,
        };
        tools::perform(parts, spent, id, chain)
    }

    /// Leaves a call to an outside executor, which may run it only if this succeeds.
    pub fn hand_over(&self, spent: Spent<Prepared>, id: ProposalId) -> Result<()> {
        self.outside.hand_over(spent, id)
    }

    /// What came of a call that was handed over, as the agent may have it.
    pub fn conclude(&self, id: ProposalId, done: Done, cancel: &Cancel) -> Done {
        self.outside.conclude(id, done, &self.sandbox, cancel)
    }

    /// For a policy test: the outcome that a call would have if it gave this result.
    pub fn rehearse(&self, spent: Spent<Prepared>, result: &Json) -> Done {
        tools::rehearse(spent, result, &self.vault, &self.sandbox)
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
        places.extend(self.workspaces.current_paths());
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
        self.saved_changes.prune(&is_open, &self.sandbox);
        self.seen.prune(policy);
        self.journal.prune(policy, is_open);
    }

    /// Keeps the copies, package caches and history stores within their limits. It can take minutes.
    pub fn prune_state(&self, policy: &Policy) {
        self.standings.prune(policy.days(Limit::HomeDays));
        self.workspaces.prune();
        self.sandbox.prune(policy, &|state| self.shadows.release(state, &self.sandbox));
    }
}
