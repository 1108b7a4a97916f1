//! The links beside a copy, in its mirror: to a repository above the workspace, and to lent folders. A list of
//! them is kept on disk, so that none outlasts the command that it was made for, even across a restart.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::executor::workspace::Cache;

/// Each link's target, by its path in the mirror.
#[derive(Default)]
pub struct OuterLinks(Option<BTreeMap<PathBuf, PathBuf>>);

/// Where an absolute path lies in the mirror.
pub fn mirrored(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

impl OuterLinks {
    /// `links` are by absolute path. One that would cover the copy or a folder, or lie behind another, is left out.
    pub fn update(&mut self, mirror: &Path, workspace: &Path, links: &BTreeMap<PathBuf, PathBuf>) -> io::Result<()> {
        let mut wanted: BTreeMap<PathBuf, PathBuf> = BTreeMap::new();
        for (path, target) in links {
            let is_behind_link = mirrored(path).ancestors().any(|folder| wanted.contains_key(folder));
            if !path.starts_with(workspace) && !workspace.starts_with(path) && !is_behind_link {
                wanted.insert(mirrored(path).into(), target.clone());
            }
        }
        if self.0.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let root = Cache::open(mirror)?;
        let list = mirror.with_file_name("links");
        for old in fs::read(&list).unwrap_or_default().split(|byte| *byte == 0) {
            remove_link(&root, Path::new(OsStr::from_bytes(old)))?;
        }
        fs::write(list, wanted.keys().map(|path| path.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0))?;
        for (path, target) in wanted.iter().filter(|(path, _)| !root.is_folder(path)) {
            root.make_folders(path.parent().unwrap_or(path))?;
            root.put_link(path, target)?;
        }
        self.0 = Some(wanted);
        Ok(())
    }
}

/// The folders that held nothing else go too.
fn remove_link(root: &Cache, path: &Path) -> io::Result<()> {
    if !root.metadata(path)?.is_some_and(|entry| entry.is_symlink()) {
        return Ok(());
    }
    fs::remove_file(root.path().join(path))?;
    for folder in path.ancestors().skip(1) {
        if root.path().join(folder) == root.path() || fs::remove_dir(root.path().join(folder)).is_err() {
            break;
        }
    }
    Ok(())
}
