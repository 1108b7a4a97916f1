//! Taking back what calls changed. It works during a hold, which is when it is needed most.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pipeline::Submission;
use super::{Answer, Broker};
use crate::call::{Call, Cancel, Code, Json, ProposalId, Result};
use crate::executor::Undo;
use crate::ledger::Origin;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UndoRequest {
    /// A folder in the workspace, which is needed only if the workspace has been moved.
    pub workspace: Option<PathBuf>,
}

impl Broker {
    pub fn undo(&self, person: &str, id: ProposalId, request: &UndoRequest) -> Result<Answer> {
        let done = self.entry_of(id, Code::NotUndoable, "undone")?;
        let workspace = self.executor.workspace_changed_by(done.id, request.workspace.as_deref())?;
        self.ledger.write().event(Some(done.session), "undo_asked", format!("{id} by {person}"));
        let call = Call { tool: Undo::TOOL.into(), args: Json::of(&Undo { proposal: done.id }) };
        let submission = Submission { workspace, ..Submission::internal(done.session, Origin::Operator, call) };
        self.judge_and_run(&submission, &Cancel::default())
    }
}
