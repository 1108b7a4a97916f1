//! Turns at changing files. A turn is held from judging a change until it is recorded, so that no
//! other call can move what was judged. Workspaces that overlap take turns too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::ThreadId;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Turns {
    /// A thread may take a turn again, as a command does when it proposes its changes.
    taken: Mutex<Vec<(PathBuf, ThreadId)>>,
    freed: Condvar,
}

pub struct Turn(Arc<Turns>, PathBuf);

impl Turns {
    pub fn take(self: &Arc<Self>, folder: &Path) -> Turn {
        let mut taken = self.taken.lock();
        let thread = std::thread::current().id();
        let is_in_the_way = |(other, owner): &(PathBuf, ThreadId)| {
            *owner != thread && (other.starts_with(folder) || folder.starts_with(other))
        };
        self.freed.wait_while(&mut taken, |taken| taken.iter().any(is_in_the_way));
        taken.push((folder.into(), thread));
        Turn(self.clone(), folder.into())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock();
        if let Some(index) = taken.iter().rposition(|(folder, _)| *folder == self.1) {
            taken.remove(index);
        }
        self.0.freed.notify_all();
    }
}
