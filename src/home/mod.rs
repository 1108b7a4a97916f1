//! The broker's home: the one private folder that holds its state, and the names of what is in it.

mod keys;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use keys::Key;

use crate::call::{Code, Context, Fault, Result};

const OPERATOR_SOCKET: &str = "operator.sock";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// `$GRANTGATE_HOME`, or else `grantgate` in the user's state folder.
    pub fn locate() -> Result<Self> {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        set("GRANTGATE_HOME")
            .or_else(|| Some(set("XDG_STATE_HOME")?.join("grantgate")))
            .or_else(|| Some(std::env::home_dir()?.join(".local/state/grantgate")))
            .map(Self)
            .ok_or_else(|| Fault::new(Code::Io, "no home folder is known: set GRANTGATE_HOME"))
    }

    /// Makes the home private and takes it for one broker, for as long as the file stays open.
    pub fn claim(&self) -> Result<(Self, File)> {
        let open = || {
            private_folder(&self.0)?;
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            io::Result::Ok((Self(self.0.canonicalize()?), File::create(self.0.join("lock"))?))
        };
        let place = self.0.display();
        let (home, lock) = open().or_fault(Code::StoreFailed, format_args!("cannot use {place}"))?;
        // A client holds the lock for an instant when it asks whether a broker runs.
        let mut attempts = (0..20).map(|attempt| {
            std::thread::sleep(Duration::from_millis(attempt));
            lock.try_lock()
        });
        match attempts
            .find(|attempt| !matches!(attempt, Err(TryLockError::WouldBlock)))
            .unwrap_or(Err(TryLockError::WouldBlock))
        {
            Ok(()) => {
                let _ = fs::remove_file(home.endpoint());
                let _ = fs::remove_file(home.operator_socket());
                Ok((home, lock))
            }
            Err(TryLockError::WouldBlock) => {
                Err(Fault::new(Code::AlreadyExists, format!("another broker is running on {place}")))
            }
            Err(error) => Err(error).or_fault(Code::StoreFailed, format_args!("cannot lock {place}")),
        }
    }

    /// The URL of the broker that holds this home. A URL left by a crash is not returned, since
    /// another program may have the port by now, and would be sent our keys.
    pub fn running_at(&self) -> Option<String> {
        let is_held = File::open(self.0.join("lock")).ok()?.try_lock_shared().is_err();
        Some(fs::read_to_string(self.endpoint()).ok().filter(|_| is_held)?.trim().to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger.db")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints.jsonl")
    }

    pub fn endpoint(&self) -> PathBuf {
        self.0.join("endpoint")
    }

    /// The Unix socket on which the broker listens for the operator's CLI.
    pub fn operator_socket(&self) -> PathBuf {
        self.0.join(OPERATOR_SOCKET)
    }

    /// Lends a short path to that socket. A socket's address holds 107 bytes, and a home's path may be longer.
    pub fn with_operator_socket<T>(&self, work: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        work(format!("/proc/self/fd/{}/{OPERATOR_SOCKET}", folder.as_raw_fd()).into())
    }

    /// A private subfolder, made on first use.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        private_folder(&path).or_fault(Code::StoreFailed, path.display())?;
        Ok(path)
    }
}

pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a private file. It is whole and on disk when this returns.
pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    write_durably_with(path, |file| file.write_all(bytes)).or_fault(Code::StoreFailed, path.display())
}

pub fn write_durably_with<T>(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let filled = fill(file.as_file_mut())?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()?;
    Ok(filled)
}
