//! A draft is a writable copy of a shadow, with the user's hooks, for one operation in the sandbox.
//!
//! Hooks run a project's code, which can write anything there. So git never runs on a draft outside
//! the sandbox. All that leaves it is a [`Claim`], which is checked before it is believed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::Shadow;
use super::entry::Entry;
use super::shadow::{STASH_LOG, copy};
use crate::call::{Code, Context, Fault, Result};
use crate::executor::workspace::{Config, Repository, Scratch, View, from_home, is_id, spelled};

/// The most that one operation may add to a repository, packed.
const MAX_BYTES: u64 = 1 << 30;

/// New objects must stay loose, since that is how [`SCRIPT`] finds them.
const OWN_SETTINGS: &str = "[core]\nbigFileThreshold = 2047m\nlooseCompression = 0\nfsync = none\n\
                            [gc]\nauto = 0\n[maintenance]\nauto = false\n[advice]\nstatusHints = false\n";

/// Runs `operation`, and reports on the repository before and after it. Starting git costs more than
/// most of what it does here, so `HEAD` is read from its file where it can be, and runs overlap.
const SCRIPT: &str = r#"draft=$1; shift
commit() {
    read -r id < "$draft/git/HEAD"
    case $id in 'ref: '*) read -r id < "$draft/git/${id#ref: }" ;; esac 2> /dev/null
    case $id in '' | *[!0-9a-f]*) git rev-parse --quiet --verify HEAD ;; *) echo "$id" ;; esac
}
entries() { exec git ls-files --full-name --stage -t -z :/; }
commit > "$draft/old.head"
(export GIT_INDEX_FILE="$draft/git/index.old"; entries) > "$draft/old.index" & old=$!
(operation "$@") 2>&1
status=$?
entries > "$draft/new.index" & new=$!
commit > "$draft/new.head"
set -- "$draft"/git/objects/??/*
if [ -e "$1" ]; then
    for file; do folder=${file%/*}; case ${file##*/} in tmp_*) ;; *) echo "${folder##*/}${file##*/}" ;; esac; done |
        git pack-objects -q --stdout --window=0 --compression=0 > "$draft/pack" || exit
fi
wait $old && wait $new || exit
: > "$draft/complete"
exit $status"#;

pub struct Draft {
    scratch: Scratch,
}

/// What the sandbox says that an operation did.
pub struct Claim {
    /// The commit of `HEAD` before and after. Absent on a branch with no commit yet.
    pub old: Option<String>,
    pub new: Option<String>,
    /// What changed in the index.
    pub entries: Vec<Entry>,
    pub pack: Vec<u8>,
    /// The message of a merge that is not concluded.
    pub merge_message: Option<String>,
}

impl Draft {
    pub fn new(shadow: &Shadow, config: &Config, view: &View, scratch: Scratch) -> Result<Self> {
        let draft = Self { scratch };
        let fill = || {
            copy(&shadow.folder(), &draft.folder())?;
            // Git replaces the index, so the second name keeps it as it was.
            let (index, old) = (draft.folder().join("index"), draft.folder().join("index.old"));
            fs::hard_link(&index, &old).or_else(|_| copy(&index, &old))?;
            let hooks = draft.provide_hooks(&shadow.repository, config, view)?;
            let mut text = config.cleaned();
            text.extend(spelled("core.hooksPath", hooks.as_os_str().as_encoded_bytes()));
            text.extend(draft.provide_configured_hooks(config, view)?);
            text.extend(OWN_SETTINGS.as_bytes());
            fs::write(draft.folder().join("config"), text)
        };
        fill().or_fault(Code::Io, "cannot prepare git and its hooks for the sandbox").map(|()| draft)
    }

    /// All that the sandbox must be able to write.
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// What stands in for `.git`.
    pub fn folder(&self) -> PathBuf {
        self.path().join("git")
    }

    /// Runs a shell script, which finds `words` as its arguments.
    pub fn argv(&self, operation: &str, words: Vec<String>) -> Vec<String> {
        let script = format!("operation() {{\n{operation}\n}}\n{SCRIPT}");
        [vec!["sh".into(), "-c".into(), script, "git".into(), self.path().to_string_lossy().into()], words].concat()
    }

    /// Gives the folder in which the sandbox finds the hooks. They are copied unless it sees them.
    fn provide_hooks(&self, repository: &Repository, config: &Config, view: &View) -> io::Result<PathBuf> {
        let hooks = config.hooks(repository);
        let copies = self.folder().join("hooks");
        let Some(hooks) = hooks.canonicalize().ok().filter(|hooks| hooks.is_dir()) else { return Ok(copies) };
        let is_seen = |real: &Path| real.ancestors().all(|folder| view.may_read(folder));
        if hooks.strip_prefix(view.path()).is_ok_and(is_seen)
            && let Ok(relative) = hooks.strip_prefix(&repository.top)
        {
            return Ok(Path::new(".").join(relative));
        }
        // Husky's stubs look for the real hooks in the folder above, and pass if they find none.
        if let Some(husky) = hooks.parent().filter(|_| hooks.ends_with(".husky/_")) {
            return copy(husky, &copies).map(|()| copies.join("_"));
        }
        fs::create_dir(&copies)?;
        for name in fs::read_dir(&hooks)?.map(|entry| entry.map(|entry| entry.file_name())) {
            let name = name?;
            if !name.as_encoded_bytes().ends_with(b".sample") {
                copy(&hooks.join(&name), &copies.join(&name))?;
                // Git would pass over a hook that it cannot execute.
                let runs = |folder: &Path| access(&folder.join(&name), AccessFlags::X_OK).is_ok();
                if runs(&hooks) && !runs(&copies) {
                    return Err(io::Error::other("programs cannot run from the broker's home"));
                }
            }
        }
        Ok(copies)
    }

