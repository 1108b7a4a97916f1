//! Undo: the inverse of a journalled change set, judged and journalled like any other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::changing;
use super::{Action, Arguments};
use crate::call::{Facts, ProposalId, Result};
use crate::executor::{Names, Scope};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    pub proposal: ProposalId,
}

impl Undo {
    pub const TOOL: &str = "undo";
}

impl Arguments for Undo {
    type Resolved = ();

    fn resolve(&self, _: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        facts.targets = vec![self.proposal.to_string()];
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let set = scope.inverse_of(self.proposal)?;
        changing(format!("Undo {}", self.proposal), &scope.view, set, facts)
    }
}
