//! The copy level's private copies of a workspace. Each is brought up to date before a command and
//! compared with that state after it. Nothing runs in a copy while it is being synced or read.
//!
//! Watchers on the workspace and on the copy say where to look, so a command costs the same among any
//! number of files. Only what they could not see is walked.

mod audit;
mod cargo;
mod collect;
mod git_index;
mod links;
mod manifest;
mod marker;
mod replica;
mod sync;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::caches::Places;
use super::relocate::Relocation;
use super::{Site, StandInFiles};
use crate::executor::workspace::{Changes, IDLE, Layer, WatchShortage};
use crate::policy::Policy;
pub use git_index::{Files, GitFolders};
pub use links::OuterLinks;
pub use manifest::{Entry, Manifest};
use replica::Replica;
pub use replica::Synced;
pub use sync::has_same_contents;

/// A copy that no command has used for this long is no longer watched, so its next sync walks it.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

enum State {
    Busy,
    Free { replica: Box<Replica>, since: Instant },
}

/// By the folder of each copy.
type Copies = Arc<Mutex<HashMap<PathBuf, State>>>;

#[derive(Default)]
pub struct Pool(Copies);

/// One copy, for as long as a command or its changes need it.
pub struct Slot {
    pool: Copies,
    folder: PathBuf,
    tree: PathBuf,
    /// Goes back to the pool. Absent if a sync failed, so that the next one assumes nothing.
    replica: Mutex<Option<Box<Replica>>>,
}

impl Pool {
    /// The first copy that no command is using, up to date.
    pub fn take(&self, site: &Site, stand_ins: &StandInFiles, places: &Places) -> io::Result<Slot> {
        let mut pool = self.0.lock();
        let mut folders = (0..).map(|number| site.state.join(format!("copy{number}")));
        let folder = folders.find(|folder| !matches!(pool.get(folder), Some(State::Busy))).unwrap_or_default();
        let mut replica = match pool.insert(folder.clone(), State::Busy) {
            Some(State::Free { replica, .. }) => replica,
            _ => Box::new(Replica::new(&folder, site.workspace)),
        };
        drop(pool);
        let mut slot = Slot { pool: self.0.clone(), folder, tree: replica.tree.clone(), replica: Mutex::default() };
        replica.sync(site, stand_ins, places)?;
        *slot.replica.get_mut() = Some(replica);
        Ok(slot)
    }

    pub fn forget(&self, state: &Path) {
        self.forget_if(|folder, _| folder.starts_with(state));
    }

    /// For a thread that no call waits for. Idle copies give up their watches, at once if others lack some,
    /// and the rest are audited.
    pub fn tend(&self) {
        let longest = if WatchShortage::all().is_empty() { ABANDONED } else { IDLE };
        self.forget_if(|_, state| matches!(state, State::Free { since, .. } if since.elapsed() > longest));
        let folders: Vec<_> = self.0.lock().keys().cloned().collect();
        for folder in folders {
            self.audit(&folder);
        }
    }

    /// The pool is locked only between batches, so no command waits for it. It pauses while one uses the copy.
    fn audit(&self, folder: &Path) -> Option<()> {
        while let Some(batch) = self.if_free(folder, |replica| replica.next_to_audit())? {
            let checked = batch.check();
            self.if_free(folder, |replica| replica.note_audited(checked))?;
        }
        Some(())
    }

    fn if_free<T>(&self, folder: &Path, work: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        match self.0.lock().get_mut(folder)? {
            State::Free { replica, .. } => Some(work(replica)),
            State::Busy => None,
        }
    }

    fn forget_if(&self, is_meant: impl Fn(&Path, &State) -> bool) {
        // Dropped with the lock released, since closing an inotify instance takes milliseconds.
        let forgotten: Vec<_> = self.0.lock().extract_if(|folder, state| is_meant(folder, state)).collect();
        drop(forgotten);
    }

    pub fn is_busy(&self, state: &Path) -> bool {
        self.0.lock().iter().any(|(folder, copy)| matches!(copy, State::Busy) && folder.starts_with(state))
    }

    /// Takes a copy out of the pool, unless a command uses it. Says whether it did.
    pub fn move_if_free(&self, folder: &Path, to: &Path) -> bool {
        let mut pool = self.0.lock();
        if matches!(pool.get(folder), Some(State::Busy)) {
            return false;
        }
        pool.remove(folder);
        fs::rename(folder, to).is_ok()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        super::state::touch(&self.folder);
        let mut pool = self.pool.lock();
        match self.replica.get_mut().take() {
            Some(replica) => pool.insert(self.folder.clone(), State::Free { replica, since: Instant::now() }),
            None => pool.remove(&self.folder),
        };
    }
}

impl Slot {
    pub fn folder(&self) -> PathBuf {
        self.folder.clone()
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join(replica::HOME)
    }

    /// For cargo's intermediate files. It builds a crate's path into its tests, and in `target` it would take
    /// a copy's for the workspace's own.
    pub fn cargo(&self) -> PathBuf {
        self.folder.join(replica::CARGO)
    }

    /// What a command must be able to read of it.
    pub fn readable(&self) -> [PathBuf; 2] {
        [self.mirror(), self.git()]
    }

    pub fn git(&self) -> PathBuf {
        self.folder.join(replica::GIT)
    }

    /// Leaves the copy to the caller, to keep in step while programs run.
    pub fn hand_over(&self) -> Synced {
        self.replica.lock().as_mut().map_or_default(|replica| replica.hand_over())
    }

    /// `changed` has each path that the caller has touched, or has left out of step.
    pub fn take_back(&self, synced: Synced, changed: Changes) {
        if let Some(replica) = self.replica.lock().as_mut() {
            replica.take_back(synced, changed);
        }
    }

    /// Holds the copy at the workspace's whole path.
    pub fn mirror(&self) -> PathBuf {
        self.folder.join(replica::MIRROR)
    }

    pub fn tree(&self) -> PathBuf {
        self.tree.clone()
    }

    /// To be called again and again while a command runs, so that the kernel's queue of events does not overflow.
    pub fn keep_up(&self) {
        if let Some(replica) = self.replica.lock().as_mut() {
            replica.note_own_changes();
        }
    }

    /// All that differs from the synced state.
    pub fn into_layer(mut self, outward: &Relocation, policy: &Policy) -> io::Result<Layer> {
        let layer = self.replica.get_mut().as_mut().ok_or(io::ErrorKind::NotFound)?.collect(outward, policy)?;
        Ok(layer.keeping(self))
    }
}
