//! A transaction: files, refs and the index. Each step names the state that it expects and the state
//! that it leaves, so the whole can be judged, checked against the workspace, and run backwards.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::build_folders::is_exempt_by_name;
use super::node::tree_digest;
use super::{GitChange, Node};
use crate::call::{Code, Digest, Fault, Hasher, Result};
use crate::executor::workspace::{View, Workspace, io_fault, joined, shown};

#[derive(Clone, Default)]
pub struct Transaction {
    pub steps: Vec<Step>,
    pub blobs: HashMap<Digest, Blob>,
    /// The modification time that a file gets, where that is not the time of landing.
    pub times: HashMap<PathBuf, SystemTime>,
    /// The build folders that it changes. Steps in them are journalled, but not listed one by one.
    pub build_folders: BTreeSet<PathBuf>,
    /// Files and whole folders of installed dependencies and marked caches. The journal keeps none of
    /// them: what is discarded goes, and what is installed comes from `movable`.
    pub discards: Vec<PathBuf>,
    pub installs: Vec<PathBuf>,
    /// Files of which only the time changes, as when make touches a stamp.
    pub touched: Vec<PathBuf>,
    /// For some paths, a file or folder of the broker's that may be moved there.
    pub movable: HashMap<PathBuf, PathBuf>,
    pub git: Option<GitChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    Replace {
        #[serde(with = "super::stored_path")]
        path: PathBuf,
        before: Node,
        after: Node,
    },
    /// `tree` is the digest of all that moves.
    Rename {
        #[serde(with = "super::stored_path")]
        from: PathBuf,
        #[serde(with = "super::stored_path")]
        to: PathBuf,
        tree: Digest,
    },
}

/// Where the bytes with some digest can be read.
#[derive(Clone)]
pub enum Blob {
    Bytes(Arc<[u8]>),
    /// A file in the workspace, until the transaction replaces it.
    Current(PathBuf),
    /// A part of a file in the broker's home.
    Stored {
        file: Arc<Path>,
        offset: u64,
    },
}

pub fn clash(path: &Path) -> Fault {
    Fault::new(Code::Clash, format!("{} was changed by someone else meanwhile, and is kept as it is", shown(path)))
}

impl Step {
    pub fn inverse(&self) -> Self {
        match self.clone() {
            Self::Replace { path, before, after } => Self::Replace { path, before: after, after: before },
            Self::Rename { from, to, tree } => Self::Rename { from: to, to: from, tree },
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Replace { path, .. } | Self::Rename { to: path, .. } => path,
        }
    }

    /// The path that a rename leaves, and else the step's own.
    pub fn source(&self) -> &Path {
        match self {
            Self::Replace { path, .. } | Self::Rename { from: path, .. } => path,
        }
    }

    pub fn makes_folder(&self) -> bool {
        matches!(self, Self::Replace { before: Node::Absent, after: Node::Folder { .. }, .. })
    }

    /// Whether the workspace is as this step expects.
    pub fn can_run(&self, workspace: &Workspace) -> Result<bool> {
        Ok(match self {
            Self::Replace { path, before, .. } => workspace.node(path)? == *before,
            Self::Rename { from, to, tree } => {
                workspace.node(to)? == Node::Absent && tree_digest(&workspace.tree(from)?) == *tree
            }
        })
    }

