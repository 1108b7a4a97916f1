//! The log as a person searches it, and the diff of one call.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Admin;
use crate::broker::session::Diff;
use crate::call::{Code, Fault, ProposalId, Result};
use crate::ledger::{Filter, Origin, Proposal};

/// A proposal in the log.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    #[serde(flatten)]
    pub proposal: Proposal,
    /// What a command ran, without its secrets, for as long as the journal keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
}

impl Admin {
    pub fn log(&self, filter: &Filter) -> Result<Vec<Proposal>> {
        match &filter.path {
            Some(path) => self.calls_that_changed(path, filter),
            None => self.ledger.read().list(filter),
        }
    }

    pub fn log_with_scripts(&self, filter: &Filter) -> Result<Vec<LogEntry>> {
        let with_script = |proposal: Proposal| LogEntry { script: self.executor.script(proposal.id), proposal };
        Ok(self.log(filter)?.into_iter().map(with_script).collect())
    }

    fn calls_that_changed(&self, path: &Path, filter: &Filter) -> Result<Vec<Proposal>> {
        if path.is_relative() {
            return Err(Fault::new(Code::InvalidRequest, "`path` must be absolute"));
        }
        let names = real_names(path);
        let mut found = Vec::new();
        let mut next = Filter { limit: Some(200), ..filter.clone() };
        loop {
            let page = self.ledger.read().list(&next)?;
            let Some(oldest) = page.last() else { return Ok(found) };
            next.before = Some(oldest.id);
            for call in page {
                if found.len() >= filter.page_size() as usize {
                    return Ok(found);
                }
                // A command's changes are listed under the command.
                if !matches!(call.origin, Origin::Command(_)) && self.has_changed(&call, &names)? {
                    found.push(call);
                }
            }
        }
    }

    fn has_changed(&self, call: &Proposal, names: &[PathBuf]) -> Result<bool> {
        for carrier in self.calls.carriers_of(call.clone())? {
            if self.has_carried(call, &carrier, names)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The journal knows build folders too. Once an entry has left it, the receipt still has the source files.
    fn has_carried(&self, call: &Proposal, carrier: &Proposal, names: &[PathBuf]) -> Result<bool> {
        let Some(outcome) = &carrier.outcome else { return Ok(false) };
        for path in names {
            let has_changed = match self.executor.has_changed(carrier.id, path)? {
                Some(has_changed) => has_changed,
                None if outcome.changes.is_empty() => false,
                None => {
                    let top = self.folder_changed_by(call)?;
                    outcome.changes.iter().any(|change| {
                        let mut ends = change.from.iter().chain([&change.path]).map(|end| top.join(end));
                        ends.any(|end| end.starts_with(path) || (change.from.is_some() && path.starts_with(end)))
                    })
                }
            };
            if has_changed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn folder_changed_by(&self, call: &Proposal) -> Result<PathBuf> {
        let session = self.sessions.get(call.session)?;
        Ok(if call.tool == "git_promote" { session.place().clone() } else { session.workspace })
    }

    pub fn diff_of_call(&self, id: ProposalId) -> Result<Diff> {
        let entries = self.calls.entries_of(id, Code::NotFound, "shown")?;
        let (kept, pruned): (Vec<_>, _) =
            entries.iter().rev().map(|entry| entry.id).partition(|id| self.executor.has_journalled(*id));
        let diff = match kept.as_slice() {
            [only] => self.executor.diff_of(*only)?.unwrap_or_default(),
            parts => self.executor.diff_of_parts(parts)?,
        };
        Ok(Diff { diff, pruned, archived: false })
    }
}

/// What an absolute path names, though it may no longer exist. A link stands for itself and for its target.
fn real_names(path: &Path) -> Vec<PathBuf> {
    let mut named = PathBuf::new();
    let mut real = PathBuf::new();
    for part in path.components() {
        named = real;
        if part == Component::ParentDir {
            named.pop();
        } else {
            named.push(part);
        }
        real = named.canonicalize().unwrap_or_else(|_| named.clone());
    }
    if named == real { vec![real] } else { vec![named, real] }
}
