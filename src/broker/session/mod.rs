//! Sessions, and all that lasts between their calls: labels, open proposals and holds.
//!
//! A root session and those below it are a [`Family`], which has a lock of its own. Locks are taken in one
//! order: opening, the [`Rules`], one family, any other of the broker's, the ledger's queue. A change of state
//! is queued for the ledger under the family's lock, and committed outside it, before anyone is told.

mod changes;
mod charges;
mod children;
mod facts;
mod family;
mod history;
mod hold;
mod isolation;
mod jobs;
mod marks;
mod messages;
mod notices;
mod objects;
mod open_proposal;
mod opening;
mod payloads;
mod proposals;
mod pruning;
mod reading;
mod record;
mod registry;
mod surroundings;
mod tickets;
mod worktrees;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};

pub use changes::Diff;
pub use children::{Delegation, EndSession, SessionSummary};
pub(super) use family::Family;
pub use history::{LabelSource, SessionHistory};
pub use hold::Hold;
pub use marks::{ClearMarks, Mark};
pub use messages::{Message, Named};
use objects::Objects;
pub(super) use open_proposal::OpenProposal;
pub use opening::{NewSession, SessionKey};
pub use payloads::Note;
pub(super) use payloads::{Payloads, Waiting};
pub(super) use reading::names_in;
pub use record::Session;
use registry::Registry;
pub use tickets::Ticket;
pub use worktrees::Removal;

use crate::broker::identity::Identity;
use crate::broker::signal::Signal;
use crate::call::{Deadline, Digest, Result, SessionId};
use crate::executor::{Executor, Marks};
use crate::home::Home;
use crate::ledger::{Head, Ledger, Table};
use crate::policy::Policy;

/// What binds every session. No family is at work while it changes.
#[derive(Clone)]
pub(super) struct Rules {
    pub policy: Arc<Policy>,
    /// The broker's home and the policy's folder.
    pub own: Arc<[PathBuf]>,
    /// Why the whole broker is on hold.
    pub hold: Option<String>,
}

pub struct Sessions {
    home: Home,
    ledger: Arc<Ledger>,
    executor: Arc<Executor>,
    identity: Arc<Identity>,
    pub(super) payloads: Payloads,
    /// Raised when what waits for a person changes.
    pub(super) inbox: Arc<Signal>,
    /// So that one name never gets two sessions.
    opening: Mutex<()>,
    /// The same for worktree sessions, so that no other waits while git writes their files.
    opening_worktree: Mutex<()>,
    rules: RwLock<Rules>,
    registry: Mutex<Registry>,
    objects: Mutex<Objects>,
    marks: Marks,
    tickets: Mutex<HashMap<Digest, (SessionId, Deadline)>>,
    is_stopping: AtomicBool,
}

impl Sessions {
    pub(super) fn load(
        home: Home,
        ledger: Arc<Ledger>,
        executor: Arc<Executor>,
        identity: Arc<Identity>,
        inbox: Arc<Signal>,
        rules: Rules,
    ) -> Result<Self> {
        let last_session = ledger.read().get(Table::Setting, "last_session")?.unwrap_or_default();
        let marks = Marks::default();
        for Mark { path, label } in ledger.read().all(Table::Mark)? {
            marks.raise(&path, &label);
        }
        Ok(Self {
            payloads: Payloads::new(&home)?,
            home,
            ledger,
            executor,
            identity,
            inbox,
            opening: Mutex::default(),
            opening_worktree: Mutex::default(),
            rules: RwLock::new(rules),
            registry: Mutex::new(Registry::new(last_session)),
            objects: Mutex::default(),
            marks,
            tickets: Mutex::default(),
            is_stopping: AtomicBool::new(false),
        })
    }

    pub(super) fn rules(&self) -> Rules {
        self.rules.read().clone()
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.rules.read().policy.clone()
    }

    /// Waits until all that was queued is on disk. A failed write puts the broker on hold.
    pub(super) fn commit(&self) -> Result<()> {
        self.ledger.commit().inspect_err(|fault| self.hold_for(fault))
    }

    pub fn checkpoint(&self) -> Result<Head> {
        self.ledger.checkpoint().inspect_err(|fault| self.hold_for(fault))
    }

    /// Puts an event on record, and on disk.
    pub(super) fn record(&self, session: Option<SessionId>, event: &str, detail: String) -> Result<()> {
        self.ledger.record(session, event, detail).inspect_err(|fault| self.hold_for(fault))
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Wakes those who wait, and asks running calls to stop.
    pub fn begin_stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.each_busy_family(|family| {
            // Only a running call listens to this.
            family.open_proposals().for_each(|open| open.cancel.set_because("the broker was stopped"));
            family.wake();
        });
        self.inbox.raise();
    }
}
