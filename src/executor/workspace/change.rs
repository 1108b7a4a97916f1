//! Change sets. Every change to a workspace is a list of steps, each with the state that it expects
//! and the state that it leaves, so the list can be judged whole, checked, and run backwards.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{View, Workspace, io_fault, joined, shown};
use crate::call::{Access, Code, Digest, Facts, Fault, Hasher, Result, Touch};
use crate::policy::Limit;

/// The most paths that one change may hold.
pub(super) const MAX_ENTRIES: usize = 200_000;

/// What stands at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Node {
    Absent,
    File {
        digest: Digest,
        size: u64,
        mode: u32,
    },
    Link {
        #[serde(with = "super::pack::path")]
        target: PathBuf,
    },
    Folder {
        mode: u32,
    },
    /// A FIFO, socket or device. It can be removed and not made.
    Special,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    Replace {
        #[serde(with = "super::pack::path")]
        path: PathBuf,
        before: Node,
        after: Node,
    },
    /// `tree` is the digest of all that moves.
    Rename {
        #[serde(with = "super::pack::path")]
        from: PathBuf,
        #[serde(with = "super::pack::path")]
        to: PathBuf,
        tree: Digest,
    },
}

/// Where the bytes with some digest can be read.
#[derive(Clone)]
pub enum Blob {
    Bytes(Arc<[u8]>),
    /// A file in the workspace, until the change replaces it.
    Current(PathBuf),
    /// A part of a file in the broker's home.
    Stored {
        file: Arc<Path>,
        offset: u64,
    },
}

/// A path that a step leaves something at, what it leaves, and where that is moved from.
type Arrival = (PathBuf, Node, Option<PathBuf>);

#[derive(Clone, Default)]
pub struct ChangeSet {
    pub steps: Vec<Step>,
    pub blobs: HashMap<Digest, Blob>,
    /// Modification times to keep, so that a build does not see its own output as an edit.
    pub times: HashMap<PathBuf, SystemTime>,
}

impl Node {
    pub fn of_file(mut file: File) -> io::Result<Self> {
        let (mut hasher, mode) = (Hasher::default(), file.metadata()?.mode() & 0o7777);
        let size = io::copy(&mut io::BufReader::with_capacity(1 << 16, &mut file), &mut hasher)?;
        Ok(Self::File { digest: hasher.finish(), size, mode })
    }

    /// The digest of a file that is not empty.
    pub fn contents(&self) -> Option<Digest> {
        if let &Self::File { digest, size: 1.., .. } = self { Some(digest) } else { None }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }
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

    /// Whether the workspace is as this step expects.
    pub fn can_run(&self, workspace: &Workspace) -> Result<bool> {
        Ok(match self {
            Self::Replace { path, before, .. } => workspace.node(path)? == *before,
            Self::Rename { from, to, tree } => {
                workspace.node(to)? == Node::Absent && tree_digest(&workspace.tree(from)?) == *tree
            }
        })
    }
}

impl Workspace {
    pub fn node(&self, real: &Path) -> Result<Node> {
        let read = || {
            Ok(match self.metadata(real)? {
                None => Node::Absent,
                Some(entry) if entry.is_file() => Node::of_file(self.open_file(real)?)?,
                Some(entry) if entry.is_dir() => Node::Folder { mode: entry.mode() & 0o7777 },
                Some(entry) if entry.is_symlink() => Node::Link { target: self.read_link(real)? },
                Some(_) => Node::Special,
            })
        };
        read().map_err(io_fault(real))
    }

    /// A path and all below it, parents first, each relative to that path.
    pub fn tree(&self, top: &Path) -> Result<Vec<(PathBuf, Node)>> {
        let (mut tree, mut ahead) = (Vec::new(), vec![top.to_owned()]);
        while let Some(real) = ahead.pop() {
            let node = self.node(&real)?;
            if node.is_folder() {
                ahead.extend(self.children(&real).map_err(io_fault(&real))?);
            }
            tree.push((real.strip_prefix(top).unwrap_or(&real).to_owned(), node));
            if tree.len() + ahead.len() > MAX_ENTRIES {
                return Err(Fault::new(
                    Code::TooLarge,
                    format!("{} holds more than {MAX_ENTRIES} entries", shown(top)),
                ));
            }
        }
        Ok(tree)
    }
}

fn tree_digest(tree: &[(PathBuf, Node)]) -> Digest {
    Digest::of_value(&tree.iter().map(|(path, node)| (path.as_os_str(), node)).collect::<Vec<_>>())
}

