//! Reads `HEAD` and branches from their files, which saves starting git. Git is asked about all that
//! is not a plain file with an id in it: a packed branch, a reftable, any other revision.

use std::fs;
use std::path::{Component, Path};

use super::Repository;
use super::config::Config;
use super::objects::is_id;
use crate::call::{Code, Fault, Result};

impl Repository {
    /// The full name of the branch that `HEAD` is on.
    pub fn branch(&self) -> Option<String> {
        self.branch_in(&self.folder)
    }

    fn branch_in(&self, folder: &Path) -> Option<String> {
        let head = fs::read_to_string(folder.join("HEAD")).unwrap_or_default();
        match head.trim_end().strip_prefix("ref: ") {
            None if is_id(head.trim_end()) => None,
            // With a reftable, the file only names a branch that cannot exist.
            Some(name) if name != "refs/heads/.invalid" => Some(name.into()),
            _ => self.git_in(folder, ["symbolic-ref", "--quiet", "HEAD"]).text().ok(),
        }
    }

    /// The id of the commit that a revision names.
    pub fn commit(&self, revision: &str) -> Result<String> {
        let ask = || self.git(["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]).text();
        let missing = || match Config::current(self) {
            Ok(_) => Fault::new(Code::NotFound, "that revision names no commit: git_log shows the commits"),
            Err(refusal) => refusal,
        };
        self.loose_ref(revision).or_else(|| ask().ok().filter(|id| is_id(id))).ok_or_else(missing)
    }

    /// Git lets only a commit into `HEAD` or a branch.
    pub fn loose_ref(&self, name: &str) -> Option<String> {
        let read = |file: &Path| Some(fs::read_to_string(file).ok()?.trim_end().to_owned());
        let branch = |name: &str| {
            let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            let is_branch = name.starts_with("refs/heads/") && !name.ends_with(".lock");
            (is_plain && is_branch).then(|| read(&self.common.join(name)))?
        };
        let text = if name == "HEAD" { read(&self.folder.join(name)) } else { branch(name) }?;
        text.strip_prefix("ref: ").map_or_else(|| Some(text.clone()), branch).filter(|id| is_id(id))
    }

    /// Whether another worktree is on this branch.
    pub fn is_checked_out_elsewhere(&self, branch: &str) -> bool {
        // A bare repository has a `HEAD` too, but no index.
        let main = self.common.join("index").exists();
        let others = self.linked().chain(main.then(|| self.common.clone())).filter(|folder| *folder != self.folder);
        others.filter_map(|folder| self.branch_in(&folder)).any(|head| head.strip_prefix("refs/heads/") == Some(branch))
    }
}
