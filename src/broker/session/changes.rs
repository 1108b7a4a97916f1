//! What sessions have changed in their workspace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sessions;
use crate::call::{Change, ProposalId, Result, SessionId};
use crate::ledger::Filter;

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

impl Sessions {
    pub fn diff(&self, id: SessionId) -> Result<Diff> {
        let (session, family) = self.with_relatives(id)?;
        let ids: Vec<_> = self.changes_by(&family)?.into_iter().map(|(id, _)| id).collect();
        let opened = self.stored(session.root)?.opened;
        let archived = self.ledger.read().has_archived_since(opened)?;
        self.executor.diff(&session.workspace, &ids).map(|(diff, pruned)| Diff { diff, pruned, archived })
    }

    /// The proposals of some sessions that changed files, in the order in which they did.
    pub(super) fn changes_by(&self, sessions: &[SessionId]) -> Result<Vec<(ProposalId, Vec<Change>)>> {
        let mut changes = Vec::new();
        for &member in sessions {
            let mut filter = Filter { session: Some(member), limit: Some(u32::MAX), ..Filter::default() };
            loop {
                let page = self.ledger.read().list(&filter)?;
                let Some(oldest) = page.last() else { break };
                filter.before = Some(oldest.id);
                for proposal in page {
                    let Some(outcome) = proposal.outcome else { continue };
                    // A command's changes are those of the proposal that followed it.
                    if outcome.follow_up.is_none() && !outcome.changes.is_empty() {
                        changes.push((outcome.finished, proposal.id, outcome.changes));
                    }
                }
            }
        }
        changes.sort_by_key(|(finished, id, _)| (*finished, *id));
        Ok(changes.into_iter().map(|(_, id, changes)| (id, changes)).collect())
    }
}
