//! The ids that the contents of masked files have as blobs. Git may hold them under any other name.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::call::Result;
use crate::executor::workspace::{Repository, View, changed_at};

/// File times are coarse, so a file that changed this recently could change again and keep its time.
const TICK: Duration = Duration::from_millis(20);

/// A file's inode and the time of its last change.
type Stamp = (u64, SystemTime);

#[derive(Default)]
pub struct MaskedContents {
    pub ids: BTreeSet<String>,
    by_stamp: HashMap<Stamp, String>,
}

impl MaskedContents {
    /// Reads only the files that are new or have changed since the last time.
    pub fn update(&mut self, repository: &Repository, view: &View, masks: &BTreeSet<PathBuf>) -> Result<()> {
        let started = SystemTime::now();
        let mut next = Self::default();
        let mut unknown = Vec::new();
        for (path, stamp) in masked_files(view, masks) {
            if let Some(id) = self.by_stamp.get(&stamp) {
                next.ids.insert(id.clone());
                next.by_stamp.insert(stamp, id.clone());
            } else if view.open_file(&path).is_ok() {
                unknown.push((path, stamp));
            }
        }
        let ids = hash_files(repository, view, unknown.iter().map(|(path, _)| path))?;
        for ((_, stamp), id) in unknown.into_iter().zip(ids.lines()) {
            next.ids.insert(id.into());
            if stamp.1 + TICK < started {
                next.by_stamp.insert(stamp, id.into());
            }
        }
        *self = next;
        Ok(())
    }
}

/// The files at and below the masks that are not empty. Git's folders and the broker's own are no data.
fn masked_files(view: &View, masks: &BTreeSet<PathBuf>) -> Vec<(PathBuf, Stamp)> {
    let mut files = Vec::new();
    let mut ahead: Vec<_> = masks.iter().cloned().collect();
    while let Some(path) = ahead.pop() {
        let Ok(Some(entry)) = view.metadata(&path) else { continue };
        if entry.is_file() && entry.len() > 0 {
            files.push((path, (entry.ino(), changed_at(&entry))));
        } else if entry.is_dir() && !path.ends_with(".git") && !view.own().contains(&view.path().join(&path)) {
            ahead.extend(view.children(&path).unwrap_or_default());
        }
    }
    files
}

/// Gives one id to a line. Each path must name a plain file that can be read.
pub(super) fn hash_files(
    repository: &Repository,
    view: &View,
    files: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<String> {
    let input: String = files.into_iter().map(|file| quoted(&view.path().join(file))).collect();
    if input.is_empty() {
        return Ok(input);
    }
    repository.git(["hash-object", "--no-filters", "--stdin-paths"]).input(input).text()
}

/// A line in git's C-style quoting, which can spell any name.
fn quoted(path: &Path) -> String {
    let escaped: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"\n")
}
