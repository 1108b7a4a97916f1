//! Outside executors: programs that run tools of their own, and ask the broker before each call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Broker, Execution};
use crate::call::{Call, Cancel, Code, Deadline, Fault, Json, ProposalId, Result, Status, Timestamp};
use crate::executor::Done;

use crate::ledger::{Proposal, Stage};
use crate::policy::{Limit, Policy};

/// What became of a redeemed call.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub status: Status,
    #[serde(default)]
    pub result: Json,
}

/// The outside executor of a tool, if it has one.
pub(super) fn executor_of<'a>(policy: &'a Policy, tool: &str) -> Option<&'a str> {
    Some(policy.tool(tool)?.executor.as_ref()?.get_ref())
}

impl Broker {
    /// Spends a grant. The executor may run the call only if this succeeds.
    pub fn redeem(&self, executor: &str, execution: Execution) -> Result<Answer> {
        let call = Call { tool: execution.tool, args: execution.args };
        if executor_of(&self.policy(), &call.tool) != Some(executor) {
            return Err(Fault::new(
                Code::Forbidden,
                format!("Nothing ran: the policy does not give this tool to `{executor}`."),
            ));
        }
        let redeemed = self.authority.read(&execution.grant, Timestamp::now()).and_then(|presented| {
            let prepared = self.prepare_granted(&presented, &call)?;
            let (spent, proposal) = self.spend(presented, prepared, &Cancel::default())?;
            {
                let mut state = self.state.lock();
                let deadline = Deadline::after(state.policy.seconds(Limit::OutcomeSeconds));
                let open = state.open_mut(proposal.id)?;
                (open.deadline, open.redeemer) = (Some(deadline), Some(executor.into()));
            }
            spent.release().1.token()?;
            self.answer(proposal.id)
        });
        self.note_refusal(None, redeemed)
    }

    /// Records the one outcome of a redeemed call.
    pub fn report(&self, executor: &str, id: ProposalId, report: &Report) -> Result<Answer> {
        let proposal = self.take_redeemed(id, |redeemer| redeemer == executor);
        let awaits_none = || Fault::new(Code::NotPending, format!("{id} awaits no outcome from `{executor}`"));
        self.finish(
            proposal.ok_or_else(awaits_none)?,
            Done::reported(&self.executor.vault, report.status, &report.result),
        )
    }

    pub(super) fn give_up_on(&self, id: ProposalId) {
        if let Some(proposal) = self.take_redeemed(id, |_| true) {
            // A failure has set a hold.
            let _ = self
                .finish(proposal, Fault::new(Code::OutcomeUnknown, "its executor reported no outcome in time").into());
        }
    }

    /// Of all who would give a call its outcome, one gets it.
    fn take_redeemed(&self, id: ProposalId, is_theirs: impl FnOnce(&str) -> bool) -> Option<Proposal> {
        let mut state = self.state.lock();
        let open = state.open.get_mut(&id).filter(|open| open.proposal.stage == Stage::Running)?;
        open.redeemer.take_if(|redeemer| is_theirs(redeemer)).map(|_| open.proposal.clone())
    }
}
