//! A transaction on disk. One file holds the small contents end to end, a JSON manifest, and the
//! manifest's offset as eight big-endian bytes. Whole files lie in a folder beside it, by number.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::transaction::clash;
use super::{Blob, GitChange, Node, Step, Transaction};
use crate::call::{Code, Context, Digest, Result, SessionId};
use crate::executor::workspace::{FolderId, View};

/// A transaction as it was saved.
pub struct Saved {
    /// The folder that it changes. For a promotion, that is not the session's workspace.
    pub root: PathBuf,
    pub root_id: Option<FolderId>,
    /// The first session of the family that made it.
    pub family: Option<SessionId>,
    pub transaction: Transaction,
    /// When the files that it replaced in build folders had been modified.
    pub old_times: HashMap<PathBuf, SystemTime>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Manifest {
    #[serde(with = "super::stored_path")]
    root: PathBuf,
    root_id: Option<FolderId>,
    family: Option<SessionId>,
    steps: Vec<Step>,
    offsets: BTreeMap<Digest, u64>,
    /// These three go by the number of the step. A step's whole file has that number too.
    times: BTreeMap<usize, SystemTime>,
    old_times: BTreeMap<usize, SystemTime>,
    files: BTreeMap<usize, Digest>,
    build_folders: Vec<Name>,
    discards: Vec<Name>,
    installs: Vec<Name>,
    touched: Vec<(Name, Option<SystemTime>)>,
    git: Option<GitChange>,
}

#[derive(Serialize, Deserialize)]
struct Name(#[serde(with = "super::stored_path")] PathBuf);

pub(super) struct Packer<'a, W> {
    transaction: &'a Transaction,
    view: &'a View,
    out: W,
    end: u64,
    manifest: Manifest,
}

/// The folder of a pack's whole files.
pub(super) fn files_of(pack: &Path) -> PathBuf {
    pack.with_extension("files")
}

pub(super) fn step_file(pack: &Path, step: usize) -> PathBuf {
    files_of(pack).join(step.to_string())
}

pub(super) fn install_file(pack: &Path, install: usize) -> PathBuf {
    files_of(pack).join(format!("install-{install}"))
}

impl<'a, W: Write> Packer<'a, W> {
    pub fn new(transaction: &'a Transaction, view: &'a View, out: W) -> Self {
        let name = |path: &PathBuf| Name(path.clone());
        let time = |(number, step): (usize, &Step)| Some((number, *transaction.times.get(step.path())?));
        let manifest = Manifest {
            root: view.path().into(),
            root_id: Some(view.id()),
            family: Some(view.clearance.family),
            steps: transaction.steps.clone(),
            times: transaction.steps.iter().enumerate().filter_map(time).collect(),
            build_folders: transaction.build_folders.iter().map(name).collect(),
            discards: transaction.discards.iter().map(name).collect(),
            installs: transaction.installs.iter().map(name).collect(),
            touched: transaction
                .touched
                .iter()
                .map(|path| (name(path), transaction.times.get(path).copied()))
                .collect(),
            git: transaction.git.clone(),
            ..Manifest::default()
        };
        Self { transaction, view, out, end: 0, manifest }
    }

    /// Copies a file's contents in, once.
    pub fn add(&mut self, path: &Path, digest: Digest, size: u64) -> Result<()> {
        if self.manifest.offsets.contains_key(&digest) {
            return Ok(());
        }
        let is_intact = self.transaction.copy(self.view, digest, size, &mut self.out);
        if !is_intact.or_fault(Code::Io, "cannot write the journal")? {
            return Err(clash(path));
        }
        self.manifest.offsets.insert(digest, self.end);
        self.end += size;
        Ok(())
    }

    /// Notes that the caller has put a whole file at [`step_file`].
    pub fn add_file(&mut self, step: usize, digest: Digest) {
        self.manifest.files.insert(step, digest);
    }

    pub fn add_old_time(&mut self, step: usize, modified: SystemTime) {
        self.manifest.old_times.insert(step, modified);
    }

    pub fn finish(mut self) -> Result<W> {
        let mut write = || {
            serde_json::to_writer(&mut self.out, &self.manifest)?;
            self.out.write_all(&self.end.to_be_bytes())?;
            self.out.flush()
        };
        write().or_fault(Code::Io, "cannot write the journal")?;
        Ok(self.out)
    }
}

impl Saved {
    pub(super) fn load(pack: &Path) -> io::Result<Self> {
        let mut file = File::open(pack)?;
        let mut start = [0; 8];
        let end = file.seek(SeekFrom::End(-8))?;
        file.read_exact(&mut start)?;
        let start = file.seek(SeekFrom::Start(u64::from_be_bytes(start)))?;
        let mut text = Vec::new();
        BufReader::new(file).take(end.saturating_sub(start)).read_to_end(&mut text)?;
        Ok(Self::new(serde_json::from_slice(&text)?, pack))
    }

    fn new(manifest: Manifest, pack: &Path) -> Self {
        let steps = manifest.steps;
        let by_path = |times: BTreeMap<usize, SystemTime>| -> HashMap<_, _> {
            times.into_iter().filter_map(|(number, time)| Some((steps.get(number)?.path().to_owned(), time))).collect()
        };
        let old_times = by_path(manifest.old_times);
        let mut transaction = Transaction {
            times: by_path(manifest.times),
            build_folders: manifest.build_folders.into_iter().map(|name| name.0).collect(),
            discards: manifest.discards.into_iter().map(|name| name.0).collect(),
            git: manifest.git,
            ..Transaction::default()
        };
        for (number, digest) in manifest.files {
            let file = step_file(pack, number);
            if let Some(Step::Replace { path, after: Node::File { digest: new, .. }, .. }) = steps.get(number)
                && *new == digest
            {
                transaction.movable.insert(path.clone(), file.clone());
            }
            transaction.blobs.insert(digest, Blob::Stored { file: file.into(), offset: 0 });
        }
        let file: Arc<Path> = pack.into();
        for (digest, offset) in manifest.offsets {
            transaction.blobs.insert(digest, Blob::Stored { file: file.clone(), offset });
        }
        for (number, Name(path)) in manifest.installs.into_iter().enumerate() {
            transaction.movable.insert(path.clone(), install_file(pack, number));
            transaction.installs.push(path);
        }
        for (Name(path), time) in manifest.touched {
            transaction.times.extend(time.map(|time| (path.clone(), time)));
            transaction.touched.push(path);
        }
        transaction.steps = steps;
        Self { root: manifest.root, root_id: manifest.root_id, family: manifest.family, transaction, old_times }
    }

    /// Whether it changed this workspace, under whatever name that had then.
    pub fn is_in(&self, path: &Path, id: Option<FolderId>) -> bool {
        self.root == path || self.root.is_relative() || (id.is_some() && self.root_id == id)
    }
}
