//! Starting: load the policy, check the audit, and settle whatever the last run left open.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Admin, PolicyFiles};
use crate::broker::session::{OpenProposal, Rules};
use crate::call::{Code, Deadline, Digest, Fault, ProposalId, Result, random};
use crate::executor::Unflushed;
use crate::home::Home;
use crate::ledger::{Ledger, Proposal, Queue, Stage, Table};
use crate::policy::{Limit, Policy};

/// A home that has been claimed, and what was found in it.
pub(in crate::broker) struct Startup {
    pub home: Home,
    pub claim: Arc<File>,
    pub ledger: Arc<Ledger>,
    pub rules: Rules,
    files: PolicyFiles,
    is_new_policy: bool,
    audit_fault: Option<Fault>,
}

fn compile(files: PolicyFiles) -> Result<(PolicyFiles, Policy)> {
    let policy = Policy::compile(&files.sources)?;
    Ok((files, policy))
}

impl Startup {
    /// Takes the policy in a folder, or else the one that was activated last.
    pub fn new(home: &Home, policy_folder: Option<&Path>) -> Result<Self> {
        let given = policy_folder.map(|folder| compile(PolicyFiles::read(folder)?)).transpose()?;
        let (home, claim) = home.claim()?;
        let ledger = Arc::new(Ledger::open(&home)?);
        let audit = ledger.check_last_checkpoint();
        let last = PolicyFiles::active(&ledger.read())?;
        let is_new_policy = given.as_ref().is_some_and(|(files, _)| !files.are_same(&last));
        let (files, policy) = given.map_or_else(|| compile(last), Ok)?;
        let hold = ledger.read().get(Table::Setting, "hold")?.flatten();
        ledger.write().event(
            None,
            "start",
            format!("grantgate {}, policy {}", env!("CARGO_PKG_VERSION"), policy.digest()),
        );
        if let Ok(records @ 1..) = audit {
            let detail = format!("the {records} records before this start were found unsigned");
            ledger.write().event(None, "unsigned_tail", detail);
        }
        let rules = Rules { policy: Arc::new(policy), own: files.own_folders(&home), hold };
        Ok(Self { home, claim: claim.into(), ledger, rules, files, is_new_policy, audit_fault: audit.err() })
    }

    /// It is no key file, since rotating it would void every proposal that waits.
    pub fn state_key(&self) -> Result<Digest> {
        let kept = self.ledger.read().get(Table::Setting, "state_key")?;
        let key = kept.unwrap_or(Digest(random()?));
        self.ledger.write().put(Table::Setting, "state_key", &key);
        Ok(key)
    }
}

impl Admin {
    pub(in crate::broker) fn recover(&self, startup: Startup) -> Result<()> {
        let left_open = self.ledger.read().open_proposals()?;
        self.replay_edits()?;
        for proposal in left_open {
            self.settle(proposal)?;
        }
        let Rules { policy, own, .. } = startup.rules;
        let digest = policy.digest();
        let keep_files = |queue: &mut Queue| startup.files.keep(queue, digest);
        if startup.is_new_policy {
            self.sessions.replace_policy(digest, policy, own, keep_files);
        } else {
            keep_files(&mut self.ledger.write());
        }
        if let Some(fault) = &startup.audit_fault {
            self.sessions.hold_for(fault);
        }
        self.sessions.checkpoint().map(drop)
    }

    /// Small edits whose files may not have reached the disk before the last run ended.
    fn replay_edits(&self) -> Result<()> {
        let kept: Vec<(ProposalId, String)> = self.ledger.read().all(Table::JournalEntry)?;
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
            self.sessions.hold_for(&fault);
            return Ok(());
        }
        for entry in entries {
            self.ledger.write().remove(Table::JournalEntry, entry.id);
        }
        Ok(())
    }

    /// A wait for a person goes on. A grant is void, and an interrupted call is never run again.
    fn settle(&self, proposal: Proposal) -> Result<()> {
        let Proposal { id, session, stage, .. } = proposal;
        if stage == Stage::Running {
            return self.settle_interrupted(proposal);
        }
        self.sessions.with_family(session, |family| {
            family.session(session)?;
            let limit = if stage == Stage::Pending { Limit::PendingSeconds } else { Limit::ApprovalSeconds };
            let deadline = Deadline::resume(proposal.expires.unwrap_or_default(), family.rules.policy.seconds(limit));
            family.enter(OpenProposal::new(proposal, Some(deadline)));
            if stage == Stage::Granted || self.sessions.payloads.waiting(id).is_err() {
                family.stop(id, Stage::Void, "a restart of the broker voided it");
            }
            Ok(())
        })
    }

    fn settle_interrupted(&self, proposal: Proposal) -> Result<()> {
        let workspace = self.sessions.current(proposal.session)?.workspace;
        let cause = match self.executor.recover(&workspace, proposal.id) {
            Ok(false) => "the broker stopped while it ran".into(),
            Ok(true) => "the broker stopped while it ran, and its changes to files were rolled back".into(),
            Err(fault) => {
                format!("the broker stopped while it ran, and its changes could not be rolled back ({fault})")
            }
        };
        tracing::warn!(proposal = %proposal.id, "outcome unknown: {cause}");
        self.calls.finish(proposal, Fault::new(Code::OutcomeUnknown, cause).into()).map(drop)
    }
}
