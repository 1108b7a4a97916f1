//! Names an entry for the kernel so that a link swapped in later cannot redirect the call.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// As a path, it leads to the entry that was opened.
pub struct Handle {
    _entry: OwnedFd,
    path: PathBuf,
}

impl Handle {
    /// Fails if any part of the path is a link.
    pub fn open(path: &Path) -> io::Result<Self> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let entry = openat2(AT_FDCWD, path, how)?;
        Ok(Self { path: format!("/proc/self/fd/{}", entry.as_raw_fd()).into(), _entry: entry })
    }
}

impl AsRef<Path> for Handle {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
