//! Running the broker: start-up, upkeep, policies, secrets and servers, and looking into its past.

mod activation;
mod explain;
mod log;
mod overview;
mod pruning;
mod secrets;
mod servers;
mod startup;
mod upkeep;
mod whatif;

use std::sync::Arc;

pub use activation::{Activation, Comparison, PolicyFiles};
pub use explain::{Explanation, StepText};
pub use log::LogEntry;
pub use overview::{Keys, Overview};
pub(super) use startup::Startup;
pub use whatif::{Replay, Ruling, Shift, Shifts, replay};

use crate::broker::approval::Approvals;
use crate::broker::call::Calls;
use crate::broker::session::Sessions;
use crate::executor::Executor;
use crate::home::Home;
use crate::ledger::Ledger;

pub struct Admin {
    pub(super) home: Home,
    pub(super) ledger: Arc<Ledger>,
    pub(super) executor: Arc<Executor>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) approvals: Arc<Approvals>,
    pub(super) calls: Arc<Calls>,
}
