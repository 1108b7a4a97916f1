//! Performs a prepared call, up to its end or its next follow-up. No result leaves here unsanitized.

use super::progress::{FollowUp, Progress, Resume, Sequel};
use crate::executor::change::{Chain, Lock};
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::done::Done;
use super::filter::Filter;
use super::prepare::Prepared;
use super::run::{Run, RunParts};
use crate::call::{Cancel, Json, ProposalId, Result, Status};
use crate::executor::sandbox::Sandbox;
use crate::executor::secrets::Vault;
use crate::ledger::Spent;

pub enum Performed<'a> {
    /// The outcome is to be recorded before the locks are dropped, so that after a crash only the last
    /// change to a path can lack one.
    Finished(Box<Done>, Vec<Lock>),
    /// The call goes on once the broker has judged the follow-up, and perhaps run it.
    Waits(FollowUp, Box<Suspended<'a>>),
}

/// A call that waits for its follow-up. It keeps its locks.
pub struct Suspended<'a> {
    resume: Resume,
    run: Run<'a>,
    filter: Option<Arc<Filter>>,
}

impl<'a> Suspended<'a> {
    pub fn resume(self, sequel: Result<Sequel>) -> Performed<'a> {
        let Self { resume, run, filter } = self;
        let progress = resume(sequel, &run);
        pause_or_finish(progress, run, filter)
    }
}

pub fn perform<'a>(parts: RunParts<'a>, spent: Spent<'a, Prepared>, id: ProposalId, chain: &'a Chain) -> Performed<'a> {
    let (prepared, spend) = spent.release();
    let filter = prepared.filter();
    let run = Run::new(parts, spend, id, chain, prepared.locks);
    let progress = prepared.action.and_then(|action| {
        if !run.only_reads() && !action.takes_its_own_token() {
            run.token()?;
        }
        action.perform(&run)
    });
    pause_or_finish(progress, run, filter)
}

fn pause_or_finish<'a>(progress: Result<Progress>, run: Run<'a>, filter: Option<Arc<Filter>>) -> Performed<'a> {
    let done = match progress {
        Ok(Progress::Waits(follow_up, resume)) => {
            return Performed::Waits(follow_up, Box::new(Suspended { resume, run, filter }));
        }
        Ok(Progress::Done(done)) => *done,
        Err(fault) => fault.into(),
    };
    let done = sanitized(done, filter, run.sandbox(), run.cancel);
    Performed::Finished(Box::new(done), run.into_locks())
}

fn sanitized(done: Done, filter: Option<Arc<Filter>>, sandbox: &Sandbox, cancel: &Cancel) -> Done {
    let Some(filter) = filter else { return done };
    let unsanitized = Some(done.result.clone());
    Done { unsanitized, ..filter.result(sandbox, done, cancel) }
}

/// The outcome that a call would have if it gave this result. One that is sure to fail, fails.
pub fn rehearse(spent: Spent<Prepared>, result: &Json, vault: &Vault, sandbox: &Sandbox) -> Done {
    let action = match spent.release().0.action {
        Ok(action) => action,
        Err(fault) => return fault.into(),
    };
    let mut done = Done::reported(vault, Status::Succeeded, result);
    done.outcome.changes = action.changes();
    sanitized(done, action.filter(), sandbox, &Cancel::default())
}

/// The sanitizers of the calls that outside executors are running.
#[derive(Default)]
pub struct OutsideCalls(Mutex<HashMap<ProposalId, Arc<Filter>>>);

impl OutsideCalls {
    /// The outside executor may run the call only if this succeeds.
    pub fn hand_over(&self, spent: Spent<Prepared>, id: ProposalId) -> Result<()> {
        let (prepared, spend) = spent.release();
        if let Some(filter) = prepared.filter() {
            self.0.lock().insert(id, filter);
        }
        spend.token().map(drop)
    }

    pub fn conclude(&self, id: ProposalId, done: Done, sandbox: &Sandbox, cancel: &Cancel) -> Done {
        let filter = self.0.lock().remove(&id);
        sanitized(done, filter, sandbox, cancel)
    }
}
