//! Which version of each file a session has read or written, so that `fs_write` cannot replace an edit
//! that the agent never saw. The session's own changes carry that version forward, and nobody else's do.
//!
//! Each record is a small file, in a tree that mirrors the workspace. So records take no memory, outlive
//! the broker, and move with a folder. They are never synced.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Node;
use super::transaction::{Step, Transaction};
use crate::call::{Code, Digest, Fault, Result};
use crate::executor::workspace::{View, remove_tree, shown};
use crate::home::private_folder;
use crate::policy::{Limit, Policy};

/// A larger file is known by its size and time, so that a page of it is not paid for with all of it.
const MAX_HASHED_BYTES: u64 = 1 << 20;
/// Records have one length, so that each is replaced by a single write.
const RECORD_BYTES: usize = 128;
/// In a session's folder: it was shown U+FFFD for bytes that are not UTF-8.
const LOSSY: &str = "lossy";

pub struct Seen {
    folder: PathBuf,
    /// Held while a record is read or written.
    lock: Mutex<()>,
}

/// The part of a file that one read gave.
#[derive(Default)]
pub struct Page {
    pub start: u64,
    pub end: u64,
    pub is_last: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Record {
    version: Digest,
    /// Someone else changed the file, and the session has read it again only up to this byte.
    unread_from: Option<u64>,
}

/// Take it before reading from the file: an edit in between then counts as unseen. Rewinds the file.
pub fn version_of(mut file: &File) -> io::Result<Digest> {
    let metadata = file.metadata()?;
    if metadata.len() > MAX_HASHED_BYTES {
        return Ok(Digest::of_value(&(
            metadata.len(),
            metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).ok(),
        )));
    }
    let node = Node::of_file(file.try_clone()?)?;
    file.rewind()?;
    Ok(if let Node::File { digest, .. } = node { digest } else { Digest::default() })
}

/// The version of `node`, which stands at the path now. That a file is gone is a version too.
fn version_at(view: &View, path: &Path, node: &Node) -> Option<Digest> {
    match *node {
        Node::File { digest, size: ..=MAX_HASHED_BYTES, .. } => Some(digest),
        Node::File { .. } => view.open_file(path).and_then(|file| version_of(&file)).ok(),
        _ => Some(Digest::of_value(node)),
    }
}

