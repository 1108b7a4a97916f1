//! Tickets tell an adapter which session a call belongs to. The model may see one afterwards, so each
//! is good once, and only in a host's hands.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SessionKey, Sessions};
use crate::call::{Code, Deadline, Digest, Fault, Result, SessionId, random};

const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    pub ticket: String,
}

impl Sessions {
    pub fn issue_ticket(&self, id: SessionId) -> Result<Ticket> {
        self.with_family(id, |family| family.session(id).map(drop))?;
        let ticket = hex::encode(random::<16>()?);
        let mut tickets = self.tickets.lock();
        tickets.retain(|_, (_, deadline)| !deadline.has_passed());
        tickets.insert(Digest::of(&ticket), (id, Deadline::after(LIFETIME)));
        Ok(Ticket { ticket })
    }

    pub fn take_ticket(&self, ticket: &Ticket) -> Result<SessionKey> {
        match self.tickets.lock().remove(&Digest::of(&ticket.ticket)) {
            Some((id, deadline)) if !deadline.has_passed() => Ok(SessionKey { id, key: self.identity.session_key(id) }),
            _ => Err(Fault::refused(Code::Forbidden, "the call's session is not known. Leave `_grantgate` out.")),
        }
    }
}
