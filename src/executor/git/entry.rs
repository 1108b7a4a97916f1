//! Entries of an index or a tree, as git lists and reads them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use crate::executor::workspace::is_id;

const ABSENT: u32 = 0;
const SUBMODULE: u32 = 0o160000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// From the top of the repository. It need not be UTF-8.
    #[serde(with = "hex")]
    pub path: Vec<u8>,
    mode: u32,
    pub id: String,
    /// Above 0 for a side of a conflict.
    pub stage: u8,
    /// It lies outside a sparse checkout.
    pub is_skipped: bool,
    /// `git add --intent-to-add` made it, and it has no contents yet. It is written only if set, since
    /// the digests of changes that 0.1.0 left waiting do not have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_intended: bool,
}

impl Entry {
    fn new(path: &[u8], mode: &str, id: &str) -> Option<Self> {
        let mode = u32::from_str_radix(mode, 8).ok()?;
        let entry = Self { path: path.into(), mode, id: id.into(), stage: 0, is_skipped: false, is_intended: false };
        (is_id(id) && entry.path().components().all(|part| matches!(part, Component::Normal(_)))).then_some(entry)
    }

    /// Reads `TAG MODE ID STAGE`, a tab and the path, from `git ls-files`.
    pub(super) fn listed(line: &[u8]) -> Option<Self> {
        let (info, path) = line.split_at_checked(memchr::memchr(b'\t', line)?)?;
        let [tag, mode, id, stage] = str::from_utf8(info).ok()?.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self { stage: stage.parse().ok()?, is_skipped: tag == "S", ..Self::new(path.get(1..)?, mode, id)? })
    }

    /// Reads the new side of `:MODE MODE ID ID STATUS`, from `git diff-tree`.
    pub(super) fn changed(info: &[u8], path: &[u8]) -> Option<Self> {
        let [_, mode, _, id, _] = str::from_utf8(info).ok()?.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Self::new(path, mode, id)
    }

    pub fn removal(self) -> Self {
        Self { mode: ABSENT, id: "0".repeat(self.id.len()), stage: 0, is_skipped: false, is_intended: false, ..self }
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    pub fn is_removal(&self) -> bool {
        self.mode == ABSENT
    }

    pub fn has_blob(&self) -> bool {
        !matches!(self.mode, ABSENT | SUBMODULE)
    }

    pub fn is_link(&self) -> bool {
        self.mode == 0o120000
    }

    /// For `git update-index -z --index-info`.
    pub fn record(&self) -> Vec<u8> {
        [format!("{:o} {} {}\t", self.mode, self.id, self.stage).as_bytes(), &self.path, b"\0"].concat()
    }
}
