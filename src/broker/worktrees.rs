//! Worktree sessions, and what any session has changed.

use std::path::{Path, PathBuf};

use parking_lot::MutexGuard;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, Session, State};
use crate::call::{Change, Code, Fault, ProposalId, Result, SessionId};
use crate::executor::Worktree;
use crate::ledger::{Filter, Stage};

/// The net effect of all that a session's family changed in its workspace.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// A unified diff. A line that starts with `#` names a file.
    pub diff: String,
    /// Changes that have left the journal, and are not in it.
    pub pruned: Vec<ProposalId>,
    /// Its earlier calls may be in an archive, and then their changes are not in it.
    pub archived: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Removal {
    /// Drop uncommitted work too.
    pub force: bool,
}

impl Broker {
    fn worktrees(&self) -> Result<PathBuf> {
        self.home.folder("worktrees")
    }

    /// Other calls go on while git writes the files.
    pub(super) fn add_worktree_session(&self, state: &mut MutexGuard<State>, session: Session) -> Result<SessionId> {
        if let Some(why) = &state.hold {
            return Err(Fault::new(Code::OnHold, format!("no worktree or branch is made during a hold ({why})")));
        }
        let checkout = session.checkout.clone().filter(|checkout| checkout.is_absolute());
        let checkout = checkout.ok_or_else(|| Fault::new(Code::InvalidWorkspace, "`worktree` needs a `workspace`"))?;
        let workspace = MutexGuard::unlocked(state, || Worktree::create(&self.worktrees()?, &checkout))?;
        let added = self.add_session(state, Session { workspace: workspace.clone(), ..session }, None);
        added.inspect_err(|_| drop(MutexGuard::unlocked(state, || self.drop_worktree(&checkout, &workspace, true))))
    }

    /// Says whether there was one.
    fn drop_worktree(&self, checkout: &Path, workspace: &Path, force: bool) -> Result<bool> {
        let Some(worktree) = Worktree::around(&self.worktrees()?, workspace) else { return Ok(false) };
        worktree.remove(checkout, force).map(|()| true)
    }

    /// Ends a worktree session. Its history stays.
    pub fn remove_worktree(&self, by: &str, id: SessionId, removal: &Removal) -> Result<Session> {
        let (session, family) = self.family(id)?;
        for member in family {
            if !self
                .log(&Filter { session: Some(member), stage: Some(Stage::Running), ..Filter::default() })?
                .is_empty()
            {
                return Err(Fault::new(Code::Clash, format!("{member} is running a call: wait until it ends")));
            }
        }
        let removed =
            session.checkout.as_ref().map(|checkout| self.drop_worktree(checkout, &session.workspace, removal.force));
        if removed.transpose()? != Some(true) {
            return Err(Fault::new(Code::NotFound, format!("{id} has no worktree")));
        }
        self.ledger.write().event(Some(id), "worktree_removed", format!("by {by}"));
        self.commit().map(|()| session)
    }

    pub fn diff(&self, id: SessionId) -> Result<Diff> {
        let (session, family) = self.family(id)?;
        let ids: Vec<_> = self.changes_by(&family)?.into_iter().map(|(id, _)| id).collect();
        let opened = self.session_mut(&mut self.state.lock(), session.root)?.opened;
        let archived = self.ledger.read().has_archived_since(opened)?;
        self.executor.diff(&session.workspace, &ids).map(|(diff, pruned)| Diff { diff, pruned, archived })
    }

    /// The proposals of some sessions that changed files, in the order in which they did.
    pub(super) fn changes_by(&self, sessions: &[SessionId]) -> Result<Vec<(ProposalId, Vec<Change>)>> {
        let mut changes = Vec::new();
        for &member in sessions {
            let mut filter = Filter { session: Some(member), limit: Some(u32::MAX), ..Filter::default() };
            loop {
                let page = self.log(&filter)?;
                let Some(oldest) = page.last() else { break };
                filter.before = Some(oldest.id);
                changes.extend(page.into_iter().filter_map(|proposal| {
                    // A command's changes are those of the proposal that followed it.
                    let outcome = proposal.outcome.filter(|outcome| outcome.follow_up.is_none())?;
                    (!outcome.changes.is_empty()).then_some((outcome.finished, proposal.id, outcome.changes))
                }));
            }
        }
        changes.sort_by_key(|(finished, id, _)| (*finished, *id));
        Ok(changes.into_iter().map(|(_, id, changes)| (id, changes)).collect())
    }

    /// A session, and every session with the same root.
    pub(super) fn family(&self, id: SessionId) -> Result<(Session, Vec<SessionId>)> {
        let session = self.session_mut(&mut self.state.lock(), id)?.clone();
        let family =
            self.sessions()?.into_iter().filter(|other| other.root == session.root).map(|other| other.id).collect();
        Ok((session, family))
    }
}
