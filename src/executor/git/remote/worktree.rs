//! The linked worktree of a worktree session. It is made and removed outside the sandbox, so no
//! filter runs: its files are as git stores them.

use std::path::{Path, PathBuf};

use super::commit_at;
use crate::call::{Code, Context, Fault, Result, random};
use crate::executor::workspace::{Config, Git, Repository, joined, remove_tree};
use crate::policy::Policy;

pub struct Worktree {
    /// Holds the working tree, which has the name of the original's.
    folder: PathBuf,
}

impl Worktree {
    /// Makes one in `worktrees` from the checkout's last commit, and gives the folder in it that
    /// stands for the checkout.
    pub fn create(worktrees: &Path, checkout: &Path) -> Result<PathBuf> {
        let unfit = |why: &str| {
            Fault::new(Code::InvalidWorkspace, format!("{} cannot have a worktree: {why}", checkout.display()))
        };
        let original = Repository::around(checkout).ok_or_else(|| unfit("it is not in a git repository"))?;
        if worktrees.starts_with(checkout) {
            return Err(unfit("it holds the broker's home"));
        }
        Config::current(&original).map_err(|refusal| unfit(&refusal.message))?;
        let head = commit_at(&original, "HEAD").ok_or_else(|| unfit("it has no commit yet"))?;
        let worktree = Self { folder: worktrees.join(hex::encode(random::<4>()?)) };
        let top = worktree.folder.join(original.top.file_name().unwrap_or("top".as_ref()));
        let workspace = joined(&top, checkout.strip_prefix(&original.top).unwrap_or(Path::new("")));
        let fill = || {
            let add = [
                "worktree",
                "add",
                "--quiet",
                "--no-checkout",
                "-b",
                &worktree.branch(),
                &top.to_string_lossy(),
                &head,
            ];
            // Git reaches this folder through a link, so it cannot make it.
            let linked = original.common.join("worktrees");
            std::fs::create_dir_all(&linked).or_fault(Code::Io, linked.display())?;
            original.git(add).bytes()?;
            let repository = worktree.repository().ok_or_else(|| unfit("git did not make it"))?;
            complete(&repository, &original).or_fault(Code::Io, top.display())?;
            on_files(&repository, &["read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD"]).bytes()?;
            // The checkout may be a folder with no tracked file, or one that a commit has as a link.
            let is_link = |folder: &Path| folder.starts_with(&top) && folder.is_symlink();
            if workspace.ancestors().any(is_link) {
                return Err(unfit("its last commit has a link in its place"));
            }
            std::fs::create_dir_all(&workspace).or_fault(Code::Io, workspace.display())
        };
        fill().inspect_err(|_| drop(worktree.remove(checkout, true)))?;
        Ok(workspace)
    }

    /// The one that a session's workspace lies in.
    pub fn around(worktrees: &Path, workspace: &Path) -> Option<Self> {
        let folder = workspace.ancestors().find(|folder| folder.parent() == Some(worktrees) && folder.exists())?;
        Some(Self { folder: folder.into() })
    }

    fn branch(&self) -> String {
        format!("grantgate/{}", self.folder.file_name().unwrap_or_default().display())
    }

    fn repository(&self) -> Option<Repository> {
        Repository::at(&std::fs::read_dir(&self.folder).ok()?.next()?.ok()?.path())
    }

    /// Whether a worktree has changes or new files that no commit holds.
    pub fn has_uncommitted_work(repository: &Repository) -> Result<bool> {
        let status = [
            "status",
            "--porcelain",
            "--untracked-files=normal",
            "--ignore-submodules=all",
            "--",
            ".",
            ":!*__pycache__/*",
        ];
        Ok(!on_files(repository, &status).bytes()?.is_empty())
    }

    /// Whether removing it loses nothing: the checkout has its commits, and it has no other file, not even
    /// an ignored one, but for installed dependencies and marked caches.
    pub fn holds_no_work(&self, checkout: &Path, policy: &Policy) -> Result<bool> {
        let Some((repository, original)) = self.repository().zip(Repository::around(checkout)) else {
            return Ok(false);
        };
        let Some(head) = commit_at(&repository, "HEAD") else { return Ok(false) };
        if original.git(["merge-base", "--is-ancestor", &head, "HEAD"]).bytes().is_err() {
            return Ok(false);
        }
        // Git does not look into a submodule's folder.
        if repository.top.join(".gitmodules").exists() {
            return Ok(false);
        }
        let status = ["status", "--porcelain", "-z", "--untracked-files=normal", "--ignored=matching"];
        let is_disposable = |folder: &Path| {
            let has = |marker: &&str| repository.top.join(folder).join(marker).is_file();
            ["node_modules", "__pycache__"].iter().any(|name| folder.ends_with(name))
                || (policy.has_build_name(folder) && ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(has))
        };
        let entries = on_files(&repository, &status).text()?;
        let mut paths = entries.split_terminator('\0').map(|entry| Path::new(entry.get(3..).unwrap_or_default()));
        Ok(paths.all(|path| path.ancestors().any(is_disposable)))
    }

    /// Its branch goes too, unless it has commits that the checkout lacks.
    pub fn remove(&self, checkout: &Path, force: bool) -> Result<()> {
        if let Some(repository) = self.repository() {
            if !force && Self::has_uncommitted_work(&repository)? {
                let message =
                    "the worktree has uncommitted work: see it with `grantgate diff`, or drop it with --force";
                return Err(Fault::new(Code::Clash, message));
            }
            if repository.folder.parent() == Some(&repository.common.join("worktrees")) {
                remove_tree(&repository.folder).or_fault(Code::Io, repository.folder.display())?;
            }
        }
        if let Some(original) = Repository::around(checkout) {
            let _ = original.git(["branch", "--delete", &self.branch()]).bytes();
        }
        remove_tree(&self.folder).or_fault(Code::Io, self.folder.display())
    }
}

/// Does the steps of `git worktree add` that git gets wrong in a private common folder: it names that
/// folder in `.git`, and does not see the original worktree's own settings.
fn complete(new: &Repository, original: &Repository) -> std::io::Result<()> {
    std::fs::write(new.top.join(".git"), [b"gitdir: ", new.folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?;
    let (theirs, ours) = (original.folder.join("config.worktree"), new.folder.join("config.worktree"));
    if theirs.exists() {
        std::fs::copy(theirs, &ours)?;
        for key in ["core.bare", "core.worktree"] {
            // This fails if the key is not set.
            let _ = Git::config_file(&ours, &["--unset-all", key]).bytes();
        }
    }
    Ok(())
}

fn on_files(repository: &Repository, arguments: &[&str]) -> Git {
    repository.git(arguments).env("GIT_WORK_TREE", &repository.top)
}
