//! Locks on paths. One is held from judging a change until it is recorded, so that no other call can
//! move what was judged. A lock on a folder covers all below it, and changes elsewhere do not wait.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::ThreadId;

use parking_lot::{Condvar, Mutex};

type Paths = Arc<BTreeSet<PathBuf>>;

#[derive(Default)]
pub struct Locks {
    /// A thread may lock a path again, as a command does when it proposes its changes.
    held: Mutex<Vec<(Paths, ThreadId)>>,
    freed: Condvar,
}

pub struct Lock {
    locks: Arc<Locks>,
    paths: Paths,
    /// Another call held one of the paths, and may have changed it.
    pub has_waited: bool,
}

impl Locks {
    /// The paths are absolute, since workspaces can overlap. A thread that must wait gives up its other
    /// locks until it can have them all, so two never wait for each other.
    pub fn take(self: &Arc<Self>, paths: BTreeSet<PathBuf>) -> Lock {
        let paths = Arc::new(paths);
        let thread = std::thread::current().id();
        let mut held = self.held.lock();
        let mut has_waited = false;
        let mut wanted = vec![(paths.clone(), thread)];
        let is_taken = |held: &[(Paths, ThreadId)], paths: &Paths| {
            held.iter().any(|(others, owner)| *owner != thread && overlap(paths, others))
        };
        while wanted.iter().any(|(paths, _)| is_taken(&held, paths)) {
            if !has_waited {
                wanted.extend(held.extract_if(.., |(_, owner)| *owner == thread));
                self.freed.notify_all();
            }
            has_waited = true;
            self.freed.wait(&mut held);
        }
        held.extend(wanted);
        Lock { locks: self.clone(), paths, has_waited }
    }
}

fn overlap(one: &BTreeSet<PathBuf>, other: &BTreeSet<PathBuf>) -> bool {
    let (fewer, more) = if one.len() < other.len() { (one, other) } else { (other, one) };
    fewer.iter().any(|path| is_covered(path, more) || has_below(more, path))
}

fn is_covered(path: &Path, folders: &BTreeSet<PathBuf>) -> bool {
    path.ancestors().any(|folder| folders.contains(folder))
}

/// Paths sort by component, so those below a folder follow it at once.
pub(super) fn has_below(paths: &BTreeSet<PathBuf>, folder: &Path) -> bool {
    paths.range(folder.to_owned()..).next().is_some_and(|path| path.starts_with(folder))
}

impl Lock {
    pub fn covers(&self, paths: &BTreeSet<PathBuf>) -> bool {
        paths.iter().all(|path| is_covered(path, &self.paths))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.locks.held.lock().retain(|(paths, _)| !Arc::ptr_eq(paths, &self.paths));
        self.locks.freed.notify_all();
    }
}
