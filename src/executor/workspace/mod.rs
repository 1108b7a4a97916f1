//! A workspace: safe paths, change sets and the journal.
//!
//! Every file is opened from a handle on the workspace's folder, by a real path, with links
//! forbidden. A link swapped in after a path was judged therefore makes the call fail.

mod aliases;
mod apply;
mod change;
mod describe;
mod journal;
mod pack;
mod resolve;
mod survey;
mod turn;
mod view;

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag};
use parking_lot::Mutex;

pub use change::{Blob, ChangeSet, Node, Step};
pub use journal::Journal;
pub use resolve::Resolved;
use survey::Survey;
pub use turn::{Turn, Turns};
pub use view::View;

use crate::call::{Code, Fault, Result};
use crate::policy::Policy;

pub struct Workspace {
    /// Absolute, with no link in it.
    path: PathBuf,
    root: File,
    identity: (u64, u64),
    survey: Mutex<Survey>,
}

impl Workspace {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let how = OpenHow::new()
                .flags(OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
                .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
            let root = File::from(fcntl::openat2(AT_FDCWD, path, how)?);
            let identity = identity(&root.metadata()?);
            io::Result::Ok(Self { path: path.into(), root, identity, survey: Mutex::default() })
        };
        open().map_err(|error| {
            Fault::new(
                Code::InvalidWorkspace,
                format!("cannot open the workspace {}: {error}", path.display()),
            )
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False once the folder has been removed or replaced, as by a new clone.
    pub fn is_current(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|now| identity(&now) == self.identity)
    }

    /// The workspace as it is now, seen through a policy. `own` are the broker's folders.
    pub fn view(self: &Arc<Self>, policy: &Arc<Policy>, own: &Arc<[PathBuf]>) -> View {
        let landmarks = self.survey.lock().refresh(self, policy);
        View::new(self.clone(), policy.clone(), own.clone(), landmarks)
    }

    fn open_with(&self, real: &Path, flags: OFlag) -> io::Result<File> {
        let real = if real.as_os_str().is_empty() { Path::new(".") } else { real };
        let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
        Ok(fcntl::openat2(
            &self.root,
            real,
            OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve),
        )?
        .into())
    }

    /// Opens for reading. It does not block, even on a FIFO.
    pub fn open_file(&self, real: &Path) -> io::Result<File> {
        self.open_with(real, OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
    }

    /// Describes the entry itself, a link included. Absent if the path leads nowhere.
    pub fn metadata(&self, real: &Path) -> io::Result<Option<Metadata>> {
        use nix::libc::{ELOOP, ENOENT, ENOTDIR};
        match self.open_with(real, OFlag::O_PATH | OFlag::O_NOFOLLOW) {
            Ok(entry) => entry.metadata().map(Some),
            Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ENOTDIR | ELOOP)) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The paths in a folder, in order.
    pub fn children(&self, real: &Path) -> io::Result<Vec<PathBuf>> {
        use std::os::unix::ffi::OsStrExt;
        let mut children = Vec::new();
        for entry in
            nix::dir::Dir::from_fd(self.open_with(real, OFlag::O_DIRECTORY)?.into())?.iter()
        {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                children.push(real.join(std::ffi::OsStr::from_bytes(name)));
            }
        }
        children.sort();
        Ok(children)
    }
}

pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// A real path as the agent and the gate see it.
pub fn shown(real: &Path) -> String {
    if real.as_os_str().is_empty() { ".".into() } else { real.to_string_lossy().into_owned() }
}

/// `base/rest`, without the trailing slash that joining an empty path would leave.
pub fn joined(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// Says what an I/O error means for this path.
pub fn io_fault(real: &Path) -> impl Fn(io::Error) -> Fault {
    move |error| {
        let path = shown(real);
        match error.kind() {
            io::ErrorKind::NotFound => Fault::new(Code::NotFound, format!("{path} does not exist")),
            io::ErrorKind::NotADirectory => {
                Fault::new(Code::NotAFolder, format!("a part of {path} is not a folder"))
            }
            _ => Fault::new(Code::Io, format!("{path}: {error}")),
        }
    }
}
