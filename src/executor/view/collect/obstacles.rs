//! Takes out of a command's transaction what may not or cannot land.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Collector, refusal};
use crate::call::Result;
use crate::executor::change::{Node, Step, Transaction, was_only_read};
use crate::executor::workspace::database;

const MOUNTED: &str = "it is a mount point, which cannot be removed or replaced";

impl Collector<'_> {
    /// Drops the steps that may not or cannot be taken, and those that depend on them.
    pub(super) fn drop_what_cannot_land(&mut self) -> Result<()> {
        let mut transaction = std::mem::take(&mut self.found.transaction);
        // Each with whether the command only read it, and so loses nothing.
        let mut clashing = HashMap::new();
        for (step, touches) in transaction.steps.iter().zip(transaction.touches(self.view)?) {
            let Step::Replace { path, before, after } = step else { continue };
            let is_mounted = self.mounts.contains(path) && !(before.is_folder() && after.is_folder());
            let refused = touches.iter().find_map(|touch| refusal(self.view, touch));
            if let Some(reason) = refused.or_else(|| is_mounted.then(|| MOUNTED.into())) {
                self.withhold(path, reason);
                self.stranded.extend(after.contents());
            } else if !before.is_folder() && !step.makes_folder() && self.others.have_changed(path) {
                let database = database::of(path);
                clashing.entry(database).or_insert_with(|| was_only_read(self.view, self.layer, database));
            }
        }
        for step in &transaction.steps {
            let Step::Replace { path, after, .. } = step else { continue };
            let Some(is_harmless) = clashing.get(database::of(path)) else { continue };
            match transaction.build_folder_of(path) {
                _ if *is_harmless || self.kept.contains(path) => {}
                Some(folder) => drop(self.found.busy_folders.insert(folder.into())),
                None => self.found.add_clash(path),
            }
            self.stranded.extend(after.contents());
            self.kept.insert(path.clone());
        }
        self.keep_what_would_vanish(&transaction);
        transaction.drop_build_folders(|folder| self.found.busy_folders.contains(folder));
        self.drop_dependent_steps(&mut transaction);
        self.found.transaction = transaction;
        Ok(())
    }

    /// A source file stays if it was moved to where it cannot arrive. So does a deleted one if a build
    /// folder is dropped, since the command may have packed it into that.
    fn keep_what_would_vanish(&mut self, transaction: &Transaction) {
        let mut arriving = HashSet::new();
        for step in transaction.source_steps() {
            if let Step::Replace { after, .. } = step {
                arriving.extend(after.contents());
            }
        }
        for step in transaction.source_steps() {
            let Step::Replace { path, before, after: Node::Absent } = step else { continue };
            let Some(digest) = before.contents() else { continue };
            if self.stranded.contains(&digest) {
                self.kept.insert(path.clone());
            } else if !self.found.busy_folders.is_empty()
                && !arriving.contains(&digest)
                && self.kept.insert(path.clone())
            {
                self.found.add_clash(path);
            }
        }
    }

    /// A folder cannot go while something in it stays, and nothing arrives in a folder that does not.
    fn drop_dependent_steps(&mut self, transaction: &mut Transaction) {
        let occupied: HashSet<_> = self.kept.iter().flat_map(|path| path.ancestors()).collect();
        let mut made = HashSet::new();
        let has_folder = |path: &Path, made: &HashSet<PathBuf>| {
            path.parent().is_some_and(|folder| made.contains(folder) || self.view.is_folder(folder))
        };
        for step in std::mem::take(&mut transaction.steps) {
            let Step::Replace { path, before, after } = &step else { continue };
            let is_blocked = self.kept.contains(path)
                || (before.is_folder() && !after.is_folder() && occupied.contains(path.as_path()));
            if !is_blocked && has_folder(path, &made) {
                if after.is_folder() {
                    made.insert(path.clone());
                }
                transaction.steps.push(step);
            } else if *after != Node::Absent && !path.ancestors().any(|folder| self.kept.contains(folder)) {
                self.found.add_clash(path);
            }
        }
        transaction.installs.retain(|path| has_folder(path, &made));
    }
}
