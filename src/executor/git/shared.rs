//! The first look at a history reads all of it, so its result is shared among a repository's worktrees. Each
//! starts its own store with hard links to the shared one, and then looks only at what is new to it.
//!
//! A result is shared only among sessions that judge every path alike.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::history::History;
use super::store::Store;
use crate::call::{Code, Context, Digest, Result};
use crate::executor::sandbox::{Lease, Sandbox};
use crate::executor::workspace::{Repository, View, joined};
use crate::home::private_folder;

const READING: &str = "Looking through the repository's history for credentials. This is done once for the repository.";

struct Shared {
    folder: PathBuf,
    /// Held so that worktrees which start together wait for one look.
    _lock: File,
    _lease: Lease,
}

/// Brings a workspace's store up to date, as [`History::update`] does.
pub fn update_store(
    store: &Store,
    view: &View,
    masked: &BTreeSet<String>,
    state: &Path,
    sandbox: &Sandbox,
) -> Result<bool> {
    let mut history = History::load(store, view, state);
    if !history.is_blank() {
        return history.update(store, view, masked, state);
    }
    let _activity = view.activity.begin(READING);
    let Some(shared) = Shared::open(store.repository, view, sandbox)? else {
        return history.update(store, view, masked, state);
    };
    let objects = shared.folder.join("objects");
    let shared_store = Store { folder: &objects, ..*store };
    let mut known = History::load(&shared_store, view, &shared.folder);
    if !known.is_blank() {
        known.protect_as(&history);
        known.copy(&shared_store, store, state)?;
        history = known;
    }
    let is_partial = history.update(store, view, masked, state)?;
    History::load(store, view, state).copy(store, &shared_store, &shared.folder)?;
    Ok(is_partial)
}

impl Shared {
    /// It lies in the state of the main worktree. Absent for a repository inside the workspace.
    fn open(repository: &Repository, view: &View, sandbox: &Sandbox) -> Result<Option<Self>> {
        let Ok(subfolder) = view.path().strip_prefix(&repository.top) else { return Ok(None) };
        let main = match repository.common.parent() {
            Some(top) if repository.common.ends_with(".git") => top,
            _ if repository.linked().next().is_some() => &repository.common,
            _ => return Ok(None),
        };
        let lease = sandbox.state_of(&joined(main, subfolder), view.raised_to())?;
        let folder = lease.folder.join(format!("git-shared-{:.16}", restrictions(repository, view)));
        let lock = || {
            private_folder(&folder)?;
            let lock = File::open(&folder)?;
            lock.lock().map(|()| lock)
        };
        let lock = lock().or_fault(Code::Io, folder.display())?;
        Ok(Some(Self { folder, _lock: lock, _lease: lease }))
    }
}

/// What decides which of a repository's paths a session may read, besides the policy and its label. A role
/// that limits reading has no commands.
fn restrictions(repository: &Repository, view: &View) -> Digest {
    let aliased = view.guarded_by_alias().into_iter().filter(|path| !path.iter().any(|part| part == ".git"));
    let aliased: BTreeSet<_> = aliased.map(|path| path.to_string_lossy().into_owned()).collect();
    Digest::of_value(&(repository.common.to_string_lossy(), aliased))
}
