//! Starting: load the policy, check the audit, and settle whatever the last run left open.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

use super::{Broker, Credentials, Mandates, Mark, Open, Payloads, People, PolicyFiles, State};
use crate::call::{Code, Deadline, Digest, Fault, ProposalId, Result, random};
use crate::executor::{Executor, Marks, Unflushed};
use crate::grant::Authority;
use crate::home::{Home, Key};
use crate::ledger::{Ledger, Proposal, Shelf, Stage};
use crate::policy::{Limit, Policy};

impl Broker {
    /// Activates the policy in a folder, or else goes on with the one that was activated last.
    pub fn start(home: &Home, policy_folder: Option<&Path>) -> Result<Self> {
        Self::start_with(home, policy_folder, Executor::new)
    }

    pub(super) fn start_with(
        home: &Home,
        policy_folder: Option<&Path>,
        executor: fn(&Home, Digest) -> Result<Executor>,
    ) -> Result<Self> {
        let compiled =
            |files: PolicyFiles| -> Result<_> { Ok(Policy::compile(&files.sources).map(|policy| (files, policy))?) };
        let given = policy_folder.map(|folder| compiled(PolicyFiles::read(folder)?)).transpose()?;
        let (home, claim) = home.claim()?;
        let ledger = Ledger::open(&home)?;
        let audit = ledger.check_last_checkpoint();
        let last = PolicyFiles::active(&ledger.read())?;
        let is_new = given.as_ref().is_some_and(|(files, _)| !files.are_same(&last));
        let (files, policy) = given.map_or_else(|| compiled(last), Ok)?;
        let reader = ledger.read();
        let (last_proposal, left_open) = (reader.last_id()?, reader.open_proposals()?);
        let state = State {
            own: files.own_folders(&home),
            hold: reader.get(Shelf::Setting, "hold")?.flatten(),
            last_session: reader.get(Shelf::Setting, "last_session")?.unwrap_or_default(),
            mandates: Mandates::new(
                reader.all(Shelf::Mandate)?,
                reader.get(Shelf::Setting, "last_mandate")?.unwrap_or_default(),
            ),
            executors: reader.get(Shelf::Setting, "executors")?.unwrap_or_default(),
            objects: Default::default(),
            tickets: Default::default(),
            people: People::new(reader.all(Shelf::Person)?),
            policy: Arc::new(policy),
            sessions: Default::default(),
            open: Default::default(),
            keys_in_use: Default::default(),
            stopping: false,
        };
        let marks = Marks::default();
        for Mark { path, label } in reader.all(Shelf::Mark)? {
            marks.raise(&path, &label);
        }
        drop(reader);

        let mut queue = ledger.write();
        queue.event(
            None,
            "start",
            format!("grantgate {}, policy {}", env!("CARGO_PKG_VERSION"), state.policy.digest()),
        );
        if let Ok(records @ 1..) = audit {
            queue.event(None, "unsigned_tail", format!("the {records} records before this start were found unsigned"));
        }
        drop(queue);

        let broker = Self {
            authority: Authority::new(&home.seed(Key::Grant)?)?,
            executor: executor(&home, state_key(&ledger)?)?,
            credentials: Credentials::load(&home, &ledger)?,
            payloads: Payloads::new(&home)?,
            last_proposal: last_proposal.0.into(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            inbox_changed: Condvar::new(),
            marks,
            ledger,
            home,
            making_worktree: Mutex::default(),
            _claim: claim,
        };
        broker.replay_edits()?;
        left_open.into_iter().try_for_each(|proposal| broker.settle(proposal))?;
        if is_new {
            broker.void_for_new_policy(&mut broker.state.lock());
        }
        let digest = broker.policy().digest();
        files.keep(&mut broker.ledger.write(), digest);
        if let Err(fault) = audit {
            broker.hold_for(&fault);
        }
        broker.checkpoint().map(|_| broker)
    }

    /// Small edits whose files may not have reached the disk before the last run ended.
    fn replay_edits(&self) -> Result<()> {
        let kept: Vec<(ProposalId, String)> = self.ledger.read().all(Shelf::JournalEntry)?;
        let mut entries = Vec::new();
        for (id, sealed) in kept {
            // One that has gone to an archive is long on disk.
            let Ok(proposal) = self.ledger.read().proposal(id) else { continue };
            let ended = proposal.outcome.map(|outcome| outcome.finished).or(proposal.expires).unwrap_or(proposal.time);
            // A record's time is cut to the millisecond.
            let over_by = SystemTime::from(ended) + Duration::from_millis(1);
            entries.push(Unflushed { id, sealed, has_succeeded: proposal.stage == Stage::Succeeded, over_by });
        }
        entries.sort_by_key(|entry| (entry.over_by, entry.id));
        if let Err(fault) = self.executor.replay(&entries) {
            self.hold_for(&fault);
            return Ok(());
        }
        for entry in entries {
            self.ledger.write().remove(Shelf::JournalEntry, entry.id);
        }
        Ok(())
    }

    /// A wait for a person goes on. A grant is void, and an interrupted call is never run again.
    fn settle(&self, proposal: Proposal) -> Result<()> {
        let (id, stage) = (proposal.id, proposal.stage);
        let mut state = self.state.lock();
        let longest =
            state.policy.seconds(if stage == Stage::Pending { Limit::PendingSeconds } else { Limit::ApprovalSeconds });
        let session = self.session_mut(&mut state, proposal.session)?;
        if stage == Stage::Running {
            let workspace = session.workspace.clone();
            drop(state);
            let cause = match self.executor.recover(&workspace, id) {
                Ok(false) => "the broker stopped while it ran".into(),
                Ok(true) => "the broker stopped while it ran, and its changes to files were rolled back".into(),
                Err(fault) => {
                    format!("the broker stopped while it ran, and its changes could not be rolled back ({fault})")
                }
            };
            tracing::warn!(proposal = %id, "outcome unknown: {cause}");
            return self.finish(proposal, Fault::new(Code::OutcomeUnknown, cause).into()).map(drop);
        }
        session.open.insert(id);
        let deadline = Some(Deadline::resume(proposal.expires.unwrap_or_default(), longest));
        state.open.insert(id, Open::new(proposal, deadline));
        if stage == Stage::Granted || self.payloads.waiting(id).is_err() {
            self.end(&mut state, id, Stage::Void, "a restart of the broker voided it");
        }
        Ok(())
    }
}

/// It is no key file, since rotating it would void every proposal that waits.
fn state_key(ledger: &Ledger) -> Result<Digest> {
    let kept = ledger.read().get(Shelf::Setting, "state_key")?;
    let key = kept.unwrap_or(Digest(random()?));
    ledger.write().put(Shelf::Setting, "state_key", &key);
    Ok(key)
}
