//! Lets a small edit answer after the ledger's two syncs. Its journal entry rides in the first, sealed,
//! and stays in the ledger until the files themselves are synced a moment later. If the power fails in
//! between, the next start writes them again from there.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::call::{Code, Context, Digest, Fault, ProposalId, Result, random};
use crate::executor::change::apply::{Files, sync_each};
use crate::executor::change::pack::Saved;
use crate::executor::change::{Journal, Node, Step, Transaction};
use crate::executor::workspace::{View, Workspace, Writer, changed_at, identity, io_fault};
use crate::home::{Home, Key, write_durably};
use crate::ledger::Spend;

/// The most that such a transaction holds, old and new contents together.
const MAX_BYTES: u64 = 1 << 20;
const MAX_STEPS: usize = 8;
/// Each holds a handle, so the caller syncs them itself once there are this many.
const MAX_UNSYNCED: usize = 256;

pub struct WriteAhead {
    key: LessSafeKey,
    unsynced: Mutex<Unsynced>,
    /// Held during a flush, so that none returns while another is still at work.
    flushing: Mutex<()>,
    /// Entries that the ledger need no longer keep.
    settled: Mutex<Vec<ProposalId>>,
}

#[derive(Default)]
struct Unsynced {
    ids: Vec<ProposalId>,
    /// By device and inode, so that a folder is synced once.
    handles: BTreeMap<(u64, u64), File>,
}

/// An entry that was still in the ledger when the broker started.
pub struct Unflushed {
    pub id: ProposalId,
    pub sealed: String,
    pub has_succeeded: bool,
    /// No change of the transaction's own is later than this.
    pub over_by: SystemTime,
}

/// The versions that one path has had in the unflushed entries.
struct Versions {
    /// The one that it must have.
    last: Node,
    all: Vec<Node>,
    over_by: SystemTime,
}

impl WriteAhead {
    pub fn new(home: &Home) -> Result<Self> {
        let secret = Digest::of_parts([b"write-ahead".as_slice(), &home.seed(Key::Session)?]);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &secret.0).or_fault(Code::Internal, "the journal's key")?;
        Ok(Self {
            key: LessSafeKey::new(key),
            unsynced: Mutex::default(),
            flushing: Mutex::default(),
            settled: Mutex::default(),
        })
    }

    /// Recovery compares a file's time with the broker's, so the file system must be this machine's.
    pub fn suits(transaction: &Transaction, view: &View) -> bool {
        let size = |step: &Step| match step {
            Step::Replace { before: Node::Absent, after: Node::File { size, .. }, .. } => Some(*size),
            Step::Replace { before: Node::File { size: old, .. }, after: Node::File { size, .. }, .. } => {
                old.checked_add(*size)
            }
            _ => None,
        };
        let bytes = transaction.steps.iter().try_fold(0u64, |sum, step| sum.checked_add(size(step)?));
        (1..=MAX_STEPS).contains(&transaction.steps.len())
            && bytes.is_some_and(|bytes| bytes <= MAX_BYTES)
            && transaction.build_folders.is_empty()
            && transaction.git.is_none()
            && transaction.irreversible(view).is_none()
            && view.is_local()
    }

    /// Puts an entry on disk with its call's spend. It is sealed, since the ledger shows no payload.
    pub fn commit(&self, spend: &Spend, id: ProposalId, entry: &[u8]) -> Result<()> {
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = entry.to_vec();
        self.key
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .or_fault(Code::Internal, "cannot seal an entry")?;
        spend.token_with_entry(id, STANDARD.encode([nonce.as_slice(), &sealed].concat())).map(drop)
    }

    fn unseal(&self, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = STANDARD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        Some(self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest).ok()?.to_vec())
    }

    pub fn sync_later(&self, id: ProposalId, entry: &Path, view: &View, transaction: &Transaction) -> Result<()> {
        let mut handles = vec![File::open(entry), File::open(entry.parent().unwrap_or(entry))];
        for path in transaction.steps.iter().map(Step::path) {
            handles.push(view.open_file(path));
            handles.push(view.open_to_sync(path.parent().unwrap_or(path)));
        }
        let mut unsynced = self.unsynced.lock();
        unsynced.ids.push(id);
        // A file that is gone already needs no sync.
        for handle in handles.into_iter().flatten() {
            unsynced.handles.insert(identity(&handle.metadata().or_fault(Code::OutcomeUnknown, "a new file")?), handle);
        }
        let is_full = unsynced.handles.len() >= MAX_UNSYNCED;
        drop(unsynced);
        if is_full { self.flush().map_err(|fault| Fault { code: Code::OutcomeUnknown, ..fault }) } else { Ok(()) }
    }

    /// If a sync fails, its entries stay in the ledger until the next start.
    pub fn flush(&self) -> Result<()> {
        let _flushing = self.flushing.lock();
        let Unsynced { ids, handles } = std::mem::take(&mut *self.unsynced.lock());
        // A file that has been replaced since is in the next entry.
        let is_named =
            |file: &File| file.metadata().is_ok_and(|entry| std::os::unix::fs::MetadataExt::nlink(&entry) > 0);
        sync_each(&handles.into_values().filter(is_named).collect::<Vec<_>>())?;
        self.settled.lock().extend(ids);
        Ok(())
    }

    pub fn forget(&self, id: ProposalId) {
        self.settled.lock().push(id);
    }
}

