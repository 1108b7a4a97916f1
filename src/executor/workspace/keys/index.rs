//! Which of a workspace's ordinary files hold a recognised key. Only what the watcher reports as
//! written is read again, so a command costs the same among any number of files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};

use super::opaque::{self, KnownKeys, SNIFFED_BYTES, is_binary};
use crate::call::Digest;
use crate::executor::secrets::Key;
use crate::executor::workspace::{View, list_folder, shown};
use crate::policy::Policy;

/// A larger file gets no stand-in.
const MAX_SCANNED_BYTES: u64 = 64 << 20;
/// File times can be this coarse, so a file that has just changed may change again and keep its time.
const COARSEST_TICK: Duration = Duration::from_secs(2);

pub type Holders = BTreeMap<PathBuf, Holder>;

/// A file that holds keys.
#[derive(Clone)]
pub struct Holder {
    pub keys: Vec<Key>,
    /// Only a text can have a stand-in.
    pub is_text: bool,
}

#[derive(Default)]
pub struct Index {
    /// The policy says which files are fixtures.
    policy: Digest,
    holders: Arc<Holders>,
    /// Files known to hold no key, so that lost events do not have them all read again. For the hash of
    /// each path, the hash of its inode, size and time.
    clean: HashMap<u64, u64>,
    hasher: RandomState,
    known: KnownKeys,
    /// The keys that agents wrote themselves, such as test keys. Hiding those would protect nothing.
    pub authored: HashSet<Digest>,
}

/// Whether keys are looked for at this path. Fixtures include all installed dependencies.
pub fn is_scanned_path(policy: &Policy, path: &Path) -> bool {
    !path.iter().any(|part| part == ".git") && !policy.paths().is_fixture(&shown(path))
}

/// Whether such contents can have a stand-in.
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.len() as u64 <= MAX_SCANNED_BYTES && !is_binary(bytes)
}

/// The contents of a regular file, if they can have a stand-in.
pub fn read_text(file: std::io::Result<std::fs::File>) -> Option<Vec<u8>> {
    let file = file.ok()?;
    let entry = file.metadata().ok().filter(|entry| entry.is_file() && entry.len() <= MAX_SCANNED_BYTES)?;
    let mut bytes = Vec::with_capacity(SNIFFED_BYTES);
    let length = (&file).take(SNIFFED_BYTES as u64).read_to_end(&mut bytes).ok()?;
    if length == SNIFFED_BYTES && is_text(&bytes) {
        bytes.reserve(entry.len() as usize);
        file.take(MAX_SCANNED_BYTES).read_to_end(&mut bytes).ok()?;
    }
    is_text(&bytes).then_some(bytes)
}

impl Index {
    /// The files that hold keys, as of a view that was just taken.
    pub fn holders(view: &View) -> Arc<Holders> {
        let mut index = view.secrets.lock();
        let mut has_other_names = false;
        let mut written = view.take_written();
        if index.policy != view.policy.digest() {
            index.policy = view.policy.digest();
            written = [PathBuf::new()].into();
        }
        for path in written {
            // A write through a map may leave a file's time as it was.
            let name = index.hasher.hash_one(&path);
            index.clean.remove(&name);
            has_other_names |= index.scan_below(view, &path) && !path.as_os_str().is_empty();
        }
        // A write is reported under only one of a file's names.
        if has_other_names {
            index.scan_below(view, Path::new(""));
        }
        index.holders.clone()
    }

    /// The same, once the files that are not text have been searched for these keys too.
    pub fn holders_knowing(view: &View, keys: Vec<Key>) -> Arc<Holders> {
        let mut index = view.secrets.lock();
        if index.known.add(keys) {
            index.scan_below(view, Path::new(""));
        }
        index.holders.clone()
    }

    /// Forgets all at and below a path, and looks again. Says whether a key is in a hard-linked file.
    fn scan_below(&mut self, view: &View, top: &Path) -> bool {
        let below = self.holders.range(top.to_owned()..).take_while(|(path, _)| path.starts_with(top));
        for path in below.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            Arc::make_mut(&mut self.holders).remove(&path);
        }
        let mut has_other_names = false;
        let mut ahead = vec![top.to_owned()];
        while let Some(path) = ahead.pop() {
            if !is_scanned_path(&view.policy, &path) {
                continue;
            }
            let absolute = view.path().join(&path);
            // A FUSE or network file system would otherwise answer from its cache.
            let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
            let Ok(entry) = statx(CWD, &absolute, flags, StatxFlags::BASIC_STATS) else {
                self.clean.remove(&self.hasher.hash_one(&path));
                continue;
            };
            match FileType::from_raw_mode(entry.stx_mode.into()) {
                FileType::Directory => ahead.extend(list_folder(&absolute).0.map(|child| path.join(child.file_name()))),
                FileType::RegularFile => has_other_names |= self.scan_file(view, path, &entry) && entry.stx_nlink > 1,
                _ => {}
            }
        }
        has_other_names
    }

    /// Says whether it holds a key.
    fn scan_file(&mut self, view: &View, path: PathBuf, entry: &Statx) -> bool {
        let name = self.hasher.hash_one(&path);
        let time = entry.stx_ctime;
        let stamp = self.hasher.hash_one((entry.stx_ino, entry.stx_size, time.tv_sec, time.tv_nsec));
        // A file that is not text must be searched again for each key that becomes known.
        let opaque_stamp = self.hasher.hash_one((stamp, self.known.count()));
        if self.clean.get(&name).is_some_and(|clean| [stamp, opaque_stamp].contains(clean)) {
            return false;
        }
        let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time.tv_sec.unsigned_abs()));
        let has_settled = changed.and_then(|changed| changed.elapsed().ok()).is_some_and(|age| age > COARSEST_TICK);
        let holder = match read_text(view.open_file(&path)) {
            Some(text) => Holder { keys: view.placeholders.keys_in(&text), is_text: true },
            None => {
                let keys = view.open_file(&path).and_then(|file| opaque::keys_in(view, &path, file, &self.known));
                Holder { keys: keys.unwrap_or_default(), is_text: false }
            }
        };
        if holder.keys.is_empty() {
            if has_settled {
                self.clean.insert(name, if holder.is_text { stamp } else { opaque_stamp });
            }
            return false;
        }
        Arc::make_mut(&mut self.holders).insert(path, holder);
        true
    }
}