impl Seen {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, lock: Mutex::default() }
    }

    pub fn has_read(&self, view: &View, path: &Path) -> bool {
        self.load(view, path).is_some()
    }

    pub fn has_read_lossily(&self, view: &View) -> bool {
        self.session_folder(view).join(LOSSY).exists()
    }

    pub fn note_lossy_read(&self, view: &View) {
        warn_of(fs::write(self.session_folder(view).join(LOSSY), ""));
    }

    /// After someone else's edit, only reading all of the file shows that edit for certain.
    pub fn note_read(&self, view: &View, path: &Path, version: Digest, page: &Page) {
        let mut unread_from = match self.load(view, path) {
            None => None,
            Some(record) if record.version == version => record.unread_from,
            Some(_) => Some(0),
        };
        if let Some(from) = unread_from.filter(|from| page.start <= *from) {
            unread_from = if page.is_last { None } else { Some(from.max(page.end)) };
        }
        self.store(view, path, Record { version, unread_from });
    }

    pub fn note_gone(&self, view: &View, path: &Path) {
        self.store(view, path, Record { version: Digest::of_value(&Node::Absent), unread_from: None });
    }

    /// Fails if the session has read or written the file, and `present` holds a change that it has not seen.
    pub fn require_current(&self, view: &View, path: &Path, present: &Node) -> Result<()> {
        let Some(record) = self.load(view, path) else { return Ok(()) };
        if version_at(view, path, present) == Some(record.version) && record.unread_from.is_none() {
            return Ok(());
        }
        let advice = if present.is_file() {
            "was changed by someone else since you read or wrote it. Read it again with fs_read, from its first line to its \
             last, and then write. Or change a part with fs_edit"
        } else {
            "was changed, moved or deleted by someone else since you read or wrote it. Read it again with fs_read: if it is \
             still gone, fs_write will then create it"
        };
        Err(Fault::new(Code::Clash, format!("{} {advice}", shown(path))))
    }

    /// Runs `land`, which lands the session's own transaction, and brings the records up to date.
    pub fn follow<T>(&self, view: &View, transaction: &Transaction, land: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = HashMap::new();
        // A command's move arrives as a deletion and a new file with the same contents.
        let mut moved = HashMap::new();
        for step in &transaction.steps {
            let Step::Replace { path, before, after } = step else { continue };
            let Some(record) = self.load(view, path) else { continue };
            if version_at(view, path, before) == Some(record.version) {
                current.insert(path, record);
            }
            if let (Some(contents), Node::Absent) = (before.contents(), after) {
                moved.insert(contents, record);
            }
        }
        let landed = land()?;
        for path in transaction.discards.iter().chain(&transaction.installs) {
            self.forget(view, path);
        }
        for step in &transaction.steps {
            match step {
                Step::Rename { from, to, .. } => self.rename(view, from, to),
                Step::Replace { path, after, .. } => {
                    if let Some(record) = after.contents().and_then(|contents| moved.get(&contents)) {
                        self.store(view, path, *record);
                    } else if let Some(record) = current.get(path)
                        && let Some(version) = version_at(view, path, after)
                    {
                        self.store(view, path, Record { version, unread_from: record.unread_from.and(Some(0)) });
                    } else if after.is_file()
                        && !transaction.is_built(path)
                        && !self.has_read(view, path)
                        && let Some(version) = version_at(view, path, after)
                    {
                        self.store(view, path, Record { version, unread_from: None });
                    }
                }
            }
        }
        Ok(landed)
    }

    /// Drops the records of sessions that have read nothing for as long as the journal keeps a change.
    pub fn prune(&self, policy: &Policy) {
        let oldest = Duration::from_secs(policy.limit(Limit::JournalDays) * 24 * 3600);
        for session in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let last_used = session.metadata().and_then(|folder| folder.modified());
            if last_used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > oldest)) {
                warn_of(remove_tree(&session.path()));
            }
        }
    }

    /// Drops the records at and below a path.
    fn forget(&self, view: &View, path: &Path) {
        for place in self.places(view, path) {
            warn_of(remove_tree(&place));
        }
    }

    fn rename(&self, view: &View, from: &Path, to: &Path) {
        self.forget(view, to);
        for (old, new) in self.places(view, from).iter().zip(self.places(view, to)) {
            if old.exists() {
                warn_of(make_folder_for(&new).and_then(|()| fs::rename(old, &new)));
            }
        }
    }

    fn session_folder(&self, view: &View) -> PathBuf {
        self.folder.join(view.clearance.session.to_string())
    }

    /// Where a path's record is, and the folder for the records below it. Names are hashed, so that the
    /// two cannot collide and any name fits.
    fn places(&self, view: &View, path: &Path) -> [PathBuf; 2] {
        let mut place = self.session_folder(view);
        for name in [view.path().as_os_str()].into_iter().chain(path) {
            place.push(hex::encode(&Digest::of(name.as_encoded_bytes()).0[..8]));
        }
        [place.with_extension("json"), place]
    }

    /// A record that a power cut damaged matches no version, so the file must be read again.
    fn load(&self, view: &View, path: &Path) -> Option<Record> {
        let [place, _] = self.places(view, path);
        let _lock = self.lock.lock();
        Some(serde_json::from_slice(&fs::read(place).ok()?).unwrap_or_default())
    }

    fn store(&self, view: &View, path: &Path, record: Record) {
        let [place, _] = self.places(view, path);
        let open = || File::options().write(true).create(true).truncate(false).open(&place);
        let write = || {
            let text = format!("{:RECORD_BYTES$}", serde_json::to_string(&record)?);
            let _lock = self.lock.lock();
            let file = open().or_else(|_| make_folder_for(&place).and_then(|()| open()))?;
            file.write_all_at(text.as_bytes(), 0)?;
            File::open(self.session_folder(view))?.set_modified(SystemTime::now())
        };
        warn_of(write());
    }
}

fn make_folder_for(place: &Path) -> io::Result<()> {
    private_folder(place.parent().unwrap_or(place))
}

/// The read or the change itself has happened, so it is not reported as failed.
fn warn_of(outcome: io::Result<()>) {
    if let Err(error) = outcome
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(%error, "cannot record what a session has read");
    }
}
