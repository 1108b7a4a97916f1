//! Sessions, as they are kept. A family of sessions keeps what it shares in its root.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::messages::UserMessages;

use super::reading::Reading;
use super::{SessionHistory, Sessions};
use crate::call::{Code, Fault, Json, Result, SessionId, Timestamp};
use crate::gate::Testing;
use crate::ledger::Table;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Session {
    pub id: SessionId,
    pub name: Option<String>,
    pub role: Option<String>,
    pub testing: Testing,
    pub has_ended: bool,
    /// For an isolated child, the schema of its value.
    pub returns: Option<Json>,
    /// Empty if it has none.
    pub workspace: PathBuf,
    /// For a worktree session, the checkout that it branched from.
    pub checkout: Option<PathBuf>,
    /// The real paths of the folders that are lent read-only. Kept in the root, for the whole family.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
    /// The folders that an adapter last asked for with a ticket, as it wrote them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) adapter_read: Vec<PathBuf>,
    /// What the policy keeps of the client's environment. Kept in the root, for the whole family.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Arc<BTreeMap<String, String>>>,
    pub parent: Option<SessionId>,
    /// The first of its family: itself, unless it has a parent.
    pub root: SessionId,
    pub opened: Timestamp,
    /// Why it is on hold.
    pub hold: Option<String>,
    /// When it lately proposed something R4.
    pub forbidden_attempts: Vec<Timestamp>,
    /// Kept in the root, for the whole family.
    #[serde(rename = "course")]
    pub history: SessionHistory,
    pub(super) notices: Notices,
    /// How many of its family's notices it has been told, or were there before it.
    pub(super) notices_told: usize,
    #[serde(skip)]
    pub(super) messages: UserMessages,
    #[serde(skip)]
    pub(in crate::broker) reading: Reading,

    #[serde(skip)]
    pub(super) last_used: Timestamp,
}

/// That the person took work back. Kept in the root, for the whole family.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notices {
    /// How many there have been.
    pub(super) count: usize,
    pub(super) latest: Vec<Notice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct Notice {
    pub(super) what: String,
    /// A sentence that names the changed files.
    pub(super) paths: Option<String>,
}

impl Session {
    pub(in crate::broker) fn place(&self) -> &PathBuf {
        self.checkout.as_ref().unwrap_or(&self.workspace)
    }

    /// For the audit record, as a JSON array.
    pub(super) fn lent_folders(&self) -> String {
        Json::of(&self.read).text().into()
    }

    pub fn has_workspace(&self) -> bool {
        !self.workspace.as_os_str().is_empty()
    }
}

impl Sessions {
    /// A session as it is stored, with the history and the hold of its family.
    pub fn get(&self, id: SessionId) -> Result<Session> {
        self.commit()?;
        let mut session = self.stored(id)?;
        let root = self.stored(session.root)?;
        session.hold = root.hold;
        if session.returns.is_none() {
            session.history = root.history;
        }
        Ok(session)
    }

    /// The latest sessions, newest first.
    pub fn latest(&self, before: Option<SessionId>, most: usize) -> Result<Vec<Session>> {
        let last = self.registry.lock().last_session.0.min(before.map_or(i64::MAX, |id| id.0.saturating_sub(1)));
        let sessions = (1..=last).rev().map(|number| self.get(SessionId(number)));
        let is_pruned = |session: &Result<Session>| session.as_ref().is_err_and(|fault| fault.code == Code::NotFound);
        sessions.filter(|session| !is_pruned(session)).take(most).collect()
    }

    /// Every session, oldest first.
    pub fn all(&self) -> Result<Vec<Session>> {
        let mut sessions: Vec<Session> = self.ledger.read().all(Table::Session)?;
        sessions.sort_by_key(|session| session.id);
        Ok(sessions)
    }

    /// A session, and the id of every session with the same root.
    pub(in crate::broker) fn with_relatives(&self, id: SessionId) -> Result<(Session, Vec<SessionId>)> {
        let session = self.current(id)?;
        let relatives = self.all()?.into_iter().filter(|other| other.root == session.root);
        let ids = relatives.map(|other| other.id).collect();
        Ok((session, ids))
    }

    /// A session with what may not be on disk yet. It counts as in use from now on.
    pub(in crate::broker) fn current(&self, id: SessionId) -> Result<Session> {
        self.with_family(id, |family| family.session(id).cloned())
    }

    pub(super) fn stored(&self, id: SessionId) -> Result<Session> {
        let stored = self.ledger.read().get(Table::Session, id)?;
        stored.ok_or_else(|| Fault::new(Code::NotFound, format!("there is no session {id}")))
    }
}
