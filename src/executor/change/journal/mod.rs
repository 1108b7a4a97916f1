//! The journal: one entry for each transaction that landed, with what it replaced. The entry is on disk
//! before anything changes, so a transaction that fails or is cut short is rolled back from it.

mod prune;
mod scripts;
mod write_ahead;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use prune::Footprint;
pub use write_ahead::Unflushed;
use write_ahead::WriteAhead;

use super::apply::Files;
use super::build_folders::is_in_ignored_build_folder;
use super::fold::Fold;
use super::git::GitLanding;
use super::node::MAX_PACKED_BYTES;
use super::pack::{Packer, Saved, files_of, step_file};
use super::phase::Phase;
use super::staging::Place;
use super::{GitChange, Node, Step, Transaction};
use crate::call::{Access, Change, Code, Context, Digest, Facts, Fault, ProposalId, Result, SessionId};
use crate::executor::sandbox::Sandbox;
use crate::executor::secrets::Placeholders;
use crate::executor::workspace::{FolderId, Repository, View, Workspace, Writer, remove_tree};
use crate::home::{Home, private_folder};
use crate::ledger::{EffectToken, Spend};
use crate::policy::Limit;

const FAILED: &str = "cannot write the journal";

pub struct Journal {
    pub folder: PathBuf,
    /// Holds each [`Phase`].
    pub landings: PathBuf,
    pub write_ahead: WriteAhead,
    pub footprints: Mutex<HashMap<ProposalId, Footprint>>,
    sandbox: Arc<Sandbox>,
}

impl Journal {
    pub fn open(home: &Home, sandbox: Arc<Sandbox>) -> Result<Self> {
        Ok(Self {
            folder: home.folder("journal")?,
            landings: home.folder("landings")?,
            write_ahead: WriteAhead::new(home)?,
            footprints: Mutex::default(),
            sandbox,
        })
    }

