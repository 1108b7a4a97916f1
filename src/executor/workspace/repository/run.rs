//! One run of git outside the sandbox. Every such run starts here, so none gets a variable or a
//! setting that is not allowed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::allowed::is_allowed_variable;
use super::programs::{SEARCH_PATH, trusted_program};
use crate::call::{Code, Context, Fault, Result};

const OVERRIDES: [&str; 3] = ["core.hooksPath=/dev/null", "gc.auto=0", "maintenance.auto=false"];
const ENVIRONMENT: [(&str, &str); 5] = [
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("LC_ALL", "C"),
];

pub struct Git {
    command: Command,
    /// Why git must not start.
    refusal: Option<Fault>,
    input: Vec<u8>,
    held: Option<File>,
}

impl Git {
    /// Git reads the `config` in `folder`, so the broker must have made that repository itself. For any
    /// other, use [`Repository::git`].
    pub fn new(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut git = Self::start_in(folder);
        for setting in OVERRIDES {
            git.command.args(["-c", setting]);
        }
        git.command.args(arguments);
        // Its working tree holds no tracked file.
        git.env("GIT_DIR", folder).env("GIT_WORK_TREE", folder).without_user_settings()
    }

    /// Asks about one configuration file, with no repository.
    pub fn config_file(file: &Path, arguments: &[&str]) -> Self {
        let mut git = Self::start_in(Path::new("/"));
        git.command.args(["config", "--file"]).arg(file).args(arguments);
        git.env("GIT_DIR", "/dev/null").without_user_settings()
    }

    /// Git finds the repository and all its configuration as it does for the person, so it applies
    /// `safe.directory`. Only for questions that read no object, ref or index.
    pub fn discovering(top: &Path, arguments: &[&str]) -> Self {
        let mut git = Self::start_in(top);
        git.command.args(arguments);
        git.command.envs(std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_CONFIG_")));
        git.env("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(top))
    }

    fn start_in(folder: &Path) -> Self {
        let program = trusted_program("git");
        let refusal = program.is_none().then(|| {
            let message = "git is not in a usual folder: install it, or start the broker with its folder in \
                           GRANTGATE_GIT_PATH";
            Fault::new(Code::GitFailed, message)
        });
        let mut command = Command::new(program.unwrap_or_default());
        for (name, _) in std::env::vars_os() {
            if !is_allowed_variable(&name.to_string_lossy()) {
                command.env_remove(name);
            }
        }
        command.current_dir(folder).envs(ENVIRONMENT).env("PATH", &*SEARCH_PATH);
        Self { command, refusal, input: Vec::new(), held: None }
    }

    fn without_user_settings(self) -> Self {
        self.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Makes it fail without starting.
    pub(super) fn refused(self, why: Fault) -> Self {
        Self { refusal: Some(why), ..self }
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Git keeps this file open in place of its output. A signal to the broker's group does not reach
    /// it, so it gets to remove its own locks.
    pub fn holding(mut self, file: File) -> Self {
        self.command.process_group(0);
        Self { held: Some(file), ..self }
    }

    /// For a caller that watches the process itself.
    pub fn into_command(self) -> Result<Command> {
        self.refusal.map_or(Ok(self.command), Err)
    }

    pub fn bytes(mut self) -> Result<Vec<u8>> {
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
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
