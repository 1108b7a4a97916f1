//! The only code that changes a workspace's files. All that is new is staged first, and then each path is
//! switched by a rename. A file that is not as its step expects, or that is being written, is left alone.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use parking_lot::Mutex;

use super::database::{has_writer, pending_log};
use super::staging::{Place, Side, Staging, keep_owner};
use super::transaction::clash;
use super::{Node, Step, Transaction};
use crate::call::{Code, Fault, Result};
use crate::executor::workspace::{Writer, io_fault, remove_tree, shown};

/// Each file waits for the disk, and those that wait together share its flushes.
const MAX_WRITERS: usize = 16;

/// The files of one transaction, on their way into a workspace or out of it again.
pub(super) struct Files<'a> {
    workspace: &'a Writer<'a>,
    transaction: &'a Transaction,
    staging: Staging<'a>,
}

impl<'a> Files<'a> {
    pub fn new(workspace: &'a Writer<'a>, transaction: &'a Transaction) -> Self {
        Self { workspace, transaction, staging: Staging::new(workspace, transaction) }
    }

    /// Does all that takes time or space, and changes nothing. What was built is not synced, as it is
    /// not when a compiler writes it.
    pub fn stage(&self, syncs: bool) -> Result<()> {
        for path in &self.transaction.installs {
            self.staging.stage_install(path).map_err(io_fault(path))?;
        }
        in_parallel(&self.transaction.steps, |step| {
            let Step::Replace { path, after, .. } = step else { return Ok(()) };
            match self.staging.stage(path, after).map_err(io_fault(path))? {
                Some(file) if syncs && !self.transaction.is_built(path) => file.sync_all().map_err(io_fault(path)),
                _ => Ok(()),
            }
        })
    }

    /// Switches every path. `begun` counts the steps that may have taken place.
    pub fn switch(&self, begun: &mut usize) -> Result<()> {
        for path in &self.transaction.discards {
            let discard = || Place::of(self.workspace, path)?.move_to(&self.staging.vacant(path, Side::Old)?);
            match discard() {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(io_fault(path)(error)),
                _ => {}
            }
        }
        for step in &self.transaction.steps {
            // Staging takes time, so the check comes just before the switch.
            let is_settled = step.is_settled(self.workspace);
            if !is_settled {
                self.check(step)?;
            }
            *begun += 1;
            if !is_settled {
                self.switch_one(step).map_err(io_fault(step.path()))?;
            }
        }
        for path in &self.transaction.installs {
            // If someone else has installed it meanwhile, or removed its folder, theirs stands.
            if let Ok(place) = Place::of(self.workspace, path)
                && !place.exists()
            {
                self.staged(path).and_then(|staged| staged.move_to(&place)).map_err(io_fault(path))?;
            }
        }
        for path in &self.transaction.touched {
            let time = self.transaction.times.get(path).copied().unwrap_or_else(std::time::SystemTime::now);
            // Only a file's owner may set its time.
            let _ = self.workspace.open_file(path).and_then(|file| file.set_modified(time));
        }
        Ok(())
    }

    fn check(&self, step: &Step) -> Result<()> {
        if !step.can_run(self.workspace)? {
            return Err(clash(step.source()));
        }
        if matches!(step, Step::Replace { before: Node::File { .. }, .. }) && has_writer(self.workspace, step.path()) {
            let path = shown(step.path());
            let message =
                format!("another process has {path} open for writing, so it is kept as it is: stop that process first");
            return Err(Fault::new(Code::Clash, message));
        }
        if let Step::Replace { path, before: Node::File { digest: old, .. }, after: Node::File { digest, .. } } = step
            && old != digest
            && let Some(log) = pending_log(self.workspace, path)
            && !self.transaction.steps.iter().any(|other| other.path() == log)
        {
            let (path, log) = (shown(path), shown(&log));
            let message = format!(
                "{log} holds later changes to {path}, so that is kept as it is: another version would be damaged by them"
            );
            return Err(Fault::new(Code::Clash, message));
        }
        Ok(())
    }

    fn staged(&self, path: &'a Path) -> io::Result<Place> {
        self.staging.find(path, Side::New).ok_or_else(|| io::Error::other("its staged copy was removed"))
    }

    fn switch_one(&self, step: &'a Step) -> io::Result<()> {
        let place = Place::of(self.workspace, step.path())?;
        let (path, before, after) = match step {
            Step::Replace { path, before, after } => (path, before, after),
            Step::Rename { from, .. } => return Place::of(self.workspace, from)?.move_to(&place),
        };
        match (before, after) {
            (Node::Absent, _) | (Node::Folder { .. }, Node::Folder { .. }) => {}
            (Node::Folder { .. }, _) => match fs::remove_dir(place.path()) {
                // Someone has put a file in it since. The file and its folder stay.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && *after == Node::Absent => {}
                removed => removed?,
            },
            (_, Node::Absent | Node::Folder { .. }) => fs::remove_file(place.path())?,
            _ => {}
        }
        match after {
            Node::File { .. } | Node::Link { .. } => self.staged(path)?.move_to(&place),
            &Node::Folder { mode } if before.is_folder() => {
                self.workspace.folder(path)?.set_permissions(Permissions::from_mode(mode))
            }
            &Node::Folder { mode } => {
                fs::DirBuilder::new().mode(mode).recursive(true).create(place.path())?;
                let made = self.workspace.folder(path)?;
                keep_owner(self.workspace, &made, path, &place.folder)?;
                // A folder that a group shares passes its setgid bit down.
                made.set_permissions(Permissions::from_mode(mode | made.metadata()?.mode() & 0o2000))
            }
            Node::Absent | Node::Special => Ok(()),
        }
    }

