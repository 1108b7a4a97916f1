//! What a tool may use before it has a grant. The executor's parts are private here, so a tool has these
//! methods and no others: [`Names`] reads no contents and starts nothing, and [`Scope`] changes nothing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::hmac;
use url::Url;

use super::filter::Filter;
use crate::call::{Access, Batch, Cancel, Class, Code, Facts, Fault, Label, Place, Result};
use crate::executor::change::{
    Chain, Conflicts, Journal, Lock, Locks, Rewound, Saved, SavedChanges, Seen, TakenBack, Transaction,
};
use crate::executor::git::Shadows;
use crate::executor::net::{Client, Clients, Endpoint, Relay};
use crate::executor::sandbox::Sandbox;
use crate::executor::secrets::{Detector, Placeholders, Vault};
use crate::executor::upstream::{Server, ServerDeps, Servers};
use crate::executor::workspace::{Repository, Resolved, Target, View, Workspaces, detector_for, dotenv, shown};
use crate::gate::{self, Admission};
use crate::policy::Policy;

/// The parts of the executor that preparing a call takes.
#[derive(Clone, Copy)]
pub struct PrepareParts<'a> {
    /// Owns the locks that the call takes.
    pub chain: &'a Chain,
    pub workspaces: &'a Arc<Workspaces>,
    pub placeholders: &'a Arc<Placeholders>,
    pub vault: &'a Arc<Vault>,
    pub sandbox: &'a Arc<Sandbox>,
    pub clients: &'a Clients,
    pub servers: &'a Servers,
    pub shadows: &'a Arc<Shadows>,
    /// A policy test judges a server's tools by their contracts alone.
    pub starts_servers: bool,
    pub locks: &'a Arc<Locks>,
    pub journal: &'a Journal,
    pub saved_changes: &'a SavedChanges,
    pub seen: &'a Seen,
    pub umask: u32,
    pub state_key: &'a hmac::Key,
}

/// What a tool works with while it resolves a call.
pub struct Names<'a> {
    parts: PrepareParts<'a>,
    view: View,
    /// The call is an agent's, and not the broker's or the operator's.
    pub(super) is_agents: bool,
    /// The targets so far.
    targets: RefCell<Vec<Target>>,
    /// The absolute paths that the call may change.
    changed: RefCell<BTreeSet<PathBuf>>,
}

/// What a tool works with while it inspects a call that the gate admitted.
pub struct Scope<'a> {
    pub names: Names<'a>,
    pub view: View,
    locks: RefCell<Vec<Lock>>,
}

impl<'a> Names<'a> {
    pub(super) fn new(parts: PrepareParts<'a>, view: View, is_agents: bool) -> Self {
        Self { parts, view, is_agents, targets: RefCell::default(), changed: RefCell::default() }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.view.policy
    }

    /// Resolves a path that the agent wrote, and makes it one of the call's targets. It must be in the workspace.
    pub fn target(&self, written: &str, follow: bool, access: Access, facts: &mut Facts) -> Result<PathBuf> {
        let resolved = self.view.locate(written, follow)?;
        // A change to a lent folder is judged as that, so that its refusal names the cause.
        let lent = if access == Access::Read { None } else { self.in_lent_folder(&resolved.real)? };
        let real = self.add_target(resolved, lent, access, facts)?.real;
        if access != Access::Read {
            self.changed.borrow_mut().insert(self.view.lock_for(&real));
        }
        Ok(real)
    }

    /// The same for a path that is only read, and that may be in a lent folder.
    pub fn readable(&self, written: &str, facts: &mut Facts) -> Result<Target> {
        let resolved = self.view.locate(written, true)?;
        let lent = self.in_lent_folder(&resolved.real)?;
        self.add_target(resolved, lent, Access::Read, facts)
    }

    fn in_lent_folder(&self, real: &Path) -> Result<Option<Target>> {
        self.parts.workspaces.in_lent_folder(&self.view, real)
    }

