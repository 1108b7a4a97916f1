//! Finds the entries that the person can change in a terminal, and a command in a user namespace cannot. That
//! maps one user and one group, and the overlay copies up nothing that has another.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access, getegid, geteuid};

pub fn is_ours(entry: &Metadata) -> bool {
    (entry.uid(), entry.gid()) == (geteuid().as_raw(), getegid().as_raw())
}

/// What we can only read does not count, such as the files that a container leaves as root.
pub fn is_foreign(path: &Path) -> bool {
    let Some(entry) = path.symlink_metadata().ok().filter(|entry| !is_ours(entry)) else { return false };
    let is_owner = geteuid().is_root() || entry.uid() == geteuid().as_raw();
    if entry.is_file() || entry.is_dir() {
        is_owner || access(path, AccessFlags::W_OK).is_ok()
    } else {
        is_owner && entry.is_symlink()
    }
}
