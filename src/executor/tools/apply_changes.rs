//! The proposal that the broker makes for what a command changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::Changing;
use super::{Action, Arguments};
use crate::call::{Access, Call, Facts, Json, ProposalId, Result, count};
use crate::executor::change::{Step, Transaction};
use crate::executor::workspace::{Layer, View, shown};
use crate::executor::{Names, Run, Scope};
use crate::gate;
use crate::ledger::{Origin, Proposal, Stage};

/// The most paths that stand as the proposal's targets. Its facts have them all.
const MAX_TARGETS: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyChanges {
    /// The call that made them.
    pub(super) of: ProposalId,
}

impl ApplyChanges {
    pub const TOOL: &str = "apply_changes";

    pub(super) fn call(run: &Run) -> Call {
        Call { tool: Self::TOOL.into(), args: Json::of(&Self { of: run.id }) }
    }
}

/// Saves a transaction, since it may have to wait for a person, and makes the call that proposes it.
pub(super) fn propose(
    call: Call,
    transaction: &Transaction,
    layer: Option<&Layer>,
    view: &View,
    run: &Run,
) -> Result<Proposal> {
    let held = &run.executor.held;
    let proposed = held.save(&run.token()?, run.id, view, transaction, layer).and_then(|()| run.propose(call));
    match &proposed {
        // The same changes may wait already, as those of an earlier call.
        Ok(proposal) if proposal.stage == Stage::Pending && proposal.origin == Origin::Command(run.id) => {
            held.keep_waiting(run.id)?
        }
        Ok(_) => {}
        Err(_) => run.executor.release(run.id),
    }
    proposed
}

impl Arguments for ApplyChanges {
    type Resolved = ();

    fn resolve(&self, _: &Names, _: &mut Facts) -> Result<Self::Resolved> {
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let mut transaction = scope.saved_changes(self.of)?;
        // Any number of calls can make or enter a folder at once.
        let steps = transaction.steps.iter().filter(|step| !step.makes_folder());
        let exempt = transaction.discards.iter().chain(&transaction.installs).map(AsRef::as_ref);
        scope.lock(steps.map(Step::path).chain(exempt).map(|path| scope.view.lock_for(path)).collect());
        let view = scope.view.refreshed();
        let headline = format!("Apply {} by the command {}", name_targets(&transaction, &view, facts), self.of);
        transaction.check(&view)?;
        Ok(Box::new(Changing::new(headline, scope, &view, transaction, facts)?))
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
