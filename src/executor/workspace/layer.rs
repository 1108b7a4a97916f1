//! What a command left behind, in the same form from either sandbox level.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::open_up;

pub struct Layer {
    /// Holds the entries of `present`, under their workspace paths.
    pub folder: PathBuf,
    /// Entries that may differ from the workspace's.
    pub present: BTreeMap<PathBuf, Metadata>,
    /// Paths that the command removed, each with all below it.
    pub removed: Vec<PathBuf>,
    /// The apparent size of its files.
    pub bytes: u64,
    /// Whether its files may be moved away.
    pub is_disposable: bool,
    /// What keeps `folder` in place.
    owners: Vec<Box<dyn Send>>,
}

impl Layer {
    pub fn new(folder: PathBuf, is_disposable: bool) -> Self {
        Self { folder, present: BTreeMap::new(), removed: Vec::new(), bytes: 0, is_disposable, owners: Vec::new() }
    }

    pub fn keeping(mut self, owner: impl Send + 'static) -> Self {
        self.owners.push(Box::new(owner));
        self
    }

    /// Lists one of its folders, whatever mode the command gave that.
    pub fn entries(&self, folder: &Path) -> io::Result<BTreeMap<PathBuf, Metadata>> {
        let absolute = self.folder.join(folder);
        open_up(&absolute)?;
        fs::read_dir(absolute)?
            .map(|entry| entry.and_then(|entry| Ok((folder.join(entry.file_name()), entry.metadata()?))))
            .collect()
    }

    /// Takes an entry in. A file loses its setuid bits, and stays readable for its owner.
    pub fn add(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let absolute = self.folder.join(path);
        let mode = metadata.mode() & 0o777 | 0o400;
        if metadata.is_file() {
            self.bytes = self.bytes.saturating_add(metadata.len() / metadata.nlink().max(1));
            if mode != metadata.mode() & 0o7777 {
                fs::set_permissions(&absolute, Permissions::from_mode(mode))?;
            }
        }
        open_up(&absolute)?;
        self.present.insert(path.into(), metadata.clone());
        Ok(())
    }
}
