//! The proposal that the broker makes when git changed working files. The branch and the index travel
//! with the files, so a change that waits for a person leaves the repository as it was. It is also
//! how a session's label comes to stick to the repository: the broker stores that before this runs.

use std::collections::HashSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::repository_of;
use crate::call::{Access, Batch, Call, Code, Digest, Facts, Fault, Json, Preview, ProposalId, Result};
use crate::executor::change::GitChange;
use crate::executor::git::RefUpdate;
use crate::executor::tools::apply_changes::name_targets;
use crate::executor::tools::changing::{Changing, MAX_LISTED};
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::{Repository, View, shown};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyGit {
    /// The call that ran git.
    of: ProposalId,
    /// Where it ran: the session's workspace, or the checkout that it promotes to.
    workspace: PathBuf,
    /// Absent if it only marks the repository.
    #[schemars(with = "Json")]
    landing: Option<RefUpdate>,
}

struct Applying {
    changing: Changing,
    /// It leaves a merge that is not concluded.
    conflict: Option<Fault>,
}

impl ApplyGit {
    pub const TOOL: &str = "apply_git";

    /// Whether the label of a raised session has stuck to the repository.
    pub(super) fn is_marked(view: &View) -> Result<bool> {
        let mark = view.mark_on(&repository_of(view)?.common);
        Ok(view.clearance.label.flows_to(&view.policy.workspace_label().join(&mark)))
    }

    pub(super) fn call(landing: Option<RefUpdate>, view: &View, run: &Run) -> Call {
        Call { tool: Self::TOOL.into(), args: Json::of(&Self { of: run.id, workspace: view.path().into(), landing }) }
    }
}

/// The paths of the workspace that a landing leaves in conflict.
pub(super) fn conflicts(landing: &RefUpdate, repository: &Repository, view: &View) -> Vec<String> {
    let real = |path| Some(shown(repository.top.join(path).strip_prefix(view.path()).ok()?));
    landing.conflicts().into_iter().filter_map(real).take(MAX_LISTED).collect()
}

impl Arguments for ApplyGit {
    type Resolved = ();

    fn resolve(&self, _: &Names, _: &mut Facts) -> Result<Self::Resolved> {
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        scope.lock([self.workspace.clone()].into())?;
        let view = scope.view_of(&self.workspace)?;
        let repository = repository_of(&view)?;
        if self.landing.as_ref().is_none_or(RefUpdate::leaves_a_trace) {
            facts.marks.push(repository.common.to_string_lossy().into());
        }
        let mut transaction = scope.saved_changes(Batch { of: self.of, part: 0 })?.transaction;
        name_targets(&transaction, &view, facts);
        transaction.check(&view)?;
        let Some(landing) = &self.landing else {
            return Ok(Box::new(Changing::new(
                "Give the repository the session's label".into(),
                scope,
                &view,
                transaction,
                facts,
            )?));
        };
        transaction.git = Some(GitChange::new(&repository, landing)?);
        let steps = Digest::of_value(&transaction.source_steps().collect::<Vec<_>>());
        let mut changing =
            Changing::new(format!("Apply the changes of git {}", landing.title), scope, &view, transaction, facts)?;
        facts.state = Digest::of_value(&(steps, landing));
        // A file that goes as `HEAD` moves is still in the commit that it leaves.
        let kept: HashSet<_> = landing.left_behind().map(|path| repository.top.join(path)).collect();
        for touch in &mut facts.touches {
            if touch.access == Access::Delete && kept.contains(&self.workspace.join(&touch.path)) {
                touch.access = Access::Move;
            }
        }
        let conflicts = conflicts(landing, &repository, &view).join(", ");
        let mut conflict = None;
        if !conflicts.is_empty() {
            changing.notes.push(format!("The merge conflicts in {conflicts}, and is left in progress."));
            let advice = "edit those files and call git_commit, or call git_merge with `abort`";
            conflict = Some(Fault::new(Code::MergeConflict, format!("the merge conflicts in {conflicts}: {advice}")));
        }
        Ok(Box::new(Applying { changing, conflict }))
    }
}

impl Action for Applying {
    fn preview(&self) -> Preview {
        self.changing.preview()
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let mut done = self.changing.land(run)?;
        done.outcome.error = self.conflict;
        Ok(done.into())
    }
}