    /// Gives the settings for the hooks that the configuration names. A command may start with one of
    /// the person's own scripts. That is copied like a hook file, and used if the sandbox lacks it.
    fn provide_configured_hooks(&self, config: &Config, view: &View) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        for (number, (key, value)) in config.hook_settings().enumerate() {
            let end = value.iter().position(u8::is_ascii_whitespace).unwrap_or(value.len());
            let (program, rest) = value.split_at(end);
            let script = from_home(program);
            if !key.ends_with(".command") || !is_script_outside(&script, view) {
                text.extend(spelled(key, value));
                continue;
            }
            let copied = self.folder().join(format!("hook-{number}"));
            copy(&script, &copied)?;
            let fallback = format!(" || echo '{}')\"", copied.to_string_lossy().replace('\'', r"'\''"));
            text.extend(spelled(key, &[b"\"$(command -v ", program, fallback.as_bytes(), rest].concat()));
        }
        Ok(text)
    }

    /// Absent if the script did not reach its end.
    pub fn claim(&self) -> Result<Option<Claim>> {
        if self.read("complete")?.is_none() {
            return Ok(None);
        }
        let head = |name| match String::from_utf8_lossy(&self.read(name)?.unwrap_or_default()).trim() {
            "" => Ok(None),
            id if is_id(id) => Ok(Some(id.to_owned())),
            _ => Err(garbled()),
        };
        let (old, new) = (self.read("old.index")?.ok_or_else(garbled)?, self.read("new.index")?.ok_or_else(garbled)?);
        let merge_message = self.read("git/MERGE_HEAD")?.and(self.read("git/MERGE_MSG")?);
        Ok(Some(Claim {
            old: head("old.head")?,
            new: head("new.head")?,
            entries: changed_entries(&old, &new).ok_or_else(garbled)?,
            pack: self.read("pack")?.unwrap_or_default(),
            merge_message: merge_message.map(|message| String::from_utf8_lossy(&message).into()),
        }))
    }

    /// Whether a stash was made and not taken back. It would end with the draft.
    pub fn has_stashed(&self, shadow: &Shadow) -> Result<bool> {
        let count = |log: Vec<u8>| memchr::memchr_iter(b'\n', &log).count();
        let before = fs::read(shadow.folder().join(STASH_LOG)).map_or(0, count);
        Ok(self.read(&format!("git/{STASH_LOG}"))?.map_or(0, count) > before)
    }

    /// Whether Git LFS stored contents here that the real repository lacks. They end with the draft.
    pub fn holds_large_files(&self, repository: &Repository) -> bool {
        let (ours, theirs) = (self.folder().join("lfs/objects"), repository.common.join("lfs/objects"));
        let stored = glob::glob(&format!("{}/*/*/*", glob::Pattern::escape(&ours.to_string_lossy())));
        stored
            .into_iter()
            .flatten()
            .flatten()
            .any(|file| file.strip_prefix(&ours).is_ok_and(|name| !theirs.join(name).exists()))
    }

    /// Follows no link, and waits on no FIFO.
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let (path, mut bytes) = (self.path().join(name), Vec::new());
        if path.parent().is_some_and(Path::is_symlink) {
            return Err(garbled());
        }
        match File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(|_| garbled())?,
        };
        if bytes.len() as u64 == MAX_BYTES {
            return Err(Fault::new(
                Code::TooLarge,
                "one call may add less than 1 GiB to a repository: commit fewer paths",
            ));
        }
        Ok(Some(bytes))
    }
}

/// Whether a path names a script, and no agent can have chosen which.
fn is_script_outside(path: &Path, view: &View) -> bool {
    let is_outside = |path: &PathBuf| path.is_absolute() && !path.starts_with(view.checkout());
    let mut start = [0; 2];
    view.resolve(path, true).is_ok_and(|end| end.via.iter().chain([&end.real]).all(is_outside))
        && path.is_absolute()
        && path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!"
}

fn garbled() -> Fault {
    Fault::new(Code::GitFailed, "a hook damaged git's files in the sandbox, so nothing was changed")
}

/// For each path that differs between two listings: its removal, and then all its new stages.
fn changed_entries(old: &[u8], new: &[u8]) -> Option<Vec<Entry>> {
    let (old, new) = (lines(old), lines(new));
    let is_same_path = |one: &&[u8], other: &&[u8]| path_in(one) == path_in(other);
    let (mut old, mut new) = (old.chunk_by(is_same_path).peekable(), new.chunk_by(is_same_path).peekable());
    let mut changed = Vec::new();
    // Git lists by path, so one pass finds the differences, and only those are parsed.
    while let Some(path) =
        old.peek().into_iter().chain(new.peek()).filter_map(|stages| stages.first()).map(|line| path_in(line)).min()
    {
        let is_next = |stages: &&[&[u8]]| stages.first().is_some_and(|line| path_in(line) == path);
        let (before, after) = (old.next_if(is_next).unwrap_or_default(), new.next_if(is_next).unwrap_or_default());
        if before != after {
            changed.push(Entry::listed(before.first().or(after.first())?)?.removal());
            for line in after {
                changed.push(Entry::listed(line)?);
            }
        }
    }
    Some(changed)
}

fn lines(listing: &[u8]) -> Vec<&[u8]> {
    listing.split(|byte| *byte == 0).filter(|line| !line.is_empty()).collect()
}

fn path_in(line: &[u8]) -> &[u8] {
    memchr::memchr(b'\t', line).and_then(|tab| line.get(tab..)).unwrap_or_default()
}
