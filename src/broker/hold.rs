//! Holds. A hold makes a session's family, or the whole broker, read-only until the operator resumes
//! it. The broker sets one by itself only to narrow what may happen.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, State};
use crate::call::{Class, Code, Fault, Result, SessionId, Timestamp};
use crate::ledger::{Shelf, Stage};
use crate::policy::Limit;

const ATTEMPT_WINDOW: Duration = Duration::from_secs(600);
const MAX_REASON_BYTES: usize = 1 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hold {
    /// The whole broker, if absent.
    pub session: Option<SessionId>,
    pub reason: Option<String>,
}

impl Broker {
    pub fn hold(&self, person: &str, hold: Hold) -> Result<Hold> {
        if hold.reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
            return Err(Fault::new(Code::InvalidRequest, "the reason is longer than 1 KiB"));
        }
        let why = hold.reason.map_or_else(|| format!("set by {person}"), |reason| format!("set by {person}: {reason}"));
        self.set_hold(&mut self.state.lock(), hold.session, &why)?;
        self.commit().map(|()| Hold { session: hold.session, reason: Some(why) })
    }

    /// Lifts a hold, and answers with what it was.
    pub fn resume(&self, person: &str, session: Option<SessionId>) -> Result<Hold> {
        let reason = self.replace_hold(&mut self.state.lock(), session, None)?;
        self.ledger.write().event(session, "resume", format!("by {person}"));
        self.commit().map(|()| Hold { session, reason })
    }

    /// Holds the whole broker because of a failure of its own.
    pub(super) fn hold_for(&self, fault: &Fault) {
        let mut state = self.state.lock();
        if state.hold.is_none() {
            tracing::error!(%fault, "the broker is on hold");
            // Only a session's hold can fail to be set.
            let _ = self.set_hold(&mut state, None, &fault.message);
        }
    }

    pub(super) fn count_forbidden_attempt(&self, state: &mut State, session: SessionId) -> Result<()> {
        let (limit, now) = (state.policy.limit(Limit::ForbiddenAttempts), Timestamp::now());
        let root = self.root_mut(state, session)?;
        if root.hold.is_some() {
            return Ok(());
        }
        root.forbidden_attempts.retain(|time| now.since(*time) < ATTEMPT_WINDOW);
        root.forbidden_attempts.push(now);
        self.save(root);
        if root.forbidden_attempts.len() as u64 >= limit {
            self.set_hold(state, Some(session), &format!("{limit} R4 attempts within ten minutes"))?;
        }
        Ok(())
    }

    /// Voids unspent grants and approvals, and stops what is running. Pending proposals stay.
    fn set_hold(&self, state: &mut State, session: Option<SessionId>, why: &str) -> Result<()> {
        self.replace_hold(state, session, Some(why.into()))?;
        self.ledger.write().event(session, "hold", why);
        let root_of = |id| state.sessions.get(&id).map(|session| session.root);
        let proposals = state.open.values().map(|open| &open.proposal);
        let affected: Vec<_> = proposals
            .filter(|proposal| session.is_none_or(|session| root_of(session) == root_of(proposal.session)))
            .filter(|proposal| {
                proposal.stage != Stage::Pending
                    && (proposal.stage, proposal.class) != (Stage::Running, Some(Class::R0))
            })
            .map(|proposal| proposal.id)
            .collect();
        for id in affected {
            self.stop(state, id, Stage::Void, &format!("a hold voided it ({why})"));
        }
        self.changed.notify_all();
        Ok(())
    }

    fn replace_hold(
        &self,
        state: &mut State,
        session: Option<SessionId>,
        hold: Option<String>,
    ) -> Result<Option<String>> {
        self.inbox_changed.notify_all();
        let Some(session) = session else {
            self.ledger.write().put(Shelf::Setting, "hold", &hold);
            return Ok(std::mem::replace(&mut state.hold, hold));
        };
        let root = self.root_mut(state, session)?;
        let old = std::mem::replace(&mut root.hold, hold);
        root.forbidden_attempts.clear();
        self.save(root);
        Ok(old)
    }
}
