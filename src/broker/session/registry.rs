//! Finds a session's or a proposal's family, and locks it. Only the families in use are in memory.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::family::{FamilyCell, FamilyState};
use super::{Family, Rules, Session, Sessions};
use crate::call::{ProposalId, Result, SessionId, Timestamp};

const IDLE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Registry {
    /// By their root. A family has one cell for as long as anyone holds it.
    families: HashMap<SessionId, Weak<FamilyCell>>,
    /// The sessions in use. The others are only in the ledger.
    pub sessions: HashMap<SessionId, Arc<FamilyCell>>,
    /// The open proposals.
    pub proposals: HashMap<ProposalId, Arc<FamilyCell>>,
    /// Those that wait for a person.
    pub pending: BTreeSet<ProposalId>,
    pub last_session: SessionId,
}

impl Registry {
    pub fn new(last_session: SessionId) -> Self {
        Self { last_session, ..Self::default() }
    }

    fn family(&mut self, root: SessionId) -> Arc<FamilyCell> {
        if let Some(cell) = self.families.get(&root).and_then(Weak::upgrade) {
            return cell;
        }
        let cell = Arc::new(FamilyCell::new(root));
        self.families.insert(root, Arc::downgrade(&cell));
        cell
    }
}

fn distinct<'a>(cells: impl Iterator<Item = &'a Arc<FamilyCell>>) -> Vec<Arc<FamilyCell>> {
    let mut roots = HashSet::new();
    cells.filter(|cell| roots.insert(cell.root)).cloned().collect()
}

impl Sessions {
    /// Runs `work` with a session's family locked. `work` must not commit, or lock a family or the rules.
    pub(in crate::broker) fn with_family<T>(
        &self,
        id: SessionId,
        work: impl FnOnce(&mut Family) -> Result<T>,
    ) -> Result<T> {
        let cell = self.cell_of(id)?;
        self.lock(&cell, &self.rules.read(), work)
    }

    /// The same for a root, which need not be stored.
    pub(super) fn with_root<T>(&self, root: SessionId, work: impl FnOnce(&mut Family) -> T) -> T {
        let cell = self.registry.lock().family(root);
        self.lock(&cell, &self.rules.read(), work)
    }

    /// The same for the family of an open proposal. Absent if the proposal is not open.
    pub(in crate::broker) fn with_family_of<T>(
        &self,
        id: ProposalId,
        work: impl FnOnce(&mut Family) -> Option<T>,
    ) -> Option<T> {
        let cell = self.registry.lock().proposals.get(&id)?.clone();
        self.lock(&cell, &self.rules.read(), work)
    }

    /// Visits the families that have open proposals, one at a time.
    pub(in crate::broker) fn each_busy_family(&self, mut work: impl FnMut(&mut Family)) {
        for cell in self.busy_families() {
            self.lock(&cell, &self.rules.read(), &mut work);
        }
    }

    /// The same for a caller who is changing the rules, so that no family is at work in between.
    pub(super) fn each_busy_family_under(&self, rules: &Rules, mut work: impl FnMut(&mut Family)) {
        for cell in self.busy_families() {
            self.lock(&cell, rules, &mut work);
        }
    }

    /// Waits until the family's state is as wanted, the broker stops, or the time is up.
    pub(in crate::broker) fn wait_until(
        &self,
        id: SessionId,
        until: Instant,
        is_over: impl Fn(&FamilyState) -> bool,
    ) -> Result<()> {
        let cell = self.cell_of(id)?;
        cell.changed.wait_while_until(&mut cell.state.lock(), |state| !is_over(state) && !self.is_stopping(), until);
        Ok(())
    }

    pub(in crate::broker) fn count_in_use(&self) -> usize {
        self.registry.lock().sessions.len()
    }

    pub(in crate::broker) fn unload_idle(&self) {
        let now = Timestamp::now();
        self.unload(|session| now.since(session.last_used) >= IDLE);
    }

    /// Drops sessions from memory, but for those with open proposals.
    pub(super) fn unload(&self, is_unused: impl Fn(&Session) -> bool) {
        let cells = distinct(self.registry.lock().sessions.values());
        for cell in cells {
            self.lock(&cell, &self.rules.read(), |family| family.unload(&is_unused));
        }
        self.registry.lock().families.retain(|_, cell| cell.strong_count() > 0);
    }

    fn busy_families(&self) -> Vec<Arc<FamilyCell>> {
        distinct(self.registry.lock().proposals.values())
    }

    fn cell_of(&self, id: SessionId) -> Result<Arc<FamilyCell>> {
        if let Some(cell) = self.registry.lock().sessions.get(&id) {
            return Ok(cell.clone());
        }
        let root = self.stored(id)?.root;
        Ok(self.registry.lock().family(root))
    }

    fn lock<T>(&self, cell: &Arc<FamilyCell>, rules: &Rules, work: impl FnOnce(&mut Family) -> T) -> T {
        work(&mut Family { rules, state: &mut cell.state.lock(), cell, shared: self })
    }
}
