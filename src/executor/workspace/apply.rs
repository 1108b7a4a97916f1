//! The only code that changes a workspace's files. A set is applied whole or rolled back, and a
//! file that is not as a step expects is left alone.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use parking_lot::Mutex;
use xattr::FileExt;

use super::{ChangeSet, Node, Step, Workspace, io_fault, shown};
use crate::call::{Code, Digest, Fault, Result};

const MAX_WRITERS: usize = 16;

/// A step's new contents wait under this name, beside the file that they replace. Recovery derives
/// the same name, and removes what a crash left there.
fn staging(step: &Step) -> String {
    format!(".grantgate-{:.24}", Digest::of(step.path().as_os_str().as_encoded_bytes()))
}

fn unstage(step: &Step, folder: &File) {
    let _ = unlinkat(folder, staging(step).as_str(), UnlinkatFlags::NoRemoveDir);
}

pub fn clash(path: &Path) -> Fault {
    Fault::new(Code::Clash, format!("{} was changed by someone else meanwhile, and is kept as it is", shown(path)))
}

impl Step {
    /// Files that arrive do not depend on each other, and neither do files that go.
    fn may_run_beside(&self, other: &Self) -> bool {
        let goes = |step: &Self| match step {
            Self::Replace { before, after, .. } if !before.is_folder() && !after.is_folder() => {
                Some(*after == Node::Absent)
            }
            _ => None,
        };
        goes(self).is_some() && goes(self) == goes(other)
    }
}

impl Workspace {
    /// Applies a set that the journal already holds.
    pub(super) fn apply(&self, set: &ChangeSet) -> Result<()> {
        let mut started = Vec::new();
        for steps in set.steps.chunk_by(Step::may_run_beside) {
            let mut first_fault = None;
            for (step, outcome) in self.run_together(set, steps) {
                started.extend((!outcome.as_ref().is_err_and(|fault| fault.code == Code::Clash)).then_some(step));
                first_fault = first_fault.or(outcome.err());
            }
            if let Some(fault) = first_fault {
                return Err(self.abandon(set, &started, fault));
            }
        }
        self.sync(set).map_err(|fault| self.abandon(set, &started, fault))
    }

