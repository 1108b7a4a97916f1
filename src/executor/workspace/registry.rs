//! The workspaces that are open and watched. Opening one again means walking it, so they are kept for long.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Workspace;
use super::quota::WatchShortage;
use super::view::View;
use crate::call::{Code, Fault, Result};

/// Each holds two file descriptors, and its index in memory.
const MAX_OPEN: usize = 1024;
/// After this long without a call, a workspace gives up its watches if others lack some.
pub const IDLE: Duration = Duration::from_secs(60);
/// After this long it is closed.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

pub struct Workspaces {
    open: Mutex<HashMap<PathBuf, Open>>,
    /// The empty folder that stands in for a session with no workspace.
    pub nowhere: PathBuf,
}

struct Open {
    workspace: Arc<Workspace>,
    used: Instant,
}

impl Open {
    fn is_unused_for(&self, time: Duration) -> bool {
        Arc::strong_count(&self.workspace) == 1 && self.used.elapsed() >= time
    }
}

impl Workspaces {
    pub fn new(nowhere: PathBuf) -> Self {
        Self { open: Mutex::default(), nowhere }
    }

    pub fn get(&self, path: &Path) -> Result<Arc<Workspace>> {
        let mut open = self.open.lock();
        if let Some(known) = open.get_mut(path).filter(|known| known.workspace.is_current()) {
            known.used = Instant::now();
            return Ok(known.workspace.clone());
        }
        let workspace = Arc::new(Workspace::open(path)?);
        let mut closed = open.remove(path);
        if open.len() >= MAX_OPEN {
            // If all are at work, any one goes. Where they take turns, the least recently used is needed next.
            let mut unused_for = |time| open.extract_if(|_, other| other.is_unused_for(time)).next();
            closed = unused_for(IDLE).or_else(|| unused_for(Duration::ZERO)).map(|(_, other)| other);
        }
        open.insert(path.into(), Open { workspace: workspace.clone(), used: Instant::now() });
        // Closing an inotify instance takes milliseconds, which no other call should wait for.
        drop(open);
        drop(closed);
        Ok(workspace)
    }

    /// Closes the abandoned ones, and has the idle ones make room for any that lack watches.
    pub fn prune(&self) {
        let abandoned: Vec<_> = self.open.lock().extract_if(|_, open| open.is_unused_for(ABANDONED)).collect();
        drop(abandoned);
        if WatchShortage::all().is_empty() {
            return;
        }
        let is_idle = |open: &&Open| open.is_unused_for(IDLE);
        let idle: Vec<_> = self.open.lock().values().filter(is_idle).map(|open| open.workspace.clone()).collect();
        for workspace in idle {
            workspace.watcher.lock().stop();
        }
    }

    /// `path` is empty for a session with no workspace.
    pub fn for_session(&self, path: &Path, is_needed: bool) -> Result<Arc<Workspace>> {
        if !path.as_os_str().is_empty() {
            return self.get(path);
        }
        if is_needed {
            return Err(Fault::new(Code::InvalidWorkspace, "this session was opened with no workspace"));
        }
        self.get(&self.nowhere)
    }

    /// A worktree session's view of its checkout. Absent for any other session.
    pub fn checkout_of(&self, view: &View) -> Option<View> {
        if !view.is_worktree() {
            return None;
        }
        Some(view.moved_to(self.get(view.checkout()).ok()?))
    }

    /// The long step that is going on for a workspace, if there is one.
    pub fn activity(&self, path: &Path) -> Option<&'static str> {
        self.open.lock().get(path)?.workspace.activity.current()
    }

    /// Where each of them is now, even if it was moved.
    pub fn current_paths(&self) -> Vec<PathBuf> {
        self.open.lock().values().filter_map(|open| open.workspace.current_path()).collect()
    }
}
