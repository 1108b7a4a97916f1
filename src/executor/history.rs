//! What the journal can tell the operator about past calls.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Executor;
use super::change::{Chain, Step, TakenBack};
use super::workspace::{FolderId, Workspace};
use crate::call::{ProposalId, Result};

impl Executor {
    /// What a command ran, without its secrets.
    pub fn script(&self, id: ProposalId) -> Option<String> {
        let scrubbed = self.vault.scrub(self.journal.script(id)?.as_bytes());
        Some(String::from_utf8_lossy(&scrubbed).into_owned())
    }

    /// All that one entry changed. Absent if the journal does not have it.
    pub fn diff_of(&self, id: ProposalId) -> Result<Option<String>> {
        let Some(saved) = self.journal.load(id)? else { return Ok(None) };
        // Entries hold their own contents, so the workspace itself may be gone.
        let files = saved.transaction.diff(&Workspace::open(&self.workspaces.nowhere)?, &self.placeholders);
        Ok(Some(saved.transaction.beyond_source() + &files))
    }

    /// The net effect of several, the oldest first. Each folder that they changed has its own section.
    pub fn diff_of_parts(&self, ids: &[ProposalId]) -> Result<String> {
        let mut roots = BTreeSet::new();
        for &id in ids {
            roots.extend(self.journal.load(id)?.map(|saved| saved.root));
        }
        roots.iter().map(|root| Ok(self.diff(root, ids)?.0)).collect()
    }

    /// Whether an entry changed something at or below a real path. Absent if the journal cannot tell.
    pub fn has_changed(&self, id: ProposalId, path: &Path) -> Result<Option<bool>> {
        let Some(saved) = self.journal.load(id)?.filter(|saved| saved.root.is_absolute()) else { return Ok(None) };
        let top = path.ancestors().find(|folder| saved.is_in(folder, FolderId::at(folder))).unwrap_or(&saved.root);
        let is_below = |changed: &Path| top.join(changed).starts_with(path);
        // The entry does not name the files of a folder that it moved, installed or discarded whole.
        let overlaps = |changed: &PathBuf| is_below(changed) || path.starts_with(top.join(changed));
        let transaction = &saved.transaction;
        let has_step = transaction.steps.iter().any(|step| match step {
            Step::Replace { path, .. } => is_below(path),
            Step::Rename { from, to, .. } => overlaps(from) || overlaps(to),
        });
        Ok(Some(has_step || transaction.discards.iter().chain(&transaction.installs).any(overlaps)))
    }

    /// Where a session's workspace is now, by the entries that changed it.
    pub fn workspace_now(&self, then: &Path, entries: &[TakenBack], hint: Option<&Path>) -> Result<Option<PathBuf>> {
        for taken in entries {
            if self.journal.load(taken.entry)?.is_some_and(|saved| saved.root == then) {
                return self.workspace_changed_by(taken.entry, hint);
            }
        }
        Ok(None)
    }

    /// No other chain of calls changes the workspace until the value is dropped.
    pub fn lock_workspace(&self, chain: &Chain, workspace: &Path) -> Result<impl Sized + use<>> {
        self.locks.take(chain, [workspace.into()].into())
    }
}
