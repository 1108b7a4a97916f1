//! How far a transaction with more than files has come, kept in a file for recovery. It is empty while
//! the transaction is staged. Its name is what git's lock on the index points to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::call::{Code, Context, Fault, Result};

const STAGED: &[u8] = b"staged";
/// Every path and ref has been switched. From then on there is no way back.
const DECIDED: &[u8] = b"\n";
/// How long a start waits for a git that the last broker left running.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Phase {
    path: PathBuf,
    /// Locked. Each git that writes inherits it, since git outlives a killed broker.
    running: File,
}

impl Phase {
    pub fn begin(path: PathBuf) -> Result<Self> {
        File::create(&path).or_fault(Code::Io, path.display())?;
        Self::hold(path)
    }

    /// That of a transaction which was cut short, if it had one.
    pub fn resume(path: PathBuf) -> Result<Option<Self>> {
        if path.exists() { Self::hold(path).map(Some) } else { Ok(None) }
    }

    fn hold(path: PathBuf) -> Result<Self> {
        let running = File::open(&path).or_fault(Code::Io, path.display())?;
        let started = Instant::now();
        while matches!(running.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            if started.elapsed() > PATIENCE {
                return Err(Fault::new(Code::TimedOut, "a git that the broker had started is still running"));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Self { path, running })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn for_child(&self) -> io::Result<File> {
        self.running.try_clone()
    }

    pub fn text(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap_or_default()
    }

    pub fn is_staged(&self) -> bool {
        self.text().starts_with(STAGED)
    }

    pub fn is_decided(&self) -> bool {
        self.text().ends_with(DECIDED)
    }

    pub fn set_staged(&self, is_staged: bool) -> io::Result<()> {
        fs::write(&self.path, if is_staged { STAGED } else { b"" })
    }

    pub fn decide(&self) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(DECIDED)?;
        file.sync_all()
    }
}
