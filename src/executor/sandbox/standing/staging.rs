//! Takes what programs have written out of the tree, as a layer that they cannot reach. Those bytes are judged,
//! whatever the programs do meanwhile.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::walk::{Listing, settle, walk};
use super::{LiveTree, is_passing};
use crate::executor::sandbox::copy::Entry;
use crate::executor::sandbox::relocate::is_listed;
use crate::executor::workspace::{Event, Layer, Scratch, Stamp, View, changed_at, database, remove_tree};

/// What the tree holds at the paths that programs have changed.
pub struct Staged(Listing);

impl Staged {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().flatten().fold(0, |sum, entry| sum.saturating_add(entry.len()))
    }

    pub fn last_change(&self) -> Option<SystemTime> {
        self.0.values().flatten().map(changed_at).max()
    }
}

impl LiveTree {
    /// Leaves out a database with side files until it is closed, since anyone who opened its landed files would
    /// rewrite them. `waits` is asked about the other paths, and told whether each is open for writing.
    pub fn list_outgoing(&mut self, waits: impl Fn(&Path, &dyn Fn() -> bool) -> bool) -> Staged {
        let Self { tree, manifest, outgoing, watches, were_open, .. } = self;
        let changes = std::mem::take(outgoing);
        let mut listing = walk(tree, manifest, changes.all().chain(were_open.iter()), |path, entry| {
            if let Some(entry) = entry {
                let _ = tree.open_up(path, entry);
                if entry.is_dir() {
                    watches.add(path);
                }
            }
            true
        });
        listing.retain(|path, entry| changes.folders.contains(path) || self.is_written(path, entry.as_ref()));
        self.outgoing.paths.extend(listing.keys().cloned());
        self.outgoing.folders.extend(changes.folders.into_iter().filter(|folder| listing.contains_key(folder)));
        listing.retain(|path, _| !self.is_open_database(path) && !waits(path, &|| self.has_writer(path)));
        Staged(listing)
    }

    fn is_open_database(&self, path: &Path) -> bool {
        !database::other_files(&self.tree, path).is_empty() && self.has_writer(database::of(path))
    }

    /// Whether [`Self::list_outgoing`] leaves one out.
    pub fn has_open_database(&mut self) -> bool {
        self.list_outgoing(|_, _| true);
        self.outgoing.paths.iter().any(|path| self.is_open_database(path))
    }

    /// A file that changes while it is copied is taken out of `staged`, and waits for the next time.
    pub fn stage(&self, view: &View, Staged(listing): &mut Staged, scratch: Scratch) -> io::Result<Layer> {
        settle(listing);
        let mut layer = Layer::new(scratch.path().into(), true).keeping(scratch);
        let mut arrivals = Vec::new();
        for (path, entry) in listing.iter() {
            let is_in_folder =
                |folder: &Path| listing.get(folder).is_none_or(|entry| entry.as_ref().is_some_and(Metadata::is_dir));
            match entry {
                Some(entry) => arrivals.push((path, entry)),
                None if path.parent().is_some_and(is_in_folder) => layer.removed.push(path.clone()),
                None => {}
            }
        }
        // A cache's marker must be older than what lies deeper in that cache.
        arrivals.sort_by_key(|(path, _)| path.iter().count());
        let mut changed = Vec::new();
        for (path, entry) in arrivals {
            match self.stage_entry(view, &mut layer, path, entry) {
                Ok(true) => {}
                Err(error) if !is_passing(&error) => return Err(error),
                _ => changed.push(path.clone()),
            }
        }
        for path in changed {
            listing.remove(&path);
            remove_tree(&layer.folder.join(path))?;
        }
        Ok(layer)
    }

    fn stage_entry(&self, view: &View, layer: &mut Layer, path: &Path, entry: &Metadata) -> io::Result<bool> {
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty())
            && !layer.present.contains_key(folder)
        {
            let holder = self.tree.metadata(folder)?.filter(Metadata::is_dir).ok_or(io::ErrorKind::NotFound)?;
            self.stage_entry(view, layer, folder, &holder)?;
        }
        let staged = layer.folder.join(path);
        if entry.is_dir() {
            fs::create_dir(&staged)?;
            fs::set_permissions(&staged, entry.permissions())?;
            return layer.add(path, entry).map(|()| true);
        }
        if Stamp::of(&self.tree.copy_to(path, &staged)?) != Stamp::of(entry) {
            return Ok(false);
        }
        layer.add(path, &staged.symlink_metadata()?)?;
        let outward = self.ground.outward.lock();
        outward.iter().try_for_each(|outward| outward.entry(&staged, is_listed(&view.policy, path)))?;
        Ok(true)
    }

    /// From now on, only a further change to one of these paths counts as the tree's.
    pub fn note_judged(&mut self, Staged(listing): &Staged) {
        for (path, entry) in listing {
            self.outgoing.folders.remove(path);
            self.were_open.remove(path);
            self.touched.add(path, Event::Entry);
            let Some(entry) = entry else {
                self.manifest.entries.remove(path);
                continue;
            };
            if entry.is_file() && self.has_writer(path) {
                self.were_open.insert(path.clone());
            }
            let known = self.manifest.entries.entry(path.clone()).or_default();
            *known = Entry { copy: Some(Stamp::of(entry)), is_folder: entry.is_dir(), replayed: None, ..*known };
        }
        self.git_folders.outdated += listing.len();
    }

    /// At the next replay, these become what they are in the workspace, with all below them.
    pub fn refuse(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.refused.extend(paths);
    }

    /// The workspace has taken the tree's version of some paths. What was removed in vain comes back.
    pub fn note_landed(&mut self, view: &View, staged: &Staged, has_landed: impl Fn(&Path) -> bool) {
        for (path, entry) in &staged.0 {
            if entry.is_none() {
                self.incoming.add(path, Event::Entry);
            } else if has_landed(path)
                && let (Some(known), Ok(real)) = (self.manifest.entries.get_mut(path), view.metadata(path))
            {
                known.real = real.as_ref().map(Stamp::of);
                known.is_settled = true;
            }
        }
    }
}
