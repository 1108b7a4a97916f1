//! Finds the files that show which package managers a workspace uses. It looks only near the top, so its cost
//! does not grow with the workspace.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::watched::Watched;
use crate::executor::sandbox::Site;
use crate::executor::workspace::Root;

const MAX_DEPTH: usize = 2;
const MAX_FOLDERS: usize = 64;
const MAX_ENTRIES: usize = 1000;
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Projects {
    /// Absent until the first look.
    watched: Option<Watched>,
    /// Relative to the workspace, the highest first.
    files: Vec<PathBuf>,
}

impl Projects {
    pub fn refresh(&mut self, site: &Site) {
        if self.watched.as_ref().is_some_and(Watched::is_current) {
            return;
        }
        let Site { workspace, policy, .. } = site;
        let stores = policy.sandbox().store.values();
        let names: BTreeSet<&str> = stores.flat_map(|store| &store.project).map(|name| &**name).collect();
        let watched = self.watched.insert(Watched::default());
        self.files.clear();
        let mut ahead = VecDeque::from([PathBuf::new()]);
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = ahead.pop_front() else { break };
            watched.add(workspace.join(&folder));
            let files = names.iter().map(|name| folder.join(name));
            self.files.extend(files.filter(|file| workspace.join(file).symlink_metadata().is_ok()));
            if folder.iter().count() == MAX_DEPTH || ahead.len() >= MAX_FOLDERS {
                continue;
            }
            let entries = fs::read_dir(workspace.join(&folder)).into_iter().flatten().flatten().take(MAX_ENTRIES);
            let subfolders: BTreeSet<_> = entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.file_name())
                .filter(|name| !name.as_encoded_bytes().starts_with(b".") && !policy.has_build_name(name.as_ref()))
                .collect();
            ahead.extend(subfolders.into_iter().map(|name| folder.join(name)));
        }
    }

    pub fn named(&self, names: &[impl AsRef<Path>]) -> Vec<PathBuf> {
        self.files.iter().filter(|file| names.iter().any(|name| file.ends_with(name))).cloned().collect()
    }
}

/// A project's file, never through a link. Empty if it cannot be read.
pub fn read(workspace: &Path, file: &Path) -> String {
    let mut bytes = Vec::new();
    let opened = Root::open(workspace).and_then(|root| root.open_file(file));
    let _ = opened.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy_owned(bytes)
}
