//! Repositories, and the `git` program outside the sandbox.
//!
//! Outside, git is only asked things that run none of a repository's own code: no hook, no filter and
//! no file system monitor. All else runs in the sandbox, on a [`Shadow`].

mod commit;
mod config;
mod draft;
mod entry;
mod history;
mod intent;
mod landing;
mod recovery;
mod refs;
mod shadow;
mod watch;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

pub use commit::Commit;
pub use config::{Config, without_user};
pub use draft::{Claim, Draft};
pub use entry::Entry;
pub use history::{PLACEHOLDER, touches_in};
pub use intent::Intents;
pub use landing::{Landing, Merge, Position, Switch};
pub use shadow::{Shadow, Shadows};
pub use watch::supervise;

use crate::call::{Code, Context, Fault, Result};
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

    pub fn git(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        Git::new(&self.folder, arguments)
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
            let named = self.git(["config", "--local", "core.worktree"]).text();
            named.ok().map(|top| self.common.join(top))
        };
        let linked = self.linked().filter_map(|folder| {
            Some(folder.join(fs::read_to_string(folder.join("gitdir")).ok()?.trim_end()).parent()?.to_owned())
        });
        linked.chain(main).map(|top| top.canonicalize().unwrap_or(top)).chain([self.top.clone()]).collect()
    }
}

/// One run of git outside the sandbox.
pub struct Git {
    command: Command,
    input: Vec<u8>,
    held: Option<fs::File>,
}

impl Git {
    pub fn new(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut command = Command::new("git");
        command
            .args([
                "-c",
                "core.fsmonitor=false",
                "-c",
                "core.hooksPath=/dev/null",
                "-c",
                "gc.auto=0",
                "-c",
                "maintenance.auto=false",
            ])
            .args(arguments);
        for name in ["GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"] {
            command.env_remove(name);
        }
        // Its working tree holds no tracked file, so no filter has anything to run on.
        command.current_dir(folder).env("GIT_DIR", folder).env("GIT_WORK_TREE", folder);
        command.envs([
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("LC_ALL", "C"),
        ]);
        Self { command, input: Vec::new(), held: None }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Git keeps this file open in place of its output. A signal to the broker's group does not reach
    /// it, so it gets to remove its own locks.
    fn holding(mut self, file: fs::File) -> Self {
        self.command.process_group(0);
        Self { held: Some(file), ..self }
    }

    /// For a caller that watches the process itself.
    pub fn into_command(self) -> Command {
        self.command
    }

    pub fn bytes(mut self) -> Result<Vec<u8>> {
        let stdin = if self.input.is_empty() { Stdio::null() } else { Stdio::piped() };
        let mut child = self
            .command
            .stdin(stdin)
            .stdout(self.held.take().map_or_else(Stdio::piped, Stdio::from))
            .stderr(Stdio::piped())
            .spawn()
            .or_fault(Code::GitFailed, "cannot run git")?;
        let output = std::thread::scope(|scope| {
            // Git answers while it reads, so the two must go on together.
            if let Some(mut stdin) = child.stdin.take() {
                let input = &self.input;
                std::thread::Builder::new().spawn_scoped(scope, move || drop(stdin.write_all(input)))?;
            }
            child.wait_with_output()
        });
        match output.or_fault(Code::GitFailed, "cannot run git")? {
            output if output.status.success() => Ok(output.stdout),
            output => Err(Fault::new(
                Code::GitFailed,
                format!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim()),
            )),
        }
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end().into())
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
