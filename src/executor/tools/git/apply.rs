//! The proposal that the broker makes when git changed working files. The branch and the index travel
//! with the files, so a change that waits for a person leaves the repository as it was. It is also
//! how a session's label comes to stick to the repository: the broker stores that before this runs.

use std::collections::HashSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::repository_of;
use crate::call::{Access, Call, Code, Digest, Facts, Fault, Json, Preview, ProposalId, Result};
use crate::executor::git::{Landing, Repository};
use crate::executor::tools::{Action, ApplyChanges, Arguments};
use crate::executor::workspace::{ChangeSet, Turn, View};
use crate::executor::{Done, Names, Run, Scope};
use crate::ledger::{Proposal, Stage};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyGit {
    /// The call that ran git.
    of: ProposalId,
    /// Where it ran: the session's workspace, or the checkout that it promotes to.
    workspace: PathBuf,
    /// Absent if it only marks the repository.
    #[schemars(with = "Json")]
    landing: Option<Landing>,
}

struct Applying {
    repository: Repository,
    landing: Option<Landing>,
    files: Box<dyn Action>,
    _turn: Turn,
}

impl ApplyGit {
    pub const TOOL: &str = "apply_git";

    /// Makes the label of a raised session stick to the repository.
    pub(super) fn mark(view: &View, run: &Run) -> Result<()> {
        if view.label.flows_to(&view.policy.workspace_label().join(&view.mark_on(&repository_of(view)?.common)))
            || Self::propose(None, &ChangeSet::default(), view, run)?.stage == Stage::Succeeded
        {
            return Ok(());
        }
        Err(Fault::new(Code::Clash, "the repository could not take on the session's label, so nothing was changed"))
    }

    pub(super) fn propose(landing: Option<Landing>, set: &ChangeSet, view: &View, run: &Run) -> Result<Proposal> {
        set.save(view, &run.executor.held(run.id), false)?;
        let args = Json::of(&Self { of: run.id, workspace: view.path().into(), landing });
        run.propose(Call { tool: Self::TOOL.into(), args })
    }
}

impl Arguments for ApplyGit {
    type Resolved = ();

    fn resolve(&self, _: &Names, _: &mut Facts) -> Result<Self::Resolved> {
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let _turn = scope.take_turn(&self.workspace);
        let view = scope.view_of(&self.workspace)?;
        let repository = repository_of(&view)?;
        if self.landing.as_ref().is_none_or(Landing::leaves_a_trace) {
            facts.marks.push(repository.common.to_string_lossy().into());
        }
        let files = ApplyChanges { of: self.of }.inspect_in(&view, scope, facts)?;
        if let Some(landing) = &self.landing {
            facts.state = Digest::of_value(&(facts.state, landing));
            // A file that goes as `HEAD` moves is still in the commit that it leaves.
            let kept: HashSet<_> = landing.left_behind().map(|path| repository.top.join(path)).collect();
            for touch in &mut facts.touches {
                if touch.access == Access::Delete && kept.contains(&self.workspace.join(&touch.path)) {
                    touch.access = Access::Move;
                }
            }
        }
        Ok(Box::new(Applying { repository, landing: self.landing, files, _turn }))
    }
}

impl Action for Applying {
    fn preview(&self) -> Preview {
        let Some(Landing { title, .. }) = &self.landing else {
            return Preview::new("Give the repository the session's label");
        };
        Preview { headline: format!("Apply the changes of git {title}"), ..self.files.preview() }
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        let Self { repository, landing, files, _turn } = *self;
        landing
            .map_or_else(|| Ok(Done::succeeded(&())), |landing| landing.land(&repository, run, || files.perform(run)))
    }
}
