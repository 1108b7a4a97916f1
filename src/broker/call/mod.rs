//! Calls, from their proposal to their receipt. `pipeline.rs` is the main path, and the other files are its
//! steps and its entrances.

mod activity;
mod agent;
mod answer;
mod finishing;
mod granting;
mod idempotency;
mod jobs;
mod judging;
mod operator;
mod outside;
mod pipeline;
mod request;
mod rewind;
mod running;
mod tools;
mod undo;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use parking_lot::Mutex;

pub use activity::Activity;
pub use answer::{Answer, Verdict};
pub(super) use answer::{headline, held};
pub use jobs::JobInfo;
pub use outside::ReportedOutcome;
pub use request::{Execution, Request};
pub use rewind::{CallInBrief, RewindPlan, RewindRequest};
use running::RunningCalls;
pub use undo::UndoRequest;

use crate::broker::approval::Approvals;
use crate::broker::session::Sessions;
use crate::call::Result;
use crate::executor::Executor;
use crate::grant::Authority;
use crate::ledger::Ledger;

pub struct Calls {
    ledger: Arc<Ledger>,
    executor: Arc<Executor>,
    sessions: Arc<Sessions>,
    approvals: Arc<Approvals>,
    pub(super) authority: Authority,
    last_proposal: AtomicI64,
    /// Two families can act on one object of a service. Each such spend must see what the last one did to it.
    outward_spend: Mutex<()>,
    running: RunningCalls,
}

impl Calls {
    pub(super) fn new(
        ledger: Arc<Ledger>,
        executor: Arc<Executor>,
        sessions: Arc<Sessions>,
        approvals: Arc<Approvals>,
        authority: Authority,
    ) -> Result<Self> {
        let last_proposal = ledger.read().last_id()?.0.into();
        Ok(Self {
            ledger,
            executor,
            sessions,
            approvals,
            authority,
            last_proposal,
            outward_spend: Mutex::default(),
            running: RunningCalls::default(),
        })
    }
}