    /// Whether someone else has made or removed the folder that this step would.
    pub fn is_settled(&self, workspace: &Workspace) -> bool {
        match self {
            _ if self.makes_folder() => workspace.is_folder(self.path()),
            Self::Replace { path, before: Node::Folder { .. }, after: Node::Absent } => {
                matches!(workspace.metadata(path), Ok(None))
            }
            _ => false,
        }
    }
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
            && self.discards.is_empty()
            && self.installs.is_empty()
            && self.touched.is_empty()
            && self.git.is_none()
    }

    /// Calls `change` with every path that it holds, but for git's.
    pub fn for_each_path(&mut self, mut change: impl FnMut(&mut PathBuf)) {
        for step in &mut self.steps {
            match step {
                Step::Replace { path, .. } => change(path),
                Step::Rename { from, to, .. } => [from, to].into_iter().for_each(&mut change),
            }
        }
        for blob in self.blobs.values_mut() {
            if let Blob::Current(path) = blob {
                change(path);
            }
        }
        self.discards.iter_mut().chain(&mut self.installs).chain(&mut self.touched).for_each(&mut change);
        let mut changed = |mut path| {
            change(&mut path);
            path
        };
        self.times = self.times.drain().map(|(path, time)| (changed(path), time)).collect();
        self.movable = self.movable.drain().map(|(path, source)| (changed(path), source)).collect();
        self.build_folders = std::mem::take(&mut self.build_folders).into_iter().map(changed).collect();
    }

    pub fn build_folder_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|folder| self.build_folders.contains(*folder))
    }

    pub fn is_built(&self, path: &Path) -> bool {
        self.build_folder_of(path).is_some()
    }

    /// The steps outside build folders.
    pub fn source_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| !self.is_built(step.path()))
    }

    pub fn changes_source(&self) -> bool {
        self.source_steps().next().is_some()
    }

    /// Takes out all that it does in some build folders, and gives those.
    pub fn drop_build_folders(&mut self, is_dropped: impl Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
        let dropped: BTreeSet<_> = self.build_folders.extract_if(.., |folder| is_dropped(folder)).collect();
        let stays = |path: &Path| !path.ancestors().any(|folder| dropped.contains(folder));
        self.steps.retain(|step| stays(step.path()));
        for paths in [&mut self.discards, &mut self.installs, &mut self.touched] {
            paths.retain(|path| stays(path));
        }
        dropped
    }

    /// Adds a step, unless it would change nothing.
    pub fn replace(&mut self, path: &Path, before: Node, after: Node) {
        if before == after {
            return;
        }
        if let Node::File { digest, .. } = before {
            self.blobs.entry(digest).or_insert_with(|| Blob::Current(path.into()));
        }
        self.steps.push(Step::Replace { path: path.into(), before, after });
    }

    pub fn rename(&mut self, view: &View, from: &Path, to: &Path) -> Result<()> {
        let tree = view.tree(from)?;
        if !view.policy.has_build_name(to) || from.ancestors().any(is_exempt_by_name) {
            self.steps.push(Step::Rename { from: from.into(), to: to.into(), tree: tree_digest(&tree) });
            return Ok(());
        }
        // A rename keeps no copy, and a command may later empty a cache with no journal.
        for (rest, node) in &tree {
            if let Ok(Some(modified)) = view.metadata(&joined(from, rest)).map(|entry| entry?.modified().ok()) {
                self.times.insert(joined(to, rest), modified);
            }
            self.replace(&joined(to, rest), Node::Absent, node.clone());
        }
        for (rest, node) in tree.into_iter().rev() {
            self.replace(&joined(from, &rest), node, Node::Absent);
        }
        Ok(())
    }

    pub fn file(&mut self, bytes: Vec<u8>, mode: u32) -> Node {
        let digest = Digest::of(&bytes);
        let size = bytes.len() as u64;
        self.blobs.insert(digest, Blob::Bytes(bytes.into()));
        Node::File { digest, size, mode }
    }

    /// Adds the folders that are missing above a path.
    pub fn make_parents(&mut self, workspace: &Workspace, path: &Path, mode: u32) -> Result<()> {
        for folder in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            match workspace.metadata(folder).map_err(io_fault(folder))? {
                Some(entry) if entry.is_dir() => {}
                Some(_) => return Err(Fault::new(Code::NotAFolder, format!("{} is not a folder", shown(folder)))),
                None => self.replace(folder, Node::Absent, Node::Folder { mode }),
            }
        }
        Ok(())
    }

    /// Fails unless every source file is as a saved transaction expects. A build folder that someone has
    /// changed since stays as they have it.
    pub fn check(&mut self, workspace: &Workspace) -> Result<()> {
        self.steps.retain(|step| !step.is_settled(workspace));
        let mut rebuilt = BTreeSet::new();
        for step in &self.steps {
            if !step.can_run(workspace)? {
                rebuilt.insert(self.build_folder_of(step.path()).ok_or_else(|| clash(step.source()))?.to_owned());
            }
        }
        self.drop_build_folders(|folder| rebuilt.contains(folder));
        Ok(())
    }

    pub fn open(&self, workspace: &Workspace, digest: Digest, size: u64) -> io::Result<Box<dyn Read>> {
        Ok(match self.blobs.get(&digest) {
            Some(Blob::Bytes(bytes)) => Box::new(io::Cursor::new(bytes.clone())),
            Some(Blob::Current(path)) => Box::new(workspace.open_file(path)?),
            Some(Blob::Stored { file, offset }) => {
                let mut file = File::open(file)?;
                file.seek(SeekFrom::Start(*offset))?;
                Box::new(file.take(size))
            }
            None if size == 0 => Box::new(io::empty()),
            None => return Err(io::Error::other("the journal does not hold these contents")),
        })
    }

    /// A file's contents, whole.
    pub fn read(&self, workspace: &Workspace, digest: Digest, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(workspace, digest, size)?.take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Writes the contents with this digest. Says whether they still have it.
    pub(super) fn copy(
        &self,
        workspace: &Workspace,
        digest: Digest,
        size: u64,
        to: &mut impl Write,
    ) -> io::Result<bool> {
        use io::BufRead;
        if let Some(Blob::Bytes(bytes)) = self.blobs.get(&digest) {
            return to.write_all(bytes).map(|()| true);
        }
        let mut from = io::BufReader::with_capacity(1 << 16, self.open(workspace, digest, size)?);
        let mut hasher = Hasher::default();
        loop {
            let chunk = from.fill_buf()?;
            if chunk.is_empty() {
                return Ok(hasher.finish() == digest);
            }
            hasher.write_all(chunk)?;
            to.write_all(chunk)?;
            let length = chunk.len();
            from.consume(length);
        }
    }
}
