//! What people decide: the review that they are shown, their approvals and denials, and mandates.

mod background;
mod decisions;
mod mandates;
mod review;

use std::sync::Arc;

use parking_lot::Mutex;

pub use decisions::{Approval, Denial};
use mandates::Mandates;
pub use mandates::{Extent, Mandate, NewMandate};
pub(super) use review::gravest_target;
pub use review::{Pulse, Review};

use crate::broker::identity::{Identity, Person};
use crate::broker::session::{OpenProposal, Sessions};
use crate::call::Result;
use crate::executor::LocalPorts;
use crate::ledger::{Ledger, Stage};

pub struct Approvals {
    ledger: Arc<Ledger>,
    identity: Arc<Identity>,
    sessions: Arc<Sessions>,
    mandates: Mutex<Mandates>,
}

impl Approvals {
    pub(super) fn load(
        ledger: Arc<Ledger>,
        identity: Arc<Identity>,
        sessions: Arc<Sessions>,
        ports: Arc<LocalPorts>,
    ) -> Result<Self> {
        let mandates = Mutex::new(Mandates::load(&ledger, ports)?);
        Ok(Self { ledger, identity, sessions, mandates })
    }

    /// Their logins, their mandates and their unused approvals end at once.
    pub fn remove_person(&self, name: &str) -> Result<Vec<Person>> {
        let is_theirs = |open: &OpenProposal| {
            (open.proposal.stage != Stage::Running || open.is_job)
                && open.proposal.approvers.iter().any(|person| person == name)
        };
        self.identity.remove_person(name, || {
            self.sessions.each_busy_family(|family| {
                family.stop_all(is_theirs, Stage::Void, "a person who approved it was removed")
            });
            // Last, since an approval that was under way may have given one.
            let ended = self.mandates.lock().end_all(
                &self.ledger,
                |mandate, _| mandate.by == name,
                "ended with its giver's enrolment",
            );
            self.sessions.cancel_jobs_under(&ended);
        })
    }
}