    /// Makes the new names of source files durable.
    pub fn sync_folders(&self) -> Result<()> {
        let paths = self.transaction.source_steps().flat_map(|step| [step.path(), step.source()]);
        let folders: Vec<_> = paths.filter_map(Path::parent).collect::<BTreeSet<_>>().into_iter().collect();
        in_parallel(&folders, |path| match self.workspace.folder(path) {
            Ok(folder) => folder.sync_all().map_err(io_fault(path)),
            // The transaction removed it.
            Err(_) => Ok(()),
        })
    }

    /// Moves what was installed back to its temporary name. Only for a transaction that was staged whole,
    /// where a missing temporary name means that it was used.
    pub fn uninstall(&self) -> Result<()> {
        for path in self.transaction.installs.iter().filter(|path| self.staging.find(path, Side::New).is_none()) {
            if let Some(place) = Place::of(self.workspace, path).ok().filter(Place::exists) {
                self.staging
                    .vacant(path, Side::New)
                    .and_then(|vacant| place.move_to(&vacant))
                    .map_err(io_fault(path))?;
            }
        }
        Ok(())
    }

    /// Takes back those of the first `begun` steps that took place and still stand, and what was discarded.
    pub fn roll_back(&self, begun: usize) -> Result<()> {
        self.remove_staged();
        let mut outcome = Ok(());
        for step in self.transaction.steps.iter().take(begun).rev() {
            outcome = outcome.and(self.take_back(step));
        }
        for path in &self.transaction.discards {
            if let Some(old) = self.staging.find(path, Side::Old)
                && let Some(place) = Place::of(self.workspace, path).ok().filter(|place| !place.exists())
            {
                outcome = outcome.and(old.move_to(&place).map_err(io_fault(path)));
            }
        }
        self.remove_discarded(|old| drop(remove_tree(old)));
        // An earlier rollback may have been cut short.
        self.remove_staged();
        outcome.and(self.sync_folders())
    }

    fn take_back(&self, step: &Step) -> Result<()> {
        let mut inverse = step.inverse();
        // Between a file and a folder there is a moment with neither.
        if let Step::Replace { path, before, after } = &mut inverse
            && before.is_folder() != after.is_folder()
            && self.workspace.node(path) == Ok(Node::Absent)
        {
            *before = Node::Absent;
        }
        if !inverse.can_run(self.workspace)? {
            return Ok(());
        }
        let mut back = Transaction::default();
        if let Step::Replace { after: Node::File { digest, .. }, .. } = &inverse {
            back.blobs.extend(self.transaction.blobs.get(digest).map(|blob| (*digest, blob.clone())));
        }
        back.steps.push(inverse);
        Files::new(self.workspace, &back).force()
    }

    /// Stages and switches, whatever stands there.
    pub fn force(&self) -> Result<()> {
        self.stage(true)?;
        self.transaction.steps.iter().try_for_each(|step| self.switch_one(step).map_err(io_fault(step.path())))
    }

    fn remove_staged(&self) {
        let paths =
            self.transaction.steps.iter().map(Step::path).chain(self.transaction.installs.iter().map(AsRef::as_ref));
        for staged in paths.filter_map(|path| self.staging.find(path, Side::New)) {
            let _ = remove_tree(&staged.path());
        }
    }

    /// Hands to `remove` what was discarded, and what was staged and not needed.
    pub fn remove_discarded(&self, mut remove: impl FnMut(&Path)) {
        for (paths, side) in [(&self.transaction.discards, Side::Old), (&self.transaction.installs, Side::New)] {
            for place in paths.iter().filter_map(|path| self.staging.find(path, side)) {
                remove(&place.path());
            }
        }
    }
}

/// Syncs the files that a transaction wrote, and their folders.
pub(super) fn sync_each(files: &[File]) -> Result<()> {
    in_parallel(files, |file| {
        file.sync_all().map_err(|error| Fault::new(Code::Io, format!("cannot sync a file: {error}")))
    })
}

/// Begins no further item after a fault, and gives the first.
fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let ahead = Mutex::new(items.iter());
    let fault = Mutex::new(None);
    let worker = || {
        while let Some(item) = { ahead.lock().next() } {
            if let Err(first) = work(item) {
                *ahead.lock() = Default::default();
                fault.lock().get_or_insert(first);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..MAX_WRITERS.min(items.len() / 2) {
            // Without further threads it only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    fault.into_inner().map_or(Ok(()), Err)
}
