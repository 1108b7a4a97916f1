//! The git tools that stay on this machine. Git itself runs in the sandbox, since a repository can
//! make it run code.

mod apply;
mod check;
mod operation;
mod read;
mod write;

pub(super) use apply::ApplyGit;
pub(super) use read::{Diff, Log, Status};
pub(super) use write::{Commit, Merge, Restore, Switch, merge_commit};

use std::sync::Arc;

use super::fs::target;
use crate::call::{Access, Code, Facts, Fault, Result};
use crate::executor::Scope;
use crate::executor::confined::Confined;
use crate::executor::git::{Repository, Shadow};
use crate::executor::sandbox::{Ending, Ran};
use crate::executor::workspace::{View, shown};
use crate::gate;

const MAX_PATHS: usize = 1000;
const MAX_NAME_BYTES: usize = 250;

/// The workspace's repository, and the view that the session has once it has used that and the
/// paths that the call names.
fn open(scope: &Scope, facts: &mut Facts) -> Result<(Repository, View)> {
    let mut view = scope.view.clone();
    let repository = repository_of(&view)?;
    facts.carries = view.mark_on(&repository.common);
    let named = facts.touches.iter().map(|touch| gate::label_of(&view.policy, touch));
    view.label = named.fold(view.label.join(&facts.carries), |label, named| label.join(&named));
    scope.executor.sandbox.level_for(view.path())?;
    Ok((repository, view))
}

fn repository_of(view: &View) -> Result<Repository> {
    Repository::around(view.path())
        .ok_or_else(|| Fault::new(Code::GitFailed, "the workspace is not in a git repository"))
}

pub(super) fn shadow_of(confined: &Confined) -> Result<Arc<Shadow>> {
    let unreadable =
        || Fault::new(Code::GitFailed, "git cannot read this repository: ask the person to run `git status` in it");
    confined.shadow().cloned().ok_or_else(unreadable)
}

fn invalid(why: impl Into<String>) -> Fault {
    Fault::new(Code::InvalidArguments, why.into())
}

/// The paths as git takes them, with no pattern in them. No path means the whole workspace.
fn pathspecs(paths: &[String], view: &View, facts: &mut Facts) -> Result<Vec<String>> {
    if paths.len() > MAX_PATHS {
        return Err(invalid(format!("`paths` may hold {MAX_PATHS} entries: name their folders")));
    }
    let literal = |path: &String| Ok(format!(":(literal){}", shown(&target(view, path, false, Access::Read, facts)?)));
    if paths.is_empty() { Ok(vec![".".into()]) } else { paths.iter().map(literal).collect() }
}

fn revision(name: String) -> Result<String> {
    if name.is_empty() || name.starts_with('-') || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(invalid(format!(
            "a revision or branch has 1 to {MAX_NAME_BYTES} bytes and no control character, and does not start with `-` as an option does"
        )));
    }
    Ok(name)
}

/// Whether git exited with success. A killed one is a fault.
pub(super) fn has_succeeded(ran: &Ran) -> Result<bool> {
    match &ran.ending {
        Ending::Exited(code) => Ok(*code == 0),
        Ending::Killed(fault) => Err(Fault::new(fault.code, format!("{fault}. Nothing was changed"))),
    }
}
