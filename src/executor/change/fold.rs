//! Folds a series of transactions into one that tells of their net effect. It is for reading, and
//! cannot be applied.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Node, Step, Transaction};
use crate::executor::workspace::joined;

#[derive(Default)]
pub struct Fold {
    /// The moves, and what they replaced.
    set: Transaction,
    /// What first stood at each path and what stands there now, by the path's latest name.
    paths: BTreeMap<PathBuf, (Node, Node)>,
}

impl Fold {
    pub fn add(&mut self, mut set: Transaction) {
        set.drop_build_folders(|_| true);
        self.set.blobs.extend(set.blobs);
        for step in set.steps {
            match step {
                Step::Replace { path, before, after } => {
                    self.paths.entry(path).or_insert((before, Node::Absent)).1 = after;
                }
                Step::Rename { ref from, ref to, .. } => {
                    self.settle(to);
                    let is_new = matches!(self.paths.get(from), Some((Node::Absent, _)));
                    let renamed =
                        |(path, nodes): (PathBuf, _)| (joined(to, path.strip_prefix(from).unwrap_or(&path)), nodes);
                    let moved: Vec<_> = self.take_below(from).into_iter().map(renamed).collect();
                    self.paths.extend(moved);
                    let is_reverse = |last: &mut Step| matches!(last, Step::Rename { from: back, to: forth, .. } if (&*back, &*forth) == (to, from));
                    if !is_new && self.set.steps.pop_if(is_reverse).is_none() {
                        self.set.steps.push(step);
                    }
                }
            }
        }
    }

    pub fn finish(mut self) -> Transaction {
        self.settle(Path::new(""));
        self.set
    }

    fn take_below(&mut self, top: &Path) -> Vec<(PathBuf, (Node, Node))> {
        self.paths.extract_if(top.to_owned().., |path, _| path.starts_with(top)).collect()
    }

    /// Ends the story of a path and of all below it.
    fn settle(&mut self, top: &Path) {
        let changed = self.take_below(top).into_iter().filter(|(_, (before, after))| before != after);
        self.set.steps.extend(changed.map(|(path, (before, after))| Step::Replace { path, before, after }));
    }
}
