//! What an operation changes in the real repository: a branch, the index and the state of a merge.
//! It lands together with the working files, or not at all.

use std::fs::{self, File};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::shadow::copy;
use super::{Entry, Repository};
use crate::call::{Code, Context, Fault, Result};

const MERGE_FILES: [&str; 3] = ["MERGE_MSG", "MERGE_MODE", "MERGE_HEAD"];

#[derive(Serialize, Deserialize)]
pub struct Landing {
    /// For the reflog and the reviewer.
    pub title: String,
    pub from: Position,
    /// The commit of `HEAD` before and after. Absent on a branch with no commit yet.
    pub old: Option<String>,
    pub new: Option<String>,
    pub switch: Option<Switch>,
    pub entries: Vec<Entry>,
    pub merge: Merge,
}

/// The text of `HEAD` and of `MERGE_HEAD`.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Position {
    head: String,
    merging: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Switch {
    pub branch: String,
    pub creates: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Merge {
    Unchanged,
    Begun { commit: String, message: String },
    Ended,
}

impl Position {
    pub fn of(folder: &std::path::Path) -> Self {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
        Self { head: read("HEAD"), merging: read("MERGE_HEAD") }
    }

    /// The commits that are being merged.
    pub fn merging(&self) -> impl Iterator<Item = &str> {
        self.merging.lines()
    }
}

/// Removes a file of ours, however the landing ends.
struct Claimed(PathBuf);

impl Drop for Claimed {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Landing {
    /// Whether the repository will hold something that the session chose.
    pub fn leaves_a_trace(&self) -> bool {
        self.old != self.new
            || self.switch.is_some()
            || !self.entries.is_empty()
            || matches!(self.merge, Merge::Begun { .. })
    }

    /// `files` changes the working files, all or none. What can fail comes before it.
    pub fn land<T>(&self, repository: &Repository, files: impl FnOnce() -> Result<T>) -> Result<T> {
        let (folder, lock) = (&repository.folder, repository.folder.join("index.lock"));
        File::create_new(&lock)
            .or_fault(Code::Clash, "another git is at work here, so try again: cannot make index.lock")?;
        let _lock = Claimed(lock);
        if Position::of(folder) != self.from {
            return Err(Fault::new(
                Code::Clash,
                "the checkout changed its branch or its merge meanwhile, so nothing was changed: try again",
            ));
        }
        let index = (!self.entries.is_empty()).then(|| self.next_index(repository)).transpose()?;
        let left = self.switch.as_ref().and_then(|_| repository.git(["symbolic-ref", "--quiet", "HEAD"]).text().ok());
        self.move_head(repository, left.as_deref()).map_err(|fault| {
            Fault::new(
                Code::Clash,
                format!("the branch moved meanwhile, or is locked, so nothing was changed: try again ({fault})"),
            )
        })?;
        let done = files().inspect_err(|_| drop(self.move_head_back(repository, left.as_deref())))?;
        let finish = || {
            index.iter().try_for_each(|index| fs::rename(&index.0, folder.join("index")))?;
            match &self.merge {
                Merge::Unchanged => Ok(()),
                Merge::Begun { commit, message } => {
                    let texts = [message, "no-ff", &format!("{commit}\n")];
                    MERGE_FILES.iter().zip(texts).try_for_each(|(name, text)| fs::write(folder.join(name), text))
                }
                Merge::Ended => MERGE_FILES
                    .iter()
                    .map(|name| folder.join(name))
                    .filter(|file| file.exists())
                    .try_for_each(fs::remove_file),
            }
        };
        finish()
            .or_fault(Code::OutcomeUnknown, "the branch and the files changed, but git's index may not have")
            .map(|()| done)
    }

    /// Only the changed entries are written, so what the person staged meanwhile stays.
    fn next_index(&self, repository: &Repository) -> Result<Claimed> {
        let next = Claimed(repository.folder.join("index.grantgate"));
        for left_by_a_crash in [next.0.clone(), next.0.with_added_extension("lock")] {
            let _ = fs::remove_file(left_by_a_crash);
        }
        copy(&repository.folder.join("index"), &next.0).or_fault(Code::Io, "cannot copy git's index")?;
        let modified = next.0.metadata().and_then(|index| index.modified());
        let update = |options: &[&str], input: Vec<u8>| {
            repository
                .git([&["update-index", "-z"], options].concat())
                .env("GIT_INDEX_FILE", &next.0)
                .input(input)
                .bytes()
        };
        update(&["--index-info"], self.entries.iter().flat_map(Entry::record).collect())?;
        let skipped: Vec<_> = self
            .entries
            .iter()
            .filter(|entry| entry.is_skipped)
            .flat_map(|entry| [&entry.path, b"\0".as_slice()].concat())
            .collect();
        if !skipped.is_empty() {
            update(&["--skip-worktree", "--stdin"], skipped)?;
        }
        // Git distrusts entries as new as the index, so the index must not seem newer than it is.
        if let Ok(modified) = modified {
            File::open(&next.0).and_then(|index| index.set_modified(modified)).or_fault(Code::Io, "git's index")?;
        }
        Ok(next)
    }

    /// `left` is the branch that a switch leaves.
    fn move_head(&self, repository: &Repository, left: Option<&str>) -> Result<()> {
        let (old, new) = (self.old.as_deref().unwrap_or_default(), self.new.as_deref().unwrap_or_default());
        let Some(Switch { branch, creates }) = &self.switch else {
            return self.update(
                repository,
                if old == new { format!("verify HEAD {old}\n") } else { format!("update HEAD {new} {old}\n") },
            );
        };
        let (name, verb) =
            (format!("refs/heads/{branch}"), if *creates && self.new.is_some() { "create" } else { "verify" });
        // Git refuses to name one branch twice, so staying on a branch verifies it once.
        let head = if left == Some(&name) { String::new() } else { format!("verify HEAD {old}\n") };
        self.update(repository, format!("{head}{verb} {name} {new}\n"))?;
        repository.git(["symbolic-ref", "-m", &self.title, "HEAD", &name]).bytes().map(drop)
    }

    fn move_head_back(&self, repository: &Repository, left: Option<&str>) -> Result<()> {
        let (old, new) = (self.old.as_deref().unwrap_or_default(), self.new.as_deref().unwrap_or_default());
        let Some(Switch { branch, creates }) = &self.switch else {
            return self.update(repository, format!("update HEAD {old} {new}\n"));
        };
        match left {
            Some(name) => repository.git(["symbolic-ref", "HEAD", name]).bytes()?,
            None => repository.git(["update-ref", "--no-deref", "HEAD", old]).bytes()?,
        };
        if *creates { self.update(repository, format!("delete refs/heads/{branch} {new}\n")) } else { Ok(()) }
    }

    /// Compares and swaps. In these commands an empty id means that the ref does not exist.
    fn update(&self, repository: &Repository, commands: String) -> Result<()> {
        repository.git(["update-ref", "-m", &self.title, "--stdin"]).input(commands).bytes().map(drop)
    }
}
