//! Turns what a command left in its layer into a transaction. What is R4 is withheld, and what someone
//! else changed while the command ran stays as they made it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::meanwhile::{Meanwhile, Others};
use crate::call::{Access, Class, Code, Digest, Fault, Result, Touch};
use crate::executor::change::{
    Blob, BuildFolders, Exemption, MAX_ENTRIES, Node, Step, Transaction, has_below, has_writer, is_marker,
    was_only_read,
};
use crate::executor::workspace::{Layer, View, below, database, io_fault, mounts_of, remove_tree, shown};
use crate::gate;

const STAYS: &str = "it is protected, and stays where it is";
const MOUNTED: &str = "it is a mount point, which cannot be removed or replaced";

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
    fn add_removals(&mut self) -> Result<()> {
        let (view, layer) = (self.view, self.layer);
        let displaced = layer.present.iter().filter(|(path, entry)| !entry.is_dir() && view.is_folder(path));
        let displaced: BTreeSet<&Path> = displaced.map(|(path, _)| path.as_path()).collect();
        // A folder that a file has displaced goes whole, with what the layer lists in it.
        let removed = layer.removed.iter().map(PathBuf::as_path);
        let removed = removed.filter(|path| !path.ancestors().any(|folder| displaced.contains(folder)));
        for top in removed.chain(displaced.iter().copied()) {
            // Even the names in a masked folder are hidden.
            if top.ancestors().skip(1).any(|folder| self.masks.contains(folder)) {
                self.kept.insert(top.into());
            } else if let Some(reason) = self.objection(top, Access::Delete) {
                self.withhold(top, reason);
            } else {
                self.remove(top)?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, top: &Path) -> Result<()> {
        let mut removed = Vec::new();
        let mut ahead = vec![top.to_owned()];
        while let Some(path) = ahead.pop() {
            let Some(entry) = self.view.metadata(&path).map_err(io_fault(&path))? else { continue };
            let built = self.folders.around(&path);
            let exemption = built.as_ref().map_or(Exemption::None, |built| built.exemption);
            if self.masks.contains(&path) || (built.is_some() && self.objection(&path, Access::Delete).is_some()) {
                self.withhold(&path, STAYS.into());
                continue;
            }
            self.found.transaction.build_folders.extend(built.map(|built| built.folder));
            if exemption.covers(&entry) && self.is_disposable(&path, &entry, exemption) {
                self.found.transaction.discards.push(path);
            } else if entry.is_dir() {
                ahead.extend(self.view.children(&path).map_err(io_fault(&path))?);
                removed.push(path);
            } else if exemption.covers(&entry) {
                self.kept.insert(path);
            } else {
                removed.push(path);
            }
            require_room(removed.len() + self.found.transaction.steps.len())?;
        }
        for path in removed.iter().rev().filter(|path| !self.layer.present.contains_key(*path)) {
            self.found.transaction.replace(path, self.view.node(path)?, Node::Absent);
        }
        Ok(())
    }

    /// Whether an exempt file or folder holds nothing that must stay or be journalled.
    fn is_disposable(&self, top: &Path, entry: &Metadata, exemption: Exemption) -> bool {
        let holds_what_stays = has_below(self.masks, top) || below(&self.mounts, top).next().is_some();
        if holds_what_stays || self.others.have_changed_below(top) || self.others.is_newer(top, entry) {
            return false;
        }
        if !entry.is_dir() {
            return !has_writer(self.view, top);
        }
        let mut ahead = vec![top.to_owned()];
        while let Some(folder) = ahead.pop() {
            for entry in fs::read_dir(self.view.path().join(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                let is_exempt =
                    exemption == Exemption::All || entry.metadata().is_ok_and(|entry| exemption.covers(&entry));
                let is_named = self.view.policy.paths().names(&path.to_string_lossy());
                if !is_exempt || (is_named && forbidden(self.view, &self.view.name(&path, Access::Delete)).is_some()) {
                    return false;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    ahead.push(path);
                }
            }
        }
        true
    }

    /// Dependencies or a cache that were moved out of their folder are journalled at both ends, or an undo
    /// would not bring them back. A move keeps a file's size and time. Says whether there was one.
    fn journal_moved_folders(&mut self) -> bool {
        // What is too large for the journal still lands.
        if self.layer.present.len() > MAX_ENTRIES / 2 {
            return false;
        }
        let look = |file: &Metadata| (file.len(), file.modified().ok());
        let transaction = &self.found.transaction;
        let mut discarded = HashMap::new();
        for path in &transaction.discards {
            if let (Some(file), Some(folder)) = (first_file(self.view, path), transaction.build_folder_of(path)) {
                discarded.insert(look(&file), folder);
            }
        }
        for (path, entry) in self.layer.present.iter().filter(|(_, entry)| entry.is_file()) {
            if let Some(from) = discarded.get(&look(entry)).filter(|from| !path.starts_with(from)) {
                let to = self.folders.around(path).map(|built| built.folder);
                self.folders.moved.extend(to);
                self.folders.moved.insert(from.into());
            }
        }
        !self.folders.moved.is_empty()
    }

    /// A build folder may be dropped, but a source file that was moved into one must arrive. Says
    /// whether there is such a folder, which then counts as source.
    fn demote_folders_that_got_source(&mut self) -> Result<bool> {
        let mut removed: HashMap<u64, HashSet<Digest>> = HashMap::new();
        for step in self.found.transaction.source_steps() {
            if let &Step::Replace { before: Node::File { digest, size: size @ 1.., .. }, .. } = step {
                removed.entry(size).or_default().insert(digest);
            }
        }
        for (path, entry) in self.layer.present.iter().filter(|(_, entry)| entry.is_file()) {
            if let Some(digests) = removed.get(&entry.len())
                && let Some(built) = self.folders.around(path)
                && read_node(self.layer, path, entry)?.contents().is_some_and(|digest| digests.contains(&digest))
            {
                self.folders.demoted.insert(built.folder);
            }
        }
        Ok(!self.folders.demoted.is_empty())
    }

    fn add_arrivals(&mut self) -> Result<()> {
        for (path, entry) in &self.layer.present {
            // It is not compared with what stands there, or the result would confirm a guess.
            if let Some(mask) = path.ancestors().find(|folder| self.masks.contains(*folder)) {
                if path == mask {
                    let unseen = || "the command could not see the file that is there".into();
                    let reason = self.objection(path, Access::Write).unwrap_or_else(unseen);
                    self.withhold(path, reason);
                }
                self.stranded.extend(read_node(self.layer, path, entry)?.contents());
                self.kept.insert(path.clone());
                continue;
            }
            let Some(built) = self.folders.around(path) else {
                self.add_step(path, entry)?;
                continue;
            };
            if path.ancestors().any(|folder| self.kept.contains(folder)) {
                continue;
            }
            let real = self.view.metadata(path).map_err(io_fault(path))?;
            if entry.is_dir() && real.as_ref().is_some_and(Metadata::is_dir) {
                continue;
            }
            self.found.transaction.build_folders.insert(built.folder);
            if let Some(reason) = self.objection_to_built(path, entry) {
                self.withhold(path, reason);
                // The folder around it may be moved into the workspace whole.
                remove_tree(&self.layer.folder.join(path)).map_err(io_fault(path))?;
            } else if real.as_ref().map_or(built.exemption != Exemption::None, |real| built.exemption.covers(real)) {
                self.install(path, entry, real.as_ref())?;
            } else {
                self.add_step(path, entry)?;
            }
        }
        Ok(())
    }

    /// Adds an exempt file, or a new folder with all that is in it.
    fn install(&mut self, path: &Path, entry: &Metadata, real: Option<&Metadata>) -> Result<()> {
        let transaction = &mut self.found.transaction;
        let source = self.layer.folder.join(path);
        if !(entry.is_file() || entry.is_dir() || entry.is_symlink()) {
            return remove_tree(&source).map_err(io_fault(path));
        }
        if let Some(real) = real.filter(|real| !real.is_dir()) {
            // The overlay copies a file up when it is only opened for writing, as a lock file is.
            let look = |file: &Metadata| (file.mode(), file.len(), file.modified().ok());
            // A marker that is written again as it was stays, since its age is what exempts the other files.
            let is_same_marker = is_marker(path) && self.view.node(path)? == read_node(self.layer, path, entry)?;
            if (real.is_file() && look(real) == look(entry)) || is_same_marker || has_writer(self.view, path) {
                self.kept.insert(path.into());
                return Ok(());
            }
            transaction.discards.push(path.into());
        }
        if let (true, Ok(modified)) = (entry.is_file(), entry.modified()) {
            transaction.times.insert(path.into(), modified);
        }
        if !transaction.installs.last().is_some_and(|folder| path.starts_with(folder)) {
            transaction.installs.push(path.into());
            transaction.movable.insert(path.into(), source);
        }
        Ok(())
    }

    fn add_step(&mut self, path: &Path, entry: &Metadata) -> Result<()> {
        let after = read_node(self.layer, path, entry)?;
        if after == Node::Special {
            self.withhold(path, "it is a FIFO, a socket or a device".into());
            return Ok(());
        }
        let before = self.view.node(path)?;
        if entry.is_dir() && self.changes_owners_rights(path, &before, entry) {
            self.found.unapplied_modes.push(shown(path));
        }
        let transaction = &mut self.found.transaction;
        match (&before, &after) {
            (Node::Folder { mode: old }, Node::Folder { mode: new })
                if is_same_folder_mode(*old, *new) || self.others.have_set_mode(path) =>
            {
                return Ok(());
            }
            (Node::File { .. }, _) if before == after => {
                let real = self.view.metadata(path).map_err(io_fault(path))?;
                let is_touched = real.is_some_and(|real| {
                    real.nlink() == 1
                        && real.modified().ok() != entry.modified().ok()
                        && !self.others.is_newer(path, &real)
                });
                if !is_touched || gate::is_grave(&self.view.policy, &self.view.touch(path, Access::Write)) {
                    return Ok(());
                }
                transaction.touched.push(path.into());
            }
            (_, Node::File { digest, .. }) => {
                let source = self.layer.folder.join(path);
                transaction.blobs.insert(*digest, Blob::Stored { file: source.as_path().into(), offset: 0 });
                transaction.movable.insert(path.into(), source);
            }
            _ => {}
        }
        if let (true, Ok(modified)) = (after.is_file(), entry.modified()) {
            transaction.times.insert(path.into(), modified);
        }
        transaction.replace(path, before, after);
        require_room(transaction.steps.len())
    }

    /// The sandbox itself opens a folder to its owner where it has to put something in it.
    fn changes_owners_rights(&self, folder: &Path, before: &Node, entry: &Metadata) -> bool {
        let old = if let Node::Folder { mode } = before { mode & 0o700 } else { 0o700 };
        let new = entry.mode() & 0o700;
        old != new && (new != 0o700 || !has_below(self.masks, folder)) && !self.others.have_set_mode(folder)
    }

    /// Drops the steps that may not or cannot be taken, and those that depend on them.
    fn drop_what_cannot_land(&mut self) -> Result<()> {
        let mut transaction = std::mem::take(&mut self.found.transaction);
        // Each with whether the command only read it, and so loses nothing.
        let mut clashing = HashMap::new();
        for (step, touches) in transaction.steps.iter().zip(transaction.touches(self.view)?) {
            let Step::Replace { path, before, after } = step else { continue };
            let is_mounted = self.mounts.contains(path) && !(before.is_folder() && after.is_folder());
            let refused = touches.iter().find_map(|touch| refusal(self.view, touch));
            if let Some(reason) = refused.or_else(|| is_mounted.then(|| MOUNTED.into())) {
                self.withhold(path, reason);
                self.stranded.extend(after.contents());
            } else if !before.is_folder() && !step.makes_folder() && self.others.have_changed(path) {
                let database = database::of(path);
                clashing.entry(database).or_insert_with(|| was_only_read(self.view, self.layer, database));
            }
        }
        for step in &transaction.steps {
            let Step::Replace { path, after, .. } = step else { continue };
            let Some(is_harmless) = clashing.get(database::of(path)) else { continue };
            match transaction.build_folder_of(path) {
                _ if *is_harmless || self.kept.contains(path) => {}
                Some(folder) => drop(self.found.busy_folders.insert(folder.into())),
                None => self.found.add_clash(path),
            }
            self.stranded.extend(after.contents());
            self.kept.insert(path.clone());
        }
        self.keep_what_would_vanish(&transaction);
        transaction.drop_build_folders(|folder| self.found.busy_folders.contains(folder));
        self.drop_dependent_steps(&mut transaction);
        self.found.transaction = transaction;
        Ok(())
    }

    /// A source file stays if it was moved to where it cannot arrive. So does a deleted one if a build
    /// folder is dropped, since the command may have packed it into that.
    fn keep_what_would_vanish(&mut self, transaction: &Transaction) {
        let mut arriving = HashSet::new();
        for step in transaction.source_steps() {
            if let Step::Replace { after, .. } = step {
                arriving.extend(after.contents());
            }
        }
        for step in transaction.source_steps() {
            let Step::Replace { path, before, after: Node::Absent } = step else { continue };
            let Some(digest) = before.contents() else { continue };
            if self.stranded.contains(&digest) {
                self.kept.insert(path.clone());
            } else if !self.found.busy_folders.is_empty()
                && !arriving.contains(&digest)
                && self.kept.insert(path.clone())
            {
                self.found.add_clash(path);
            }
        }
    }

    /// A folder cannot go while something in it stays, and nothing arrives in a folder that does not.
    fn drop_dependent_steps(&mut self, transaction: &mut Transaction) {
        let occupied: HashSet<_> = self.kept.iter().flat_map(|path| path.ancestors()).collect();
        let mut made = HashSet::new();
        let has_folder = |path: &Path, made: &HashSet<PathBuf>| {
            path.parent().is_some_and(|folder| made.contains(folder) || self.view.is_folder(folder))
        };
        for step in std::mem::take(&mut transaction.steps) {
            let Step::Replace { path, before, after } = &step else { continue };
            let is_blocked = self.kept.contains(path)
                || (before.is_folder() && !after.is_folder() && occupied.contains(path.as_path()));
            if !is_blocked && has_folder(path, &made) {
                if after.is_folder() {
                    made.insert(path.clone());
                }
                transaction.steps.push(step);
            } else if *after != Node::Absent && !path.ancestors().any(|folder| self.kept.contains(folder)) {
                self.found.add_clash(path);
            }
        }
        transaction.installs.retain(|path| has_folder(path, &made));
    }

    /// Why the command may not change a path. A role binds only source: whoever may run commands may build.
    fn objection(&mut self, path: &Path, access: Access) -> Option<String> {
        let touch = self.view.touch_unread(path, access);
        if self.folders.around(path).is_some() { forbidden(self.view, &touch) } else { refusal(self.view, &touch) }
    }

    fn objection_to_built(&self, path: &Path, entry: &Metadata) -> Option<String> {
        let mut touch = self.view.name(path, Access::Write);
        touch.holds_secret =
            entry.is_file() && self.view.finds_secret(&touch, || File::open(self.layer.folder.join(path)));
        if entry.is_symlink() && !self.view.policy.paths().passing_through(&touch.path).is_empty() {
            return Some("a link here would redirect protected names".into());
        }
        forbidden(self.view, &touch)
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

/// Some file at or below a path.
fn first_file(view: &View, top: &Path) -> Option<Metadata> {
    let mut ahead = vec![top.to_owned()];
    while let Some(path) = ahead.pop() {
        match view.metadata(&path) {
            Ok(Some(entry)) if entry.is_file() => return Some(entry),
            Ok(Some(entry)) if entry.is_dir() => ahead.extend(view.children(&path).unwrap_or_default()),
            _ => {}
        }
    }
    None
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
