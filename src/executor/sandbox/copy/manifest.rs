//! What a copy held when it was last in step, and where to look for differences from that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::executor::workspace::{Changes, Stamp};

#[derive(Default)]
pub struct Manifest {
    /// Each entry's folder has an entry too.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// Files that can change with no event: those that are open for writing, or have a name elsewhere.
    pub polled: BTreeSet<PathBuf>,
    /// The stand-ins and links, which are not copies of anything.
    pub placed: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub real: Option<Stamp>,
    /// Whether any change to the real entry alters its stamp.
    pub is_settled: bool,
    /// Absent for a stand-in, which is always handed back with the command's changes.
    pub copy: Option<Stamp>,
    pub is_folder: bool,
    /// The real file has several names.
    pub is_linked: bool,
    /// The real file was open for writing.
    pub has_writer: bool,
    /// The time that a replay gave the copy. A write in the same tick of the clock changes this, if not its stamp.
    pub replayed: Option<SystemTime>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Entry,
    Subtree,
}

/// The paths to look at.
#[derive(Default)]
pub struct Plan(BTreeMap<PathBuf, Depth>);

impl Manifest {
    pub fn has_folder(&self, path: &Path) -> bool {
        path.as_os_str().is_empty() || self.entries.get(path).is_some_and(|entry| entry.is_folder)
    }

    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter(|(_, entry)| entry.is_folder).map(|(path, _)| path.as_path())
    }

    /// Nothing is copied below a mask, or below a link.
    pub fn has_place_for(&self, path: &Path) -> bool {
        path.parent().is_none_or(|folder| self.has_folder(folder))
    }

    /// The paths that are looked at whether or not they are reported.
    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        plan.add(self.polled.iter().chain(&self.placed));
        plan
    }
}

impl Plan {
    /// Each with all below it.
    pub fn add<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        for path in paths {
            self.0.insert(path.clone(), Depth::Subtree);
        }
    }

    pub fn add_changes(&mut self, changes: &Changes) {
        self.add(changes.paths.iter().chain(&changes.unseen));
        // A folder's stamp changes with its entries.
        let holders = changes.paths.iter().filter_map(|path| path.parent());
        for folder in changes.folders.iter().map(PathBuf::as_path).chain(holders) {
            if !folder.as_os_str().is_empty() {
                self.0.entry(folder.into()).or_insert(Depth::Entry);
            }
        }
    }

    /// Each folder comes before what is in it, and no path lies in a subtree that came before.
    pub fn steps(self) -> Vec<(PathBuf, Depth)> {
        let mut steps: Vec<(PathBuf, Depth)> = Vec::new();
        for (path, depth) in self.0 {
            if !steps.last().is_some_and(|(top, depth)| *depth == Depth::Subtree && path.starts_with(top)) {
                steps.push((path, depth));
            }
        }
        steps
    }
}
