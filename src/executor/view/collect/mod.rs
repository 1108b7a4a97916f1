//! Turns what a command left in its layer into a transaction. What is R4 is withheld, and what someone
//! else changed while the command ran stays as they made it.

mod arrivals;
mod obstacles;
mod removals;

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::meanwhile::{Meanwhile, Others};
use crate::call::{Access, Class, Code, Digest, Fault, Result, Touch};
use crate::executor::change::{BuildFolders, MAX_ENTRIES, Node, Transaction};
use crate::executor::workspace::{Layer, View, io_fault, mounts_of, shown};
use crate::gate;

#[derive(Default)]
pub struct Collected {
    /// Its new files are still in the layer.
    pub transaction: Transaction,
    pub withheld: Vec<Withheld>,
    /// Source files that someone else changed too, or has open for writing.
    pub clashes: Vec<String>,
    /// The paths of those two lists.
    pub left_out: BTreeSet<PathBuf>,
    /// Build folders that someone else changed too. Two builds are not mixed, so theirs stays whole.
    pub busy_folders: BTreeSet<PathBuf>,
    /// Folders whose owner the command gave other rights. That part of a mode does not land.
    pub unapplied_modes: Vec<String>,
}

#[derive(Serialize)]
pub struct Withheld {
    pub path: String,
    pub reason: String,
}

struct Collector<'a> {
    view: &'a View,
    layer: &'a Layer,
    /// The paths that the command could not see, and so did not mean to change.
    masks: &'a BTreeSet<PathBuf>,
    /// What is mounted inside the workspace.
    mounts: BTreeSet<PathBuf>,
    others: &'a Others<'a>,
    folders: BuildFolders<'a>,
    found: Collected,
    /// Paths that stay as they are, with all below them.
    kept: HashSet<PathBuf>,
    /// Contents that will not arrive where the command moved them, and so stay where they were.
    stranded: HashSet<Digest>,
}

impl Collected {
    /// `tracks_below` asks git about a folder, and `tracked` for all its files.
    pub fn new(
        view: &View,
        layer: &Layer,
        masks: &BTreeSet<PathBuf>,
        meanwhile: &Meanwhile,
        tracks_below: &dyn Fn(&Path) -> bool,
        tracked: impl FnOnce() -> HashSet<PathBuf>,
    ) -> Result<Self> {
        let others = meanwhile.so_far(view);
        let mut collector = Collector {
            view,
            layer,
            masks,
            mounts: mounts_of(view.path()).into_iter().skip(1).map(|mount| mount.path).collect(),
            others: &others,
            folders: BuildFolders::new(view, layer, tracks_below),
            found: Self::default(),
            kept: HashSet::new(),
            stranded: HashSet::new(),
        };
        collector.add_removals()?;
        let has_moved_folders = collector.journal_moved_folders();
        if collector.demote_folders_that_got_source()? || has_moved_folders {
            collector.found = Self::default();
            collector.add_removals()?;
        }
        collector.add_arrivals()?;
        collector.drop_what_cannot_land()?;
        let mut collected = collector.found;
        others.correct_times(&mut collected.transaction, &mut collector.folders, tracked);
        Ok(collected)
    }

    fn add_clash(&mut self, path: &Path) {
        self.clashes.push(shown(path));
        self.left_out.insert(path.into());
    }

    /// Whether a path lies in a real build folder, and not only below such a name.
    pub fn is_built(view: &View, layer: &Layer, tracks_below: &dyn Fn(&Path) -> bool, path: &Path) -> bool {
        BuildFolders::new(view, layer, tracks_below).around(path).is_some()
    }

    /// The paths to lock while a layer is collected and lands.
    pub fn paths_to_lock(view: &View, layer: &Layer) -> BTreeSet<PathBuf> {
        // A folder that is only new, or only on the way to a file, is shared.
        let is_shared = |path: &Path, entry: &Metadata| match view.metadata(path) {
            Ok(Some(real)) => real.is_dir() && is_same_folder_mode(real.mode(), entry.mode()),
            _ => !view.policy.has_build_name(path),
        };
        let changed = layer.present.iter().filter(|(path, entry)| !entry.is_dir() || !is_shared(path, entry));
        changed.map(|(path, _)| path).chain(&layer.removed).map(|path| view.lock_for(path)).collect()
    }
}

impl Collector<'_> {
    /// Why the command may not change a path. A role binds only source: whoever may run commands may build.
    fn objection(&mut self, path: &Path, access: Access) -> Option<String> {
        let touch = self.view.touch_unread(path, access);
        if self.folders.around(path).is_some() { forbidden(self.view, &touch) } else { refusal(self.view, &touch) }
    }

    fn withhold(&mut self, path: &Path, reason: String) {
        let is_told = path.ancestors().any(|folder| self.kept.contains(folder));
        if !is_told || self.masks.contains(path) {
            self.found.left_out.insert(path.into());
            self.found.withheld.push(Withheld { path: shown(path), reason });
        }
        self.kept.insert(path.into());
    }
}

/// We had to be able to enter a layer's folder, so only the bits that are not the owner's tell of a change.
fn is_same_folder_mode(old: u32, new: u32) -> bool {
    old & 0o077 == new & 0o077
}

/// Why no grant could cover this, if it is R4.
fn forbidden(view: &View, touch: &Touch) -> Option<String> {
    gate::objection(&view.policy, touch).filter(|reason| reason.class == Some(Class::R4)).map(|reason| reason.message)
}

fn refusal(view: &View, touch: &Touch) -> Option<String> {
    let role = || view.refusing_role(touch).map(|role| format!("{} is not the {role}'s to change", touch.path));
    forbidden(view, touch).or_else(role)
}

fn require_room(paths: usize) -> Result<()> {
    if paths > MAX_ENTRIES {
        let message = format!(
            "the command changed more than {MAX_ENTRIES} paths outside dependencies and caches, so none is applied"
        );
        return Err(Fault::new(Code::TooLarge, message));
    }
    Ok(())
}

fn read_node(layer: &Layer, path: &Path, metadata: &Metadata) -> Result<Node> {
    let absolute = layer.folder.join(path);
    let read = || {
        io::Result::Ok(match metadata.file_type() {
            kind if kind.is_file() => Node::of_file(File::open(absolute)?)?,
            kind if kind.is_dir() => Node::Folder { mode: metadata.mode() & 0o777 | 0o700 },
            kind if kind.is_symlink() => Node::Link { target: absolute.read_link()? },
            _ => Node::Special,
        })
    };
    read().map_err(io_fault(path))
}
