//! SQLite keeps a database in several files, which land or clash as one.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::call::Digest;
use crate::executor::sandbox::is_open_for_writing;
use crate::executor::workspace::database::{page_bytes, with_ending};
use crate::executor::workspace::{Layer, Workspace};

const LOG_HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: usize = 24;

/// A database's write-ahead log, if that holds pages. SQLite would lay them over any file of that name.
pub fn pending_log(workspace: &Workspace, database: &Path) -> Option<PathBuf> {
    let log = with_ending(database, "-wal");
    let has_pages = workspace.metadata(&log).ok()??.len() > LOG_HEADER_BYTES;
    (has_pages && page_bytes(&workspace.open_file(database).ok()?).is_ok()).then_some(log)
}

/// Whether a command only read a database that has a write-ahead log. Even a reader moves pages from the
/// log into the main file as it closes, so the sign is that it left no page which the real files lack.
pub fn was_only_read(workspace: &Workspace, layer: &Layer, database: &Path) -> bool {
    let compare = || {
        let real = workspace.open_file(database)?;
        let page_bytes = page_bytes(&real)?;
        let log = with_ending(database, "-wal");
        let logged = logged_pages(workspace.open_file(&log)?, page_bytes)?;
        let is_file = |path: &Path| layer.present.get(path).is_some_and(|entry| entry.is_file());
        if is_file(&log) && !logged_pages(File::open(layer.folder.join(&log))?, page_bytes)?.is_subset(&logged) {
            return Ok(false);
        }
        if !is_file(database) {
            return Ok(
                !layer.present.contains_key(database) && !layer.removed.iter().any(|gone| database.starts_with(gone))
            );
        }
        let ours = File::open(layer.folder.join(database))?;
        let (mut page, mut theirs) = (vec![0; page_bytes], vec![0; page_bytes]);
        let pages = ours.metadata()?.len().div_ceil(page_bytes as u64);
        for number in 0..pages {
            let offset = number * page_bytes as u64;
            ours.read_exact_at(&mut page, offset)?;
            let is_same = real.read_exact_at(&mut theirs, offset).is_ok() && page == theirs;
            if !is_same && !logged.contains(&(number + 1, Digest::of(&page))) {
                return Ok(false);
            }
        }
        io::Result::Ok(pages > 0)
    };
    compare().unwrap_or(false)
}

/// Each frame's page number, which counts from 1, and the digest of its page.
fn logged_pages(log: File, page_bytes: usize) -> io::Result<HashSet<(u64, Digest)>> {
    let mut log = BufReader::new(log);
    io::copy(&mut log.by_ref().take(LOG_HEADER_BYTES), &mut io::sink())?;
    let (mut header, mut page) = ([0; FRAME_HEADER_BYTES], vec![0; page_bytes]);
    let mut pages = HashSet::new();
    while log.read_exact(&mut header).is_ok() && log.read_exact(&mut page).is_ok() {
        let [a, b, c, d, ..] = header;
        pages.insert((u32::from_be_bytes([a, b, c, d]).into(), Digest::of(&page)));
    }
    Ok(pages)
}

/// An editor has a file open for a moment as it saves, and so has a child of ours until it starts.
const WRITER_PATIENCE: [Duration; 3] = [Duration::from_millis(1), Duration::from_millis(5), Duration::from_millis(20)];

/// NFS, CIFS and SMB2, by their numbers in `statfs`.
const NETWORK: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];

/// Whether another process has a file open for writing, or mapped so. What it wrote next would be lost
/// if the file were replaced.
pub fn has_writer(workspace: &Workspace, path: &Path) -> bool {
    // A network file system refuses a lease that its server has not delegated, as if there were a writer.
    let Ok(file) = workspace.open_file(path) else { return false };
    if nix::sys::statfs::fstatfs(&file).is_ok_and(|system| NETWORK.contains(&(system.filesystem_type().0 as u32))) {
        return false;
    }
    for pause in WRITER_PATIENCE {
        if !is_open_for_writing(&file) {
            return false;
        }
        std::thread::sleep(pause);
    }
    is_open_for_writing(&file)
}
