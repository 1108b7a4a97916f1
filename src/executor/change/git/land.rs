//! Lands the git part of a transaction around its files: the index is locked and the refs move first,
//! since those can fail, and the new index is put in place last.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{GitChange, Head, Merging, Move, moved_on};
use crate::call::{Code, Context, Digest, Fault, ProposalId, Result};
use crate::executor::change::phase::Phase;
use crate::executor::git::{Entry, copy, side_by_side};
use crate::executor::workspace::{Git, Repository};

const MERGE_FILES: [&str; 3] = ["MERGE_MSG", "MERGE_MODE", "MERGE_HEAD"];

pub struct GitLanding<'a> {
    pub(super) repository: Repository,
    pub(super) change: &'a GitChange,
    phase: &'a Phase,
}

impl<'a> GitLanding<'a> {
    pub fn of(workspace: &Path, change: Option<&'a GitChange>, phase: Option<&'a Phase>) -> Result<Option<Self>> {
        let (Some(change), Some(phase)) = (change, phase) else { return Ok(None) };
        let missing = || Fault::new(Code::GitFailed, "the workspace is no longer in a git repository");
        Ok(Some(Self { repository: Repository::around(workspace).ok_or_else(missing)?, change, phase }))
    }

    /// If this fails, no ref has moved.
    pub fn begin(&self, id: ProposalId) -> Result<()> {
        self.lock().or_fault(Code::Clash, "another git is at work here, so try again: cannot make index.lock")?;
        let commits = |merging: &Option<Merging>| merging.as_ref().map(|merging| merging.commits.clone());
        if Head::of(&self.repository)? != self.change.head.before
            || commits(&Merging::of(&self.repository)) != commits(&self.change.merge.before)
        {
            return Err(moved_on());
        }
        let (index, refs) = side_by_side(|| self.write_next_index(), || self.move_refs(id));
        refs.map_err(|fault| {
            let message =
                format!("the branch moved meanwhile, or is locked, so nothing was changed: try again ({fault})");
            Fault::new(Code::Clash, message)
        })?;
        index.inspect_err(|_| drop(self.move_refs_back()))
    }

    fn move_refs(&self, id: ProposalId) -> Result<()> {
        let mut commands = String::new();
        for (name, Move { before, after }) in &self.change.refs {
            // Starting git costs more than reading the file of a ref that stays.
            if before != after || before.is_none() || self.repository.loose_ref(name) != *before {
                commands += &swap(name, before, after);
            }
        }
        commands.extend(self.change.pin_names(id).map(|(name, commit)| format!("update {name} {commit}\n")));
        self.update_refs(commands)?;
        if !self.change.head.is_change() {
            return Ok(());
        }
        self.set_head(&self.change.head.after).inspect_err(|_| drop(self.move_branches_back(|_| true)))
    }

    pub fn move_refs_back(&self) -> Result<()> {
        if self.change.head.is_change() {
            self.set_head(&self.change.head.before)?;
        }
        self.move_branches_back(|_| true)
    }

    pub(super) fn move_branches_back(&self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let moved = self.change.refs.iter().filter(|(name, ids)| ids.is_change() && is_wanted(name));
        self.update_refs(moved.map(|(name, ids)| swap(name, &ids.after, &ids.before)).collect())
    }

    pub(super) fn set_head(&self, head: &Head) -> Result<()> {
        let title = &self.change.title;
        let git = match head {
            Head::Branch(name) => self.git(&["symbolic-ref", "-m", title, "HEAD", name]),
            Head::Detached(id) => self.git(&["update-ref", "-m", title, "--no-deref", "HEAD", id]),
        };
        git?.bytes().map(drop)
    }

