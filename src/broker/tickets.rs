//! Tickets tell an adapter which session a call belongs to. The model may see one afterwards, so each
//! is good once, and only in a host's hands.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, SessionKey};
use crate::call::{Code, Deadline, Digest, Fault, Result, SessionId, random};

const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    pub ticket: String,
}

impl Broker {
    pub fn issue_ticket(&self, id: SessionId) -> Result<Ticket> {
        let (ticket, mut state) = (hex::encode(random::<16>()?), self.state.lock());
        self.session_mut(&mut state, id)?;
        state.tickets.retain(|_, (_, deadline)| !deadline.has_passed());
        state.tickets.insert(Digest::of(&ticket), (id, Deadline::after(LIFETIME)));
        Ok(Ticket { ticket })
    }

    pub fn take_ticket(&self, ticket: &Ticket) -> Result<SessionKey> {
        match self.state.lock().tickets.remove(&Digest::of(&ticket.ticket)) {
            Some((id, deadline)) if !deadline.has_passed() => {
                Ok(SessionKey { id, key: self.credentials.session_key(id) })
            }
            _ => Err(Fault::new(
                Code::Forbidden,
                "Nothing ran: the call's session is not known. Leave `_grantgate` out.",
            )),
        }
    }
}
