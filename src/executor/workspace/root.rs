//! A folder, reached through an open handle.
//!
//! Every file is opened from the handle, by a real path, with links forbidden. A link swapped in
//! after a path was judged therefore makes the call fail.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag};
use serde::{Deserialize, Serialize};

pub struct Root {
    /// Absolute, with no link in it.
    path: PathBuf,
    handle: File,
    identity: (u64, u64),
    id: FolderId,
}

/// Tells a folder from any other, whatever it is renamed to and however its device is numbered.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FolderId {
    inode: u64,
    born: Option<SystemTime>,
}

impl FolderId {
    fn of(folder: &Metadata) -> Self {
        Self { inode: folder.ino(), born: folder.created().ok() }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(Metadata::is_dir).map(|folder| Self::of(&folder))
    }
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        let how = OpenHow::new().flags(OFlag::O_DIRECTORY | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        Self::new(path.into(), fcntl::openat2(AT_FDCWD, path, how)?.into())
    }

    pub(super) fn new(path: PathBuf, handle: File) -> io::Result<Self> {
        let folder = handle.metadata()?;
        Ok(Self { path, identity: identity(&folder), id: FolderId::of(&folder), handle })
    }

    pub fn id(&self) -> FolderId {
        self.id
    }

    /// Where the folder is now, even if it has been moved.
    pub fn current_path(&self) -> Option<PathBuf> {
        path_of(&self.handle).read_link().ok()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False once the folder has been removed or replaced, as by a new clone.
    pub fn is_current(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|now| identity(&now) == self.identity)
    }

    pub(super) fn open_with(&self, real: &Path, flags: OFlag) -> io::Result<File> {
        let real = if real.as_os_str().is_empty() { Path::new(".") } else { real };
        let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
        Ok(fcntl::openat2(&self.handle, real, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve))?.into())
    }

    /// The folder that holds a path, and its name there.
    pub(super) fn parent<'a>(&self, real: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let (folder, name) = real.parent().zip(real.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((self.open_with(folder, OFlag::O_DIRECTORY)?, name))
    }

    /// A folder's handle, for making its entries durable.
    pub fn open_to_sync(&self, real: &Path) -> io::Result<File> {
        self.open_with(real, OFlag::O_DIRECTORY)
    }

    /// Opens for reading. It does not block, even on a FIFO.
    pub fn open_file(&self, real: &Path) -> io::Result<File> {
        self.open_with(real, OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
    }

    pub fn read_link(&self, real: &Path) -> io::Result<PathBuf> {
        match fcntl::readlinkat(self.open_with(real, OFlag::O_PATH | OFlag::O_NOFOLLOW)?, "") {
            // By handle, this is the kernel's answer for what is no link. Callers must not take that for absent.
            Err(nix::errno::Errno::ENOENT) => Err(nix::errno::Errno::EINVAL.into()),
            target => Ok(target?.into()),
        }
    }

    /// Makes `to` a copy of a file or a link, with its mode and time. Describes the original as it is afterwards.
    pub fn copy_to(&self, real: &Path, to: &Path) -> io::Result<Metadata> {
        let mut from = match self.open_file(real) {
            Err(error) if error.raw_os_error() == Some(nix::libc::ELOOP) => {
                std::os::unix::fs::symlink(self.read_link(real)?, to)?;
                return self.metadata(real)?.ok_or(io::ErrorKind::NotFound.into());
            }
            opened => opened?,
        };
        let before = Some(from.metadata()?).filter(Metadata::is_file).ok_or(io::ErrorKind::NotFound)?;
        let mut copy = File::create_new(to)?;
        io::copy(&mut from.by_ref().take(before.len()), &mut copy)?;
        copy.set_permissions(before.permissions())?;
        copy.set_modified(before.modified()?)?;
        from.metadata()
    }

    /// Describes the entry itself, a link included. Absent if the path leads nowhere.
    pub fn metadata(&self, real: &Path) -> io::Result<Option<Metadata>> {
        use nix::libc::{ELOOP, ENOENT, ENOTDIR};
        match self.open_with(real, OFlag::O_PATH | OFlag::O_NOFOLLOW) {
            Ok(entry) => entry.metadata().map(Some),
            Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ENOTDIR | ELOOP)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn is_folder(&self, real: &Path) -> bool {
        self.metadata(real).is_ok_and(|entry| entry.is_some_and(|entry| entry.is_dir()))
    }

    /// The paths in a folder, in order.
    pub fn children(&self, real: &Path) -> io::Result<Vec<PathBuf>> {
        let mut children = Vec::new();
        for entry in nix::dir::Dir::from_fd(self.open_with(real, OFlag::O_DIRECTORY)?.into())?.iter() {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                children.push(real.join(OsStr::from_bytes(name)));
            }
        }
        children.sort();
        Ok(children)
    }
}

/// A path that leads to what a handle has open, wherever that is now.
pub fn path_of(handle: &impl std::os::fd::AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// When the entry last changed in any way. Unlike the modification time, nobody can set it.
pub fn changed_at(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0).unsigned_abs(), metadata.ctime_nsec() as u32)
}

/// The paths at and below `top`, as a range of a sorted map. Paths sort by component, so they stand together.
pub fn subtree(top: &Path) -> (Bound<PathBuf>, Bound<PathBuf>) {
    if top.as_os_str().is_empty() {
        return (Bound::Unbounded, Bound::Unbounded);
    }
    let mut next = top.to_owned();
    next.as_mut_os_string().push("\0");
    (Bound::Included(top.into()), Bound::Excluded(next))
}

/// Gives us back the use of a folder of ours that a command has closed.
pub fn open_up(folder: &Path) -> io::Result<()> {
    let metadata = folder.symlink_metadata()?;
    let is_closed = metadata.is_dir() && metadata.mode() & 0o700 != 0o700;
    if is_closed { fs::set_permissions(folder, Permissions::from_mode(metadata.mode() | 0o700)) } else { Ok(()) }
}

/// Removes anything of the broker's own, if it exists, whatever modes a command left on it.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(_) => return Ok(()),
        Ok(entry) if !entry.is_dir() => return fs::remove_file(path),
        Ok(_) if fs::remove_dir_all(path).is_ok() => return Ok(()),
        Ok(_) => {}
    }
    let mut ahead = vec![path.to_owned()];
    while let Some(folder) = ahead.pop() {
        open_up(&folder)?;
        ahead.extend(
            fs::read_dir(folder)?
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(path)
}
