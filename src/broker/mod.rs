//! The broker orders the six steps, and keeps what lasts between calls. It has five parts. Each owns its
//! state, and uses only the parts listed below it. `call/pipeline.rs` is the main path.

mod rehearsal;
mod rehearsal_scene;

mod admin;

mod call;

mod approval;

mod session;

mod identity;

mod signal;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use admin::Startup;
pub use admin::{
    Activation, Admin, Comparison, Explanation, Keys, LogEntry, Overview, PolicyFiles, Replay, Ruling, Shift, Shifts,
    StepText, replay,
};
pub use approval::{Approval, Approvals, Denial, Extent, Mandate, NewMandate, Pulse, Review};
pub use call::{
    Activity, Answer, CallInBrief, Calls, Execution, JobInfo, ReportedOutcome, Request, RewindPlan, RewindRequest,
    UndoRequest, Verdict,
};
pub use identity::{Assertion, ExecutorKey, Identity, Link, Login, Name, OPERATOR, Passkey, Person, Principal, Who};
pub use rehearsal::Rehearsal;
pub use session::{
    ClearMarks, Delegation, Diff, EndSession, Hold, LabelSource, Mark, Message, Named, NewSession, Note, Removal,
    Session, SessionHistory, SessionKey, SessionSummary, Sessions, Ticket,
};
use signal::Signal;

use crate::call::{Digest, Result};
use crate::executor::Executor;
use crate::grant::Authority;
use crate::home::{Home, Key};

pub struct Broker {
    pub admin: Admin,
    pub calls: Arc<Calls>,
    pub approvals: Arc<Approvals>,
    pub sessions: Arc<Sessions>,
    pub identity: Arc<Identity>,
    /// Keeps other brokers out of the home. Last, so that the parts close their files first.
    _claim: Arc<File>,
}

impl Broker {
    /// Activates the policy in a folder, or else goes on with the one that was activated last.
    pub fn start(home: &Home, policy_folder: Option<&Path>) -> Result<Self> {
        Self::start_with(home, policy_folder, Executor::new)
    }

    fn start_with(
        home: &Home,
        policy_folder: Option<&Path>,
        executor: fn(&Home, Digest) -> Result<Executor>,
    ) -> Result<Self> {
        let startup = Startup::new(home, policy_folder)?;
        let Startup { home, ledger, rules, claim, .. } = &startup;
        let authority = Authority::new(&home.seed(Key::Grant)?)?;
        let executor = Arc::new(executor(home, startup.state_key()?)?);
        let inbox = Arc::new(Signal::default());
        let identity = Arc::new(Identity::load(home.clone(), ledger.clone(), inbox.clone())?);
        let sessions = Arc::new(Sessions::load(
            home.clone(),
            ledger.clone(),
            executor.clone(),
            identity.clone(),
            inbox,
            rules.clone(),
        )?);
        let approvals =
            Arc::new(Approvals::load(ledger.clone(), identity.clone(), sessions.clone(), executor.ports.clone())?);
        let calls =
            Arc::new(Calls::new(ledger.clone(), executor.clone(), sessions.clone(), approvals.clone(), authority)?);
        let admin = Admin {
            home: home.clone(),
            ledger: ledger.clone(),
            executor,
            sessions: sessions.clone(),
            approvals: approvals.clone(),
            calls: calls.clone(),
        };
        let _claim = claim.clone();
        admin.recover(startup)?;
        Ok(Self { admin, calls, approvals, sessions, identity, _claim })
    }

    pub fn home(&self) -> &Home {
        &self.admin.home
    }
}