    /// Each file waits for the disk, and those that wait together share its flushes. Gives the steps that
    /// were tried: none is begun after a fault.
    fn run_together<'a>(&self, set: &ChangeSet, steps: &'a [Step]) -> Vec<(&'a Step, Result<()>)> {
        let (ahead, tried) = (Mutex::new(steps.iter()), Mutex::new(Vec::new()));
        let work = || {
            for step in std::iter::from_fn(|| ahead.lock().next()) {
                let outcome = self.run(set, step).inspect_err(|_| *ahead.lock() = Default::default());
                tried.lock().push((step, outcome));
            }
        };
        std::thread::scope(|scope| {
            // Without further threads it only takes longer.
            (1..MAX_WRITERS.min(steps.len() / 2))
                .for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        tried.into_inner()
    }

    fn abandon(&self, set: &ChangeSet, started: &[&Step], fault: Fault) -> Fault {
        match self.roll_back(set, started.iter().copied()) {
            Ok(()) => fault,
            Err(second) => {
                Fault::new(Code::OutcomeUnknown, format!("{fault}, and the change could not be rolled back: {second}"))
            }
        }
    }

    /// Takes back those of the `started` steps that took place and still stand.
    pub(super) fn roll_back<'a>(
        &self,
        set: &ChangeSet,
        started: impl DoubleEndedIterator<Item = &'a Step>,
    ) -> Result<()> {
        let mut first_fault = Ok(());
        for step in started.rev() {
            let mut inverse = step.inverse();
            if let Ok((folder, _)) = self.parent(step.path()) {
                unstage(step, &folder);
            }
            // Between a file and a folder there is a moment with neither.
            if let Step::Replace { path, before, after } = &mut inverse
                && before.is_folder() != after.is_folder()
                && self.node(path) == Ok(Node::Absent)
            {
                *before = Node::Absent;
            }
            first_fault = first_fault
                .and(inverse.can_run(self).and_then(|stands| if stands { self.run(set, &inverse) } else { Ok(()) }));
        }
        first_fault.and(self.sync(set))
    }

    fn run(&self, set: &ChangeSet, step: &Step) -> Result<()> {
        let path = step.path();
        if matches!(step, Step::Replace { before, after, .. } if before == after) {
            return Ok(());
        }
        let (folder, name) = self.parent(path).map_err(io_fault(path))?;
        // Staging takes time, so the check comes after it, just before the switch.
        let outcome =
            self.stage(set, step, &folder).map_err(io_fault(path)).and_then(|()| match step.can_run(self)? {
                true => self.switch(step, &folder, name).map_err(io_fault(path)),
                false => Err(clash(path)),
            });
        if outcome.is_err() {
            unstage(step, &folder);
        }
        outcome
    }

    fn stage(&self, set: &ChangeSet, step: &Step, folder: &File) -> io::Result<()> {
        let Step::Replace { path, after, .. } = step else { return Ok(()) };

        match after {
            &Node::File { digest, size, mode } => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let mut file =
                    File::from(openat(folder, staging(step).as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
                if !set.copy(self, digest, size, &mut file)? {
                    return Err(io::Error::other("the journal's copy is damaged"));
                }
                self.keep_owner(&file, path, folder)?;
                self.keep_attributes(&file, path);
                file.set_permissions(Permissions::from_mode(mode))?;
                if let Some(time) = set.times.get(path) {
                    file.set_modified(*time)?;
                }
                file.sync_all()
            }
            Node::Link { target } => Ok(symlinkat(target, folder, staging(step).as_str())?),
            Node::Special => Err(io::Error::other("a special file cannot be made")),
            Node::Absent | Node::Folder { .. } => Ok(()),
        }
    }

    fn switch(&self, step: &Step, folder: &File, name: &OsStr) -> io::Result<()> {
        let (path, before, after) = match step {
            Step::Replace { path, before, after } => (path, before, after),
            Step::Rename { from, .. } => {
                let (source, old_name) = self.parent(from)?;
                return Ok(renameat(&source, old_name, folder, name)?);
            }
        };
        match (before, after) {
            (Node::Absent, _) | (Node::Folder { .. }, Node::Folder { .. }) => {}
            (Node::Folder { .. }, _) => match unlinkat(folder, name, UnlinkatFlags::RemoveDir) {
                // Someone has put a file in it since. The file and its folder stay.
                Err(Errno::ENOTEMPTY) if *after == Node::Absent => {}
                removed => removed?,
            },
            (_, Node::Absent | Node::Folder { .. }) => unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?,
            _ => {}
        }
        match after {
            Node::File { .. } | Node::Link { .. } => Ok(renameat(folder, staging(step).as_str(), folder, name)?),
            &Node::Folder { mode } => {
                if !before.is_folder() {
                    mkdirat(folder, name, Mode::from_bits_truncate(mode))?;
                }
                let made = self.open_with(path, OFlag::O_DIRECTORY)?;
                if !before.is_folder() {
                    self.keep_owner(&made, path.parent().unwrap_or(path), folder)?;
                }
                // A folder that a group shares passes its setgid bit down.
                let inherited = if before.is_folder() { 0 } else { made.metadata()?.mode() & 0o2000 };
                made.set_permissions(Permissions::from_mode(mode | inherited))
            }
            Node::Absent | Node::Special => Ok(()),
        }
    }

    /// A new file takes the owner of the one that it replaces. Root's takes its folder's.
    fn keep_owner(&self, new: &File, like: &Path, folder: &File) -> io::Result<()> {
        let owner = match self.metadata(like)? {
            Some(old) if !old.is_dir() => old,
            _ if nix::unistd::geteuid().is_root() => folder.metadata()?,
            _ => return Ok(()),
        };
        // Only root may give a file away. Anyone else keeps it, as an editor would.
        let _ = fchown(new, Some(owner.uid()), Some(owner.gid()));
        Ok(())
    }

    /// Carries over access control lists and users' attributes, where the file system has them.
    fn keep_attributes(&self, new: &File, path: &Path) {
        let Ok(old) = self.open_file(path) else { return };
        let is_kept = |name: &std::ffi::OsString| {
            name.as_encoded_bytes().starts_with(b"user.") || name == "system.posix_acl_access"
        };
        for name in old.list_xattr().into_iter().flatten().filter(is_kept) {
            if let Ok(Some(value)) = old.get_xattr(&name) {
                let _ = new.set_xattr(&name, &value);
            }
        }
    }

    /// Makes the new names durable.
    fn sync(&self, set: &ChangeSet) -> Result<()> {
        let sources = set
            .steps
            .iter()
            .filter_map(|step| if let Step::Rename { from, .. } = step { Some(from.as_path()) } else { None });
        let folders: BTreeSet<_> = set.steps.iter().map(Step::path).chain(sources).filter_map(Path::parent).collect();
        for path in folders {
            // A folder that cannot be opened is one that the set removed.
            if let Ok(folder) = self.open_with(path, OFlag::O_DIRECTORY) {
                folder.sync_all().map_err(io_fault(path))?;
            }
        }
        Ok(())
    }
}
