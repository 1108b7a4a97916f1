//! Sessions, as they are kept. A family of sessions keeps what it shares in its root.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::notices::Notices;
use super::words::Words;
use super::{Broker, Course, State};
use crate::call::{Code, Fault, Json, ProposalId, Result, SessionId, Timestamp};
use crate::executor::Setting;
use crate::gate::Testing;
use crate::ledger::Shelf;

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
    pub parent: Option<SessionId>,
    /// The first of its family: itself, unless it has a parent.
    pub root: SessionId,
    pub opened: Timestamp,
    /// Why it is on hold.
    pub hold: Option<String>,
    /// When it lately proposed something R4.
    pub forbidden_attempts: Vec<Timestamp>,
    /// Kept in the root, for the whole family.
    pub course: Course,
    pub(super) notices: Notices,
    /// How many of its family's notices it has been told, or were there before it.
    pub(super) notices_told: usize,
    #[serde(skip)]
    pub(super) words: Words,
    #[serde(skip)]
    pub(super) reading: super::reading::Reading,
    #[serde(skip)]
    pub(super) open: BTreeSet<ProposalId>,
    #[serde(skip)]
    pub(super) last_used: Timestamp,
}

impl Session {
    pub(super) fn place(&self) -> &PathBuf {
        self.checkout.as_ref().unwrap_or(&self.workspace)
    }

    pub fn has_workspace(&self) -> bool {
        !self.workspace.as_os_str().is_empty()
    }
}

impl Broker {
    /// A session, with the course and the hold of its family.
    pub fn session(&self, id: SessionId) -> Result<Session> {
        self.commit()?;
        let stored =
            |id: SessionId| self.ledger.read().get::<Session>(Shelf::Session, id)?.ok_or_else(|| no_session(id));
        let session = stored(id)?;
        let Session { course, hold, .. } = stored(session.root)?;
        Ok(Session { course: if session.returns.is_some() { session.course.clone() } else { course }, hold, ..session })
    }

    /// The latest sessions, newest first.
    pub fn latest_sessions(&self, before: Option<SessionId>, most: usize) -> Result<Vec<Session>> {
        let last = self.state.lock().last_session.0.min(before.map_or(i64::MAX, |id| id.0.saturating_sub(1)));
        let sessions = (1..=last).rev().map(|number| self.session(SessionId(number)));
        let is_pruned = |session: &Result<Session>| session.as_ref().is_err_and(|fault| fault.code == Code::NotFound);
        sessions.filter(|session| !is_pruned(session)).take(most).collect()
    }

    /// Every session, oldest first.
    pub fn sessions(&self) -> Result<Vec<Session>> {
        let mut sessions: Vec<Session> = self.ledger.read().all(Shelf::Session)?;
        sessions.sort_by_key(|session| session.id);
        Ok(sessions)
    }

    /// Loads the session if it has been idle.
    pub(super) fn session_mut<'a>(&self, state: &'a mut State, id: SessionId) -> Result<&'a mut Session> {
        let session = match state.sessions.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let stored = self.ledger.read().get(Shelf::Session, id)?;
                let stored = stored.ok_or_else(|| no_session(id))?;
                entry.insert(Session { words: self.load_words(id)?, ..stored })
            }
        };
        session.last_used = Timestamp::now();
        Ok(session)
    }

    pub(super) fn root_mut<'a>(&self, state: &'a mut State, id: SessionId) -> Result<&'a mut Session> {
        let root = self.session_mut(state, id)?.root;
        self.session_mut(state, root)
    }

    pub(super) fn save(&self, session: &Session) {
        self.ledger.write().put(Shelf::Session, session.id, session);
    }

    /// Identifies a caller: where it works, and under which rules.
    pub(super) fn setting(&self, id: SessionId) -> Result<Setting> {
        let mut state = self.state.lock();
        let session = self.session_mut(&mut state, id)?;
        let (workspace, checkout) = (session.workspace.clone(), session.checkout.clone());
        let family = session.root;
        Ok(Setting {
            family,
            standing: self.standing(&mut state, id)?,
            workspace,
            checkout,
            marks: self.marks.clone(),
            policy: state.policy.clone(),
            own: state.own.clone(),
        })
    }
}

fn no_session(id: SessionId) -> Fault {
    Fault::new(Code::NotFound, format!("there is no session {id}"))
}
