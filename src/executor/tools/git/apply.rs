//! The proposal that the broker makes when git changed working files. The branch and the index travel
//! with the files, so a change that waits for a person leaves the repository as it was.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::repository_of;
use crate::call::{Call, Facts, Json, Preview, ProposalId, Result};
use crate::executor::git::{Landing, Repository};
use crate::executor::tools::{Action, ApplyChanges, Arguments};
use crate::executor::workspace::{ChangeSet, Turn, View};
use crate::executor::{Done, Run, Scope};
use crate::ledger::Proposal;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyGit {
    /// The call that ran git.
    of: ProposalId,
    /// Where it ran: the session's workspace, or the checkout that it promotes to.
    workspace: PathBuf,
    #[schemars(with = "Json")]
    landing: Landing,
}

struct Applying {
    repository: Repository,
    landing: Landing,
    files: Box<dyn Action>,
    _turn: Turn,
}

impl ApplyGit {
    pub const TOOL: &str = "apply_git";

    pub(super) fn propose(landing: Landing, set: &ChangeSet, view: &View, run: &Run) -> Result<Proposal> {
        set.save(view, &run.executor.held(run.id), false)?;
        // Reading makes it canonical, so that it has the same digest after it has waited on disk.
        let args = Json::of(&Self { of: run.id, workspace: view.path().into(), landing }).read()?;
        run.propose(Call { tool: Self::TOOL.into(), args })
    }
}

impl Arguments for ApplyGit {
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let (executor, _turn) = (scope.executor, scope.executor.turns.take(&self.workspace));
        let view = scope.view.moved_to(executor.workspace(&self.workspace)?);
        let repository = repository_of(&view)?;
        facts.marks.push(repository.common.to_string_lossy().into());
        let files = ApplyChanges { of: self.of }.prepare(&Scope { executor, view }, facts)?;
        Ok(Box::new(Applying { repository, landing: self.landing, files, _turn }))
    }
}

impl Action for Applying {
    fn preview(&self) -> Preview {
        Preview { headline: format!("Apply the changes of git {}", self.landing.title), ..self.files.preview() }
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        let Self { repository, landing, files, _turn } = *self;
        landing.land(&repository, || files.perform(run))
    }
}
