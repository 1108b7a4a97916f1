//! What stands at a path in a workspace, in a form that can be compared and stored.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::call::{Code, Digest, Fault, Hasher, Result};
use crate::executor::workspace::{Workspace, io_fault, shown};

/// The most paths that one transaction may journal.
pub const MAX_ENTRIES: usize = 200_000;
/// A larger file is not copied into a pack, and so is neither merged nor shown in a later diff.
pub(super) const MAX_PACKED_BYTES: u64 = 8 << 20;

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
        #[serde(with = "super::stored_path")]
        target: PathBuf,
    },
    Folder {
        mode: u32,
    },
    /// A FIFO, socket or device. It can be removed and not made.
    Special,
}

impl Node {
    pub fn of_file(mut file: File) -> io::Result<Self> {
        let mode = file.metadata()?.mode() & 0o7777;
        let mut hasher = Hasher::default();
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

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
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
        let mut tree = Vec::new();
        let mut ahead = vec![top.to_owned()];
        while let Some(real) = ahead.pop() {
            let node = self.node(&real)?;
            if node.is_folder() {
                ahead.extend(self.children(&real).map_err(io_fault(&real))?);
            }
            tree.push((real.strip_prefix(top).unwrap_or(&real).to_owned(), node));
            if tree.len() + ahead.len() > MAX_ENTRIES {
                let message = format!("{} holds more than {MAX_ENTRIES} entries", shown(top));
                return Err(Fault::new(Code::TooLarge, message));
            }
        }
        Ok(tree)
    }
}

pub(super) fn tree_digest(tree: &[(PathBuf, Node)]) -> Digest {
    Digest::of_value(&tree.iter().map(|(path, node)| (path.as_os_str(), node)).collect::<Vec<_>>())
}
