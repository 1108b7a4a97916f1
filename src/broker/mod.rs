//! The broker orders the six steps, and keeps what lasts between calls: sessions, open proposals
//! and holds. `pipeline.rs` is the main path.
//!
//! Locks are taken in one order: a workspace's turn, the broker's state, the ledger's queue. Each
//! change of state is queued for the ledger under the state's lock, and committed before anyone is
//! told of it.

mod activation;
mod answer;
mod approvals;
mod children;
mod course;
mod executors;
mod explain;
mod history;
mod hold;
mod idempotency;
mod isolation;
mod mandates;
mod marks;
mod notices;
mod objects;
mod old_sessions;
mod opening;
mod outside;
mod passkey;
mod payloads;
mod people;
mod pipeline;
mod principal;
mod proposals;
mod pruning;
mod reading;
mod rehearsal;
mod review;
mod rewind;
mod servers;
mod sessions;
mod startup;
mod tickets;
mod undo;
mod upkeep;
mod whatif;
mod words;
mod worktrees;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use parking_lot::{Condvar, Mutex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use activation::{Activation, Comparison, PolicyFiles};
pub use answer::{Answer, Verdict};
pub use approvals::{Approval, Denial};
pub use children::{Delegation, Ending, Farewell};
pub use course::{Course, Rise};
pub use executors::{ExecutorKey, Name};
pub use explain::{Explanation, StepText};
pub use history::LogEntry;
pub use hold::Hold;
use mandates::Mandates;
pub use mandates::{Extent, Mandate, NewMandate};
pub use marks::{ClearMarks, Mark};
pub use opening::{NewSession, SessionKey};
pub use outside::Report;
pub use passkey::{Assertion, Passkey};
use payloads::Payloads;
use people::People;
pub use people::{Link, Login, OPERATOR, Person, Who};
pub use pipeline::{Execution, Request};
use principal::Credentials;
pub use principal::Principal;
use proposals::Open;
pub use rehearsal::Rehearsal;
pub use review::{Note, Pulse, Review};
pub use rewind::{CallInBrief, RewindPlan, RewindRequest};
pub use sessions::Session;
pub use tickets::Ticket;
pub use undo::UndoRequest;
pub use whatif::{Replay, Ruling, Shift, Shifts, replay};
pub use words::{Message, Named};
pub use worktrees::{Diff, Removal};

use crate::call::{Digest, ProposalId, Result, SessionId};
use crate::executor::{Executor, Marks, NewSecret, SecretInfo, Support, ToolInfo};
use crate::grant::Authority;
use crate::home::Home;
use crate::ledger::{Filter, Head, Ledger, Stage};
use crate::policy::Policy;

pub struct Broker {
    home: Home,
    ledger: Ledger,
    authority: Authority,
    executor: Executor,
    credentials: Credentials,
    payloads: Payloads,
    marks: Marks,
    last_proposal: AtomicI64,
    /// Taken before the state, so that one name never gets two worktrees.
    making_worktree: Mutex<()>,
    state: Mutex<State>,
    /// Signalled when a proposal changes its stage.
    changed: Condvar,
    /// Signalled when what waits for a person changes.
    inbox_changed: Condvar,
    _claim: File,
}

struct State {
    policy: Arc<Policy>,
    /// The broker's home and the policy's folder.
    own: Arc<[PathBuf]>,
    /// Why the whole broker is on hold.
    hold: Option<String>,
    /// The sessions in use. The others are in the ledger.
    sessions: HashMap<SessionId, Session>,
    last_session: SessionId,
    objects: objects::Objects,
    people: People,
    tickets: HashMap<Digest, (SessionId, crate::call::Deadline)>,
    mandates: Mandates,
    /// The digest of each outside executor's key.
    executors: BTreeMap<String, Digest>,
    open: BTreeMap<ProposalId, Open>,
    /// Idempotency keys whose first call has not been answered yet.
    keys_in_use: HashSet<Digest>,
    stopping: bool,
}

/// The public halves of the broker's Ed25519 keys, in hex.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    /// Verifies grants.
    pub grant: String,
    /// Verifies receipts and checkpoints.
    pub audit: String,
}

/// How the broker is doing.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub version: String,
    pub policy: Digest,
    pub sandbox: Support,
    pub hold: Option<String>,
    pub sessions: usize,
    pub pending: usize,
    /// The latest calls whose outcome is unknown.
    pub unknown: Vec<ProposalId>,
}

impl Broker {
    pub fn home(&self) -> &Home {
        &self.home
    }

    fn policy(&self) -> Arc<Policy> {
        self.state.lock().policy.clone()
    }

    pub fn keys(&self) -> Keys {
        Keys { grant: self.authority.public_key(), audit: self.ledger.signer().public_key() }
    }

    pub fn tools(&self) -> Vec<ToolInfo> {
        let is_held = self.state.lock().hold.is_some();
        self.list_tools(is_held)
    }

    /// During a hold no server is started, so one that was never seen has no tools yet.
    fn list_tools(&self, is_held: bool) -> Vec<ToolInfo> {
        let (policy, means) = (self.policy(), self.means());
        if !is_held {
            self.executor.servers.discover(&means);
        }
        let tools = [self.executor.tools(&policy), self.executor.servers.tools(&means)].concat();
        tools.into_iter().map(|tool| tool.with_sanitizers(&policy)).collect()
    }

    /// Those that a session's role may use.
    pub fn tools_for(&self, session: SessionId) -> Result<Vec<ToolInfo>> {
        let setting = self.setting(session)?;
        let mut tools = self.list_tools(setting.standing.hold.is_some());
        tools.retain(|tool| {
            setting.policy.refusing_role(&setting.standing.roles, |role| role.may_use(&tool.name)).is_none()
        });
        Ok(tools)
    }

    pub fn overview(&self) -> Result<Overview> {
        let unknown = self.log(&Filter { stage: Some(Stage::Unknown), ..Filter::default() })?;
        let state = self.state.lock();
        Ok(Overview {
            version: env!("CARGO_PKG_VERSION").into(),
            policy: state.policy.digest(),
            sandbox: self.executor.sandbox().clone(),
            hold: state.hold.clone(),
            sessions: state.sessions.len(),
            pending: state.pending().count(),
            unknown: unknown.iter().map(|proposal| proposal.id).collect(),
        })
    }

    pub fn secrets(&self) -> Vec<SecretInfo> {
        self.executor.vault.list()
    }

    pub fn set_secret(&self, person: &str, secret: NewSecret) -> Result<Vec<SecretInfo>> {
        let detail = format!("{} for [{}] by {person}", secret.name, secret.hosts.join(", "));
        let secrets = self.executor.vault.set(secret)?;
        self.record("secret_set", detail).map(|()| secrets)
    }

    pub fn remove_secret(&self, person: &str, name: &str) -> Result<Vec<SecretInfo>> {
        let secrets = self.executor.vault.remove(name)?;
        self.record("secret_removed", format!("{name} by {person}")).map(|()| secrets)
    }

    /// Puts something that the operator did on record.
    fn record(&self, event: &str, detail: String) -> Result<()> {
        self.ledger.write().event(None, event, detail);
        self.commit()
    }

    pub fn checkpoint(&self) -> Result<Head> {
        self.ledger.checkpoint().inspect_err(|fault| self.hold_for(fault))
    }

    /// Waits until all that was queued is on disk. A failed write puts the broker on hold.
    fn commit(&self) -> Result<()> {
        self.ledger.commit().inspect_err(|fault| self.hold_for(fault))
    }
}
