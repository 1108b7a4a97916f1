//! The repository that a folder belongs to, and the `git` program outside the sandbox.
//!
//! Outside, git gets only allowed settings, so it runs none of a repository's own code: no hook, no
//! filter and no file system monitor.

mod allowed;
mod config;
mod isolation;
mod objects;
mod programs;
mod refs;
mod run;
mod scripts;
mod stamps;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use config::{Config, spelled, without_user};
pub use isolation::Isolation;
pub use objects::{is_id, read_each, sizes_of};
pub use programs::trusted_program;
pub use run::Git;
pub use scripts::from_home;
pub use stamps::Stamps;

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

    /// The folders that hold `HEAD` and the index of its linked worktrees.
    pub fn linked(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The top of each of its worktrees.
    pub fn tops(&self) -> BTreeSet<PathBuf> {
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
