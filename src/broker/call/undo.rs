//! Taking back what calls changed. It works during a hold, which is when it is needed most.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::request::Submission;
use super::{Answer, Calls};
use crate::call::{Call, Code, Fault, Json, ProposalId, Result, name_of};
use crate::executor::{Chain, Parts, Undo};
use crate::ledger::{Origin, Proposal, Stage};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UndoRequest {
    /// A folder in the workspace, which is needed only if the workspace has been moved.
    pub workspace: Option<PathBuf>,
}

impl Calls {
    /// A call to an upstream server can have changed several folders. Each is undone by a proposal of its own, and
    /// the answer is that of the first which did not succeed, or else of the last.
    pub fn undo(&self, person: &str, id: ProposalId, request: &UndoRequest) -> Result<Answer> {
        let (last, earlier) = self.undoable_entries(id)?;
        let mut folders: Vec<(Option<PathBuf>, Proposal, Vec<ProposalId>)> = Vec::new();
        for entry in std::iter::once(last).chain(earlier) {
            let workspace = self.executor.workspace_changed_by(entry.id, request.workspace.as_deref())?;
            match folders.iter_mut().find(|(known, ..)| *known == workspace) {
                Some((_, _, earlier)) => earlier.push(entry.id),
                None => folders.push((workspace, entry, Vec::new())),
            }
        }
        let mut answers = Vec::new();
        for (workspace, done, earlier) in folders {
            self.ledger.write().event(Some(done.session), "undo_asked", format!("{id} by {person}"));
            answers.push(self.undo_in(workspace, id, &done, earlier)?);
        }
        let fates: Vec<_> = answers.iter().map(|answer| format!("{} {}", answer.id, name_of(&answer.stage))).collect();
        let shown = answers.iter().position(|answer| answer.stage != Stage::Succeeded).unwrap_or(answers.len() - 1);
        let mut answer = answers.swap_remove(shown);
        if fates.len() > 1 {
            answer.message +=
                &format!(" {id} changed several folders, and each has its own undo: {}.", fates.join(", "));
        }
        Ok(answer)
    }

    fn undo_in(
        &self,
        workspace: Option<PathBuf>,
        id: ProposalId,
        done: &Proposal,
        earlier: Vec<ProposalId>,
    ) -> Result<Answer> {
        let parts = (!earlier.is_empty()).then_some(Parts { of: id, earlier });
        let call = Call { tool: Undo::TOOL.into(), args: Json::of(&Undo { proposal: done.id, parts }) };
        let submission = Submission { workspace, ..Submission::internal(done.session, Origin::Operator, call) };
        self.judge_and_run(&submission, &Chain::default())
    }

    /// The last of a call's entries, and those before it, if all of them can be taken back now.
    pub(in crate::broker) fn undoable_entries(&self, id: ProposalId) -> Result<(Proposal, Vec<Proposal>)> {
        let refuse = |why: &str| Fault::new(Code::NotUndoable, format!("{id} cannot be undone: {why}"));
        if self.executor.jobs.running(id).is_some_and(|job| job.is_detached()) {
            let why = format!(
                "it still runs. End it with `grantgate jobs stop {id}`, or undo one of the parts that `grantgate explain {id}` names"
            );
            return Err(refuse(&why));
        }
        let mut entries = self.entries_of(id, Code::NotUndoable, "undone")?.into_iter();
        if let Some(lost) = entries.as_slice().iter().find(|entry| !self.executor.has_journalled(entry.id)) {
            return Err(refuse(&format!("its part {} has left the journal", lost.id)));
        }
        let last = entries.next().ok_or_else(|| refuse("the journal has no change of it"))?;
        Ok((last, entries.collect()))
    }

    /// The proposals that carry a call's changes, the last to end first: its follow-ups if it has any, and else itself.
    pub(in crate::broker) fn carriers_of(&self, call: Proposal) -> Result<Vec<Proposal>> {
        let mut carriers = self.ledger.read().parts_of(&call)?;
        // An earlier call may have made the very same changes.
        let joined = call.outcome.as_ref().and_then(|outcome| outcome.follow_up);
        if let Some(joined) = joined.filter(|id| carriers.iter().all(|part| part.id != *id)) {
            carriers.insert(0, self.sessions.proposal(joined)?);
        }
        if carriers.is_empty() || self.executor.has_journalled(call.id) {
            carriers.insert(0, call);
        }
        Ok(carriers)
    }

    /// Those of them that changed something, if the journal still has any. A refusal says that the call cannot be `what`.
    pub(in crate::broker) fn entries_of(&self, id: ProposalId, code: Code, what: &str) -> Result<Vec<Proposal>> {
        let mut carriers = self.carriers_of(self.sessions.proposal(id)?)?;
        let is_open = carriers.iter().any(|carrier| carrier.stage.is_open());
        let is_kept = |carrier: &Proposal| self.executor.has_journalled(carrier.id);
        carriers
            .retain(|carrier| carrier.outcome.as_ref().is_some_and(|outcome| outcome.had_entry() || is_kept(carrier)));
        let why = match carriers.as_slice() {
            entries if entries.iter().any(is_kept) => return Ok(carriers),
            [_, ..] => "it has left the journal",
            [] if is_open => "it has changed nothing yet, and `grantgate pending` shows what waits",
            [] => "the journal has no change of it",
        };
        Err(Fault::new(code, format!("{id} cannot be {what}: {why}")))
    }
}
