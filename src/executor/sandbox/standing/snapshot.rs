//! The layers of a standing overlay. An overlay over the workspace itself raises no event for an edit, keeps stale
//! entries, and shows every secret that comes. So its layers are a snapshot, without the hidden files.
//!
//! Source files are copied into the upper layer. Build folders, large files and the source beyond an allowance are
//! linked into the lower one, which is quicker, but changes their ctimes and lets a write in place show through.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::is_passing;
use crate::executor::sandbox::copy::{Entry, Manifest};
use crate::executor::sandbox::{Site, StandInFiles};
use crate::executor::workspace::{Stamp, View, database, path_of, subtree};

const COPIED_FILES: usize = 3000;
const COPIED_BYTES: u64 = 64 << 20;

/// The files that a snapshot shares with the workspace. A write to one of them shows in the tree unchecked.
#[derive(Default)]
pub struct Linked {
    lower: PathBuf,
    pub inodes: HashSet<u64>,
    /// When each was last written before it was linked.
    times: BTreeMap<PathBuf, SystemTime>,
}

impl Linked {
    /// Those at and below `top` that were written, and then replaced or removed in the workspace, each with its link.
    /// What they hold can no longer be seen there.
    pub fn orphans(&self, view: &View, top: &Path) -> impl Iterator<Item = (&Path, PathBuf)> {
        self.times.range(subtree(top)).filter_map(move |(path, time)| {
            let link = self.lower.join(path);
            let file =
                link.symlink_metadata().ok().filter(|file| file.is_file() && file.modified().ok() != Some(*time))?;
            let real = view.metadata(path).ok().flatten();
            real.is_none_or(|real| real.ino() != file.ino()).then_some((path.as_path(), link))
        })
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub manifest: Manifest,
    pub linked: Linked,
    /// The folders that the layers have, by absolute path.
    made: HashSet<PathBuf>,
    copied_files: usize,
    copied_bytes: u64,
}

impl Snapshot {
    /// Fills `folder` for an overlay. It leaves out the stand-ins and links, which are replayed.
    pub fn take(view: &View, site: &Site, stand_ins: &StandInFiles, folder: &Path) -> io::Result<Self> {
        let mut snapshot = Self::default();
        ["work", "merged", "git"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
        let layers = Layers { view, lower: folder.join("lower"), upper: folder.join("upper") };
        snapshot.linked.lower.clone_from(&layers.lower);
        for layer in [&layers.lower, &layers.upper] {
            snapshot.make_folder(view, layer, Path::new(""))?;
        }
        let links = site.inner_links().map(|(path, _)| path);
        let left_out: HashSet<_> = site.masks.iter().chain(stand_ins.keys()).map(AsRef::as_ref).chain(links).collect();
        let mut ahead = vec![PathBuf::new()];
        while let Some(folder) = ahead.pop() {
            match snapshot.add_entries(&layers, &folder, &left_out) {
                Ok(folders) => ahead.extend(folders),
                Err(error) if is_passing(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(snapshot)
    }

    /// Gives the folders among them.
    fn add_entries(&mut self, layers: &Layers, folder: &Path, left_out: &HashSet<&Path>) -> io::Result<Vec<PathBuf>> {
        let handle = layers.view.open_to_sync(folder)?;
        let is_built = layers.view.policy.has_build_name(folder);
        if !folder.as_os_str().is_empty() {
            self.make_folder(layers.view, if is_built { &layers.lower } else { &layers.upper }, folder)?;
            let stamp = Some(Stamp::of(&handle.metadata()?));
            self.manifest.entries.insert(folder.into(), Entry { real: stamp, is_folder: true, ..Entry::default() });
        }
        let mut folders = Vec::new();
        for entry in fs::read_dir(path_of(&handle))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let Some(kind) = entry.file_type().ok().filter(|_| !left_out.contains(path.as_path())) else { continue };
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() || kind.is_symlink() {
                let wants_copy = !is_built && entry.metadata().is_ok_and(|file| self.wants_copy(layers, &path, &file));
                // Another owner's file cannot be linked, and nor can one on another disk. A closed one cannot be copied.
                let added = if wants_copy {
                    self.copy(layers, &path).or_else(|_| self.link(layers, &entry.path(), &path))
                } else {
                    self.link(layers, &entry.path(), &path).or_else(|_| self.copy(layers, &path))
                };
                added.or_else(|error| if is_passing(&error) { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(folders)
    }

    /// A program that maps a linked database would go on reading that once another has written it.
    fn wants_copy(&self, layers: &Layers, path: &Path, file: &Metadata) -> bool {
        (self.copied_files < COPIED_FILES && self.copied_bytes + file.len() <= COPIED_BYTES)
            || database::is_part(layers.view, path, file)
    }

    fn copy(&mut self, layers: &Layers, path: &Path) -> io::Result<()> {
        self.make_folder(layers.view, &layers.upper, path.parent().unwrap_or(path))?;
        let copy = layers.upper.join(path);
        let real = layers.view.metadata(path)?.ok_or(io::ErrorKind::NotFound)?;
        let is_settled = Stamp::has_settled(&real);
        layers.view.copy_to(path, &copy)?;
        self.copied_files += 1;
        self.copied_bytes += real.len();
        self.record(path, &real, &copy.symlink_metadata()?, is_settled);
        Ok(())
    }

    fn link(&mut self, layers: &Layers, source: &Path, path: &Path) -> io::Result<()> {
        self.make_folder(layers.view, &layers.lower, path.parent().unwrap_or(path))?;
        let link = layers.lower.join(path);
        fs::hard_link(source, &link)?;
        let file = link.symlink_metadata()?;
        self.linked.inodes.insert(file.ino());
        self.linked.times.insert(path.into(), file.modified()?);
        self.record(path, &file, &file, true);
        Ok(())
    }

    fn record(&mut self, path: &Path, real: &Metadata, ours: &Metadata, is_settled: bool) {
        let entry = Entry { real: Some(Stamp::of(real)), copy: Some(Stamp::of(ours)), is_settled, ..Entry::default() };
        self.manifest.entries.insert(path.into(), entry);
    }

    fn make_folder(&mut self, view: &View, layer: &Path, folder: &Path) -> io::Result<()> {
        let ours = layer.join(folder);
        if self.made.contains(&ours) {
            return Ok(());
        }
        folder.parent().map_or(Ok(()), |parent| self.make_folder(view, layer, parent))?;
        let mode = view.metadata(folder)?.ok_or(io::ErrorKind::NotFound)?.mode();
        fs::create_dir(&ours)?;
        fs::set_permissions(&ours, Permissions::from_mode(mode | 0o700))?;
        self.made.insert(ours);
        Ok(())
    }
}

struct Layers<'a> {
    view: &'a View,
    lower: PathBuf,
    upper: PathBuf,
}
