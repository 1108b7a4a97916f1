//! Backups. One is a home of its own, without what can be rebuilt and without calls that are still open,
//! since those may have run by the time that it is restored.

use std::fs;
use std::path::Path;

use super::{AuditReport, Ledger, Queue, Reader, Shelf, Store, verify_home};
use crate::call::{Code, Context, Fault, Result};
use crate::home::{Home, Key, private_folder, write_durably_with};

/// The folder that holds a backup. Its name is R4, in case it comes to lie in a workspace.
const INNER: &str = "grantgate-backup";
const FOLDERS: [&str; 2] = ["journal", "words"];

/// Works while the broker runs.
pub fn back_up(home: &Home, to: &Path) -> Result<AuditReport> {
    require_room(home, to)?;
    copy_home(home, &to.join(INNER), |_| Ok(()))
}

fn require_room(home: &Home, to: &Path) -> Result<()> {
    let place = to.display();
    if fs::read_dir(to)
        .is_ok_and(|mut entries| entries.any(|entry| entry.is_ok_and(|entry| entry.file_name() != "lock")))
    {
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
    let is_settled = |name: &str| {
        name.parse().map_or(!name.starts_with('.'), |id| id <= last && open.iter().all(|open| open.id != id))
    };
    for folder in FOLDERS.iter().filter(|folder| home.path().join(folder).exists()) {
        copy(&home.path().join(folder), &backup.path().join(folder), &is_settled)?;
    }
    drop(snapshot);
    amend(&backup)?;
    // Nothing verifies without this key, so a backup that was cut short cannot be restored.
    copy(home.path(), backup.path(), &is_audit_key)?;
    verify_home(&backup, None)
}

/// Fills an empty home. It starts on hold, since it knows nothing of what happened after the backup.
pub fn restore(backup: &Path, home: &Home) -> Result<AuditReport> {
    let backup = Home::at(if backup.join(INNER).exists() { backup.join(INNER) } else { backup.into() });
    if backup.key_file(Key::Audit).try_exists().is_ok_and(|exists| !exists) {
        let why = format!("{} is not a finished backup: it has no audit.key", backup.path().display());
        return Err(Fault::new(Code::NotFound, why));
    }
    verify_home(&backup, None)?;
    require_room(&backup, home.path())?;
    let report = copy_home(&backup, home.path(), |copy| {
        let mut queue = Queue::default();
        queue.put(Shelf::Setting, "hold", &"restored from a backup: check the mandates and end the old sessions");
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
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            // The journal drops its oldest files meanwhile.
            match name.to_str().is_some_and(is_wanted).then(|| fs::File::open(from.join(&name))) {
                Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => return Err(error),
                Some(Ok(mut file)) => drop(write_durably_with(&to.join(&name), |copy| std::io::copy(&mut file, copy))?),
                _ => {}
            }
        }
        Ok(())
    };
    copy_all().or_fault(Code::Io, format_args!("cannot copy {}", from.display()))
}
