//! The copy level's private copies of a workspace. Each is brought up to date before a command and
//! compared with that state after it. Nothing runs in a copy while it is being synced or read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::relocate::{names_its_place, retarget};
use super::{Site, StandInFiles};
use crate::executor::workspace::{Layer, Root, changed_at, remove_tree};
use crate::home::private_folder;

/// File times can be this coarse.
const TICK: Duration = Duration::from_millis(10);

type Stamp = (u64, SystemTime);
/// For a stand-in, which is always handed back with the command's changes, and never kept in step.
const NO_STAMP: Stamp = (0, SystemTime::UNIX_EPOCH);
/// For each path: the real file's stamp, if it could be trusted, and the copy's.
type Manifest = BTreeMap<PathBuf, (Option<Stamp>, Stamp)>;
/// Each copy's manifest, or nothing while a command uses it.
type Shelves = Arc<Mutex<HashMap<PathBuf, Option<Manifest>>>>;

#[derive(Default)]
pub struct Pool(Shelves);

pub struct Slot {
    pool: Shelves,
    folder: PathBuf,
    workspace: PathBuf,
    manifest: Manifest,
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.ino(), changed_at(metadata))
}

impl Pool {
    /// The first copy that no command is using, up to date.
    pub fn take(&self, site: &Site, stand_ins: &StandInFiles) -> io::Result<Slot> {
        let mut pool = self.0.lock();
        let mut folders = (0..).map(|number| site.state.join(format!("copy{number}")));
        let folder = folders.find(|folder| !matches!(pool.get(folder), Some(None))).unwrap_or_default();
        let manifest = pool.insert(folder.clone(), None).flatten().unwrap_or_default();
        drop(pool);
        let mut slot = Slot { pool: self.0.clone(), folder, workspace: site.workspace.into(), manifest };
        if let Err(error) = slot.sync(site, stand_ins) {
            // Edits may have been copied that cargo's files were not aged for.
            remove_tree(&slot.cargo())?;
            return Err(error);
        }
        Ok(slot)
    }

    pub fn forget(&self, state: &Path) {
        self.0.lock().retain(|folder, _| !folder.starts_with(state));
    }

    pub fn is_busy(&self, state: &Path) -> bool {
        self.0.lock().iter().any(|(folder, manifest)| manifest.is_none() && folder.starts_with(state))
    }

    /// Takes a copy out of the pool, unless a command uses it. Says whether it did.
    pub fn move_if_free(&self, folder: &Path, to: &Path) -> bool {
        let mut pool = self.0.lock();
        if matches!(pool.get(folder), Some(None)) {
            return false;
        }
        pool.remove(folder);
        fs::rename(folder, to).is_ok()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        super::state::touch(&self.folder);
        self.pool.lock().insert(self.folder.clone(), Some(std::mem::take(&mut self.manifest)));
    }
}

