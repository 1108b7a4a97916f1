//! The git tools that stay on this machine. Git itself runs in the sandbox, since a repository can
//! make it run code.

mod apply;
mod check;
mod operation;
mod read;
mod write;

use std::sync::Arc;

pub(super) use apply::ApplyGit;
pub(super) use read::{Diff, Log, Status};
pub(super) use write::{Commit, Merge, Restore, Switch, merge_commit};

use super::scope::{Names, Scope};
use crate::call::{Access, Code, Effect, Facts, Fault, Result};
use crate::executor::git::Shadow;
use crate::executor::sandbox::{Exit, Ran};
use crate::executor::view::Confined;
use crate::executor::workspace::{Config, Repository, View, shown};
use crate::gate;

const MAX_PATHS: usize = 1000;
const MAX_NAME_BYTES: usize = 250;

/// A call that uses the repository handles whatever a session above this one has put there.
fn use_repository(names: &Names, facts: &mut Facts) -> Result<()> {
    facts.carries = names.repository_label().ok_or_else(no_repository)?;
    if facts.effect == Some(Effect::Change) {
        names.lock_workspace();
    }
    names.require_sandbox()
}

/// The view that the session has once it has used the repository, and the paths that the call names.
fn raised_view(scope: &Scope, facts: &Facts) -> View {
    let mut view = scope.view.clone();
    let named = facts.touches.iter().map(|touch| gate::label_of(&view.policy, touch));
    view.clearance.label = named.fold(view.clearance.label.join(&facts.carries), |label, named| label.join(&named));
    view
}

fn repository_of(view: &View) -> Result<Repository> {
    Repository::around(view.path()).ok_or_else(no_repository)
}

fn no_repository() -> Fault {
    Fault::new(Code::GitFailed, "the workspace is not in a git repository")
}

pub(super) fn shadow_of(confined: &Confined) -> Result<Arc<Shadow>> {
    if confined.shadow().is_none() {
        // This names the cause, if git refuses the repository or its configuration.
        Config::current(&repository_of(&confined.view)?)?;
    }
    let unreadable =
        || Fault::new(Code::GitFailed, "git cannot read this repository: ask the person to run `git status` in it");
    confined.shadow().cloned().ok_or_else(unreadable)
}

fn invalid(why: impl Into<String>) -> Fault {
    Fault::new(Code::InvalidArguments, why.into())
}

/// The paths as git takes them, with no pattern in them. No path means the whole workspace.
fn pathspecs(paths: &[String], names: &Names, facts: &mut Facts) -> Result<Vec<String>> {
    if paths.len() > MAX_PATHS {
        return Err(invalid(format!("`paths` may hold {MAX_PATHS} entries: name their folders")));
    }
    let literal = |path: &String| Ok(format!(":(literal){}", shown(&names.target(path, false, Access::Read, facts)?)));
    if paths.is_empty() { Ok(vec![".".into()]) } else { paths.iter().map(literal).collect() }
}

fn revision(name: &str) -> Result<String> {
    if name.is_empty() || name.starts_with('-') || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(invalid(format!(
            "a revision or branch has 1 to {MAX_NAME_BYTES} bytes and no control character, and does not start with `-` as an option does"
        )));
    }
    Ok(name.into())
}

/// Whether git exited with success. A killed one is a fault.
pub(super) fn has_succeeded(ran: &Ran) -> Result<bool> {
    match &ran.exit {
        Exit::Exited(code) => Ok(*code == 0),
        Exit::Stopped(_) => Err(Fault::new(Code::Cancelled, "git was stopped. Nothing was changed")),
        Exit::Killed(fault) => Err(Fault::new(fault.code, format!("{fault}. Nothing was changed"))),
    }
}
