//! The workspaces that are open and watched.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Workspace;
use super::view::View;
use crate::call::{Code, Fault, Result};

/// Workspaces that are kept open and watched while no call uses them.
const MAX_IDLE: usize = 32;

pub struct Workspaces {
    open: Mutex<HashMap<PathBuf, Arc<Workspace>>>,
    /// The empty folder that stands in for a session with no workspace.
    pub nowhere: PathBuf,
}

impl Workspaces {
    pub fn new(nowhere: PathBuf) -> Self {
        Self { open: Mutex::default(), nowhere }
    }

    pub fn get(&self, path: &Path) -> Result<Arc<Workspace>> {
        let mut open = self.open.lock();
        if let Some(workspace) = open.get(path).filter(|workspace| workspace.is_current()) {
            return Ok(workspace.clone());
        }
        if open.len() >= MAX_IDLE {
            open.retain(|_, workspace| Arc::strong_count(workspace) > 1);
        }
        let workspace = Arc::new(Workspace::open(path)?);
        open.insert(path.into(), workspace.clone());
        Ok(workspace)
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

    /// The session's views of the folders that it was lent, less those that are gone.
    pub fn lent_to(&self, view: &View) -> Vec<View> {
        view.clearance.lent.iter().filter_map(|folder| Some(view.lent(self.get(folder).ok()?))).collect()
    }

    /// Where each of them is now, even if it was moved.
    pub fn current_paths(&self) -> Vec<PathBuf> {
        self.open.lock().values().filter_map(|workspace| workspace.current_path()).collect()
    }
}
