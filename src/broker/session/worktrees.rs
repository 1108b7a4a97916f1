//! Sessions that work in a git worktree of their own.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Session, Sessions};
use crate::call::{Code, Fault, Result, SessionId};
use crate::executor::Worktree;
use crate::ledger::Stage;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Removal {
    /// Drop uncommitted work too.
    pub force: bool,
}

impl Sessions {
    pub(super) fn worktrees_folder(&self) -> Result<PathBuf> {
        self.home.folder("worktrees")
    }

    pub(super) fn add_with_worktree(&self, session: Session) -> Result<SessionId> {
        if let Some(why) = self.rules().hold {
            return Err(Fault::new(Code::OnHold, format!("no worktree or branch is made during a hold ({why})")));
        }
        let checkout = session.checkout.clone().filter(|checkout| checkout.is_absolute());
        let checkout = checkout.ok_or_else(|| Fault::new(Code::InvalidWorkspace, "`worktree` needs a `workspace`"))?;
        let workspace = Worktree::create(&self.worktrees_folder()?, &checkout)?;
        let added = self.add_root(Session { workspace: workspace.clone(), ..session });
        added.inspect_err(|_| drop(self.drop_worktree(&checkout, &workspace, true)))
    }

    /// Says whether there was one.
    fn drop_worktree(&self, checkout: &Path, workspace: &Path, force: bool) -> Result<bool> {
        let Some(worktree) = Worktree::around(&self.worktrees_folder()?, workspace) else { return Ok(false) };
        worktree.remove(checkout, force).map(|()| true)
    }

    /// Ends a worktree session. Its history stays.
    pub fn remove_worktree(&self, by: &str, id: SessionId, removal: &Removal) -> Result<Session> {
        let session = self.with_family(id, |family| {
            if let Some(open) = family.open_proposals().find(|open| open.proposal.stage == Stage::Running) {
                let message = format!("{} is running a call: wait until it ends", open.proposal.session);
                return Err(Fault::new(Code::Clash, message));
            }
            family.session(id).cloned()
        })?;
        let is_removed = match &session.checkout {
            Some(checkout) => self.drop_worktree(checkout, &session.workspace, removal.force)?,
            None => false,
        };
        if !is_removed {
            return Err(Fault::new(Code::NotFound, format!("{id} has no worktree")));
        }
        self.record(Some(id), "worktree_removed", format!("by {by}")).map(|()| session)
    }
}
