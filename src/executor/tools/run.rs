//! What a tool may use once its grant is spent.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::call::{Cancel, Change, ProposalId, Result};
use crate::executor::change::{Chain, Journal, Lock, Locks, SavedChanges, Seen, Transaction};
use crate::executor::git::{Exchange, Remote, Shadows};
use crate::executor::jobs::{Job, JobSpec, Jobs};
use crate::executor::sandbox::{Program, Ran, Sandbox};
use crate::executor::secrets::Vault;
use crate::executor::view::{Collected, Confined, Member, Standings};
use crate::executor::workspace::{Layer, View, Workspaces, detector_for};
use crate::ledger::{EffectToken, Spend};

/// The parts of the executor that performing a call takes.
#[derive(Clone, Copy)]
pub struct RunParts<'a> {
    pub workspaces: &'a Workspaces,
    pub vault: &'a Vault,
    pub sandbox: &'a Arc<Sandbox>,
    pub shadows: &'a Shadows,
    pub jobs: &'a Jobs,
    pub standings: &'a Standings,
    pub locks: &'a Arc<Locks>,
    pub journal: &'a Journal,
    pub saved_changes: &'a SavedChanges,
    pub seen: &'a Seen,
}

/// What a tool works with while it performs.
pub struct Run<'a> {
    parts: RunParts<'a>,
    spend: Spend<'a>,
    pub id: ProposalId,
    pub cancel: &'a Cancel,
    pub chain: &'a Chain,
    /// Held until the call is recorded.
    locks: RefCell<Vec<Lock>>,
    parts_proposed: Cell<u32>,
}

impl<'a> Run<'a> {
    pub fn new(parts: RunParts<'a>, spend: Spend<'a>, id: ProposalId, chain: &'a Chain, locks: Vec<Lock>) -> Self {
        Self { parts, spend, id, cancel: &chain.cancel, chain, locks: locks.into(), parts_proposed: Cell::new(0) }
    }

    pub fn into_locks(self) -> Vec<Lock> {
        self.locks.into_inner()
    }

    pub fn only_reads(&self) -> bool {
        self.spend.only_reads()
    }

    /// The right to write, start a program or connect. It waits until the call is on record.
    pub fn token(&self) -> Result<EffectToken> {
        self.spend.token()
    }

    pub fn vault(&self) -> &Vault {
        self.parts.vault
    }

    pub fn sandbox(&self) -> &Sandbox {
        self.parts.sandbox
    }

    /// What sessions have read.
    pub fn seen(&self) -> &Seen {
        self.parts.seen
    }

    pub fn saved_changes(&self) -> &SavedChanges {
        self.parts.saved_changes
    }

    pub fn jobs(&self) -> &Jobs {
        self.parts.jobs
    }

    /// Lets the command that this call is about to start be followed. The broker ends it with the call.
    pub fn begin_job(&self, spec: JobSpec, view: &View) -> Result<Arc<Job>> {
        self.parts.jobs.begin(self.id, spec, view, self.parts.sandbox, self.chain)
    }

    /// Locks absolute paths until the call is recorded.
    pub fn lock(&self, paths: BTreeSet<PathBuf>) -> Result<()> {
        self.locks.borrow_mut().push(self.parts.locks.take(self.chain, paths)?);
        Ok(())
    }

    /// Makes the view that programs run on.
    pub fn confine(&self, view: &View) -> Result<Confined> {
        // Git runs for it.
        self.token()?;
        let checkout = self.parts.workspaces.checkout_of(view);
        let lent = self.parts.workspaces.lent_to(view);
        Confined::new(self.parts.sandbox, self.parts.shadows, view, checkout.as_ref(), lent)
    }

    pub fn execute(&self, confined: &Confined, program: Program) -> Result<Ran> {
        confined.run(&self.token()?, program, self.cancel)
    }

    /// Has `confined` use the session's standing view. Only a job opens one.
    pub fn join(&self, confined: &mut Confined, is_job: bool) -> Result<Option<Member>> {
        let member = self.parts.standings.join(confined, is_job)?;
        confined.standing = member.as_ref().map(|member| member.standing().sight.clone());
        Ok(member)
    }

    /// The number of the next changes that this call proposes.
    pub fn next_part(&self) -> u32 {
        self.parts_proposed.replace(self.parts_proposed.get().saturating_add(1))
    }

    /// What a program changed, and a lock that keeps other calls from those paths until it has landed.
    pub fn collect(
        &self,
        confined: &Confined,
        layer: &Layer,
        is_staged: impl Fn(&Path) -> bool,
    ) -> Result<(Collected, Lock)> {
        let lock = self.parts.locks.take(self.chain, Collected::paths_to_lock(&confined.view, layer))?;
        Ok((confined.collect(layer, &lock, is_staged)?, lock))
    }

    /// Keeps what a command runs, without its credentials, for the log.
    pub fn keep_script(&self, view: &View, script: &str) -> Result<()> {
        let script = detector_for(view, self.parts.workspaces, self.parts.vault).scrub(script);
        self.parts.journal.keep_script(&self.token()?, self.id, script);
        Ok(())
    }

    /// Runs git against a remote. An error means that git did not start.
    pub fn exchange(&self, remote: &Remote, arguments: &[&str], view: &View) -> Result<Exchange> {
        remote.exchange(arguments, view, self.parts.sandbox, self.parts.vault, self.cancel)
    }

    /// Lands a change that the session itself made.
    pub fn land(&self, view: &View, transaction: &Transaction) -> Result<Vec<Change>> {
        self.parts.seen.follow(view, transaction, || self.parts.journal.apply(&self.spend, self.id, view, transaction))
    }

    /// Lands a change that the session has not seen.
    pub fn land_undo(&self, view: &View, transaction: &Transaction) -> Result<Vec<Change>> {
        self.parts.journal.apply(&self.spend, self.id, view, transaction)
    }
}
