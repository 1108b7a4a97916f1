//! A label above the workspace's sticks to what a session writes, so that a file left behind is no
//! way to hand a secret to a later session. Only the operator takes a mark off.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Family, Sessions};
use crate::call::{Access, Code, Facts, Fault, Label, Result};
use crate::ledger::{Origin, Proposal, Table};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub path: PathBuf,
    pub label: Label,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClearMarks {
    /// An absolute path. The marks at and below it go.
    pub path: PathBuf,
}

impl Family<'_> {
    /// Marks what a call is about to write.
    pub(super) fn mark_written(&mut self, proposal: &Proposal, facts: &Facts, label: &Label) -> Result<()> {
        if label.flows_to(self.rules.policy.workspace_label())
            || proposal.origin == Origin::Operator
            || facts.fault.is_some()
        {
            return Ok(());
        }
        let top = self.session(proposal.session)?.place().clone();
        for touch in facts.touches.iter().filter(|touch| touch.access == Access::Write) {
            self.shared.set_mark(top.join(&touch.path), label);
        }
        for path in &facts.marks {
            self.shared.set_mark(path.into(), label);
        }
        Ok(())
    }
}

impl Sessions {
    /// Marks change under the ledger's queue, so that two families store theirs in the order in which they set them.
    pub(super) fn set_mark(&self, path: PathBuf, label: &Label) {
        let mut queue = self.ledger.write();
        if let Some(label) = self.marks.raise(&path, label) {
            queue.put(Table::Mark, path.display(), &Mark { path: path.clone(), label });
        }
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.marks_below(Path::new("/"))
    }

    fn marks_below(&self, folder: &Path) -> Vec<Mark> {
        self.marks.below(folder, 0).into_iter().map(|(path, label)| Mark { path, label }).collect()
    }

    pub fn clear_marks(&self, person: &str, request: &ClearMarks) -> Result<Vec<Mark>> {
        let mut queue = self.ledger.write();
        let cleared = self.marks_below(&request.path);
        if request.path.is_relative() || cleared.is_empty() {
            return Err(Fault::new(
                Code::NotFound,
                format!("nothing at or below {} is marked", request.path.display()),
            ));
        }
        for mark in &cleared {
            self.marks.remove(&mark.path);
            queue.remove(Table::Mark, mark.path.display());
        }
        queue.event(None, "marks_cleared", format!("{} by {person}", request.path.display()));
        drop(queue);
        self.commit().map(|()| cleared)
    }
}
