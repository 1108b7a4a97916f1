//! The throw-away repository that a policy test's session works in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::call::{Call, Code, Context, Fault, Json, Result};
use crate::executor::{Git, check_git_name, repository_of};

/// A workspace whose files are all on `origin/main`. The session's work is one commit on top of that.
pub struct Scene {
    pub workspace: PathBuf,
    /// How many calls would have changed files. The tree of the session's work differs with each.
    pub edits: usize,
}

impl Scene {
    pub fn new(workspace: PathBuf, files: &BTreeMap<String, String>) -> Result<Self> {
        fs::create_dir_all(workspace.join(".git")).or_fault(Code::Io, "cannot make a workspace")?;
        for (name, text) in files {
            let is_plain = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
            if !Path::new(name).components().all(is_plain) {
                let message = format!("`files`: {name} must be a relative path, with no `.`, `..` or `.git` in it");
                return Err(Fault::new(Code::InvalidRequest, message));
            }
            let path = workspace.join(name);
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
            written.or_fault(Code::InvalidRequest, format_args!("`files`: cannot write {name}"))?;
        }
        let setup: [&[&str]; 6] = [
            &["init", "--template=", "--initial-branch=main"],
            &["add", "--all", "--force", ":/"],
            &["commit", "--allow-empty", "--message=Start"],
            &["remote", "add", "origin", "https://origin.invalid/repository.git"],
            &["update-ref", "refs/remotes/origin/main", "HEAD"],
            &["symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main"],
        ];
        for arguments in setup {
            git(&workspace.join(".git"), &workspace, arguments).bytes()?;
        }
        Ok(Self { workspace, edits: 0 })
    }

    /// Puts the session's work where a push or a promotion looks for it. `place` is the session's workspace.
    pub fn set_for(&self, call: &Call, place: &Path) -> Result<()> {
        let branch = call.args.select("branch").first().and_then(Json::scalar);
        match (call.tool.as_str(), branch.filter(|branch| check_git_name("branch", branch).is_ok())) {
            ("git_push", Some(branch)) => {
                self.git(&["update-ref", &format!("refs/heads/{branch}"), &self.commit()?]).bytes()?;
                self.git(&["update-ref", &format!("refs/remotes/origin/{branch}"), "origin/main"]).bytes().map(drop)
            }
            ("git_promote", _) if place.is_absolute() && place != self.workspace => {
                git(&repository_of(place)?.folder, place, &["reset", "--hard", &self.commit()?]).bytes().map(drop)
            }
            _ => Ok(()),
        }
    }

    pub fn tree(&self) -> Result<String> {
        let blob = self.git(&["hash-object", "-w", "--stdin"]).input(self.edits.to_string()).text()?;
        let mut entries = self.git(&["ls-tree", "-z", "origin/main"]).bytes()?;
        entries.extend(format!("100644 blob {blob}\tthe-work-of-a-policy-test\0").bytes());
        self.git(&["mktree", "-z"]).input(entries).text()
    }

    fn commit(&self) -> Result<String> {
        self.git(&["commit-tree", "-p", "origin/main", "-m", "Work", &self.tree()?]).text()
    }

    fn git(&self, arguments: &[&str]) -> Git {
        git(&self.workspace.join(".git"), &self.workspace, arguments)
    }
}

/// With none of the user's settings, which could name a filter or demand a signature.
fn git(folder: &Path, top: &Path, arguments: &[&str]) -> Git {
    Git::new(folder, ["-c", "user.name=Test", "-c", "user.email=test@example.com"].iter().chain(arguments))
        .env("GIT_WORK_TREE", top)
}
