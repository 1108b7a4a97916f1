//! The copy of a file that a command gets, with a placeholder for each secret.

use std::fs::{File, FileTimes, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memchr::memmem;

/// A shorter placeholder could stand in a text by chance.
const MIN_TELLING_BYTES: usize = 12;

pub struct StandIn {
    pub text: Vec<u8>,
    pub mode: u32,
    pub modified: SystemTime,
    /// The real path of a dotenv file, which may be reached through a link.
    pub dotenv: Option<PathBuf>,
    /// Each placeholder, after the name of its variable if it has one.
    pub placeholders: Vec<(String, Vec<u8>)>,
}

impl StandIn {
    pub fn new(text: Vec<u8>, real: &Metadata, dotenv: Option<PathBuf>, placeholders: Vec<(String, Vec<u8>)>) -> Self {
        // With the real file's time and size, it would share that file's entries in caches such as Python's.
        let modified = real.modified().ok().and_then(|time| time.checked_add(Duration::from_secs(1)));
        let mode = real.mode() & 0o777 | 0o400;
        Self { text, mode, modified: modified.unwrap_or_else(SystemTime::now), dotenv, placeholders }
    }

    /// Whether a text holds one of its longer placeholders.
    pub fn is_quoted_in(&self, text: &[u8]) -> bool {
        self.placeholders.iter().any(|(_, known)| is_telling(known) && memmem::find(text, known).is_some())
    }

    /// Makes the file. Its access time will tell whether it was read.
    pub fn write_to(&self, file: &Path) -> io::Result<()> {
        let times = FileTimes::new().set_modified(self.modified).set_accessed(SystemTime::UNIX_EPOCH);
        write_new(file, &self.text, self.mode, times)
    }
}

pub fn write_new(file: &Path, text: &[u8], mode: u32, times: FileTimes) -> io::Result<()> {
    let mut file = File::create_new(file)?;
    file.write_all(text)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.set_times(times)
}

/// A value that mostly refers to other variables could be anyone's.
pub fn is_telling(placeholder: &[u8]) -> bool {
    placeholder.len() >= MIN_TELLING_BYTES && memmem::find(placeholder, b"${").is_none()
}
