//! A server's `write` paths. Each is seen as a workspace of its own, and needs an overlay: a copy would lie
//! at another path, which the server cannot be made to use.

use std::path::{Path, PathBuf};

use super::ServerDeps;
use crate::call::{Code, Fault, Label, Result, SessionId};
use crate::executor::sandbox::check_declared;
use crate::executor::workspace::{Clearance, Repository, View};

pub struct WritePath {
    /// Where the server finds it.
    pub place: PathBuf,
    real: PathBuf,
    /// For a single file, of its folder.
    pub view: View,
}

impl WritePath {
    /// Fails unless each can have an overlay. The views hide what is above `label`.
    pub fn all_of(server: &str, label: &Label, server_deps: &ServerDeps) -> Result<Vec<Self>> {
        let paths = server_deps.rule(server)?.write.iter();
        paths.map(|written| Self::new(server, written, label, server_deps)).collect()
    }

    fn new(server: &str, written: &str, label: &Label, server_deps: &ServerDeps) -> Result<Self> {
        let ServerDeps { policy, own, sandbox, .. } = server_deps;
        let place = sandbox.expand(written, policy).unwrap_or_else(|| PathBuf::from(written));
        let real = check_declared(&place, true, policy, own)?;
        let folder = real.parent().filter(|_| !real.is_dir()).unwrap_or(&real);
        let require_overlay = |foreign| match sandbox.obstacle_to_overlay(folder, foreign)? {
            Some(obstacle) => Err(needs_consent(server, written, folder, &obstacle)),
            None => Ok(()),
        };
        // First without a view, which takes a walk of the folder.
        require_overlay(None)?;
        let view = view_of(folder, label, server_deps)?;
        let hidden = view.masks().hidden;
        require_overlay(view.foreign().find(|path| !path.ancestors().any(|folder| hidden.contains(folder))))?;
        Ok(Self { place, real, view })
    }

    /// Its name, if it is a single file.
    pub fn file(&self) -> Option<&Path> {
        self.real.strip_prefix(self.view.path()).ok().filter(|name| !name.as_os_str().is_empty())
    }

    /// Whether the view shows something now that the workspace's own label would hide.
    pub fn shows_labelled(&self) -> bool {
        if !self.view.is_raised() {
            return false;
        }
        let mut view = self.view.refreshed();
        let hidden = view.masks().hidden;
        view.clearance.label = view.policy.workspace_label().clone();
        view.masks().hidden != hidden
    }

    /// Whether the declared path still leads to what the view shows.
    pub fn is_current(&self) -> bool {
        self.view.is_current() && self.place.canonicalize().is_ok_and(|real| real == self.real)
    }
}

/// All sessions share a server, so its view is no session's, and no role narrows it. What the rules protect by its
/// name in the repository around the folder is protected here too.
fn view_of(folder: &Path, label: &Label, server_deps: &ServerDeps) -> Result<View> {
    let ServerDeps { policy, own, placeholders, marks, workspaces, .. } = server_deps.clone();
    // One that holds the broker's home is the person's home folder, and no project.
    let top = Repository::around(folder).map(|repository| repository.top);
    let top = top.filter(|top| top != folder && !own.iter().any(|own| own.starts_with(top)));
    let root = top.as_deref().unwrap_or(folder);
    let clearance = Clearance {
        session: SessionId::default(),
        family: SessionId::default(),
        label: label.clone(),
        roles: Vec::new(),
        marks,
        marked_as: root.into(),
        lent: [].into(),
        env: None,
    };
    let view = View::new(workspaces.get(root)?, policy, own, placeholders, clearance);
    Ok(if top.is_some() { view.lent(workspaces.get(folder)?, true) } else { view })
}

fn needs_consent(server: &str, written: &str, folder: &Path, obstacle: &str) -> Fault {
    let message = format!(
        "its changes can be judged only on an overlay, and {} cannot have one: {obstacle}. To start it all the same, \
         the person can take {written:?} out of `write` in `[server.{server}]`, and add `write_unjudged = [{written:?}]`. \
         It then changes that path in place: nothing there is judged, journalled or undoable, and it can create a hook \
         or a workflow",
        folder.display()
    );
    Fault::new(Code::SandboxFailed, message)
}
