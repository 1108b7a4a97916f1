//! What lasts between the commands of one workspace and label: copies, package caches and history stores.
//! A command holds a [`Lease`] on that folder, and nothing is removed from a folder that is leased.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::home::private_folder;

/// Holds the workspace's path. Its time of modification is that of the last use.
const RECORD: &str = "workspace";

/// How many commands use each state folder.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<PathBuf, Arc<Mutex<usize>>>>);

pub struct Lease {
    pub folder: PathBuf,
    users: Arc<Mutex<usize>>,
}

/// A state folder as it is on disk.
pub struct WorkspaceState {
    pub folder: PathBuf,
    /// Absent if only the first release has used the folder.
    pub workspace: Option<PathBuf>,
    pub last_used: SystemTime,
}

impl Leases {
    fn users_of(&self, folder: &Path) -> Arc<Mutex<usize>> {
        let mut all = self.0.lock();
        all.retain(|_, users| Arc::strong_count(users) > 1);
        all.entry(folder.into()).or_default().clone()
    }

    pub fn take(&self, folder: PathBuf, workspace: &Path) -> io::Result<Lease> {
        let users = self.users_of(&folder);
        let mut count = users.lock();
        let record = folder.join(RECORD);
        let path = workspace.as_os_str().as_encoded_bytes();
        if !fs::read(&record).is_ok_and(|recorded| recorded == path) {
            private_folder(&folder)?;
            fs::write(&record, path)?;
        }
        *count += 1;
        drop(count);
        Ok(Lease { folder, users })
    }

    /// Does `work` unless the folder is leased, or has been since it was listed. A new lease waits for it.
    pub fn if_unused(&self, state: &WorkspaceState, work: impl FnOnce() -> bool) -> bool {
        let users = self.users_of(&state.folder);
        let count = users.lock();
        *count == 0 && last_use(&state.folder) == Some(state.last_used) && work()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        touch(&self.folder.join(RECORD));
        *self.users.lock() -= 1;
    }
}

impl WorkspaceState {
    /// Those in the sandbox's folder, the least recently used first.
    pub fn all(sandbox: &Path) -> Vec<Self> {
        let mut states = Vec::new();
        for folder in children(sandbox, "") {
            let name = folder.file_stem().unwrap_or_default().as_encoded_bytes();
            if !name.iter().all(u8::is_ascii_hexdigit) {
                continue;
            }
            let Some(last_used) = last_use(&folder) else { continue };
            let workspace = fs::read(folder.join(RECORD)).ok().filter(|path| !path.is_empty());
            let workspace = workspace.map(|path| OsString::from_vec(path).into());
            states.push(Self { folder, workspace, last_used });
        }
        states.sort_by_key(|state| state.last_used);
        states
    }

    pub fn caches(&self) -> Vec<PathBuf> {
        [children(&self.folder, "cache"), children(&self.folder, "lent")].concat()
    }

    pub fn copies(&self) -> Vec<PathBuf> {
        children(&self.folder, "copy")
    }

    pub fn history_stores(&self) -> Vec<PathBuf> {
        children(&self.folder, "git-").iter().flat_map(|repository| children(repository, "objects")).collect()
    }

    pub fn is_gone(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| matches!(workspace.try_exists(), Ok(false)))
    }
}

fn last_use(folder: &Path) -> Option<SystemTime> {
    folder.join(RECORD).metadata().or_else(|_| folder.metadata()).ok()?.modified().ok()
}

/// Notes that a file or folder was used just now.
pub(super) fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    matching.map(|entry| entry.path()).collect()
}

/// The bytes that files and folders take on disk. A file with several names is shared among them.
pub fn disk_usage(paths: Vec<PathBuf>) -> u64 {
    let mut bytes = 0;
    let mut ahead = paths;
    while let Some(path) = ahead.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            bytes += metadata.blocks() * 512;
            ahead.extend(children(&path, ""));
        } else {
            bytes += metadata.blocks() * 512 / metadata.nlink().max(1);
        }
    }
    bytes
}
