//! The journal: one saved change set for each proposal that changed a workspace.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::fold::Fold;
use super::{Blob, ChangeSet, Node, Step, View, Workspace};
use crate::call::{Change, Code, Context, Fault, ProposalId, Result};
use crate::executor::secrets::Placeholders;
use crate::ledger::EffectToken;
use crate::policy::{Limit, Policy};

pub struct Journal(PathBuf);

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn file(&self, id: ProposalId) -> PathBuf {
        self.0.join(id.to_string())
    }

    /// Puts the intent and the old contents on disk, and only then changes the workspace.
    pub fn apply(&self, _: &EffectToken, view: &View, id: ProposalId, set: &ChangeSet) -> Result<Vec<Change>> {
        if set.steps.is_empty() {
            return Ok(Vec::new());
        }
        let mut saved = set.save(view, &self.file(id), set.irreversible(view).is_none())?;
        saved.blobs.extend(set.blobs.clone().into_iter().filter(|(_, blob)| matches!(blob, Blob::Bytes(_))));
        let changes = set.summary(view);
        view.apply(&saved).map(|()| changes)
    }

    /// A saved set, and the folder that it changed if that is not the workspace.
    pub fn load(&self, workspace: &Path, id: ProposalId) -> Result<Option<(ChangeSet, Option<PathBuf>)>> {
        match ChangeSet::load_with_root(&self.file(id)).map(|(set, root)| (set, root.filter(|root| root != workspace)))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            loaded => loaded.map(Some).or_fault(Code::Io, format_args!("cannot read the journal of {id}")),
        }
    }

    /// The set that takes a change back, if the files are still as the change left them.
    pub fn inverse(&self, workspace: &View, id: ProposalId) -> Result<ChangeSet> {
        let refuse = |why| Fault::new(Code::NotUndoable, format!("{id} cannot be undone: {why}"));
        let mut set = match self.load(workspace.path(), id)? {
            Some((set, None)) => set.inverse(),
            Some(_) => return Err(refuse("it merged commits into the checkout, so take it back with git there")),
            None => return Err(refuse("it changed no file, or has left the journal")),
        };
        if !set.has_new_contents() {
            return Err(refuse("the journal could not keep what it replaced"));
        }
        // What was moved into a build folder comes back even after a command has emptied that.
        let is_gone = |path: &Path| workspace.policy.has_build_name(path) && workspace.node(path) == Ok(Node::Absent);
        set.steps.retain(|step| !matches!(step, Step::Replace { path, after: Node::Absent, .. } if is_gone(path)));
        let is_undone = |step: &Step| step.inverse().can_run(workspace) == Ok(true);
        if set.steps.iter().all(is_undone) {
            return Err(refuse("the files are as they were before it already"));
        }
        set.check(workspace)?;
        Ok(set)
    }

    /// Rolls back whatever part of an interrupted change took place. Says whether there was one.
    pub fn recover(&self, workspace: &Workspace, id: ProposalId) -> Result<bool> {
        let Some((set, elsewhere)) = self.load(workspace.path(), id)? else { return Ok(false) };
        let elsewhere = elsewhere.map(|root| Workspace::open(&root)).transpose()?;
        elsewhere.as_ref().unwrap_or(workspace).roll_back(&set, set.steps.iter()).map(|()| true)
    }

    /// One diff for several changes to a workspace, and those of them that have left the journal.
    pub fn diff(
        &self,
        workspace: &Path,
        ids: &[ProposalId],
        placeholders: &Placeholders,
    ) -> Result<(String, Vec<ProposalId>)> {
        let (mut fold, mut pruned) = (Fold::default(), Vec::new());
        for &id in ids {
            match self.load(workspace, id)? {
                Some((set, None)) => fold.add(set),
                Some(_) => {}
                None => pruned.push(id),
            }
        }
        // Saved sets hold their own contents, so the workspace itself may be gone.
        Ok((fold.finish().diff(&Workspace::open(&self.0)?, placeholders), pruned))
    }

    /// Drops the oldest changes beyond the policy's age and size, but none that is still open.
    pub fn prune(&self, policy: &Policy, is_open: impl Fn(ProposalId) -> bool) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            let id = entry.file_name().to_str().and_then(|name| name.parse::<ProposalId>().ok());
            Some((id, metadata.modified().ok()?.elapsed().unwrap_or_default(), metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = entries.filter_map(describe).collect();
        entries.sort();
        let oldest = Duration::from_secs(policy.limit(Limit::JournalDays) * 24 * 3600);
        let mut kept = 0;
        for (id, age, size, file) in entries.into_iter().rev() {
            // A file with no id is being written, or was left by a crash.
            let stale = id.map_or(age > Duration::from_secs(3600), |id| {
                !is_open(id) && (age > oldest || kept > policy.bytes(Limit::JournalMib))
            });
            kept += size;
            if stale && let Err(error) = fs::remove_file(file) {
                tracing::warn!(%error, "cannot prune the journal");
            }
        }
    }
}

impl ChangeSet {
    fn has_new_contents(&self) -> bool {
        self.steps.iter().all(|step| match step {
            Step::Replace { after: Node::File { digest, .. }, .. } => self.blobs.contains_key(digest),
            Step::Replace { after, .. } => *after != Node::Special,
            Step::Rename { .. } => true,
        })
    }

    /// Fails unless every file is as a saved set expects. A step whose folder is as wanted already
    /// is dropped.
    pub fn check(&mut self, workspace: &Workspace) -> Result<()> {
        let mut steps = Vec::new();
        for step in std::mem::take(&mut self.steps) {
            if step.can_run(workspace)? {
                steps.push(step);
                continue;
            }
            let settled = match &step {
                Step::Replace { path, before: Node::Absent, after: Node::Folder { .. } } => {
                    workspace.node(path)?.is_folder()
                }
                Step::Replace { path, before: Node::Folder { .. }, after: Node::Absent } => {
                    workspace.node(path)? == Node::Absent
                }
                _ => false,
            };
            if !settled {
                return Err(super::apply::clash(if let Step::Rename { from, .. } = &step {
                    from
                } else {
                    step.path()
                }));
            }
        }
        self.steps = steps;
        Ok(())
    }
}
