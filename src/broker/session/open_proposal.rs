//! A proposal that has not ended, with what the broker keeps for it in memory.

use std::collections::BTreeSet;

use crate::call::{Cancel, Deadline, MandateId};
use crate::grant::Grant;
use crate::ledger::{Proposal, Stage};

pub(in crate::broker) struct OpenProposal {
    pub proposal: Proposal,
    /// When the present stage ends by itself.
    pub deadline: Option<Deadline>,
    pub grant: Option<Grant>,
    /// Stops the call while it runs.
    pub cancel: Cancel,
    /// The outside executor that owes its outcome.
    pub redeemer: Option<String>,
    /// It is a command that runs with no caller waiting.
    pub is_job: bool,
    /// It is a running command that can reach, or be reached from, outside its sandbox.
    pub has_network: bool,
    /// Those that covered it when its grant was spent.
    pub mandates: BTreeSet<MandateId>,
}

impl OpenProposal {
    pub fn new(proposal: Proposal, deadline: Option<Deadline>) -> Self {
        Self {
            proposal,
            deadline,
            grant: None,
            cancel: Cancel::default(),
            redeemer: None,
            is_job: false,
            has_network: false,
            mandates: BTreeSet::new(),
        }
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline.has_passed())
    }

    /// A grant or an approval that a new policy must not inherit, the first of two approvals included.
    pub(super) fn is_unused_permission(&self) -> bool {
        match self.proposal.stage {
            Stage::Pending => !self.proposal.approvers.is_empty(),
            stage => stage != Stage::Running,
        }
    }
}
