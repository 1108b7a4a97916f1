//! Taking back what calls changed. It works during a hold, which is when it is needed most.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::request::Submission;
use super::{Answer, Calls};
use crate::call::{Call, Code, Fault, Json, ProposalId, Result};
use crate::executor::{Chain, Undo};
use crate::ledger::{Origin, Proposal};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UndoRequest {
    /// A folder in the workspace, which is needed only if the workspace has been moved.
    pub workspace: Option<PathBuf>,
}

impl Calls {
    pub fn undo(&self, person: &str, id: ProposalId, request: &UndoRequest) -> Result<Answer> {
        let done = self.entry_of(id, Code::NotUndoable, "undone")?;
        let workspace = self.executor.workspace_changed_by(done.id, request.workspace.as_deref())?;
        self.ledger.write().event(Some(done.session), "undo_asked", format!("{id} by {person}"));
        let call = Call { tool: Undo::TOOL.into(), args: Json::of(&Undo { proposal: done.id }) };
        let submission = Submission { workspace, ..Submission::internal(done.session, Origin::Operator, call) };
        self.judge_and_run(&submission, &Chain::default())
    }

    /// The proposal that carries a call's changes: its follow-up if it has one, and else itself.
    pub(in crate::broker) fn carrier_of(&self, call: Proposal) -> Result<Proposal> {
        match call.outcome.as_ref().and_then(|outcome| outcome.follow_up) {
            Some(follow_up) => self.sessions.proposal(follow_up),
            None => Ok(call),
        }
    }

    /// The proposal that has a call's entry in the journal. A refusal says that the call cannot be `what`.
    pub(in crate::broker) fn entry_of(&self, id: ProposalId, code: Code, what: &str) -> Result<Proposal> {
        let carrier = self.carrier_of(self.sessions.proposal(id)?)?;
        let why = match &carrier.outcome {
            Some(_) if self.executor.has_journalled(carrier.id) => return Ok(carrier),
            Some(outcome) if outcome.had_entry() => "it has left the journal",
            None if carrier.stage.is_open() => "it has changed nothing yet, and `grantgate pending` shows what waits",
            _ => "the journal has no change of it",
        };
        Err(Fault::new(code, format!("{id} cannot be {what}: {why}")))
    }
}
