//! Undo: the inverse of a journalled change set, judged and journalled like any other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::changing;
use super::{Action, Arguments};
use crate::call::{Facts, ProposalId, Result};
use crate::executor::Scope;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    pub proposal: ProposalId,
}

impl Undo {
    pub const TOOL: &str = "undo";
}

impl Arguments for Undo {
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        facts.targets = vec![self.proposal.to_string()];
        let set = scope.executor.journal.inverse(&scope.view, self.proposal)?;
        changing(format!("Undo {}", self.proposal), &scope.view, set, facts)
    }
}
