//! What an operation changes in the real repository: a branch, the index and the state of a merge.
//! It lands together with the working files, or not at all.

use std::fs::{self, File};
use std::io;

use serde::{Deserialize, Serialize};

use super::intent::{Intent, Record};
use super::shadow::copy;
use super::{Entry, Git, Repository, side_by_side};
use crate::call::{Code, Context, Fault, Result};
use crate::executor::Run;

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

impl Switch {
    pub(super) fn name(&self) -> String {
        format!("refs/heads/{}", self.branch)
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

    /// The paths that leave the index as `HEAD` moves, or as a merge begins.
    pub fn left_behind(&self) -> impl Iterator<Item = &std::path::Path> {
        let has_moved = self.old != self.new || matches!(self.merge, Merge::Begun { .. });
        self.entries.iter().filter(move |entry| has_moved && entry.is_removal()).map(Entry::path)
    }

    /// `files` changes the working files, all or none. What can fail comes before it.
    pub fn land<T>(self, repository: &Repository, run: &Run, files: impl FnOnce() -> Result<T>) -> Result<T> {
        let intent = run.executor.landings.begin(run.id, repository, self)?;
        intent.lock().or_fault(Code::Clash, "another git is at work here, so try again: cannot make index.lock")?;
        if Position::of(&repository.folder) != intent.record.landing.from {
            return Err(Fault::new(
                Code::Clash,
                "the checkout changed its branch or its merge meanwhile, so nothing was changed: try again",
            ));
        }
        let (index, head) = side_by_side(|| intent.write_next_index(), || intent.move_head());
        head.map_err(|fault| {
            Fault::new(
                Code::Clash,
                format!("the branch moved meanwhile, or is locked, so nothing was changed: try again ({fault})"),
            )
        })?;
        let done = index
            .and_then(|()| files())
            .inspect_err(|_| drop(intent.move_head_back().and_then(|()| intent.drop_new_branch())))?;
        // The index must follow the files even if the record cannot.
        intent
            .decide()
            .and(intent.finish())
            .or_fault(Code::OutcomeUnknown, "the branch and the files changed, but git's index may not have")
            .map(|()| done)
    }
}

impl Intent {
    /// Puts the index and the state of a merge in place. It may be repeated.
    pub(super) fn finish(&self) -> io::Result<()> {
        let (folder, next) = (&self.record.repository.folder, self.next_index());
        match &self.record.landing.merge {
            Merge::Unchanged => {}
            Merge::Begun { commit, message } => {
                let texts = [message, "no-ff", &format!("{commit}\n")];
                MERGE_FILES.iter().zip(texts).try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
            }
            Merge::Ended => MERGE_FILES
                .iter()
                .map(|name| folder.join(name))
                .filter(|file| file.exists())
                .try_for_each(fs::remove_file)?,
        }
        if next.exists() { fs::rename(next, folder.join("index")) } else { Ok(()) }
    }

    /// Only the changed entries are written, so what the person staged meanwhile stays.
    fn write_next_index(&self) -> Result<()> {
        let (entries, next) = (&self.record.landing.entries, self.next_index());
        if entries.is_empty() {
            return Ok(());
        }
        copy(&self.record.repository.folder.join("index"), &next).or_fault(Code::Io, "cannot copy git's index")?;
        let modified = next.metadata().and_then(|index| index.modified());
        let update = |options: &[&str], input: Vec<u8>| {
            self.git(&[&["update-index", "-z"], options].concat())?.env("GIT_INDEX_FILE", &next).input(input).bytes()
        };
        update(&["--index-info"], entries.iter().flat_map(Entry::record).collect())?;
        let skipped: Vec<_> = entries
            .iter()
            .filter(|entry| entry.is_skipped)
            .flat_map(|entry| [&entry.path, b"\0".as_slice()].concat())
            .collect();
        if !skipped.is_empty() {
            update(&["--skip-worktree", "--stdin"], skipped)?;
        }
        // Git distrusts entries as new as the index, so the index must not seem newer than it is.
        if let Ok(modified) = modified {
            File::open(&next).and_then(|index| index.set_modified(modified)).or_fault(Code::Io, "git's index")?;
        }
        Ok(())
    }

    /// The commit of `HEAD` before and after. For git, an empty id means that the ref does not exist.
    fn ids(&self) -> (&str, &str) {
        let Landing { old, new, .. } = &self.record.landing;
        (old.as_deref().unwrap_or_default(), new.as_deref().unwrap_or_default())
    }

    fn move_head(&self) -> Result<()> {
        let (Record { repository, landing, left, .. }, (old, new)) = (&self.record, self.ids());
        let verify = |name: &str, id: &str| match repository.loose_ref(name) {
            Some(found) if found == id => String::new(),
            _ => format!("verify {name} {id}\n"),
        };
        let Some(switch) = &landing.switch else {
            return self.update(if old == new { verify("HEAD", old) } else { format!("update HEAD {new} {old}\n") });
        };
        let name = switch.name();
        // Git refuses to name one branch twice, so staying on a branch verifies it once.
        let head = if left.as_ref() == Some(&name) { String::new() } else { verify("HEAD", old) };
        let branch =
            if switch.creates && !new.is_empty() { format!("create {name} {new}\n") } else { verify(&name, new) };
        self.update(head + &branch)?;
        let moved = self.git(&["symbolic-ref", "-m", &landing.title, "HEAD", &name]).and_then(Git::bytes);
        moved.map(drop).inspect_err(|_| drop(self.drop_new_branch()))
    }

    pub(super) fn move_head_back(&self) -> Result<()> {
        let (old, new) = self.ids();
        match (&self.record.landing.switch, &self.record.left) {
            (None, _) if old == new => Ok(()),
            (None, _) => self.update(format!("update HEAD {old} {new}\n")),
            (_, Some(name)) => self.git(&["symbolic-ref", "HEAD", name])?.bytes().map(drop),
            (_, None) => self.git(&["update-ref", "--no-deref", "HEAD", old])?.bytes().map(drop),
        }
    }

    pub(super) fn drop_new_branch(&self) -> Result<()> {
        match &self.record.landing {
            Landing { switch: Some(switch), new: Some(new), .. } if switch.creates => {
                self.update(format!("delete {} {new}\n", switch.name()))
            }
            _ => Ok(()),
        }
    }

    /// Compares and swaps.
    fn update(&self, commands: String) -> Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        self.git(&["update-ref", "-m", &self.record.landing.title, "--stdin"])?.input(commands).bytes().map(drop)
    }
}