    fn update_refs(&self, commands: String) -> Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        self.git(&["update-ref", "-m", &self.change.title, "--stdin"])?.input(commands).bytes().map(drop)
    }

    /// Only the changed entries are written, so what the person staged meanwhile stays.
    fn write_next_index(&self) -> Result<()> {
        if self.change.index.is_empty() {
            return Ok(());
        }
        let next = self.next_index();
        copy(&self.repository.folder.join("index"), &next).or_fault(Code::Io, "cannot copy git's index")?;
        let modified = next.metadata().and_then(|index| index.modified());
        let update = |options: &[&str], input: Vec<u8>| {
            self.git(&[&["update-index", "-z"], options].concat())?.env("GIT_INDEX_FILE", &next).input(input).bytes()
        };
        let entries = || self.change.index.iter().flat_map(|path| &path.after);
        for entry in entries() {
            if let Some(contents) = self.change.staged.get(&entry.id).and_then(|contents| hex::decode(contents).ok()) {
                self.repository.git(["hash-object", "-w", "--stdin"]).input(contents).bytes()?;
            }
        }
        // Removals come first: they clear a conflict's stages, and the way for a folder of the same name.
        let removals =
            self.change.index.iter().filter_map(|path| path.after.first()).map(|entry| entry.clone().removal());
        let arrivals = entries().filter(|entry| !entry.is_removal()).cloned();
        update(&["--index-info"], removals.chain(arrivals).flat_map(|entry| Entry::record(&entry)).collect())?;
        let paths = |has_flag: fn(&Entry) -> bool| -> Vec<u8> {
            entries()
                .filter(|entry| has_flag(entry))
                .flat_map(|entry| [&entry.path, b"\0".as_slice()].concat())
                .collect()
        };
        let intended = paths(|entry| entry.is_intended);
        if !intended.is_empty() {
            // Unlike `git add`, this needs no file, and the files land later.
            let tree = self.repository.empty_tree()?;
            let reset = ["reset", "-q", "-N", "--pathspec-from-file=-", "--pathspec-file-nul", &tree];
            self.git(&reset)?.env("GIT_INDEX_FILE", &next).env("GIT_LITERAL_PATHSPECS", "1").input(intended).bytes()?;
        }
        let skipped = paths(|entry| entry.is_skipped);
        if !skipped.is_empty() {
            update(&["--skip-worktree", "--stdin"], skipped)?;
        }
        // Git distrusts entries as new as the index, so the index must not seem newer than it is.
        if let Ok(modified) = modified {
            File::open(&next).and_then(|index| index.set_modified(modified)).or_fault(Code::Io, "git's index")?;
        }
        Ok(())
    }

    /// Puts the index and the state of a merge in place. It may be repeated.
    pub fn finish(&self) -> io::Result<()> {
        let folder = &self.repository.folder;
        match &self.change.merge.after {
            _ if !self.change.merge.is_change() => {}
            Some(Merging { commits, message }) => {
                let texts = [message, "no-ff", commits];
                MERGE_FILES.iter().zip(texts).try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
            }
            None => MERGE_FILES
                .iter()
                .map(|name| folder.join(name))
                .filter(|file| file.exists())
                .try_for_each(fs::remove_file)?,
        }
        let next = self.next_index();
        if next.exists() { fs::rename(next, folder.join("index")) } else { Ok(()) }
    }

    /// A run of git that changes the repository, and prints nothing.
    fn git(&self, arguments: &[&str]) -> Result<Git> {
        Ok(self.repository.git(arguments).holding(self.phase.for_child().or_fault(Code::Io, "cannot run git")?))
    }

    /// Where the index waits until the transaction is decided.
    pub(super) fn next_index(&self) -> PathBuf {
        self.repository.folder.join(format!("index.grantgate-{:.16}", Digest::of(self.name())))
    }

    fn name(&self) -> &[u8] {
        self.phase.path().as_os_str().as_encoded_bytes()
    }

    fn lock_file(&self) -> PathBuf {
        self.repository.folder.join("index.lock")
    }

    /// Takes git's lock on the index. As a link, it says whose it is from its first moment.
    pub(super) fn lock(&self) -> io::Result<()> {
        // Some file systems have no links.
        std::os::unix::fs::symlink(self.phase.path(), self.lock_file())
            .or_else(|_| File::create_new(self.lock_file())?.write_all(self.name()))
    }

    pub(super) fn has_lock(&self) -> bool {
        match fs::read_link(self.lock_file()) {
            Ok(target) => target == self.phase.path(),
            Err(_) => fs::read(self.lock_file()).is_ok_and(|text| text == self.name()),
        }
    }
}

/// A command for `git update-ref` that compares and swaps. An empty id means that the ref does not exist.
fn swap(name: &str, before: &Option<String>, after: &Option<String>) -> String {
    let old = before.as_deref().unwrap_or_default();
    match after {
        _ if before == after => format!("verify {name} {old}\n"),
        Some(new) => format!("update {name} {new} {old}\n"),
        None => format!("delete {name} {old}\n"),
    }
}

/// Removes what is ours from the repository, however the landing ends.
impl Drop for GitLanding<'_> {
    fn drop(&mut self) {
        let next = self.next_index();
        let _ = fs::remove_file(next.with_added_extension("lock"));
        let _ = fs::remove_file(next);
        if self.has_lock() {
            let _ = fs::remove_file(self.lock_file());
        }
    }
}
