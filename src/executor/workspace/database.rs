//! SQLite keeps a database in several files, which belong together.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Root;

const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];
const MAGIC: &[u8] = b"SQLite format 3\0";
/// A database is a whole number of pages, which have this size or a multiple.
const SMALLEST_PAGE: u64 = 512;

/// The database that a side file belongs to, and else the path itself.
pub fn of(path: &Path) -> &Path {
    let name = path.as_os_str().as_bytes();
    let stem = SIDE_FILES.iter().find_map(|ending| name.strip_suffix(ending.as_bytes()));
    stem.map_or(path, |stem| Path::new(OsStr::from_bytes(stem)))
}

pub fn with_ending(database: &Path, ending: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// The other files of the database that a path belongs to, as far as they exist.
pub fn other_files(root: &Root, path: &Path) -> Vec<PathBuf> {
    let files = [""].iter().chain(&SIDE_FILES).map(|ending| with_ending(of(path), ending));
    let exists = |file: &PathBuf| root.metadata(file).is_ok_and(|entry| entry.is_some_and(|entry| entry.is_file()));
    files.filter(|file| file != path).filter(exists).collect()
}

/// Whether a file is a database, or a side file of one.
pub fn is_part(root: &Root, path: &Path, file: &Metadata) -> bool {
    let may_be = of(path) != path || (file.is_file() && file.len().is_multiple_of(SMALLEST_PAGE));
    may_be && root.open_file(of(path)).and_then(|database| page_bytes(&database)).is_ok()
}

pub fn page_bytes(database: &File) -> io::Result<usize> {
    let mut header = [0; 18];
    database.read_exact_at(&mut header, 0)?;
    let [magic @ .., high, low] = header;
    match u16::from_be_bytes([high, low]) {
        1 if magic == MAGIC => Ok(1 << 16),
        size @ 512.. if magic == MAGIC => Ok(size.into()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
