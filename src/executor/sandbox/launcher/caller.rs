//! What a waiting system call's arguments point to: the caller's memory, handles and paths, through `/proc`.
//!
//! The caller's other threads can change each of these after we have looked. So whoever decides by them
//! must perform the call too, unless the kernel may safely go on with any value.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::libc;
use nix::sys::stat::Mode;

use super::sys::Request;

/// The folder argument of a call that has none.
pub const CWD: u64 = libc::AT_FDCWD as u64;

impl Request {
    pub fn in_proc(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.pid.to_string()).join(name)
    }

    /// The link in `/proc` to one of the caller's handles, or to its working folder.
    pub fn handle(&self, number: u64) -> PathBuf {
        match number as i32 {
            libc::AT_FDCWD => self.in_proc("cwd"),
            number => self.in_proc(format!("fd/{number}")),
        }
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        File::open(self.in_proc("mem")).map_err(errno)?.read_exact_at(bytes, address).map_err(|_| Errno::EFAULT)
    }

    pub fn read_words<const N: usize>(&self, address: u64) -> Result<[u64; N], Errno> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let memory = File::options().write(true).open(self.in_proc("mem")).map_err(errno)?;
        memory.write_all_at(bytes, address).map_err(|_| Errno::EFAULT)
    }

    /// A null pointer gives the empty path.
    pub fn read_path(&self, address: u64) -> Result<PathBuf, Errno> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        if address != 0 {
            // The read ends early where the caller's memory does.
            File::open(self.in_proc("mem")).map_err(errno)?.read_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        }
        let length = bytes.iter().position(|byte| *byte == 0).ok_or(Errno::ENAMETOOLONG)?;
        Ok(OsStr::from_bytes(bytes.get(..length).unwrap_or_default()).into())
    }

    /// Gives an `O_PATH` handle. Links in `/proc` lead elsewhere for us than for the caller, so none is followed.
    /// The exception is `/proc/self/fd/N` at the start, by which programs reach a socket whose path is too long.
    pub fn resolve(&self, folder: u64, path: &Path) -> Result<File, Errno> {
        let (base, rest) = match path.strip_prefix("/proc/self/fd") {
            Ok(below) => {
                let mut parts = below.iter();
                (self.in_proc("fd").join(parts.next().ok_or(Errno::ENOENT)?), parts.as_path())
            }
            Err(_) => (self.handle(folder), path),
        };
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let base = open(&base, flags, Mode::empty())?;
        if rest.as_os_str().is_empty() {
            return Ok(base.into());
        }
        openat2(base, rest, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS)).map(File::from)
    }
}

pub fn errno(error: io::Error) -> Errno {
    Errno::try_from(error).unwrap_or(Errno::EIO)
}

/// A path that leads to the very file that we have open.
pub fn handle_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether an open file lies in one of these folders.
pub fn lies_in(file: &File, folders: &[PathBuf]) -> bool {
    fs::read_link(handle_path(file)).is_ok_and(|real| folders.iter().any(|folder| real.starts_with(folder)))
}

/// Opens a file anew for the caller, with the flags of its `open`.
pub fn reopen(file: &File, flags: OFlag) -> Result<File, Errno> {
    let kept = OFlag::O_ACCMODE | OFlag::O_NONBLOCK | OFlag::O_APPEND | OFlag::O_TRUNC;
    // We lead a session, and so would get a terminal that we open as our own.
    open(&handle_path(file), flags & kept | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty()).map(File::from)
}
