//! What a person can do from the page. Each is done in the name of whoever is logged in.

use std::num::NonZeroU32;

use serde::Deserialize;

use crate::broker::{Approval, Assertion, Broker, Denial, Extent, Hold, Login, Passkey};
use crate::call::{Code, Digest, Fault, MandateId, ProposalId, Result, SessionId, Status};
use crate::ledger::Stage;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Action {
    Approve {
        id: ProposalId,
        digest: Digest,
        confirm: Option<String>,
        uses: Option<NonZeroU32>,
        assertion: Option<Assertion>,
    },
    Deny {
        id: ProposalId,
        note: Option<String>,
    },
    Undo {
        id: ProposalId,
    },
    Hold {
        session: Option<SessionId>,
    },
    Resume {
        session: Option<SessionId>,
    },
    Revoke {
        id: MandateId,
    },
    Passkey {
        passkey: Passkey,
    },
    SignOut,
}

impl Action {
    /// Says what was done.
    pub fn perform(self, broker: &Broker, name: &str, login: &Login) -> Result<String> {
        let person = Some(name.into());
        Ok(match self {
            Self::Approve { id, digest, confirm, uses, assertion } => {
                let allow = uses.map(|uses| Extent { uses: Some(uses), ..Extent::A_DAY });
                let answer =
                    broker.calls.approve(id, &Approval { confirm, digest: Some(digest), allow, person, assertion })?;
                match (answer.stage, uses) {
                    (Stage::Pending, _) => format!("You approved {id}. It waits for a second person."),
                    (Stage::Approved, Some(uses)) => format!("Approved {id}, and {uses} more like it."),
                    (Stage::Approved | Stage::Succeeded, _) => format!("Approved {id}."),
                    _ => format!("Approved {id}. {}", answer.message),
                }
            }
            Self::Deny { id, note } => {
                let note = note.filter(|note| !note.is_empty());
                broker.calls.deny(id, Denial { note, person }).map(|_| format!("Denied {id}."))?
            }
            Self::Undo { id } => match broker.calls.undo(name, id, &Default::default())? {
                answer if answer.status == Some(Status::Succeeded) => format!("Undid {id}, as {}.", answer.id),
                answer => return Err(Fault::new(Code::NotUndoable, answer.message)),
            },
            Self::Hold { session } => {
                broker.sessions.hold(name, Hold { session, reason: None }).map(|_| "On hold.".into())?
            }
            Self::Resume { session } => broker.sessions.resume(name, session).map(|_| "Resumed.".into())?,
            Self::Revoke { id } => broker.approvals.revoke_mandate(name, id).map(|_| format!("Revoked {id}."))?,
            Self::Passkey { passkey } => {
                broker.identity.enrol_passkey(name, passkey).map(|()| "Passkey added.".into())?
            }
            Self::SignOut => {
                broker.identity.log_out(login);
                "Signed out.".into()
            }
        })
    }
}
