//! A root session and all below it. The root keeps what they share.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::{OpenProposal, Rules, Session, Sessions};
use crate::call::{Digest, Label, ProposalId, Result, SessionId, Timestamp};
use crate::ledger::Table;

pub(super) struct FamilyCell {
    pub root: SessionId,
    pub state: Mutex<FamilyState>,
    /// Signalled when one of its proposals changes its stage, or a key is freed.
    pub changed: Condvar,
}

#[derive(Default)]
pub(in crate::broker) struct FamilyState {
    /// Those in use.
    pub(super) sessions: HashMap<SessionId, Session>,
    pub(super) open: BTreeMap<ProposalId, OpenProposal>,
    /// Idempotency keys whose first call has not been answered yet.
    keys_in_use: HashSet<Digest>,
    /// The ledger's batch that has the latest change to one of its sessions.
    saved_in: Cell<u64>,
}

/// A family, while it is locked.
pub(in crate::broker) struct Family<'a> {
    pub rules: &'a Rules,
    pub(super) state: &'a mut FamilyState,
    pub(super) cell: &'a Arc<FamilyCell>,
    pub(super) shared: &'a Sessions,
}

/// Lets the next call with the same idempotency key go on, when dropped.
pub(in crate::broker) struct KeyInUse {
    cell: Arc<FamilyCell>,
    key: Digest,
}

impl FamilyCell {
    pub fn new(root: SessionId) -> Self {
        Self { root, state: Mutex::default(), changed: Condvar::new() }
    }
}

impl Family<'_> {
    /// Loads the session if it has been idle.
    pub fn session(&mut self, id: SessionId) -> Result<&mut Session> {
        let session = match self.state.sessions.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let stored = self.shared.stored(id)?;
                let messages = self.shared.load_messages(id)?;
                self.shared.registry.lock().sessions.insert(id, self.cell.clone());
                entry.insert(Session { messages, ..stored })
            }
        };
        session.last_used = Timestamp::now();
        Ok(session)
    }

    pub fn root(&mut self) -> Result<&mut Session> {
        self.session(self.cell.root)
    }

    /// The session that holds this one's label: the root, or else the isolated child that it belongs to.
    pub fn keeper(&mut self, id: SessionId) -> Result<&mut Session> {
        let session = self.session(id)?;
        match session.parent {
            Some(parent) if session.returns.is_none() => self.keeper(parent),
            _ => self.session(id),
        }
    }

    /// A session and those above it, each with its role.
    pub(super) fn lineage(&mut self, id: SessionId) -> Result<Vec<(SessionId, Option<String>)>> {
        let mut lineage = Vec::new();
        let mut next = Some(id);
        while let Some(id) = next {
            let session = self.session(id)?;
            lineage.push((id, session.role.clone()));
            next = session.parent;
        }
        Ok(lineage)
    }

    /// Raises a session's label. `what` names the cause, for the person.
    pub(super) fn raise(
        &mut self,
        id: SessionId,
        label: &Label,
        proposal: Option<ProposalId>,
        what: impl FnOnce() -> String,
    ) -> Result<()> {
        let keeper = self.keeper(id)?;
        let id = keeper.id;
        if !keeper.history.raise(label, proposal, what) {
            return Ok(());
        }
        let risen = keeper.history.label.clone();
        self.save(id);
        if risen.flows_to(self.rules.policy.workspace_label()) { Ok(()) } else { self.cancel_outranked(id, proposal) }
    }

    /// Queues a session that was changed.
    pub(super) fn save(&self, id: SessionId) {
        if let Some(session) = self.state.sessions.get(&id) {
            let mut queue = self.shared.ledger.write();
            queue.put(Table::Session, id, session);
            self.state.saved_in.set(queue.batch_number());
        }
    }

    pub(super) fn save_root(&self) {
        self.save(self.cell.root);
    }

    pub(super) fn wake(&self) {
        self.cell.changed.notify_all();
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.state.sessions.is_empty()
    }

    pub(super) fn unload(&mut self, is_unused: impl Fn(&Session) -> bool) {
        // A session would be loaded again from its old row, and so lose a label.
        if !self.shared.ledger.write().is_durable(self.state.saved_in.get()) {
            return;
        }
        let busy: HashSet<_> = self.open_proposals().map(|open| open.proposal.session).collect();
        for (id, _) in self.state.sessions.extract_if(|id, session| is_unused(session) && !busy.contains(id)) {
            self.shared.registry.lock().sessions.remove(&id);
        }
    }
}

impl Sessions {
    /// Waits until no other call with this idempotency key is being answered.
    pub(in crate::broker) fn take_key(&self, id: SessionId, key: Digest) -> Result<KeyInUse> {
        let cell = self.with_family(id, |family| Ok(family.cell.clone()))?;
        let mut state = cell.state.lock();
        while !state.keys_in_use.insert(key) {
            cell.changed.wait(&mut state);
        }
        drop(state);
        let taken = KeyInUse { cell, key };
        self.commit().map(|()| taken)
    }
}

impl Drop for KeyInUse {
    fn drop(&mut self) {
        self.cell.state.lock().keys_in_use.remove(&self.key);
        self.cell.changed.notify_all();
    }
}
