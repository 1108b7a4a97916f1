//! A commit that was made in the sandbox, as the real repository reads it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use super::{Entry, supervise};
use crate::call::{Cancel, Code, Context, Fault, Result};
use crate::executor::sandbox::Sandbox;
use crate::executor::workspace::{Config, Git, Repository};

pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    /// What differs from the first parent.
    pub entries: Vec<Entry>,
}

impl Commit {
    pub fn read(repository: &Repository, id: &str) -> Result<Self> {
        let options = [
            "-r",
            "-z",
            "--raw",
            "--root",
            "--always",
            "--format=%P",
            "--diff-merges=first-parent",
            "--ignore-submodules=none",
        ];
        let listing = repository.git([&["diff-tree"], options.as_slice(), &[id]].concat()).bytes()?;
        let mut fields = listing.split(|byte| *byte == 0);
        let parents =
            String::from_utf8_lossy(fields.next().unwrap_or_default()).split_whitespace().map(String::from).collect();
        let mut entries = Vec::new();
        while let (Some(info), Some(path)) = (fields.next(), fields.next()) {
            entries.push(
                Entry::changed(info, path)
                    .ok_or_else(|| Fault::new(Code::GitFailed, "the commit has an invalid path"))?,
            );
        }
        Ok(Self { id: id.into(), parents, entries })
    }

    /// Gives the commit to keep: a signed twin, if the user's configuration demands one.
    pub fn sign(
        &self,
        repository: &Repository,
        config: &Config,
        limit: Duration,
        sandbox: &Sandbox,
        cancel: &Cancel,
    ) -> Result<String> {
        if !config.is_on("commit.gpgsign") {
            return Ok(self.id.clone());
        }
        let object = repository.git(["cat-file", "commit", &self.id]).bytes()?;
        let message = memchr::memmem::find(&object, b"\n\n").and_then(|end| object.get(end + 2..)).unwrap_or_default();
        let tree = format!("{}^{{tree}}", self.id);
        let parents = self.parents.iter().flat_map(|parent| ["-p", parent]);
        let git = repository.git(["commit-tree", "-S", &tree].into_iter().chain(parents));
        run_signer(git, message, limit, sandbox, cancel).map_err(|fault| {
            let advice = "Ask the person to make their signing key available to the broker";
            Fault::new(
                fault.code,
                format!("commits here must be signed, and signing failed, so none was made. {advice}. {fault}"),
            )
        })
    }
}

/// The signing program may wait for a passphrase that nobody types. It gets files, since an agent
/// that it starts would keep a pipe open.
fn run_signer(git: Git, message: &[u8], limit: Duration, sandbox: &Sandbox, cancel: &Cancel) -> Result<String> {
    let scratch = sandbox.scratch()?;
    let file = |name| scratch.path().join(name);
    let mut git = git.into_command()?;
    let mut start = || {
        fs::write(file("in"), message)?;
        git.stdin(File::open(file("in"))?).stdout(File::create(file("out"))?).stderr(File::create(file("err"))?);
        git.process_group(0).spawn()
    };
    let status = supervise(&mut start().or_fault(Code::GitFailed, "cannot run git")?, "signing", limit, cancel)?;
    let read = |name| fs::read(file(name)).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    if status.success() {
        return read("out").or_fault(Code::Io, "the signed commit");
    }
    Err(Fault::new(Code::GitFailed, format!("git failed: {}", read("err").unwrap_or_default())))
}
