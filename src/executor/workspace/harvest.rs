//! Turns a command's layer into a change set. What is R4 is withheld, and what someone else changed
//! while the command ran is left as they made it.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::change::MAX_ENTRIES;
use super::{Blob, ChangeSet, Layer, Node, Step, View, changed_at, io_fault, joined, shown};
use crate::call::{Access, Class, Code, Digest, Fault, Result, Touch};
use crate::gate;

pub(super) const STAYS: &str = "it is protected, and stays where it is";

#[derive(Default)]
pub struct Harvest {
    pub set: ChangeSet,
    pub withheld: Vec<Withheld>,
    pub clashes: Vec<String>,
    /// Contents that will not arrive where the command moved them, and so stay where they were.
    stranded: HashSet<Digest>,
}

#[derive(Serialize)]
pub struct Withheld {
    pub path: String,
    pub reason: String,
}

impl View {
    /// Why no grant could cover this, if it is R4.
    pub fn forbids(&self, touch: &Touch) -> Option<String> {
        gate::objection(&self.policy, touch)
            .filter(|reason| reason.class == Some(Class::R4))
            .map(|reason| reason.message)
    }

    /// A role binds what is source. Any role that may run commands may build.
    fn withholds(&self, touch: &Touch) -> Option<String> {
        let role = || self.refusing_role(touch).map(|role| format!("{} is not the {role}'s to change", touch.path));
        self.forbids(touch).or_else(role)
    }
}

impl Harvest {
    /// `masks` are the paths that the command could not see, and so did not mean to remove.
    pub fn gather(view: &View, layer: &Layer, masks: &BTreeSet<PathBuf>) -> Result<Self> {
        if layer.present.len() > MAX_ENTRIES {
            return Err(Fault::new(
                Code::TooLarge,
                format!("the command changed more than {MAX_ENTRIES} paths outside build folders, so none is applied"),
            ));
        }
        let (mut harvest, mut kept) = (Self::default(), HashSet::new());
        let displaced =
            layer.present.iter().filter(|(path, entry)| !entry.is_dir() && view.is_folder(path)).map(|(path, _)| path);
        for top in layer.removed.iter().chain(displaced) {
            harvest.remove(view, layer, top, masks, &mut kept)?;
        }
        for (path, metadata) in &layer.present {
            let after = read_node(layer, path, metadata).map_err(io_fault(path))?;
            // It is not compared with what stands there, or the result would confirm a guess.
            if let Some(mask) = path.ancestors().find(|folder| masks.contains(*folder)) {
                if path == mask {
                    let unseen = || "the command could not see the file that is there".into();
                    harvest
                        .withhold(path, view.withholds(&view.touch_unread(path, Access::Write)).unwrap_or_else(unseen));
                }
                harvest.stranded.extend(after.contents());
                kept.insert(path.clone());
                continue;
            }
            match after {
                Node::Special => harvest.withhold(path, "it is a FIFO, a socket or a device".into()),
                after => harvest.put(view, layer, path, after)?,
            }
        }
        harvest.sift(view, layer, kept)?;
        Ok(harvest)
    }

    fn remove(
        &mut self,
        view: &View,
        layer: &Layer,
        top: &Path,
        masks: &BTreeSet<PathBuf>,
        kept: &mut HashSet<PathBuf>,
    ) -> Result<()> {
        // Even the names in a masked folder are hidden.
        if top.ancestors().skip(1).any(|folder| masks.contains(folder)) {
            kept.insert(top.into());
            return Ok(());
        }
        if let Some(reason) = view.withholds(&view.touch_unread(top, Access::Delete)) {
            self.withhold(top, reason);
            kept.insert(top.into());
            return Ok(());
        }
        for (rest, node) in view.tree(top)?.into_iter().rev() {
            let path = joined(top, &rest);
            if path.ancestors().any(|folder| masks.contains(folder)) {
                if masks.contains(&path) {
                    self.withhold(&path, STAYS.into());
                }
                kept.insert(path);
            } else if !layer.present.contains_key(&path) {
                self.set.replace(&path, node, Node::Absent);
            }
        }
        Ok(())
    }

