//! Backups. One is a home of its own, without what can be rebuilt and without calls that are still open,
//! since those may have run by the time that it is restored.
//!
//! An encrypted backup is put together, and taken apart, inside the home. No plain copy lies anywhere
//! else at any moment.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::encryption::{DecryptionKey, Encrypted, EncryptionKey, encrypt};
use super::{AuditReport, Ledger, Queue, Reader, Store, Table, verify_home};
use crate::call::{Code, Context, Fault, Result};
use crate::home::{Home, Key, private_folder, write_durably_with};

/// The folder that holds a backup. Its name is R4, in case it comes to lie in a workspace.
const INNER: &str = "grantgate-backup";
/// The one file in that folder, unless the backup is plain.
const ENCRYPTED: &str = "home.tar.age";
/// The folder in the home that holds the plain copy meanwhile.
const STAGING: &str = "backup-staging";
const FOLDERS: [&str; 3] = ["journal", "words", "servers"];

/// Works while the broker runs. With no key, the backup is plain.
pub fn back_up(home: &Home, to: &Path, key: Option<EncryptionKey>) -> Result<AuditReport> {
    require_room(home, to)?;
    let inner = to.join(INNER);
    let Some(key) = key else { return copy_home(home, &inner, |_| Ok(())) };
    Reader::open(home)?;
    with_staging(home, |staging| {
        let report = copy_home(home, staging.path(), |_| Ok(()))?;
        private_folder(&inner).or_fault(Code::Io, inner.display())?;
        encrypt(staging.path(), key, &inner.join(ENCRYPTED)).inspect_err(|_| drop(fs::remove_dir(&inner)))?;
        Ok(report)
    })
}

/// Lends an empty folder in the home to one process at a time.
fn with_staging<T>(home: &Home, work: impl FnOnce(&Home) -> Result<T>) -> Result<T> {
    let lock = File::open(home.path()).or_fault(Code::Io, home.path().display())?;
    lock.lock().or_fault(Code::Io, home.path().display())?;
    // A process that was killed has left its copy.
    let _ = fs::remove_dir_all(home.path().join(STAGING));
    let staging = Home::at(home.folder(STAGING)?);
    let done = work(&staging);
    let _ = fs::remove_dir_all(staging.path());
    done
}

fn require_room(home: &Home, to: &Path) -> Result<()> {
    let place = to.display();
    let mut entries = fs::read_dir(to).into_iter().flatten().flatten();
    if entries.any(|entry| entry.file_name() != "lock" && entry.file_name() != STAGING) {
        return Err(Fault::new(Code::AlreadyExists, format!("{place} is not empty")));
    }
    let nearest = std::path::absolute(to).or_fault(Code::Io, &place)?.ancestors().find_map(|up| up.canonicalize().ok());
    if nearest.zip(home.path().canonicalize().ok()).is_some_and(|(nearest, home)| nearest.starts_with(home)) {
        let why = format!("{place} is inside {}: choose a folder elsewhere", home.path().display());
        return Err(Fault::new(Code::InvalidRequest, why));
    }
    Ok(())
}

/// `amend` gets the copy before that can be used.
fn copy_home(home: &Home, to: &Path, amend: impl Fn(&Home) -> Result<()>) -> Result<AuditReport> {
    let (reader, (backup, _claim)) = (Reader::open(home)?, Home::at(to).claim()?);
    // The checkpoints go first, so that the database has all that they sign.
    let is_kept = |name: &str| name.starts_with("checkpoints") && name.ends_with(".jsonl") || name == "secrets.json";
    copy(home.path(), backup.path(), &is_kept)?;
    let is_audit_key = |name: &str| home.key_file(Key::Audit).ends_with(name);
    copy(home.path(), backup.path(), &|name| {
        !is_audit_key(name) && Key::ALL.iter().any(|key| home.key_file(*key).ends_with(name))
    })?;
    reader.copy_to(&backup.ledger())?;
    let snapshot = Reader::open(&backup)?;
    let (last, open) = (snapshot.last_id()?, snapshot.open_proposals()?);
    // Beside an entry `p12` lie its `p12.files` and the like.
    let is_settled = |name: &str| {
        let id = name.split('.').next().and_then(|id| id.parse().ok());
        id.is_some_and(|id| id <= last && open.iter().all(|open| open.id != id))
    };
    for folder in FOLDERS.into_iter().filter(|folder| home.path().join(folder).exists()) {
        let is_wanted = |name: &str| if folder == "journal" { is_settled(name) } else { !name.starts_with('.') };
        copy(&home.path().join(folder), &backup.path().join(folder), &is_wanted)?;
    }
    drop(snapshot);
    amend(&backup)?;
    // Nothing verifies without this key, so a backup that was cut short cannot be restored.
    copy(home.path(), backup.path(), &is_audit_key)?;
    verify_home(&backup, None)
}

