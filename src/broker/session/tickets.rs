//! Tickets tell an adapter which session a call belongs to. The model may see one afterwards, so each
//! is good once, and only in a host's hands.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::surroundings::Surroundings;
use super::{SessionKey, Sessions};
use crate::call::{Code, Deadline, Digest, Fault, Result, SessionId, random};

const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    pub ticket: String,
    /// From an adapter: the folders that it lends to the sessions that it serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
}

impl Sessions {
    pub fn issue_ticket(&self, id: SessionId) -> Result<Ticket> {
        self.with_family(id, |family| family.session(id).map(drop))?;
        let ticket = hex::encode(random::<16>()?);
        let mut tickets = self.tickets.lock();
        tickets.retain(|_, (_, deadline)| !deadline.has_passed());
        tickets.insert(Digest::of(&ticket), (id, Deadline::after(LIFETIME)));
        Ok(Ticket { ticket, read: Vec::new() })
    }

    pub fn take_ticket(&self, ticket: &Ticket) -> Result<SessionKey> {
        let taken = self.tickets.lock().remove(&Digest::of(&ticket.ticket));
        let Some((id, _)) = taken.filter(|(_, deadline)| !deadline.has_passed()) else {
            return Err(Fault::refused(Code::Forbidden, "the call's session is not known. Leave `_grantgate` out."));
        };
        self.lend_for_adapter(id, &ticket.read)?;
        Ok(SessionKey { id, key: self.identity.session_key(id) })
    }

    /// A client's hook opens a chat's session, and cannot know what the adapter was told to lend. An adapter that
    /// lends nothing takes back only what an adapter lent.
    fn lend_for_adapter(&self, id: SessionId, folders: &[PathBuf]) -> Result<()> {
        let has_changed = self.with_family(id, |family| {
            let rules = family.rules;
            let root = family.root()?;
            if root.adapter_read == folders {
                return Ok(false);
            }
            let surroundings = Surroundings::check(None, Some(folders), root, &self.executor, rules)?;
            let id = root.id;
            family.surround(id, &surroundings)?;
            family.root()?.adapter_read = folders.into();
            family.save_root();
            Ok(true)
        })?;
        if has_changed { self.commit() } else { Ok(()) }
    }
}