    fn add_target(
        &self,
        resolved: Resolved,
        lent: Option<Target>,
        access: Access,
        facts: &mut Facts,
    ) -> Result<Target> {
        let has_left_workspace = !resolved.is_inside();
        let target = lent.unwrap_or_else(|| Target { view: self.view.clone(), real: resolved.real });
        let touch = target.view.touch_unread(&target.real, access);
        let is_ours = touch.place == Place::Workspace;
        facts.targets.push(touch.shown().into());
        facts.touches.push(touch);
        // A protected name that leads out of its folder may have no alias at the other end, so it is judged itself.
        for link in &resolved.via {
            if link.is_relative() && has_left_workspace {
                facts.touches.push(self.view.name(link, access));
            } else if let Some(link) = self.in_lent_folder(link)? {
                facts.touches.push(link.view.name(&link.real, Access::Read));
            }
        }
        if !is_ours || (target.view.is_lent() && access != Access::Read) {
            return Err(Fault::new(Code::Forbidden, "the path is not in the workspace"));
        }
        self.targets.borrow_mut().push(target.clone());
        Ok(target)
    }

    /// For a call that may change any path.
    pub fn lock_workspace(&self) {
        self.changed.borrow_mut().insert(self.view.path().into());
    }

    pub(super) fn paths_to_lock(&self) -> BTreeSet<PathBuf> {
        self.changed.take()
    }

    /// The highest label at or below a path. It names no file, since a name can be a secret too.
    pub fn label_below(&self, real: &Path) -> Label {
        let mut label = Label::default();
        for path in self.view.guarded().iter().filter(|path| path.starts_with(real)) {
            if matches!(self.view.metadata(path), Ok(Some(_))) {
                label = label.join(&gate::label_of(self.policy(), &self.view.name(path, Access::Read)));
            }
        }
        label
    }

    /// The label that has stuck to the workspace's repository. Absent if it is in none.
    pub fn repository_label(&self) -> Option<Label> {
        Repository::around(self.view.path()).map(|repository| self.view.mark_on(&repository.common))
    }

    pub fn is_worktree(&self) -> bool {
        self.view.is_worktree()
    }

    pub fn require_sandbox(&self) -> Result<()> {
        self.parts.sandbox.level().map(drop)
    }

    /// The names that a dotenv file sets, which any command of the session could list. Absent for other files.
    pub fn dotenv_variables(&self, file: &Target) -> Option<Vec<String>> {
        dotenv::variables_of(&file.view, &file.real)
    }

    /// Finds credentials in the call's own arguments.
    pub fn detector(&self) -> Detector {
        detector_for(&self.view, self.parts.workspaces, self.parts.vault)
    }

    /// One of a tool's sanitizers, by name.
    pub(super) fn filter(&self, tool: &str, name: &str) -> Result<Filter> {
        Filter::new(self.policy().clone(), tool, name, self.detector(), self.private_folders())
    }

    /// The folders that a sanitizer's program must not see.
    fn private_folders(&self) -> Vec<PathBuf> {
        let folders = [self.view.path(), self.view.checkout()].into_iter().filter(|folder| folder.is_absolute());
        folders.map(PathBuf::from).chain(self.view.own().iter().cloned()).collect()
    }

    /// The headers that stored secrets add to a request.
    pub(super) fn secrets_for(&self, url: &Url) -> Vec<(String, String)> {
        self.parts.vault.for_url(url)
    }

    pub(super) fn client(&self) -> Arc<Client> {
        self.parts.clients.under(self.policy())
    }

    /// What a command's network is made of. `is_outward` if anything can leave through it.
    pub(super) fn network(&self, hosts: Vec<Endpoint>, is_outward: bool) -> (Relay, View) {
        let detector = is_outward.then(|| self.detector());
        (Relay::new(hosts, self.client(), self.parts.vault, detector, &self.view), self.view.clone())
    }

    pub(super) fn starts_servers(&self) -> bool {
        self.parts.starts_servers
    }

