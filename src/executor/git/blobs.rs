//! Lists the blobs of commits and of the index, and reads objects in batches.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;

use super::Entry;
use crate::call::Result;
use crate::executor::workspace::{Repository, lines, read_each, sizes_of};

/// A file's contents, and one path at which they stood.
pub struct Blob {
    pub id: String,
    pub path: String,
}

/// For `--stdin`: the commits that `tips` reach and `known` do not.
pub fn range<'a>(tips: impl IntoIterator<Item = &'a String>, known: &BTreeSet<String>) -> String {
    lines(tips) + &lines(known.iter().map(|tip| format!("^{tip}")))
}

/// Every path of every blob that the commits from `known` to `tips` add.
pub fn added(repository: &Repository, tips: &BTreeSet<String>, known: &BTreeSet<String>) -> Result<Vec<Blob>> {
    if tips.is_subset(known) {
        return Ok(Vec::new());
    }
    let log = ["log", "--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "-m", "--root"];
    let git = repository.git(log.iter().chain(&["--ignore-missing", "--stdin"]));
    Ok(in_raw_diff(&git.input(range(tips, known)).text()?))
}

/// The blobs of the index.
pub fn staged(repository: &Repository) -> Result<Vec<Blob>> {
    Ok(in_index(&repository.git(["ls-files", "--stage", "-z"]).text()?))
}

/// The blobs of the index that `HEAD` does not have at the same path.
pub fn newly_staged(repository: &Repository) -> Result<Vec<Blob>> {
    // Before the first commit there is no `HEAD`.
    let Ok(diff) = repository.git(["diff-index", "--cached", "-z", "HEAD", "--"]).text() else {
        return staged(repository);
    };
    let mut blobs = in_raw_diff(&diff);
    if diff.contains(" U\0") {
        blobs.extend(in_index(&repository.git(["ls-files", "--unmerged", "-z"]).text()?));
    }
    Ok(blobs)
}

/// The blobs of `HEAD` that the index does not have at the same path.
pub fn replaced(repository: &Repository) -> Vec<Blob> {
    in_raw_diff(&repository.git(["diff-index", "--cached", "-R", "-z", "HEAD", "--"]).text().unwrap_or_default())
}

/// Reads `:MODE MODE ID ID STATUS`, NUL, path, NUL. Deletions and submodules have no blob.
fn in_raw_diff(diff: &str) -> Vec<Blob> {
    let mut fields = diff.split('\0');
    let mut blobs = Vec::new();
    while let (Some(info), Some(path)) = (fields.find(|field| !field.trim().is_empty()), fields.next()) {
        if let [_, mode, _, id, _] = info.split_whitespace().collect::<Vec<_>>()[..]
            && !matches!(mode, "000000" | "160000")
        {
            blobs.push(Blob { id: id.into(), path: path.into() });
        }
    }
    blobs
}

/// Reads `MODE ID STAGE`, a tab, path, NUL.
fn in_index(listing: &str) -> Vec<Blob> {
    let entries =
        listing.split('\0').filter(|entry| !entry.starts_with("160000")).filter_map(|entry| entry.split_once('\t'));
    entries.filter_map(|(info, path)| Some(Blob { id: info.split(' ').nth(1)?.into(), path: path.into() })).collect()
}

pub fn existing_blobs<'a>(repository: &Repository, ids: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>> {
    Ok(sizes_of(repository, ids)?.into_keys().collect())
}

impl Repository {
    /// In git's order, by path and stage.
    pub fn index_entries(&self) -> Result<Vec<Entry>> {
        let listing = self.git(["ls-files", "--stage", "-t", "-z"]).bytes()?;
        let mut entries: Vec<_> = listing.split(|byte| *byte == 0).filter_map(Entry::listed).collect();
        if self.index_has_flags() {
            // No listing shows an intent to add, but a diff can leave it out.
            let diff = [
                "diff-index",
                "--cached",
                "--ita-invisible-in-index",
                "--ignore-submodules=none",
                "--name-only",
                "-z",
                &self.empty_tree()?,
            ];
            let added = self.git(diff).bytes()?;
            let added: BTreeSet<_> = added.split(|byte| *byte == 0).collect();
            for entry in &mut entries {
                entry.is_intended = entry.stage == 0 && !added.contains(entry.path.as_slice());
            }
        }
        Ok(entries)
    }

    /// Version 2 of the index, which git writes when it can, has no room for an intent to add.
    fn index_has_flags(&self) -> bool {
        let mut header = [0; 8];
        let read = File::open(self.folder.join("index")).and_then(|mut index| index.read_exact(&mut header));
        read.is_ok() && header != *b"DIRC\0\0\0\x02"
    }

    pub fn empty_tree(&self) -> Result<String> {
        Ok(self.git(["hash-object", "-t", "tree", "/dev/null"]).text()?.trim().into())
    }

    /// The blobs that the index has, and `HEAD` does not have at the same path.
    pub fn newly_staged(&self) -> Result<BTreeSet<String>> {
        Ok(newly_staged(self)?.into_iter().map(|blob| blob.id).collect())
    }

    /// The contents of those of these blobs that are no larger than `limit`.
    pub fn read_blobs(&self, ids: &BTreeSet<String>, limit: u64) -> Result<BTreeMap<String, Vec<u8>>> {
        let sizes = sizes_of(self, ids.iter().map(String::as_str))?;
        let small = sizes.iter().filter(|(_, size)| **size <= limit).map(|(id, size)| (id, *size));
        let mut contents = BTreeMap::new();
        read_each(self, small.collect(), |id, bytes| {
            contents.insert(id.into(), bytes.into());
            Ok(())
        })?;
        Ok(contents)
    }
}