impl Journal {
    /// Syncs the latest small edits. Gives the entries that the ledger can drop.
    pub fn flush(&self) -> Vec<ProposalId> {
        if let Err(fault) = self.write_ahead.flush() {
            tracing::error!(%fault, "edits may not be on disk, so the ledger keeps them");
        }
        std::mem::take(&mut self.write_ahead.settled.lock())
    }

    /// Writes again what a power cut took. The entries come oldest first.
    pub fn replay(&self, entries: &[Unflushed]) -> Result<()> {
        let mut workspaces: BTreeMap<PathBuf, (Transaction, BTreeMap<PathBuf, Versions>)> = BTreeMap::new();
        for entry in entries {
            let Some(bytes) = self.write_ahead.unseal(&entry.sealed) else { continue };
            write_durably(&self.file(entry.id), &bytes)?;
            let Some(Saved { root, transaction, .. }) = self.load(entry.id)? else { continue };
            let (contents, paths) = workspaces.entry(root).or_default();
            contents.blobs.extend(transaction.blobs);
            for step in transaction.steps {
                let Step::Replace { path, before, after } = step else { continue };
                let mut all = paths.remove(&path).map(|versions| versions.all).unwrap_or_default();
                all.extend([before.clone(), after.clone()]);
                let last = if entry.has_succeeded { after } else { before };
                paths.insert(path, Versions { last, all, over_by: entry.over_by });
            }
        }
        for (root, (mut repairs, paths)) in workspaces {
            let Ok(workspace) = Workspace::open(&root) else { continue };
            let latest = paths.values().map(|versions| versions.over_by).max().unwrap_or(SystemTime::UNIX_EPOCH);
            let mut handles = Vec::new();
            let mut folders = HashSet::new();
            for (path, versions) in paths {
                let now = workspace.node(&path)?;
                if now != versions.last
                    && is_lost(&workspace, &path, &now, &versions, &repairs, latest).map_err(io_fault(&path))?
                {
                    repairs.steps.push(Step::Replace { path: path.clone(), before: now, after: versions.last });
                }
                handles.extend(workspace.open_file(&path).ok());
                folders.extend(path.parent().map(Path::to_owned));
            }
            Files::new(&Writer::for_recovery(&workspace), &repairs).force()?;
            handles.extend(folders.iter().filter_map(|folder| workspace.open_to_sync(folder).ok()));
            sync_each(&handles)?;
        }
        Ok(())
    }
}

/// Whether the disk fell back to an earlier version of a file, or to a part of one. Whatever the person
/// has done there since, it left a later time, on the file or on its folder.
fn is_lost(
    workspace: &Workspace,
    path: &Path,
    now: &Node,
    versions: &Versions,
    contents: &Transaction,
    latest: SystemTime,
) -> std::io::Result<bool> {
    let &Node::File { size, .. } = now else {
        let folder = workspace.metadata(path.parent().unwrap_or(path))?;
        return Ok(versions.all.contains(now) && folder.is_some_and(|folder| changed_at(&folder) <= latest));
    };
    if size > MAX_BYTES || workspace.metadata(path)?.is_none_or(|entry| changed_at(&entry) > versions.over_by) {
        return Ok(false);
    }
    let mut found = Vec::new();
    std::io::Read::read_to_end(&mut workspace.open_file(path)?, &mut found)?;
    for version in &versions.all {
        let &Node::File { digest, size, .. } = version else { continue };
        let whole = contents.read(workspace, digest, size)?;
        // Blocks that were never written read as zeros.
        if found.len() <= whole.len() && found.iter().zip(&whole).all(|(byte, meant)| byte == meant || *byte == 0) {
            return Ok(true);
        }
    }
    Ok(false)
}
