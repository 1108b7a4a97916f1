//! Outside executors: programs that run tools of their own, and ask the broker before each call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Calls, Execution};
use crate::call::{Call, Cancel, Code, Deadline, Fault, Json, ProposalId, Result, Status, Timestamp};
use crate::executor::{Chain, Done};
use crate::ledger::{Proposal, Stage};
use crate::policy::{Limit, Policy};

/// What became of a redeemed call.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Report")]
pub struct ReportedOutcome {
    pub status: Status,
    #[serde(default)]
    pub result: Json,
}

/// The outside executor of a tool, if it has one.
pub(super) fn executor_of<'a>(policy: &'a Policy, tool: &str) -> Option<&'a str> {
    Some(policy.tool(tool)?.executor.as_ref()?.get_ref())
}

impl Calls {
    /// Spends a grant. The executor may run the call only if this succeeds.
    pub fn redeem(&self, executor: &str, execution: Execution) -> Result<Answer> {
        let call = Call { tool: execution.tool, args: execution.args };
        if executor_of(&self.sessions.policy(), &call.tool) != Some(executor) {
            let message = format!("the policy does not give this tool to `{executor}`.");
            return Err(Fault::refused(Code::Forbidden, message));
        }
        self.note_refusal(None, self.spend_for(executor, &execution.grant, &call))
    }

    fn spend_for(&self, executor: &str, token: &str, call: &Call) -> Result<Answer> {
        let presented = self.authority.read(token, Timestamp::now())?;
        let prepared = self.prepare_granted(&presented, call, &Chain::default())?;
        let (spent, proposal) = self.spend(presented, prepared, &Cancel::default())?;
        // A report is taken once the call has a redeemer, so the executor must be ready for it first.
        let handed_over = self.executor.hand_over(spent, proposal.id);
        self.sessions.with_family(proposal.session, |family| {
            let deadline = Deadline::after(family.rules.policy.seconds(Limit::OutcomeSeconds));
            let open = family.open(proposal.id)?;
            open.deadline = Some(deadline);
            open.redeemer = Some(executor.into());
            Ok(())
        })?;
        handed_over?;
        self.answer(proposal.id)
    }

    /// Records the one outcome of a redeemed call.
    pub fn report(&self, executor: &str, id: ProposalId, report: &ReportedOutcome) -> Result<Answer> {
        let Some((proposal, cancel)) = self.take_redeemed(id, |redeemer| redeemer == executor) else {
            return Err(Fault::new(Code::NotPending, format!("{id} awaits no outcome from `{executor}`")));
        };
        let done = Done::reported(&self.executor.vault, report.status, &report.result);
        self.finish(proposal, self.executor.conclude(id, done, &cancel))
    }

    pub(in crate::broker) fn give_up_on(&self, id: ProposalId) {
        if let Some((proposal, cancel)) = self.take_redeemed(id, |_| true) {
            let fault = Fault::new(Code::OutcomeUnknown, "its executor reported no outcome in time");
            // A failure has set a hold.
            let _ = self.finish(proposal, self.executor.conclude(id, fault.into(), &cancel));
        }
    }

    /// Of all who would give a call its outcome, one gets it.
    fn take_redeemed(&self, id: ProposalId, is_theirs: impl FnOnce(&str) -> bool) -> Option<(Proposal, Cancel)> {
        self.sessions.with_family_of(id, |family| {
            let open = family.open(id).ok().filter(|open| open.proposal.stage == Stage::Running)?;
            open.redeemer.take_if(|redeemer| is_theirs(redeemer))?;
            Some((open.proposal.clone(), open.cancel.clone()))
        })
    }
}
