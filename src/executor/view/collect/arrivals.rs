//! What a command made or rewrote.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Collector, forbidden, is_same_folder_mode, read_node, require_room};
use crate::call::{Access, Result};
use crate::executor::change::{Blob, Exemption, Node, has_below, has_writer, is_marker};
use crate::executor::workspace::{io_fault, remove_tree, shown};
use crate::gate;

impl Collector<'_> {
    pub(super) fn add_arrivals(&mut self) -> Result<()> {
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

    fn objection_to_built(&self, path: &Path, entry: &Metadata) -> Option<String> {
        let mut touch = self.view.name(path, Access::Write);
        touch.holds_secret =
            entry.is_file() && self.view.finds_secret(&touch, || File::open(self.layer.folder.join(path)));
        if entry.is_symlink() && !self.view.policy.paths().passing_through(&touch.path).is_empty() {
            return Some("a link here would redirect protected names".into());
        }
        forbidden(self.view, &touch)
    }
}