    /// What is known of a server. Starting it takes [`ServerDeps`].
    pub(super) fn server(&self, name: &str) -> Result<Arc<Server>> {
        self.parts.servers.get(name, self.policy(), self.parts.vault)
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(names: Names<'a>, _: &Admission) -> Self {
        Self { view: names.view.clone(), names, locks: RefCell::default() }
    }

    /// Looks into the targets that a rule asks about. A call that holds or touches a credential is R4,
    /// so nothing more is read or started for it.
    pub(super) fn refuse_credentials(&self, facts: &mut Facts) -> Result<()> {
        let mut is_forbidden = facts.outward.as_ref().is_some_and(|outward| outward.credential.is_some());
        for Target { view, real } in self.names.targets.borrow().iter() {
            let name = shown(&view.named(real));
            for touch in facts.touches.iter_mut().filter(|touch| touch.shown() == name) {
                touch.holds_secret = view.holds_secret(real, touch);
                is_forbidden |= touch.holds_secret && gate::class_of(&self.view.policy, touch) == Some(Class::R4);
            }
        }
        if is_forbidden { Err(Fault::new(Code::Forbidden, "it involves a credential")) } else { Ok(()) }
    }

    /// The permission bits that the user's new files do not get.
    pub fn umask(&self) -> u32 {
        self.names.parts.umask
    }

    /// What sessions have read.
    pub(super) fn seen(&self) -> &Seen {
        self.names.parts.seen
    }

    /// The same session's view of another folder: its checkout, or its own workspace.
    pub(super) fn view_of(&self, folder: &Path) -> Result<View> {
        Ok(self.view.moved_to(self.names.parts.workspaces.get(folder)?))
    }

    /// The same session's view of a folder that an upstream server writes.
    pub(super) fn view_of_write_path(&self, folder: &Path) -> Result<View> {
        self.names.parts.workspaces.lent_view(&self.view, folder, true)
    }

    /// Locks absolute paths until the call is recorded.
    pub(super) fn lock(&self, paths: BTreeSet<PathBuf>) -> Result<()> {
        let PrepareParts { locks, chain, .. } = self.names.parts;
        self.locks.borrow_mut().push(locks.take(chain, paths)?);
        Ok(())
    }

    pub(super) fn into_locks(self) -> Vec<Lock> {
        self.locks.into_inner()
    }

    pub(super) fn detector_for(&self, view: &View) -> Detector {
        detector_for(view, self.names.parts.workspaces, self.names.parts.vault)
    }

    /// What a command or git changed, as it was saved for the gate.
    pub(super) fn saved_changes(&self, batch: Batch) -> Result<Saved> {
        self.names.parts.saved_changes.load(batch)
    }

    pub(super) fn rewind(&self, entries: &[TakenBack], conflicts: Conflicts) -> Result<Rewound> {
        self.names.parts.journal.rewind(&self.view, entries, conflicts)
    }

    /// Tells the gate of a transaction.
    pub(super) fn add_facts(&self, view: &View, transaction: &Transaction, facts: &mut Facts) -> Result<()> {
        transaction.add_facts(view, facts)?;
        self.names.parts.journal.mark_generated(view, transaction, facts);
        Ok(())
    }

    /// Runs a sanitizer, which may be the operator's program.
    pub(super) fn sanitize(&self, filter: &Filter, text: &str) -> Result<String> {
        filter.text(self.names.parts.sandbox, text, &Cancel::default())
    }

    /// All that it takes to start a server and ask for its tools.
    pub(super) fn server_deps(&self) -> ServerDeps {
        ServerDeps {
            policy: self.view.policy.clone(),
            own: self.view.own().into(),
            sandbox: self.names.parts.sandbox.clone(),
            vault: self.names.parts.vault.clone(),
            client: self.names.client(),
            workspaces: self.names.parts.workspaces.clone(),
            placeholders: self.names.parts.placeholders.clone(),
            marks: self.view.clearance.marks.clone(),
            shadows: self.names.parts.shadows.clone(),
            saved_changes: self.names.parts.saved_changes.clone(),
        }
    }
}