    fn put(&mut self, view: &View, layer: &Layer, path: &Path, after: Node) -> Result<()> {
        let before = view.node(path)?;
        let modified = layer.present.get(path).and_then(|entry| entry.modified().ok());
        match (&before, &after, modified) {
            // We had to be able to enter the folder, so only its other bits tell of a change.
            (Node::Folder { mode: old }, Node::Folder { mode: new }, _) if old & 0o077 == new & 0o077 => {
                return Ok(());
            }
            // A command that only touched a file, as make does with a stamp, changes its time alone.
            (Node::File { .. }, _, Some(time)) if before == after && !is_changed_since(view, layer, path) => {
                let is_own = |file: &File| {
                    file.metadata().is_ok_and(|entry| entry.nlink() == 1 && entry.modified().ok() != Some(time))
                };
                let is_free = |_: &File| !gate::is_grave(&view.policy, &view.touch(path, Access::Write));
                let _ = view.open_file(path).ok().filter(is_own).filter(is_free).map(|file| file.set_modified(time));
            }
            (_, Node::File { digest, .. }, Some(time)) => {
                self.set.blobs.insert(*digest, Blob::Stored { file: layer.folder.join(path).into(), offset: 0 });
                self.set.times.insert(path.into(), time);
            }
            _ => {}
        }
        self.set.replace(path, before, after);
        Ok(())
    }

    /// Drops the steps that may not or cannot be taken, and those that depend on them.
    fn sift(&mut self, view: &View, layer: &Layer, mut kept: HashSet<PathBuf>) -> Result<()> {
        let (touches, vanished) = (self.set.touches(view)?, view.vanished_since(layer.started));

        for (step, touches) in self.set.steps.clone().iter().zip(touches) {
            let Step::Replace { path, before, after } = step else { continue };
            if let Some(reason) = touches.iter().find_map(|touch| view.withholds(touch)) {
                if !path.ancestors().any(|folder| kept.contains(folder)) {
                    self.withhold(path, reason);
                }
            } else if match (before, after) {
                (Node::Folder { .. }, _) | (Node::Absent, Node::Folder { .. }) => false,
                (Node::Absent, _) => path.ancestors().any(|gone| vanished.contains(gone)),
                (_, after) => {
                    is_changed_since(view, layer, path) || (*after == Node::Absent && was_moved_here(view, layer, path))
                }
            } {
                self.clashes.push(shown(path));
            } else {
                continue;
            }
            self.stranded.extend(after.contents());
            kept.insert(path.clone());
        }
        for step in &self.set.steps {
            if let Step::Replace { path, before, after: Node::Absent } = step
                && before.contents().is_some_and(|digest| self.stranded.contains(&digest))
            {
                kept.insert(path.clone());
            }
        }
        let occupied: HashSet<_> = kept.iter().flat_map(|path| path.ancestors()).map(Path::to_owned).collect();
        let mut folders = HashSet::new();
        self.set.steps.retain(|step| {
            let Step::Replace { path, before, after } = step else { return true };
            let has_folder = |folder: &Path| folders.contains(folder) || view.is_folder(folder);
            let is_blocked =
                kept.contains(path) || (before.is_folder() && !after.is_folder() && occupied.contains(path));
            let is_taken = !is_blocked && path.parent().is_some_and(has_folder);
            if is_taken && after.is_folder() {
                folders.insert(path.clone());
            } else if !is_taken && *after != Node::Absent && !path.ancestors().any(|folder| kept.contains(folder)) {
                self.clashes.push(shown(path));
            }
            is_taken
        });
        Ok(())
    }

    fn withhold(&mut self, path: &Path, reason: String) {
        self.withheld.push(Withheld { path: shown(path), reason });
    }
}

fn read_node(layer: &Layer, path: &Path, metadata: &Metadata) -> io::Result<Node> {
    let absolute = layer.folder.join(path);
    Ok(match metadata.file_type() {
        kind if kind.is_file() => Node::of_file(File::open(absolute)?)?,
        kind if kind.is_dir() => Node::Folder { mode: metadata.mode() & 0o777 | 0o700 },
        kind if kind.is_symlink() => Node::Link { target: absolute.read_link()? },
        _ => Node::Special,
    })
}

fn is_changed_since(view: &View, layer: &Layer, path: &Path) -> bool {
    view.metadata(path).is_ok_and(|entry| entry.is_some_and(|entry| changed_at(&entry) > layer.started))
}

/// Renaming a folder leaves the times of its files alone, and changes only its own ctime.
fn was_moved_here(view: &View, layer: &Layer, path: &Path) -> bool {
    let is_renamed = |entry: Metadata| {
        changed_at(&entry) > layer.started && entry.modified().is_ok_and(|time| time < changed_at(&entry))
    };
    path.ancestors()
        .skip(1)
        .filter(|folder| !folder.as_os_str().is_empty())
        .any(|folder| view.metadata(folder).is_ok_and(|entry| entry.is_some_and(is_renamed)))
}