impl Slot {
    pub fn folder(&self) -> PathBuf {
        self.folder.clone()
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// For cargo's intermediate files. It builds a crate's path into its tests, and in `target` it would take
    /// a copy's for the workspace's own.
    pub fn cargo(&self) -> PathBuf {
        self.folder.join("cargo")
    }

    /// Holds the copy at the workspace's whole path, so that a repository above it has a place too.
    pub fn mirror(&self) -> PathBuf {
        self.folder.join("fs")
    }

    pub fn tree(&self) -> PathBuf {
        self.mirrored(&self.workspace)
    }

    fn mirrored(&self, path: &Path) -> PathBuf {
        self.mirror().join(path.strip_prefix("/").unwrap_or(path))
    }

    fn sync(&mut self, site: &Site, stand_ins: &StandInFiles) -> io::Result<()> {
        let real = Root::open(site.workspace)?;
        let tree = self.tree();
        let began = SystemTime::now();
        private_folder(&tree)?;
        for fresh in [self.home(), self.folder.join("tmp")] {
            remove_tree(&fresh).and_then(|()| private_folder(&fresh))?;
        }
        let links: HashMap<_, _> = site.links.iter().map(|(path, target)| (self.mirrored(path), target)).collect();
        let old = std::mem::take(&mut self.manifest);
        let mut copied = false;
        let lister = Layer::new(tree.clone(), false);
        let mut ahead = vec![PathBuf::new()];
        let mut edits = Vec::new();
        while let Some(folder) = ahead.pop() {
            let mut present = lister.entries(&folder)?;
            // What cannot be read, or vanishes meanwhile, is left out.
            for path in real.children(&folder).unwrap_or_default() {
                let (copy, Ok(Some(source))) = (tree.join(&path), real.metadata(&path)) else {
                    continue;
                };
                if site.masks.contains(&path) || links.contains_key(&copy) {
                    continue;
                }
                let trusted = (changed_at(&source) + TICK < began).then(|| stamp(&source));
                let ours = present.remove(&path);
                let is_known = ours.is_some() || old.contains_key(&path);
                if let Some(stand_in) = stand_ins.get(&path) {
                    if old.get(&path).is_none_or(|(real, _)| *real != Some(stamp(&source))) {
                        edits.extend(edit_time(&source, is_known));
                    }
                    remove_tree(&copy).and_then(|()| stand_in.write_to(&copy))?;
                    self.manifest.insert(path, (trusted, NO_STAMP));
                    continue;
                }
                if !ours.as_ref().is_some_and(|ours| is_in_step(&path, &source, ours, old.get(&path))) {
                    edits.extend(edit_time(&source, is_known));
                    copied = true;
                    remove_tree(&copy)?;
                    match self.copy_entry(&real, &path, &source, &copy) {
                        Err(error)
                            if matches!(
                                error.kind(),
                                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
                            ) =>
                        {
                            continue;
                        }
                        other => other?,
                    }
                }
                if source.is_dir() {
                    fs::set_permissions(&copy, std::os::unix::fs::PermissionsExt::from_mode(source.mode() | 0o700))?;
                    ahead.push(path.clone());
                }
                self.manifest.insert(path, (trusted, stamp(&copy.symlink_metadata()?)));
            }
            present.keys().try_for_each(|path| remove_tree(&tree.join(path)))?;
        }
        // A worktree gets stand-ins for files that only its checkout has.
        for (path, stand_in) in stand_ins {
            if !self.manifest.contains_key(path) && stand_in.dotenv.is_some() {
                stand_in.write_to(&tree.join(path))?;
                self.manifest.insert(path.clone(), (None, NO_STAMP));
            }
        }
        for (link, target) in links {
            remove_tree(&link).and_then(|()| symlink(target, &link))?;
            if let Ok(path) = link.strip_prefix(&tree) {
                self.manifest.insert(path.into(), (None, stamp(&link.symlink_metadata()?)));
            }
        }
        private_folder(&self.cargo())?;
        if let Some(earliest) = edits.into_iter().min() {
            self.age_cargo_files(earliest.checked_sub(TICK).unwrap_or(earliest))?;
        }
        // So that the command's first write gives a file a time that it does not have yet.
        if copied {
            std::thread::sleep(TICK);
        }
        Ok(())
    }

    /// Cargo goes by times, and may have built from a file's former contents after it was edited, or after a
    /// change that did not land. So nothing that it built stays newer than `latest`. Its files keep their
    /// order, so it rebuilds only what depends on a newer source.
    fn age_cargo_files(&mut self, latest: SystemTime) -> io::Result<()> {
        let lister = Layer::new(self.cargo(), false);
        let mut ahead = vec![PathBuf::new()];
        let mut aged = HashSet::new();
        while let Some(folder) = ahead.pop() {
            for (path, entry) in lister.entries(&folder)? {
                if entry.is_dir() {
                    ahead.push(path);
                } else if entry.is_file() && entry.modified()? > latest {
                    File::open(lister.folder.join(path))?.set_modified(latest)?;
                    aged.insert(entry.ino());
                }
            }
        }
        // Cargo links its programs into `target`, where the new time must not pass for the command's change.
        let tree = self.tree();
        for (path, (_, synced)) in self.manifest.iter_mut().filter(|(_, (_, (inode, _)))| aged.contains(inode)) {
            *synced = stamp(&tree.join(path).symlink_metadata()?);
        }
        Ok(())
    }

    fn copy_entry(&self, real: &Root, path: &Path, source: &Metadata, copy: &Path) -> io::Result<()> {
        if source.is_dir() {
            return fs::create_dir(copy);
        } else if source.is_symlink() {
            symlink(real.read_link(path)?, copy)?;
        } else if source.is_file() {
            let mut from = match real.open_file(path) {
                // It is as closed to the command, which must not take it for absent.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return File::options().write(true).create_new(true).mode(0o000).open(copy).map(drop);
                }
                opened => opened?,
            };
            let mut to = File::create_new(copy)?;
            io::copy(&mut from, &mut to)?;
            to.set_permissions(source.permissions()).and_then(|()| to.set_modified(source.modified()?))?;
        } else {
            return Err(io::ErrorKind::Unsupported.into());
        }
        retarget(copy, names_its_place(path), &self.workspace, &self.tree())
    }

    /// All that differs from the synced state.
    pub fn into_layer(self) -> io::Result<Layer> {
        let mut layer = Layer::new(self.tree(), false);
        let mut ahead = vec![PathBuf::new()];
        let mut seen = HashSet::new();
        while let Some(folder) = ahead.pop() {
            for (path, metadata) in layer.entries(&folder)? {
                if self.manifest.get(&path).is_none_or(|(_, synced)| *synced != stamp(&metadata)) {
                    layer.add(&path, &metadata)?;
                    retarget(&layer.folder.join(&path), true, &layer.folder, &self.workspace)?;
                }
                if metadata.is_dir() {
                    ahead.push(path.clone());
                }
                seen.insert(path);
            }
        }
        let is_topmost =
            |path: &PathBuf| path.parent().is_some_and(|folder| folder.as_os_str().is_empty() || seen.contains(folder));
        layer.removed =
            self.manifest.keys().filter(|path| !seen.contains(*path) && is_topmost(path)).cloned().collect();
        Ok(layer.keeping(self))
    }
}

/// For a file that is copied anew: the time from which cargo's files may be out of date. Any file counts,
/// since a crate can include one from anywhere, and `src/env` only has a build folder's name.
fn edit_time(source: &Metadata, is_known: bool) -> Option<SystemTime> {
    if !source.is_file() {
        return None;
    }
    // Nothing was built from a file before it came, however old it claims to be.
    if is_known { source.modified().ok() } else { Some(changed_at(source)) }
}

fn is_in_step(path: &Path, source: &Metadata, ours: &Metadata, last: Option<&(Option<Stamp>, Stamp)>) -> bool {
    if source.is_dir() || ours.is_dir() {
        return source.is_dir() && ours.is_dir();
    }
    if last.is_some_and(|(_, copy)| *copy == NO_STAMP) {
        return false;
    }
    match last.map(|(real, copy)| (*real == Some(stamp(source)), *copy == stamp(ours))) {
        Some((true, true)) => true,
        Some((true, false) | (false, true)) => false,
        // Both changed, as when a command's output was applied; or the broker has restarted.
        _ => {
            let look = |file: &Metadata| (file.mode(), file.len(), file.modified().ok());
            source.is_file() && look(source) == look(ours) && !names_its_place(path)
        }
    }
}
