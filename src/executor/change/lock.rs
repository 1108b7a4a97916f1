//! Locks on paths. One is held from judging a change until it is recorded, so that no other call can
//! move what was judged. A lock on a folder covers all below it, and changes elsewhere do not wait.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::chain::Chain;
use crate::call::{Code, Fault, Result};

/// How often a waiting call looks whether it has been cancelled.
const POLL_TIME: Duration = Duration::from_millis(20);

type Paths = Arc<BTreeSet<PathBuf>>;

#[derive(Default)]
pub struct Locks {
    /// Each with the id of its chain. A chain may lock a path again, as a command does when it proposes its changes.
    held: Mutex<Vec<(Paths, u64)>>,
    freed: Condvar,
}

pub struct Lock {
    locks: Arc<Locks>,
    paths: Paths,
    /// Another call held one of the paths, and may have changed it.
    pub has_waited: bool,
}

impl Locks {
    /// The paths are absolute, since workspaces can overlap. A chain that must wait gives up its other
    /// locks until it can have them all, so two never wait for each other. If its wait is cancelled, it is left
    /// with none, and must change nothing more.
    pub fn take(self: &Arc<Self>, chain: &Chain, paths: BTreeSet<PathBuf>) -> Result<Lock> {
        let paths = Arc::new(paths);

        let mut held = self.held.lock();
        let mut has_waited = false;
        let mut wanted = vec![(paths.clone(), chain.id)];
        let is_taken = |held: &[(Paths, u64)], paths: &Paths| {
            held.iter().any(|(others, owner)| *owner != chain.id && overlap(paths, others))
        };
        while wanted.iter().any(|(paths, _)| is_taken(&held, paths)) {
            if chain.cancel.poll() {
                return Err(Fault::new(Code::Cancelled, "the call was cancelled while it waited for another"));
            }
            if !has_waited {
                wanted.extend(held.extract_if(.., |(_, owner)| *owner == chain.id));
                self.freed.notify_all();
            }
            has_waited = true;
            self.freed.wait_for(&mut held, POLL_TIME);
        }
        held.extend(wanted);
        Ok(Lock { locks: self.clone(), paths, has_waited })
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
pub fn has_below(paths: &BTreeSet<PathBuf>, folder: &Path) -> bool {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(path: &str) -> BTreeSet<PathBuf> {
        [path.into()].into()
    }

    #[test]
    fn a_follow_up_shares_its_calls_locks_on_any_thread() {
        let locks = Arc::<Locks>::default();
        let chain = Chain::default();
        let _folder = locks.take(&chain, paths("/a")).unwrap();
        // A wait would now fail, and not hang.
        chain.cancel.set();
        let file = std::thread::spawn(move || locks.take(&chain.for_follow_up(), paths("/a/b"))).join().unwrap();
        assert!(!file.unwrap().has_waited);
    }

    #[test]
    fn another_call_waits_until_it_is_cancelled() {
        let locks = Arc::<Locks>::default();
        let _folder = locks.take(&Chain::default(), paths("/a")).unwrap();
        let other = Chain::default();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(POLL_TIME);
                other.cancel.set();
            });
            let fault = locks.take(&other, paths("/a/b")).err().unwrap();
            assert_eq!(fault.code, Code::Cancelled);
        });
    }
}