/// Fills an empty home. It starts on hold, since it knows nothing of what happened after the backup.
/// `ask_key` is called only for a backup that is encrypted.
pub fn restore(
    backup: &Path,
    home: &Home,
    ask_key: impl FnOnce(&Encrypted) -> Result<DecryptionKey>,
) -> Result<AuditReport> {
    let backup = if backup.join(INNER).exists() { backup.join(INNER) } else { backup.into() };
    let file = if backup.is_file() { backup.clone() } else { backup.join(ENCRYPTED) };
    if !file.exists() {
        return restore_plain(&Home::at(backup), home);
    }
    require_room(&Home::at(backup), home.path())?;
    let encrypted = Encrypted::open(&file)?;
    let key = ask_key(&encrypted)?;
    let unlocked = encrypted.unlock(key)?;
    let is_new = !home.path().exists();
    private_folder(home.path()).or_fault(Code::Io, home.path().display())?;
    let restored = with_staging(home, |staging| {
        unlocked.unpack(staging.path())?;
        restore_plain(staging, home)
    });
    if restored.is_err() && is_new {
        let _ = fs::remove_dir(home.path());
    }
    restored
}

fn restore_plain(backup: &Home, home: &Home) -> Result<AuditReport> {
    if backup.key_file(Key::Audit).try_exists().is_ok_and(|exists| !exists) {
        let why = format!("{} is not a finished backup: it has no audit.key", backup.path().display());
        return Err(Fault::new(Code::NotFound, why));
    }
    verify_home(backup, None)?;
    require_room(backup, home.path())?;
    let report = copy_home(backup, home.path(), |copy| {
        let mut queue = Queue::default();
        queue.put(Table::Setting, "hold", &"restored from a backup: check the mandates and end the old sessions");
        Store::open(&copy.ledger())?.write(&queue.batch)
    })?;
    let (home, _claim) = home.claim()?;
    let ledger = Ledger::open(&home)?;
    ledger.write().event(None, "restored", format!("from a backup at {}", report.head));
    ledger.checkpoint().map(|_| report)
}

fn copy(from: &Path, to: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let copy_all = || {
        private_folder(to)?;
        let mut has_folders = false;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            if !entry.file_name().to_str().is_some_and(is_wanted) {
                continue;
            }
            let target = to.join(entry.file_name());
            if entry.path().is_dir() {
                has_folders = true;
                unless_pruned(copy_files(&entry.path(), &target))?;
            } else if let Some(mut file) = unless_pruned(File::open(entry.path()))? {
                write_durably_with(&target, |copy| io::copy(&mut file, copy))?;
            }
        }
        // One sync serves them all, since a build can replace thousands of files.
        if has_folders {
            nix::unistd::syncfs(File::open(to)?)?;
        }
        io::Result::Ok(())
    };
    copy_all().or_fault(Code::Io, format_args!("cannot copy {}", from.display()))
}

/// The whole files of one journal entry. The copies are private, and not synced.
fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    let entries = fs::read_dir(from)?;
    private_folder(to)?;
    for entry in entries {
        let entry = entry?;
        if let Some(mut file) = unless_pruned(File::open(entry.path()))? {
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(to.join(entry.file_name()))?;
            io::copy(&mut file, &mut copy)?;
        }
    }
    Ok(())
}

/// The broker drops its oldest files while a backup is made.
fn unless_pruned<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
