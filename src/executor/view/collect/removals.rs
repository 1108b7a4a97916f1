//! What a command removed, and the build folders that it moved files into or out of.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use super::{Collector, forbidden, read_node, require_room};
use crate::call::{Access, Digest, Result};
use crate::executor::change::{Exemption, MAX_ENTRIES, Node, Step, has_below, has_writer};
use crate::executor::workspace::{View, below, io_fault};

const STAYS: &str = "it is protected, and stays where it is";

impl Collector<'_> {
    pub(super) fn add_removals(&mut self) -> Result<()> {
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
    pub(super) fn journal_moved_folders(&mut self) -> bool {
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
    pub(super) fn demote_folders_that_got_source(&mut self) -> Result<bool> {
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
