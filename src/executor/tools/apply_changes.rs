//! The proposal that the broker makes for what a command changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::changing;
use super::{Action, Arguments};
use crate::call::{Access, Call, Facts, Json, ProposalId, Result, count};
use crate::executor::workspace::{ChangeSet, View, shown};
use crate::executor::{Names, Run, Scope};
use crate::gate;
use crate::ledger::Proposal;

/// The most paths that stand as the proposal's targets. Its facts have them all.
const MAX_TARGETS: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyChanges {
    /// The call that made them.
    pub(super) of: ProposalId,
}

impl ApplyChanges {
    pub const TOOL: &str = "apply_changes";
}

/// Saves the set, since it may have to wait for a person, and proposes it.
pub(super) fn propose(set: &ChangeSet, view: &View, run: &Run) -> Result<Proposal> {
    set.save(view, &run.executor.held(run.id), false)?;
    run.propose(Call { tool: ApplyChanges::TOOL.into(), args: Json::of(&ApplyChanges { of: run.id }) })
}

impl Arguments for ApplyChanges {
    type Resolved = ();

    fn resolve(&self, _: &Names, _: &mut Facts) -> Result<Self::Resolved> {
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        self.inspect_in(&scope.view, scope, facts)
    }
}

impl ApplyChanges {
    pub(super) fn inspect_in(&self, view: &View, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let mut set = scope.saved_changes(self.of)?.with_current_contents();
        let mut paths: Vec<_> = set.steps.iter().map(|step| step.path()).collect();
        let folders: std::collections::HashSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
        paths.retain(|path| !folders.contains(path));
        // The gravest first, since that is what the reviewer types back.
        paths.sort_by_cached_key(|path| {
            std::cmp::Reverse(gate::class_of(&view.policy, &view.name(path, Access::Write)))
        });
        facts.targets = paths.iter().take(MAX_TARGETS).map(|path| shown(path)).collect();
        let headline = format!("Apply {} by the command {}", count(paths.len(), "change"), self.of);
        set.check(view)?;
        changing(headline, view, set, facts)
    }
}
