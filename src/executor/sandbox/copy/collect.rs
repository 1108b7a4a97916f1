//! Finds what a command changed in a copy: all that differs from the manifest, among the paths that may.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use super::manifest::{Depth, Manifest};
use crate::executor::sandbox::relocate::{Relocation, is_listed};
use crate::executor::workspace::{Changes, Layer, Root, Stamp, open_up, subtree};
use crate::policy::Policy;

struct Collector<'a> {
    outward: &'a Relocation,
    policy: &'a Policy,
    manifest: &'a Manifest,
    changes: &'a Changes,
    layer: Layer,
}

/// `changes` are those reported in `tree` since it was synced.
pub fn collect(
    tree: &Path,
    outward: &Relocation,
    policy: &Policy,
    manifest: &Manifest,
    changes: &Changes,
) -> io::Result<Layer> {
    open_up(tree)?;
    let copy = Root::open(tree)?;
    let mut collector = Collector { outward, policy, manifest, changes, layer: Layer::new(tree.into(), false) };
    let mut plan = manifest.plan();
    plan.add_changes(changes);
    for (path, depth) in plan.steps() {
        match copy.metadata(&path)? {
            Some(entry) if depth == Depth::Entry => collector.add_if_changed(&path, &entry)?,
            entry => collector.add_subtree(path, entry)?,
        }
    }
    Ok(collector.layer)
}

impl Collector<'_> {
    fn add_subtree(&mut self, top: PathBuf, entry: Option<Metadata>) -> io::Result<()> {
        let mut seen = HashSet::new();
        let mut ahead = Vec::from_iter(entry.map(|entry| (top.clone(), entry)));
        while let Some((path, entry)) = ahead.pop() {
            self.add_if_changed(&path, &entry)?;
            if entry.is_dir() {
                ahead.extend(self.layer.entries(&path)?);
            }
            seen.insert(path);
        }
        let is_topmost = |path: &PathBuf| *path == top || path.parent().is_some_and(|folder| seen.contains(folder));
        let known = self.manifest.entries.range(subtree(&top)).map(|(path, _)| path);
        self.layer.removed.extend(known.filter(|path| !seen.contains(*path) && is_topmost(path)).cloned());
        Ok(())
    }

    fn add_if_changed(&mut self, path: &Path, entry: &Metadata) -> io::Result<()> {
        // A write through a map may leave a file's stamp as it was.
        let is_reported = self.changes.paths.contains(path) || self.changes.folders.contains(path);
        let is_same = self.manifest.entries.get(path).is_some_and(|known| known.copy == Some(Stamp::of(entry)));
        if path.as_os_str().is_empty() || (is_same && !is_reported) {
            return Ok(());
        }
        self.layer.add(path, entry)?;
        self.outward.entry(&self.layer.folder.join(path), is_listed(self.policy, path))
    }
}
