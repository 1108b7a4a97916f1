//! The record of a landing, which is on disk before the repository changes, and the lock that names it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Git, Landing, Repository};
use crate::call::{Code, Context, Digest, Fault, Json, ProposalId, Result};
use crate::executor::workspace::changed_at;
use crate::home::write_durably;

/// Follows the record once the branch and the files have changed. From then on there is no way back.
const DECIDED: &[u8] = b"\n";
/// How long a start waits for a git that the last broker left running.
const PATIENCE: Duration = Duration::from_secs(10);

/// One record for each proposal that lands. It stays until that has an outcome.
pub struct Intents(pub PathBuf);

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub repository: Repository,
    pub landing: Landing,
    /// The branch that `HEAD` was on.
    pub left: Option<String>,
    index_changed: Option<SystemTime>,
}

pub(super) struct Intent {
    pub record: Record,
    path: PathBuf,
    /// The record's file, locked. Each git that writes inherits it, since git outlives a killed broker.
    running: File,
}

impl Intents {
    fn file(&self, id: ProposalId) -> PathBuf {
        self.0.join(id.to_string())
    }

    pub(super) fn begin(&self, id: ProposalId, repository: &Repository, landing: Landing) -> Result<Intent> {
        let (left, index_changed) = (repository.branch(), index_changed(repository));
        let (path, record) = (self.file(id), Record { repository: repository.clone(), landing, left, index_changed });
        write_durably(&path, Json::of(&record).text().as_bytes())?;
        Ok(Intent { running: hold(&path)?, record, path })
    }

    /// A proposal's landing, if it began one, and whether that was decided.
    pub(super) fn resume(&self, id: ProposalId) -> Result<Option<(Intent, bool)>> {
        let path = self.file(id);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.or_fault(Code::Io, path.display())?,
        };
        let record = serde_json::from_slice(&bytes).or_fault(Code::Io, path.display())?;
        Ok(Some((Intent { running: hold(&path)?, record, path }, bytes.ends_with(DECIDED))))
    }

    pub fn prune(&self, is_open: impl Fn(ProposalId) -> bool) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(|id| !is_open(id)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn hold(path: &Path) -> Result<File> {
    let (file, started) = (File::open(path).or_fault(Code::Io, path.display())?, Instant::now());
    while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        if started.elapsed() > PATIENCE {
            return Err(Fault::new(Code::TimedOut, "a git that the broker had started is still running"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}

fn index_changed(repository: &Repository) -> Option<SystemTime> {
    repository.folder.join("index").metadata().ok().map(|index| changed_at(&index))
}

impl Intent {
    pub fn decide(&self) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(DECIDED).and_then(|()| file.sync_data())
    }

    /// A run of git that changes the repository, and prints nothing.
    pub fn git(&self, arguments: &[&str]) -> Result<Git> {
        Ok(self
            .record
            .repository
            .git(arguments)
            .holding(self.running.try_clone().or_fault(Code::Io, "cannot run git")?))
    }

    pub fn is_index_untouched(&self) -> bool {
        index_changed(&self.record.repository) == self.record.index_changed
    }

    /// Where the index waits until the landing is decided.
    pub fn next_index(&self) -> PathBuf {
        self.record.repository.folder.join(format!("index.grantgate-{:.16}", Digest::of(self.name())))
    }

    fn name(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }

    fn lock_file(&self) -> PathBuf {
        self.record.repository.folder.join("index.lock")
    }

    /// Takes git's lock on the index. As a link to the record, it says whose it is from its first moment.
    pub fn lock(&self) -> io::Result<()> {
        // Some file systems have no links.
        std::os::unix::fs::symlink(&self.path, self.lock_file())
            .or_else(|_| File::create_new(self.lock_file())?.write_all(self.name()))
    }

    pub fn has_lock(&self) -> bool {
        let lock = self.lock_file();
        fs::read_link(&lock)
            .map_or_else(|_| fs::read(&lock).is_ok_and(|text| text == self.name()), |to| to == self.path)
    }
}

/// Removes what is ours from the repository, however the landing ends.
impl Drop for Intent {
    fn drop(&mut self) {
        let next = self.next_index();
        for file in
            [next.with_added_extension("lock"), next].into_iter().chain(self.has_lock().then(|| self.lock_file()))
        {
            let _ = fs::remove_file(file);
        }
    }
}
