//! Repositories, and the `git` program outside the sandbox.
//!
//! Outside, git gets only allowed settings, so it runs none of a repository's own code: no hook, no
//! filter and no file system monitor. All else runs in the sandbox, on a [`Shadow`].

mod allowed;
mod blobs;
mod commit;
mod config;
mod draft;
mod entry;
mod history;
mod isolation;
mod masked;
mod operation;
mod protected;
mod refs;
mod run;
mod scripts;
mod shadow;
mod stamps;
mod store;
mod watch;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use blobs::{read_each, sizes_of};
pub use commit::Commit;
pub use config::{Config, without_user};
pub use draft::{Claim, Draft};
pub use entry::Entry;
pub use isolation::Isolation;
pub use operation::{Merge, Position, RefUpdate, Switch};
pub use protected::touches_in;
pub use run::Git;
pub use shadow::{Shadow, Shadows, copy};
pub use store::PLACEHOLDER;
pub use watch::supervise;

use crate::executor::workspace::View;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    /// The top of its working tree.
    pub top: PathBuf,
    /// Holds `HEAD` and the index.
    pub folder: PathBuf,
    /// Holds the objects and the branches. Linked worktrees share it.
    pub common: PathBuf,
}

impl Repository {
    pub fn at(top: &Path) -> Option<Self> {
        let follow = |file: PathBuf, prefix| {
            let text = fs::read_to_string(file.is_file().then_some(&file)?).ok()?;
            file.parent()?.join(text.strip_prefix(prefix)?.trim_end()).canonicalize().ok()
        };
        let folder = follow(top.join(".git"), "gitdir: ").or_else(|| top.join(".git").canonicalize().ok())?;
        let common = follow(folder.join("commondir"), "").unwrap_or_else(|| folder.clone());
        (folder.join("HEAD").is_file() && common.join("objects").is_dir()).then(|| Self {
            top: top.into(),
            folder,
            common,
        })
    }

    /// The repository that a folder belongs to.
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// Whether git waits for the person in an operation that no tool can conclude.
    pub fn is_amid_an_operation(&self) -> bool {
        ["rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD"]
            .iter()
            .any(|name| self.folder.join(name).exists())
    }

    /// Whether a session above this one has written to it.
    pub fn is_above(&self, view: &View) -> bool {
        !view.mark_on(&self.common).flows_to(&view.label)
    }

    /// The folders that hold `HEAD` and the index of its linked worktrees.
    fn linked(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The top of each of its worktrees.
    fn tops(&self) -> BTreeSet<PathBuf> {
        let main = if self.folder == self.common {
            None
        } else if self.common.ends_with(".git") {
            self.common.parent().map(Path::to_owned)
        } else {
            // As in a submodule.
            Config::current(self).ok().and_then(|config| Some(self.common.join(config.get("core.worktree")?)))
        };
        let linked = self.linked().filter_map(|folder| {
            Some(folder.join(fs::read_to_string(folder.join("gitdir")).ok()?.trim_end()).parent()?.to_owned())
        });
        linked.chain(main).map(|top| top.canonicalize().unwrap_or(top)).chain([self.top.clone()]).collect()
    }
}

/// One to a line, for git's standard input.
pub fn lines(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

/// Does two things at once, or in turn if no thread can be had.
pub fn side_by_side<A: Send, B>(first: impl Fn() -> A + Sync, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (thread, second) = (std::thread::Builder::new().spawn_scoped(scope, &first), second());
        let joined = thread.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (joined.unwrap_or_else(|_| first()), second)
    })
}