impl ChangeSet {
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
        // A rename keeps no copy, and a command may empty a build folder with no journal.
        if view.policy.has_build_name(to) && !view.policy.has_build_name(from) {
            for (rest, node) in &tree {
                let modified =
                    view.metadata(&joined(from, rest)).ok().flatten().and_then(|entry| entry.modified().ok());
                self.times.extend(modified.map(|time| (joined(to, rest), time)));
                self.replace(&joined(to, rest), Node::Absent, node.clone());
            }
            tree.into_iter().rev().for_each(|(rest, node)| self.replace(&joined(from, &rest), node, Node::Absent));
        } else {
            self.steps.push(Step::Rename { from: from.into(), to: to.into(), tree: tree_digest(&tree) });
        }
        Ok(())
    }

    pub fn file(&mut self, bytes: Vec<u8>, mode: u32) -> Node {
        let (digest, size) = (Digest::of(&bytes), bytes.len() as u64);
        self.blobs.insert(digest, Blob::Bytes(bytes.into()));
        Node::File { digest, size, mode }
    }

    /// Adds the folders that are missing above a path.
    pub fn make_parents(&mut self, workspace: &Workspace, path: &Path, mode: u32) -> Result<()> {
        for folder in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            match workspace.metadata(folder).map_err(io_fault(folder))? {
                Some(entry) if entry.is_dir() => {}
                Some(_) => {
                    return Err(Fault::new(Code::NotAFolder, format!("{} is not a folder", shown(folder))));
                }
                None => self.replace(folder, Node::Absent, Node::Folder { mode }),
            }
        }
        Ok(())
    }

    /// For a saved set that has not been applied: its old contents are still in the workspace.
    pub fn with_current_contents(mut self) -> Self {
        for step in &self.steps {
            if let Step::Replace { path, before: Node::File { digest, .. }, .. } = step {
                self.blobs.entry(*digest).or_insert_with(|| Blob::Current(path.clone()));
            }
        }
        self
    }

    pub fn inverse(&self) -> Self {
        Self {
            steps: self.steps.iter().rev().map(Step::inverse).collect(),
            blobs: self.blobs.clone(),
            times: HashMap::new(),
        }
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
            None => return Err(io::Error::other("the journal does not hold the old contents")),
        })
    }

    /// Why the journal could not take this change back.
    pub fn irreversible(&self, view: &View) -> Option<String> {
        let mut replaced = 0u64;
        for step in &self.steps {
            match step {
                Step::Replace { before: Node::File { size, .. }, .. } => replaced = replaced.saturating_add(*size),
                Step::Replace { path, before: Node::Special, .. } => {
                    return Some(format!("{} is a special file", shown(path)));
                }
                _ => {}
            }
        }
        let limit = view.policy.bytes(Limit::ChangeMib).min(view.policy.bytes(Limit::JournalMib));
        (replaced > limit).then(|| {
            format!("it replaces {} MiB, and the journal keeps {} MiB of one change", replaced >> 20, limit >> 20)
        })
    }

    /// Tells the gate what the change touches and what it depends on.
    pub fn add_facts(&self, view: &View, facts: &mut Facts) -> Result<()> {
        facts.touches = self.touches(view)?.into_iter().flatten().collect();
        facts.irreversible = self.irreversible(view);
        facts.state = Digest::of_value(&self.steps);
        Ok(())
    }

    /// What each step touches. A move touches every descendant, at both ends.
    pub fn touches(&self, view: &View) -> Result<Vec<Vec<Touch>>> {
        let mut arrivals = Vec::new();
        for step in &self.steps {
            arrivals.push(match step {
                Step::Replace { path, after, .. } => vec![(path.clone(), after.clone(), None)],
                Step::Rename { from, to, .. } => view
                    .tree(from)?
                    .into_iter()
                    .map(|(rest, node)| (joined(to, &rest), node, Some(joined(from, &rest))))
                    .collect(),
            });
        }
        let link = |(path, node, _): &Arrival| match node {
            Node::Link { target } => Some((path.clone(), target.clone())),
            _ => None,
        };
        let links: HashMap<_, _> = arrivals.iter().flatten().filter_map(link).collect();

        let arriving: HashSet<_> = arrivals.iter().flatten().filter_map(|(_, node, _)| node.contents()).collect();
        let judge = |(step, arrivals): (&Step, Vec<Arrival>)| {
            let mut touches = Vec::new();
            for (path, node, source) in arrivals {
                let access = match step {
                    Step::Replace { before: Node::File { digest, .. }, .. } if !matches!(node, Node::File { .. }) => {
                        if arriving.contains(digest) {
                            Access::Move
                        } else {
                            Access::Delete
                        }
                    }
                    _ => Access::Write,
                };
                let mut touch = view.touch(&path, access);
                let is_bare = |node: &Node| matches!(node, Node::Absent | Node::Folder { .. });
                let is_folder = is_bare(&node) && !matches!(step, Step::Replace { before, .. } if !is_bare(before));
                touch.is_folder = is_folder;
                match (node, &source) {
                    (Node::File { .. }, Some(source)) => {
                        touch.holds_secret |= view.finds_secret(&touch, || view.open_file(source))
                    }
                    (Node::File { digest, size, .. }, None) => {
                        touch.holds_secret |= view.finds_secret(&touch, || self.open(view, digest, size))
                    }
                    (Node::Link { .. }, _) => view.add_link(&mut touch, &path, &links),
                    _ => {}
                }
                touches.extend(source.map(|source| Touch { is_folder, ..view.touch(&source, Access::Move) }));
                touches.push(touch);
            }
            touches
        };
        Ok(self.steps.iter().zip(arrivals).map(judge).collect())
    }
}
