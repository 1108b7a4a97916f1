//! What an upstream server changed in a folder that is not the session's workspace.
//!
//! A path in the workspace goes by its name there, and any other by its absolute one. Its names in the server's folder
//! and in the repository around it are judged too, so that no choice of folder takes a path out from under a rule.

use std::path::{Path, PathBuf};

use crate::call::{Change, Digest, Effect, Facts};
use crate::executor::change::{Saved, Transaction};
use crate::executor::workspace::{Repository, View, joined, shown};

pub struct Elsewhere {
    /// What the transaction's paths are relative to.
    pub folder: PathBuf,
    workspace: PathBuf,
}

impl Elsewhere {
    /// `view` is the session's.
    pub fn new(folder: &Path, view: &View) -> Self {
        Self { folder: folder.into(), workspace: view.path().into() }
    }

    /// Changes that all lie in the workspace become a transaction of the workspace, which a rewind takes back.
    pub fn of(saved: Saved, view: &View) -> (Transaction, Option<Self>) {
        if saved.is_in(view.path(), Some(view.id())) {
            return (saved.transaction, None);
        }
        let elsewhere = Self::new(&saved.root, view);
        let mut transaction = saved.transaction;
        let mut is_in_workspace = true;
        transaction.for_each_path(|path| is_in_workspace &= elsewhere.name(path).is_relative());
        if !is_in_workspace {
            return (transaction, Some(elsewhere));
        }
        transaction.for_each_path(|path| *path = elsewhere.name(path));
        (transaction, None)
    }

    /// A path of the folder, as the session knows it.
    fn name(&self, path: &Path) -> PathBuf {
        let absolute = joined(&self.folder, path);
        match absolute.strip_prefix(&self.workspace) {
            Ok(inside) if absolute != self.workspace => inside.into(),
            _ => absolute,
        }
    }

    /// Rules such as `/MEMORY.md` start at a project's top.
    fn name_in_repository(&self, path: &Path) -> Option<String> {
        let absolute = Some(self.name(path)).filter(|name| name.is_absolute())?;
        let top = Repository::around(absolute.parent()?)?.top;
        Some(shown(absolute.strip_prefix(top).ok()?))
    }

    pub fn rename(&self, path: &mut String) {
        *path = shown(&self.name(path.as_ref()));
    }

    pub fn rename_facts(&self, facts: &mut Facts) {
        facts.targets.iter_mut().for_each(|target| self.rename(target));
        for touch in &mut facts.touches {
            touch.aliases.push(touch.path.clone());
            touch.aliases.extend(self.name_in_repository(touch.path.as_ref()));
            self.rename(&mut touch.path);
            touch.aliases.retain(|alias| *alias != touch.path);
        }
        // The rules about worktrees and about testing first are for the workspace.
        if facts.touches.iter().all(|touch| Path::new(&touch.path).is_absolute()) {
            facts.effect = Some(Effect::Command);
        }
        // The same changes in another folder are other changes.
        facts.state = Digest::of_value(&(facts.state, shown(&self.folder)));
    }

    pub fn rename_changes(&self, changes: &mut [Change]) {
        for change in changes {
            change.from.iter_mut().chain([&mut change.path]).for_each(|path| self.rename(path));
        }
    }
}
