//! Turns at changing files. A turn is held from judging a change until it is recorded, so that no
//! other call can move what was judged. Workspaces that overlap take turns too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Turns {
    taken: Mutex<Vec<PathBuf>>,
    freed: Condvar,
}

pub struct Turn(Arc<Turns>, PathBuf);

impl Turns {
    pub fn take(self: &Arc<Self>, folder: &Path) -> Turn {
        let mut taken = self.taken.lock();
        self.freed.wait_while(&mut taken, |taken| {
            taken.iter().any(|other| other.starts_with(folder) || folder.starts_with(other))
        });
        taken.push(folder.into());
        Turn(self.clone(), folder.into())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.taken.lock().retain(|folder| *folder != self.1);
        self.0.freed.notify_all();
    }
}
