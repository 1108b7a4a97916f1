//! What one of the git tools did in the sandbox, once that is checked. It lands as a part of a transaction.

use std::fs;

use serde::{Deserialize, Serialize};

use super::Entry;

#[derive(Serialize, Deserialize)]
pub struct RefUpdate {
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
    pub fn name(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }
}

impl RefUpdate {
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

    /// The paths that it leaves in conflict, from the top of the repository.
    pub fn conflicts(&self) -> std::collections::BTreeSet<&std::path::Path> {
        self.entries.iter().filter(|entry| entry.stage > 0).map(Entry::path).collect()
    }
}
