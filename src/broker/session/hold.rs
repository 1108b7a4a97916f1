//! Holds. A hold makes a session's family, or the whole broker, read-only until the operator resumes
//! it. The broker sets one by itself only to narrow what may happen.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Family, OpenProposal, Rules, Sessions};
use crate::call::{Class, Code, Fault, Result, SessionId, Timestamp};
use crate::ledger::{Stage, Table};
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

impl Sessions {
    pub fn hold(&self, person: &str, hold: Hold) -> Result<Hold> {
        let why = match hold.reason {
            Some(reason) if reason.len() > MAX_REASON_BYTES => {
                return Err(Fault::new(Code::InvalidRequest, "the reason is longer than 1 KiB"));
            }
            Some(reason) => format!("set by {person}: {reason}"),
            None => format!("set by {person}"),
        };
        match hold.session {
            Some(id) => self.with_family(id, |family| family.set_hold(id, &why))?,
            None => self.hold_all(&mut self.rules.write(), &why),
        }
        self.commit().map(|()| Hold { session: hold.session, reason: Some(why) })
    }

    /// Lifts a hold, and answers with what it was.
    pub fn resume(&self, person: &str, session: Option<SessionId>) -> Result<Hold> {
        let reason = match session {
            Some(id) => self.with_family(id, |family| family.replace_hold(None))?,
            None => self.replace_hold(&mut self.rules.write(), None),
        };
        self.record(session, "resume", format!("by {person}")).map(|()| Hold { session, reason })
    }

    /// Holds the whole broker because of a failure of its own.
    pub(in crate::broker) fn hold_for(&self, fault: &Fault) {
        let mut rules = self.rules.write();
        if rules.hold.is_none() {
            tracing::error!(%fault, "the broker is on hold");
            self.hold_all(&mut rules, &fault.message);
        }
    }

    fn hold_all(&self, rules: &mut Rules, why: &str) {
        self.replace_hold(rules, Some(why.into()));
        self.ledger.write().event(None, "hold", why);
        self.each_busy_family_under(rules, |family| family.stop_for_hold(why));
    }

    fn replace_hold(&self, rules: &mut Rules, hold: Option<String>) -> Option<String> {
        self.ledger.write().put(Table::Setting, "hold", &hold);
        self.inbox.raise();
        std::mem::replace(&mut rules.hold, hold)
    }
}

impl Family<'_> {
    /// Why the family, or the whole broker, is on hold.
    pub fn hold(&mut self) -> Result<Option<String>> {
        let own = self.root()?.hold.clone();
        Ok(own.or_else(|| self.rules.hold.clone()))
    }

    pub fn count_forbidden_attempt(&mut self, session: SessionId) -> Result<()> {
        let limit = self.rules.policy.limit(Limit::ForbiddenAttempts);
        let now = Timestamp::now();
        let root = self.root()?;
        if root.hold.is_some() {
            return Ok(());
        }
        root.forbidden_attempts.retain(|time| now.since(*time) < ATTEMPT_WINDOW);
        root.forbidden_attempts.push(now);
        if root.forbidden_attempts.len() as u64 >= limit {
            return self.set_hold(session, &format!("{limit} R4 attempts within ten minutes"));
        }
        self.save_root();
        Ok(())
    }

    fn set_hold(&mut self, session: SessionId, why: &str) -> Result<()> {
        self.replace_hold(Some(why.into()))?;
        self.shared.ledger.write().event(Some(session), "hold", why);
        self.stop_for_hold(why);
        Ok(())
    }

    fn replace_hold(&mut self, hold: Option<String>) -> Result<Option<String>> {
        let root = self.root()?;
        let old = std::mem::replace(&mut root.hold, hold);
        root.forbidden_attempts.clear();
        self.save_root();
        self.shared.inbox.raise();
        Ok(old)
    }

    /// Voids unspent grants and approvals, and stops what is running. Pending proposals and reads stay.
    fn stop_for_hold(&mut self, why: &str) {
        let is_affected = |open: &OpenProposal| match open.proposal.stage {
            Stage::Pending => false,
            Stage::Running => open.proposal.class != Some(Class::R0),
            _ => true,
        };
        self.stop_all(is_affected, Stage::Void, &format!("a hold voided it ({why})"));
    }
}
