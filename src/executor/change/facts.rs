//! What the gate is told of a transaction.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::{Node, Step, Transaction};
use crate::call::{Access, Digest, Effect, Facts, Result, Touch};
use crate::executor::workspace::{View, joined, shown};
use crate::policy::Limit;

/// A path that a step leaves something at.
struct Arrival {
    path: PathBuf,
    node: Node,
    moved_from: Option<PathBuf>,
}

impl Transaction {
    /// Tells the gate what the transaction touches and what it depends on. What may not land in a build
    /// folder was withheld when it was collected, so those steps count only by their size.
    pub fn add_facts(&self, view: &View, facts: &mut Facts) -> Result<()> {
        facts.touches = self.touches(view)?.into_iter().flatten().collect();
        facts.irreversible = self.irreversible(view);
        if self.changes_source() {
            facts.state = Digest::of_value(&self.source_steps().collect::<Vec<_>>());
        } else {
            facts.state = Digest::of_value(&(&self.steps, &self.git));
        }
        // Whoever may run a command may build.
        if !self.changes_source() && self.git.is_none() {
            facts.effect = Some(Effect::Command);
        }
        Ok(())
    }

    /// Why the journal could not promise to take it back.
    pub(super) fn irreversible(&self, view: &View) -> Option<String> {
        if let Some(step) = self.source_steps().find(|step| matches!(step, Step::Replace { before: Node::Special, .. }))
        {
            return Some(format!("{} is a special file", shown(step.path())));
        }
        let sizes = [
            (replaced_bytes(self.source_steps()), view.policy.bytes(Limit::ChangeMib)),
            (replaced_bytes(self.steps.iter()), view.policy.bytes(Limit::JournalMib)),
        ];
        let (replaced, limit) = sizes.into_iter().find(|(replaced, limit)| replaced > limit)?;
        Some(format!("it replaces {} MiB, and the journal keeps {} MiB of one change", replaced >> 20, limit >> 20))
    }

    /// What each step touches. A move touches every descendant, at both ends.
    pub fn touches(&self, view: &View) -> Result<Vec<Vec<Touch>>> {
        let arrivals = self.steps.iter().map(|step| arrivals(view, step)).collect::<Result<Vec<_>>>()?;
        let mut links = HashMap::new();
        let mut arriving = HashSet::new();
        for Arrival { path, node, .. } in arrivals.iter().flatten() {
            arriving.extend(node.contents());
            if let Node::Link { target } = node {
                links.insert(path.clone(), target.clone());
            }
        }
        let mut all = Vec::new();
        for (step, arrivals) in self.steps.iter().zip(&arrivals) {
            let mut touches = Vec::new();
            for arrival in arrivals.iter().filter(|arrival| !self.is_built(&arrival.path)) {
                let touch = self.touch(view, step, arrival, access(step, &arriving), &links);
                if let Some(source) = &arrival.moved_from {
                    touches.push(Touch { is_folder: touch.is_folder, ..view.touch(source, Access::Move) });
                }
                touches.push(touch);
            }
            all.push(touches);
        }
        Ok(all)
    }

    fn touch(
        &self,
        view: &View,
        step: &Step,
        arrival: &Arrival,
        access: Access,
        links: &HashMap<PathBuf, PathBuf>,
    ) -> Touch {
        let mut touch = view.touch(&arrival.path, access);
        let is_bare = |node: &Node| matches!(node, Node::Absent | Node::Folder { .. });
        touch.is_folder = is_bare(&arrival.node) && !matches!(step, Step::Replace { before, .. } if !is_bare(before));
        match (&arrival.node, &arrival.moved_from) {
            (Node::File { .. }, Some(source)) => {
                touch.holds_secret |= view.finds_secret(&touch, || view.open_file(source))
            }
            (&Node::File { digest, size, .. }, None) => {
                touch.holds_secret |= view.finds_secret(&touch, || self.open(view, digest, size))
            }
            (Node::Link { .. }, _) => view.add_link(&mut touch, &arrival.path, links),
            _ => {}
        }
        touch
    }
}

fn replaced_bytes<'a>(steps: impl Iterator<Item = &'a Step>) -> u64 {
    let size = |step: &Step| if let &Step::Replace { before: Node::File { size, .. }, .. } = step { size } else { 0 };
    steps.map(size).fold(0, u64::saturating_add)
}

fn arrivals(view: &View, step: &Step) -> Result<Vec<Arrival>> {
    Ok(match step {
        Step::Replace { path, after, .. } => {
            vec![Arrival { path: path.clone(), node: after.clone(), moved_from: None }]
        }
        Step::Rename { from, to, .. } => {
            let moved = |(rest, node): (PathBuf, Node)| Arrival {
                path: joined(to, &rest),
                node,
                moved_from: Some(joined(from, &rest)),
            };
            view.tree(from)?.into_iter().map(moved).collect()
        }
    })
}

/// Contents that leave one path and arrive at another are moved, not deleted.
fn access(step: &Step, arriving: &HashSet<Digest>) -> Access {
    match step {
        Step::Replace { before: Node::File { digest, .. }, after, .. } if !after.is_file() => {
            if arriving.contains(digest) { Access::Move } else { Access::Delete }
        }
        _ => Access::Write,
    }
}
