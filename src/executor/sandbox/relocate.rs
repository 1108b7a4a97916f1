//! A copy lies at another path than its workspace. Links, and files that hold an absolute path, are rewritten
//! on their way into the copy and on their way back.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::policy::Policy;

/// For any text file, and for one that the policy lists in `sandbox.relocated`.
const MAX_BYTES: u64 = 1 << 20;
const MAX_LISTED_BYTES: u64 = 64 << 20;
/// Most binary files show a NUL this early, and are read no further.
const HEAD_BYTES: u64 = 4096;

/// Folders, and what each is called on the other side.
pub struct Relocation {
    from: AhoCorasick,
    to: Vec<PathBuf>,
    /// The person's paths can be as short as `/app`, and then also stand inside other paths.
    is_inward: bool,
}

impl Relocation {
    /// From the person's paths to the sandbox's. Of the files, it changes only those that the policy lists.
    pub fn inward(moves: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> io::Result<Self> {
        Self::new(moves, true)
    }

    /// From the sandbox's paths to the person's, in any text file.
    pub fn outward(moves: impl IntoIterator<Item = (PathBuf, PathBuf)>) -> io::Result<Self> {
        Self::new(moves, false)
    }

    fn new(moves: impl IntoIterator<Item = (PathBuf, PathBuf)>, is_inward: bool) -> io::Result<Self> {
        let (from, to): (Vec<PathBuf>, _) = moves.into_iter().unzip();
        // The kind that is quickest to build, since most commands change no file.
        let from = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(from.iter().map(|path| path.as_os_str().as_bytes()))
            .map_err(io::Error::other)?;
        Ok(Self { from, to, is_inward })
    }

    pub fn text<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte) || !byte.is_ascii();
        let mut changed = Vec::new();
        let mut done = 0;
        for found in self.from.find_iter(text) {
            let before = found.start().checked_sub(1).and_then(|index| text.get(index));
            let is_part_of_another = before.is_some_and(is_in_name) || text.get(found.end()).is_some_and(is_in_name);
            if self.is_inward && is_part_of_another {
                continue;
            }
            changed.extend_from_slice(text.get(done..found.start()).unwrap_or_default());
            changed.extend(self.to.get(found.pattern().as_usize()).map_or_default(|to| to.as_os_str().as_bytes()));
            done = found.end();
        }
        if done == 0 {
            return text.into();
        }
        changed.extend_from_slice(text.get(done..).unwrap_or_default());
        changed.into()
    }

    /// Rewrites a link or a text file in a folder that no command is using.
    pub fn entry(&self, entry: &Path, is_listed: bool) -> io::Result<()> {
        let metadata = entry.symlink_metadata()?;
        if metadata.is_symlink() {
            if let Cow::Owned(target) = self.text(entry.read_link()?.as_os_str().as_bytes()) {
                fs::remove_file(entry)?;
                symlink(OsStr::from_bytes(&target), entry)?;
            }
            return Ok(());
        }
        let limit = if is_listed { MAX_LISTED_BYTES } else { MAX_BYTES };
        if !metadata.is_file() || metadata.len() >= limit || self.is_inward && !is_listed {
            return Ok(());
        }
        let Some(text) = read_text(entry)? else { return Ok(()) };
        if let Cow::Owned(text) = self.text(&text) {
            // It may be a hard link into a package cache.
            fs::remove_file(entry)?;
            let mut new = File::create_new(entry)?;
            new.write_all(&text)?;
            new.set_permissions(metadata.permissions())?;
            new.set_modified(metadata.modified()?)?;
        }
        Ok(())
    }
}

/// Whether a workspace's file is one that a tool writes absolute paths into, and then acts on them.
pub fn is_listed(policy: &Policy, path: &Path) -> bool {
    policy.relocated().names(&path.to_string_lossy())
}

/// Absent for a binary file.
fn read_text(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    (&mut file).take(HEAD_BYTES).read_to_end(&mut bytes)?;
    if !bytes.contains(&0) {
        file.read_to_end(&mut bytes)?;
    }
    Ok(Some(bytes).filter(|bytes| !bytes.contains(&0)))
}