    pub fn file(&self, id: ProposalId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    /// Lands a transaction as the proposal `id`. Gives what it changed outside build folders.
    pub fn apply(&self, spend: &Spend, id: ProposalId, view: &View, transaction: &Transaction) -> Result<Vec<Change>> {
        if transaction.is_empty() {
            return Ok(Vec::new());
        }
        let changes = transaction.summary(view);
        let is_small = WriteAhead::suits(transaction, view);
        let saved = if is_small {
            self.save_ahead(spend, id, view, transaction)
        } else {
            self.save(spend, id, view, transaction)
        };
        let landed = saved.and_then(|()| self.land(&spend.token()?, id, view, transaction, !is_small));
        match &landed {
            Ok(()) if is_small => self.write_ahead.sync_later(id, &self.file(id), view, transaction)?,
            Err(fault) if fault.code != Code::OutcomeUnknown => self.remove(id),
            _ => {}
        }
        landed.map(|()| changes)
    }

    /// The entry shares the ledger's sync, and its own file is synced after the answer.
    fn save_ahead(&self, spend: &Spend, id: ProposalId, view: &View, transaction: &Transaction) -> Result<()> {
        let entry = self.pack(spend, id, view, transaction, Vec::new())?;
        self.write_ahead.commit(spend, id, &entry)?;
        fs::write(self.file(id), entry).or_fault(Code::Io, FAILED)
    }

    fn save(&self, spend: &Spend, id: ProposalId, view: &View, transaction: &Transaction) -> Result<()> {
        spend.token()?;
        // This transaction may move a file that an earlier one has yet to sync.
        self.write_ahead.flush()?;
        let file = tempfile::NamedTempFile::new_in(&self.folder).or_fault(Code::Io, FAILED)?;
        self.pack(spend, id, view, transaction, BufWriter::new(file.as_file()))?;
        let keep = || {
            file.as_file().sync_data()?;
            if let Ok(kept) = File::open(files_of(&self.file(id))) {
                kept.sync_all()?;
            }
            file.persist(self.file(id))?;
            File::open(&self.folder)?.sync_all()
        };
        keep().or_fault(Code::Io, FAILED)
    }

    /// Small source files are copied, before and after, for diffs and merges. Of any other file only the
    /// old one is kept, under a second name.
    fn pack<W: Write>(
        &self,
        spend: &Spend,
        id: ProposalId,
        view: &View,
        transaction: &Transaction,
        out: W,
    ) -> Result<W> {
        let is_promised = transaction.irreversible(view).is_none();
        let mut packer = Packer::new(transaction, view, out);
        for (number, step) in transaction.steps.iter().enumerate() {
            let Step::Replace { path, before, after } = step else { continue };
            let is_built = transaction.is_built(path);
            if let &Node::File { digest, size: size @ ..=MAX_PACKED_BYTES, .. } = after
                && !is_built
            {
                packer.add(path, digest, size)?;
            }
            let &Node::File { digest, size, .. } = before else { continue };
            if size <= MAX_PACKED_BYTES && !is_built && is_promised {
                packer.add(path, digest, size)?;
                continue;
            }
            let old = view.open_file(path).map_err(|_| super::transaction::clash(path))?;
            let kept = keep_file(
                &Writer::new(view, &spend.token()?),
                path,
                &old,
                &step_file(&self.file(id), number),
                is_promised,
            );
            if kept.or_fault(Code::Io, FAILED)? {
                packer.add_file(number, digest);
            }
            if let (true, Ok(modified)) = (is_built, old.metadata().and_then(|old| old.modified())) {
                packer.add_old_time(number, modified);
            }
        }
        packer.finish()
    }

    fn land(
        &self,
        token: &EffectToken,
        id: ProposalId,
        view: &View,
        transaction: &Transaction,
        syncs: bool,
    ) -> Result<()> {
        let writer = Writer::new(view, token);
        let files = Files::new(&writer, transaction);
        let has_phases =
            transaction.git.is_some() || !transaction.discards.is_empty() || !transaction.installs.is_empty();
        let phase = if has_phases { Some(Phase::begin(self.landings.join(id.to_string()))?) } else { None };
        let git = GitLanding::of(view.path(), transaction.git.as_ref(), phase.as_ref())?;
        let mut begun = 0;
        let mut has_moved_refs = false;
        let mut switch = || {
            files.stage(syncs)?;
            phase.iter().try_for_each(|phase| phase.set_staged(true)).or_fault(Code::Io, FAILED)?;
            git.iter().try_for_each(|git| git.begin(id))?;
            has_moved_refs = true;
            files.switch(&mut begun)?;
            if syncs { files.sync_folders() } else { Ok(()) }
        };
        if let Err(fault) = switch() {
            let refs = git.iter().filter(|_| has_moved_refs).try_for_each(GitLanding::move_refs_back);
            return Err(match refs.and(self.roll_back(id, &writer, phase.as_ref(), begun)) {
                Ok(()) => fault,
                Err(second) => Fault::new(
                    Code::OutcomeUnknown,
                    format!("{fault}, and the change could not be rolled back: {second}"),
                ),
            });
        }
        // The index must follow the files even if the record cannot.
        let decided = phase.iter().try_for_each(Phase::decide);
        let finished = decided.and(git.iter().try_for_each(GitLanding::finish));
        self.remove_discarded(&files);
        finished.or_fault(Code::OutcomeUnknown, "the branch and the files changed, but git's index may not have")
    }

    fn remove_discarded(&self, files: &Files) {
        let mut bin = None;
        let mut count = 0;
        files.remove_discarded(|old| {
            count += 1;
            let bin = bin.get_or_insert_with(|| self.sandbox.scratch());
            // On the home's file system it goes at once, and is removed out of the caller's time.
            if !bin.as_ref().is_ok_and(|bin| fs::rename(old, bin.path().join(count.to_string())).is_ok()) {
                let _ = remove_tree(old);
            }
        });
        if let Some(bin) = bin {
            self.sandbox.discard(bin);
        }
    }

    fn roll_back(&self, id: ProposalId, workspace: &Writer, phase: Option<&Phase>, begun: usize) -> Result<()> {
        let Some(saved) = self.load(id)? else { return Ok(()) };
        let files = Files::new(workspace, &saved.transaction);
        if let Some(phase) = phase.filter(|phase| phase.is_staged()) {
            files.uninstall()?;
            phase.set_staged(false).or_fault(Code::Io, FAILED)?;
        }
        files.roll_back(begun)
    }

    /// Settles a transaction that a crash cut short: one that was decided is completed, and any other is
    /// rolled back. Says whether it was rolled back.
    pub fn recover(&self, id: ProposalId, session_workspace: &Path) -> Result<bool> {
        let phase = Phase::resume(self.landings.join(id.to_string()))?;
        let saved = self.load(id)?;
        let git = match &saved {
            Some(Saved { root, transaction: Transaction { git: Some(git), .. }, .. }) => {
                Some((root.clone(), git.clone()))
            }
            _ => phase.as_ref().and_then(|phase| GitChange::from_first_release(&phase.text())),
        };
        let git =
            git.as_ref().map(|(root, git)| GitLanding::of(root, Some(git), phase.as_ref())).transpose()?.flatten();
        let is_decided = phase.as_ref().is_some_and(Phase::is_decided);
        git.iter().try_for_each(|git| if is_decided { git.complete() } else { git.take_back() })?;
        let Some(saved) = saved else { return Ok(false) };
        let workspace = Workspace::open(if saved.root.is_absolute() { &saved.root } else { session_workspace })?;
        let writer = Writer::for_recovery(&workspace);
        if is_decided {
            self.remove_discarded(&Files::new(&writer, &saved.transaction));
            return Ok(false);
        }
        self.roll_back(id, &writer, phase.as_ref(), usize::MAX)?;
        self.remove(id);
        Ok(true)
    }

    /// Absent if the proposal changed nothing, or has left the journal.
    pub fn load(&self, id: ProposalId) -> Result<Option<Saved>> {
        match Saved::load(&self.file(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            loaded => loaded.map(Some).or_fault(Code::Io, format_args!("cannot read the journal of {id}")),
        }
    }

    pub fn has(&self, id: ProposalId) -> bool {
        self.file(id).exists()
    }

    /// Oldest first.
    pub fn ids(&self) -> Vec<ProposalId> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut ids: Vec<_> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        ids.sort();
        ids
    }

    pub fn remove(&self, id: ProposalId) {
        if let Ok(Some(Saved { root, transaction: Transaction { git: Some(git), .. }, .. })) = self.load(id)
            && let Some(repository) = Repository::around(&root)
        {
            git.unpin(&repository, id);
        }
        let _ = fs::remove_file(self.file(id));
        self.drop_kept_files(id);
        self.write_ahead.forget(id);
    }

    pub fn drop_kept_files(&self, id: ProposalId) {
        let _ = remove_tree(&files_of(&self.file(id)));
        self.footprints.lock().remove(&id);
    }

    /// Marks the deletions that lose nobody's work, once there are enough to need a review: those in a
    /// build folder, and those of what the session's family made itself.
    pub fn mark_generated(&self, view: &View, transaction: &Transaction, facts: &mut Facts) {
        let deletions: Vec<_> = facts.touches.iter_mut().filter(|touch| touch.access == Access::Delete).collect();
        if deletions.len() as u64 <= view.policy.limit(Limit::DeletedFiles) {
            return;
        }
        let mut generated = self.generated_by(view.clearance.family, view);
        let mut own = HashSet::new();
        for step in &transaction.steps {
            if let Step::Replace { path, before: Node::File { digest, .. }, .. } = step
                && generated.remove(path) == Some(*digest)
            {
                own.insert(path.as_path());
            }
        }
        let mut known = HashMap::new();
        for touch in deletions {
            let path = Path::new(&touch.path);
            touch.is_generated = own.contains(path) || is_in_ignored_build_folder(view, path, &mut known);
        }
    }

    /// The files that a family made from nothing, each with the contents that it last gave them.
    fn generated_by(&self, family: SessionId, view: &View) -> HashMap<PathBuf, Digest> {
        let mut generated = HashMap::new();
        let mut own = HashSet::new();
        let mut replaced = HashSet::new();
        let entries = self.ids().into_iter().filter_map(|id| self.load(id).ok()?);
        for saved in entries.filter(|saved| saved.family == Some(family) && saved.is_in(view.path(), Some(view.id()))) {
            for step in &saved.transaction.steps {
                if let Step::Replace { before, .. } = step {
                    replaced.extend(before.contents().filter(|digest| !own.contains(digest)));
                }
            }
            for step in saved.transaction.steps {
                let Step::Replace { path, before, after } = step else { continue };
                let was_ours = match (generated.remove(&path), before) {
                    (Some(last), Node::File { digest, .. }) => last == digest,
                    (_, before) => before == Node::Absent,
                };
                // What git checked out, or what only moved here, was someone's before.
                if let Node::File { digest, .. } = after
                    && was_ours
                    && !replaced.contains(&digest)
                    && saved.transaction.git.is_none()
                {
                    own.insert(digest);
                    generated.insert(path, digest);
                }
            }
        }
        generated
    }

    /// One diff for several transactions in a workspace, and those of them that have left the journal.
    pub fn diff(
        &self,
        workspace: &Path,
        ids: &[ProposalId],
        placeholders: &Placeholders,
    ) -> Result<(String, Vec<ProposalId>)> {
        let mut fold = Fold::default();
        let mut pruned = Vec::new();
        let id = FolderId::at(workspace);
        for &proposal in ids {
            match self.load(proposal)? {
                Some(saved) if saved.is_in(workspace, id) => fold.add(saved.transaction),
                Some(_) => {}
                None => pruned.push(proposal),
            }
        }
        // Entries hold their own contents, so the workspace itself may be gone.
        Ok((fold.finish().diff(&Workspace::open(&self.folder)?, placeholders), pruned))
    }
}

/// Keeps a file that is about to be replaced, and says whether it did. A second name costs nothing, but
/// works only within one file system, and only if no other name could change the file later.
fn keep_file(writer: &Writer, path: &Path, mut old: &File, kept: &Path, must_keep: bool) -> io::Result<bool> {
    private_folder(kept.parent().unwrap_or(kept))?;
    if old.metadata()?.nlink() == 1 && fs::hard_link(Place::of(writer, path)?.path(), kept).is_ok() {
        return Ok(true);
    }
    if must_keep {
        let mut copy = File::create(kept)?;
        io::copy(&mut old, &mut copy)?;
        copy.sync_data()?;
    }
    Ok(must_keep)
}
