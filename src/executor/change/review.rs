//! A transaction for the person who reviews it: its files, then what the gate objects to, then the rest.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Blob, Node, Step, Transaction};
use crate::call::{Access, Change, Class, Format, Place, Preview, name_of, one_line};
use crate::executor::workspace::{View, joined, shown};
use crate::gate;

/// How many files are named above the diff.
const MAX_LISTED: usize = 50;

impl Transaction {
    pub fn review(&self, view: &View, preview: Preview) -> Preview {
        let part = || Self { blobs: self.blobs.clone(), ..Self::default() };
        let (mut grave, mut others, mut touches) = (part(), part(), self.touches(view).into_iter().flatten());
        for step in &self.steps {
            let touches = touches.next().unwrap_or_default();
            if self.is_built(step.path()) {
                continue;
            }
            if !touches.iter().any(|touch| gate::is_grave(&view.policy, touch)) {
                others.steps.push(step.clone());
                continue;
            }
            grave.steps.push(step.clone());
            match (step, touches.iter().find_map(|touch| touch.link.as_deref())) {
                (Step::Rename { from, to, .. }, _) => grave.show_as_new(view, &[], from, to),
                (_, Some(end)) if end.place == Place::Workspace => {
                    grave.show_as_new(view, &self.steps, end.path.as_ref(), step.path())
                }
                _ => {}
            }
        }
        let is_split = !grave.steps.is_empty() && !others.steps.is_empty();
        let [first, second] = if is_split { ["Protected files", "Other changes"] } else { ["Changes"; 2] };
        let folders: String = self.build_folders.iter().map(|folder| one_line(&shown(folder)) + "\n").collect();
        let git: String = self.git.iter().flat_map(|git| git.describe()).map(|line| one_line(&line) + "\n").collect();
        preview
            .with("Files", Format::Text, list(&self.summary(view)))
            .with("Build folders", Format::Text, folders)
            .with("Git", Format::Text, git)
            .with(first, Format::Diff, grave.diff(view, &view.placeholders))
            .with(second, Format::Diff, others.diff(view, &view.placeholders))
    }

    /// A file that is moved or linked to a protected name is as new there as one that is written.
    /// `planned` are the steps that may change it too.
    fn show_as_new(&mut self, view: &View, planned: &[Step], from: &Path, to: &Path) {
        let mut tree: BTreeMap<_, _> = view.tree(from).unwrap_or_default().into_iter().collect();
        tree.extend(planned.iter().filter_map(|step| match step {
            Step::Replace { path, after, .. } => Some((path.strip_prefix(from).ok()?.to_owned(), after.clone())),
            Step::Rename { .. } => None,
        }));
        for (rest, node) in tree.into_iter().filter(|(_, node)| *node != Node::Absent) {
            let (source, path) = (joined(from, &rest), joined(to, &rest));
            let is_open = || gate::class_of(&view.policy, &view.touch(&source, Access::Read)) < Some(Class::R4);
            if !node.is_folder() && gate::is_grave(&view.policy, &view.name(&path, Access::Write)) && is_open() {
                if let Some(digest) = node.contents() {
                    self.blobs.entry(digest).or_insert(Blob::Current(source));
                }
                self.steps.push(Step::Replace { path, before: Node::Absent, after: node });
            }
        }
    }
}

/// Empty for a single file, which the diff names at once.
fn list(changes: &[Change]) -> String {
    let line = |change: &Change| format!("{} {}\n", name_of(&change.kind), one_line(&change.path));
    let lines: String = changes.iter().take(MAX_LISTED).map(line).collect();
    match changes.len() {
        ..=1 => String::new(),
        2..=MAX_LISTED => lines,
        all => format!("{lines}and {} more, below", all - MAX_LISTED),
    }
}
