//! Keeps a repository's configuration away from git outside the sandbox.
//!
//! Git has no switch that makes it skip a repository's `config`, but it looks for that file in
//! `GIT_COMMON_DIR`. So git gets a private common folder: links to the repository's data, no hooks,
//! and configuration files that hold only the allowed settings.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::Mutex;

use super::Repository;
use super::config::Config;
use super::run::Git;
use super::stamps::Stamps;
use crate::call::{Code, Context, Digest, Fault, Result};
use crate::executor::workspace::scratch::Scratch;

/// What git finds in the private folder as it is in the real one. A link may dangle until git makes its target.
const LINKED: &[&str] = &[
    "HEAD",
    "branches",
    "index",
    "info",
    "logs",
    "objects",
    "packed-refs",
    "refs",
    "reftable",
    "remotes",
    "shallow",
    "worktrees",
];

/// A [`Repository`] is only its paths, so it finds the executor's isolation here.
static CURRENT: Mutex<Weak<Isolation>> = Mutex::new(Weak::new());

/// Holds the private folders. No repository can be used without one.
pub struct Isolation {
    scratch: Scratch,
    /// By the top of each working tree.
    latest: Mutex<HashMap<PathBuf, Arc<Isolated>>>,
}

/// One repository, with its configuration as it was last read.
struct Isolated {
    pub config: Arc<Config>,
    repository: Repository,
    private: PathBuf,
    /// Absent if the configuration changed while it was read.
    sources: Option<Stamps>,
    owners: [Option<u32>; 3],
}

impl Isolation {
    /// Serves every repository until it is dropped.
    pub fn start(scratch: Scratch) -> Arc<Self> {
        let isolation = Arc::new(Self { scratch, latest: Mutex::default() });
        *CURRENT.lock() = Arc::downgrade(&isolation);
        isolation
    }

    fn current() -> Result<Arc<Self>> {
        CURRENT.lock().upgrade().ok_or_else(|| Fault::new(Code::GitFailed, "cannot run git: the broker is stopping"))
    }

    /// A folder is named by what it holds and is never rewritten, since a git may be running on it.
    fn private_folder(&self, common: &Path, config: &Config) -> io::Result<PathBuf> {
        let (global, local) = config.allowed();
        let name = Digest::of([common.as_os_str().as_encoded_bytes(), &global, &local].join(&0));
        let folder = self.scratch.path().join(name.to_string());
        if folder.exists() {
            return Ok(folder);
        }
        let staged = tempfile::tempdir_in(self.scratch.path())?;
        fs::write(staged.path().join("global"), global)?;
        fs::write(staged.path().join("config"), local)?;
        for name in LINKED {
            symlink(common.join(name), staged.path().join(name))?;
        }
        match fs::rename(staged.path(), &folder) {
            // Another thread may have been faster.
            Err(error) if !folder.exists() => Err(error),
            _ => Ok(folder),
        }
    }
}

impl Isolated {
    /// Reads the configuration only if one of its files has changed.
    pub fn of(repository: &Repository) -> Result<Arc<Self>> {
        let latest = Isolation::current()?.latest.lock().get(&repository.top).cloned();
        match latest {
            Some(latest) if latest.is_current(repository) => Ok(latest),
            _ => Self::read(repository),
        }
    }

    pub fn read(repository: &Repository) -> Result<Arc<Self>> {
        let isolation = Isolation::current()?;
        let started = SystemTime::now();
        let owners = owners(repository);
        let config = Config::list(repository).inspect_err(|_| drop(isolation.latest.lock().remove(&repository.top)))?;
        let sources = Stamps::after_reading(config.files(repository), started);
        let private =
            isolation.private_folder(&repository.common, &config).or_fault(Code::Io, "cannot write git's settings")?;
        let isolated =
            Arc::new(Self { config: config.into(), repository: repository.clone(), private, sources, owners });
        isolation.latest.lock().insert(repository.top.clone(), isolated.clone());
        Ok(isolated)
    }

    fn is_current(&self, repository: &Repository) -> bool {
        self.repository == *repository
            && self.owners == owners(repository)
            && self.sources.as_ref().is_some_and(Stamps::hold)
    }

    fn apply_to(&self, git: Git) -> Git {
        git.env("GIT_COMMON_DIR", &self.private)
            .env("GIT_CONFIG_GLOBAL", self.private.join("global"))
            .env("GIT_OBJECT_DIRECTORY", self.repository.common.join("objects"))
    }
}

impl Repository {
    pub fn git(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        self.git_in(&self.folder, arguments)
    }

    /// With the `HEAD` and the index of another folder: a linked worktree's, or a shadow.
    pub fn git_in(&self, folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        let git = Git::new(folder, arguments);
        match Isolated::of(self) {
            Ok(isolated) => isolated.apply_to(git),
            Err(fault) => git.refused(fault),
        }
    }
}

impl Config {
    /// Asks git afresh. Fails for a repository that git refuses, or that the broker could damage.
    pub fn read(repository: &Repository) -> Result<Self> {
        Ok(Self::clone(&Isolated::read(repository)?.config))
    }

    /// The same, but git is asked only if a configuration file has changed.
    pub fn current(repository: &Repository) -> Result<Arc<Self>> {
        Ok(Isolated::of(repository)?.config.clone())
    }

    /// What the person's own git goes by. It may work in a repository that the broker refuses.
    pub fn of_person(repository: &Repository) -> Arc<Self> {
        Self::current(repository).unwrap_or_else(|_| Arc::new(Self::of_file(repository)))
    }
}

/// `safe.directory` goes by who owns these.
fn owners(repository: &Repository) -> [Option<u32>; 3] {
    let paths = [&repository.top, &repository.top.join(".git"), &repository.folder];
    paths.map(|path| path.symlink_metadata().ok().map(|entry| entry.uid()))
}
