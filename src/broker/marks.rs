//! A label above the workspace's sticks to what a session writes, so that a file left behind is no
//! way to hand a secret to a later session. Only the operator takes a mark off.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, State};
use crate::call::{Access, Code, Facts, Fault, Label, Result};
use crate::ledger::{Origin, Proposal, Shelf};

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

impl Broker {
    /// Marks what a call is about to write.
    pub(super) fn mark(&self, state: &mut State, proposal: &Proposal, facts: &Facts, label: &Label) -> Result<()> {
        if label.flows_to(state.policy.workspace_label()) || proposal.origin == Origin::Operator {
            return Ok(());
        }
        let top = self.session_mut(state, proposal.session)?.place();
        let written =
            facts.touches.iter().filter(|touch| touch.access == Access::Write).map(|touch| top.join(&touch.path));
        for path in written.chain(facts.marks.iter().map(PathBuf::from)).filter(|_| facts.fault.is_none()) {
            self.set_mark(path, label);
        }
        Ok(())
    }

    pub(super) fn set_mark(&self, path: PathBuf, label: &Label) {
        if let Some(label) = self.marks.raise(&path, label) {
            self.ledger.write().put(Shelf::Mark, path.display(), &Mark { path: path.clone(), label });
        }
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.marks_below(Path::new("/"))
    }

    fn marks_below(&self, folder: &Path) -> Vec<Mark> {
        self.marks.below(folder, 0).into_iter().map(|(path, label)| Mark { path, label }).collect()
    }

    pub fn clear_marks(&self, person: &str, request: &ClearMarks) -> Result<Vec<Mark>> {
        let state = self.state.lock();
        let cleared = self.marks_below(&request.path);
        if request.path.is_relative() || cleared.is_empty() {
            return Err(Fault::new(
                Code::NotFound,
                format!("nothing at or below {} is marked", request.path.display()),
            ));
        }
        for mark in &cleared {
            self.marks.remove(&mark.path);
            self.ledger.write().remove(Shelf::Mark, mark.path.display());
        }
        self.ledger.write().event(None, "marks_cleared", format!("{} by {person}", request.path.display()));
        drop(state);
        self.commit().map(|()| cleared)
    }
}
