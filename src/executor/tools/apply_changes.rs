//! The proposal that the broker makes for what a command or an upstream server changed.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::Changing;
use super::elsewhere::Elsewhere;
use super::progress::{FollowUp, Progress, Sequel};
use super::run::Run;
use super::scope::{Names, Scope};
use super::{Action, Arguments};
use crate::call::{Access, Batch, Call, Facts, Json, ProposalId, Result, count};
use crate::executor::change::{Step, Transaction};
use crate::executor::workspace::{Layer, View, shown};
use crate::gate;
use crate::ledger::{Origin, Proposal, Stage};

/// The most paths that stand as the proposal's targets. Its facts have them all.
const MAX_TARGETS: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyChanges {
    /// The call that made them.
    pub(super) of: ProposalId,
    /// Absent for part 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    part: Option<NonZeroU32>,
}

impl ApplyChanges {
    pub const TOOL: &str = "apply_changes";

    pub(super) fn call(run: &Run, part: u32) -> Call {
        Call { tool: Self::TOOL.into(), args: Json::of(&Self { of: run.id, part: NonZeroU32::new(part) }) }
    }
}

/// Saves a transaction for the call that will propose it, since that may have to wait for a person.
pub(super) fn save(transaction: &Transaction, layer: Option<&Layer>, view: &View, run: &Run, part: u32) -> Result<()> {
    let batch = Batch { of: run.id, part };
    let saved = run.saved_changes().save(&run.token()?, batch, view, transaction, layer);
    saved.inspect_err(|_| run.saved_changes().release(batch, run.sandbox()))
}

/// Has the broker propose what was saved as `part`, and then goes on with the proposal. That may be an earlier one,
/// if the very same changes wait already.
pub(super) fn propose(
    call: Call,
    run: &Run,
    part: u32,
    resume: impl FnOnce(Result<Proposal>, &Run) -> Result<Progress> + 'static,
) -> Progress {
    let batch = Batch { of: run.id, part };
    let follow_up = FollowUp { origin: Origin::Command(run.id), part: NonZeroU32::new(part), call };
    Progress::Waits(follow_up, Box::new(move |sequel, run| resume(keep_or_release(sequel, batch, run), run)))
}

fn keep_or_release(sequel: Result<Sequel>, batch: Batch, run: &Run) -> Result<Proposal> {
    let (proposal, _) = sequel.inspect_err(|_| run.saved_changes().release(batch, run.sandbox()))?;
    if proposal.stage == Stage::Pending && proposal.batch() == Some(batch) {
        run.saved_changes().keep_waiting(batch)?;
    }
    Ok(proposal)
}

impl Arguments for ApplyChanges {
    type Resolved = ();

    fn resolve(&self, _: &Names, _: &mut Facts) -> Result<Self::Resolved> {
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let saved = scope.saved_changes(Batch { of: self.of, part: self.part.map_or(0, NonZeroU32::get) })?;
        let (mut transaction, elsewhere) = Elsewhere::of(saved, &scope.view);
        let view = match &elsewhere {
            Some(elsewhere) => scope.view_of_write_path(&elsewhere.folder)?,
            None => scope.view.clone(),
        };
        // Any number of calls can make or enter a folder at once.
        let steps = transaction.steps.iter().filter(|step| !step.makes_folder());
        let exempt = transaction.discards.iter().chain(&transaction.installs).map(AsRef::as_ref);
        scope.lock(steps.map(Step::path).chain(exempt).map(|path| view.lock_for(path)).collect())?;
        let view = view.refreshed();
        let changes = name_targets(&transaction, &view, facts);
        let headline = match &elsewhere {
            Some(elsewhere) => format!("Apply {changes} in {} by the call {}", elsewhere.folder.display(), self.of),
            None => format!("Apply {changes} by the command {}", self.of),
        };
        transaction.check(&view)?;
        let mut action = Changing::new(headline, scope, &view, transaction, facts)?;
        if let Some(elsewhere) = &elsewhere {
            elsewhere.rename_facts(facts);
        }
        action.elsewhere = elsewhere;
        Ok(Box::new(action))
    }
}

/// Makes the changed paths the call's targets, and says how many there are.
pub(super) fn name_targets(transaction: &Transaction, view: &View, facts: &mut Facts) -> String {
    let mut paths: Vec<_> = transaction.source_steps().map(Step::path).collect();
    let folders: std::collections::HashSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
    paths.retain(|path| !folders.contains(path));
    // The gravest first, since that is what the reviewer types back.
    paths.sort_by_cached_key(|path| std::cmp::Reverse(gate::class_of(&view.policy, &view.name(path, Access::Write))));
    if paths.is_empty() {
        paths.extend(transaction.build_folders.iter().chain(&transaction.touched).map(|path| path.as_path()));
    }
    facts.targets = paths.iter().take(MAX_TARGETS).map(|path| shown(path)).collect();
    count(paths.len(), "change")
}
