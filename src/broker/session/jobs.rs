//! A job keeps the rights that it started with for hours, so it is killed as soon as it would lose one.

use super::{Family, OpenProposal, Sessions};
use crate::call::{MandateId, ProposalId, Result, SessionId};

impl Family<'_> {
    pub(super) fn cancel_jobs(&self, is_affected: impl Fn(&OpenProposal) -> bool, why: &str) {
        for open in self.open_proposals().filter(|open| open.is_job && is_affected(open)) {
            open.cancel.set_because(why);
        }
    }

    /// For a keeper whose label has risen above the workspace's, through the call `cause`. A session's commands share
    /// their home, so one that has a way out could pass on what the next one writes there.
    pub(super) fn cancel_outranked(&mut self, keeper: SessionId, cause: Option<ProposalId>) -> Result<()> {
        let exposed = self.open_proposals().filter(|open| open.is_job || open.has_network);
        let others = exposed.filter(|open| Some(open.proposal.id) != cause);
        for (session, cancel) in others.map(|open| (open.proposal.session, open.cancel.clone())).collect::<Vec<_>>() {
            if self.keeper(session)?.id == keeper {
                cancel.set_because("the session's label has risen. Start it again if it is still needed");
            }
        }
        Ok(())
    }
}

impl Sessions {
    /// For mandates that were taken away or have expired. Using up the last use ends no job.
    pub(in crate::broker) fn cancel_jobs_under(&self, ended: &[MandateId]) {
        for id in ended {
            let why = format!("the mandate {id}, which covered it, has ended");
            self.each_busy_family(|family| family.cancel_jobs(|open| open.mandates.contains(id), &why));
        }
    }
}
