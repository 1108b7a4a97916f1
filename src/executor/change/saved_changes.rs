//! What a command or git changed, kept in the home while the gate or a person decides on it.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::node::MAX_PACKED_BYTES;
use super::pack::{Packer, Saved, files_of, install_file, step_file};
use super::staging::{copy_tree, set_times_below};
use super::{Blob, Node, Step, Transaction};
use crate::call::{Batch, Code, Context, ProposalId, Result};
use crate::executor::sandbox::Sandbox;
use crate::executor::workspace::{Layer, View};
use crate::home::private_folder;
use crate::ledger::EffectToken;

const FAILED: &str = "cannot save the changes";

#[derive(Clone)]
pub struct SavedChanges(pub PathBuf);

impl SavedChanges {
    fn pack(&self, batch: Batch) -> PathBuf {
        self.0.join(batch.to_string())
    }

    /// Exists once the changes wait for a person.
    fn waiting_mark(&self, batch: Batch) -> PathBuf {
        self.pack(batch).with_extension("waits")
    }

    /// Takes the new files out of the layer that they lie in, if there is one.
    pub fn save(
        &self,
        _: &EffectToken,
        batch: Batch,
        view: &View,
        transaction: &Transaction,
        layer: Option<&Layer>,
    ) -> Result<()> {
        let pack = self.pack(batch);
        let may_move = layer.is_some_and(|layer| layer.is_disposable);
        let take = |path: &Path, to: &Path| {
            private_folder(&files_of(&pack))?;
            take(transaction.movable.get(path).ok_or(io::ErrorKind::NotFound)?, to, may_move)
        };
        let mut packer =
            Packer::new(transaction, view, BufWriter::new(File::create(&pack).or_fault(Code::Io, FAILED)?));
        let mut whole = Vec::new();
        for (number, step) in transaction.steps.iter().enumerate() {
            let &Step::Replace { ref path, after: Node::File { digest, size, .. }, .. } = step else { continue };
            if size > MAX_PACKED_BYTES || transaction.is_built(path) {
                whole.push((number, path, digest));
            } else {
                packer.add(path, digest, size)?;
            }
        }
        // Only now, since the pack may have read equal contents from one of these.
        for (number, path, digest) in whole {
            take(path, &step_file(&pack, number)).or_fault(Code::Io, FAILED)?;
            packer.add_file(number, digest);
        }
        for (number, path) in transaction.installs.iter().enumerate() {
            let to = install_file(&pack, number);
            take(path, &to).and_then(|()| set_times_below(&to, path, &transaction.times)).or_fault(Code::Io, FAILED)?;
        }
        packer.finish().map(drop)
    }

    /// Makes changes that must wait for a person outlast a power cut.
    pub fn keep_waiting(&self, batch: Batch) -> Result<()> {
        let sync = || {
            let mark = File::create(self.waiting_mark(batch))?;
            if files_of(&self.pack(batch)).exists() {
                return Ok(nix::unistd::syncfs(&mark)?);
            }
            File::open(self.pack(batch))?.sync_all()?;
            File::open(&self.0)?.sync_all()
        };
        sync().or_fault(Code::Io, FAILED)
    }

    /// Whether the changes are saved still. They are until their proposal ends.
    pub fn has(&self, batch: Batch) -> bool {
        self.pack(batch).exists()
    }

    pub fn load(&self, batch: Batch) -> Result<Saved> {
        let mut saved = Saved::load(&self.pack(batch)).or_fault(Code::Io, "the saved changes")?;
        let transaction = &mut saved.transaction;
        let has_waited = self.waiting_mark(batch).exists();
        for step in &transaction.steps {
            let Step::Replace { path, before: Node::File { digest, .. }, .. } = step else { continue };
            transaction.blobs.entry(*digest).or_insert_with(|| Blob::Current(path.clone()));
            // Someone may have built from the old file during the wait, so the new one must be newer.
            if has_waited && !transaction.is_built(path) {
                transaction.times.remove(path);
            }
        }
        // An old time on a file that was edited during the wait would hide the edit from the next build.
        if has_waited {
            transaction.touched.clear();
        }
        Ok(saved)
    }

    /// Drops the changes, out of the caller's time.
    pub fn release(&self, batch: Batch, sandbox: &Sandbox) {
        let pack = self.pack(batch);
        let _ = fs::remove_file(self.waiting_mark(batch));
        let _ = fs::remove_file(&pack);
        if files_of(&pack).exists() {
            sandbox.remove_later(&files_of(&pack));
        }
    }

    /// Drops what a crash left behind.
    pub fn prune(&self, is_needed: impl Fn(ProposalId) -> bool, sandbox: &Sandbox) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let batch = entry.path().file_stem().and_then(|name| name.to_str()?.parse::<Batch>().ok());
            if let Some(batch) = batch.filter(|batch| !is_needed(batch.of)) {
                self.release(batch, sandbox);
            }
        }
    }
}

/// Files that the command linked to each other become copies, so that an edit of one leaves the other.
fn take(from: &Path, to: &Path, may_move: bool) -> io::Result<()> {
    let entry = from.symlink_metadata()?;
    if may_move && (entry.is_dir() || entry.nlink() == 1) { fs::rename(from, to) } else { copy_tree(from, to) }
}
