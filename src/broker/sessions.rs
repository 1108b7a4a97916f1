//! Sessions. Only a host opens one, so an agent cannot shed its history. A family of sessions keeps
//! what it shares in its root.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::words::Words;
use super::{Broker, Course, Message, State};
use crate::call::{Code, Digest, Fault, ProposalId, Result, SessionId, Timestamp};
use crate::executor::Setting;
use crate::ledger::Shelf;
use crate::policy::Limit;

const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Session {
    pub id: SessionId,
    pub name: Option<String>,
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
    #[serde(skip)]
    pub(super) words: Words,
    #[serde(skip)]
    pub(super) open: BTreeSet<ProposalId>,
    #[serde(skip)]
    pub(super) last_used: Timestamp,
}

impl Session {
    pub fn has_workspace(&self) -> bool {
        !self.workspace.as_os_str().is_empty()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSession {
    /// An absolute path. By default the parent's workspace, or else none.
    pub workspace: Option<PathBuf>,
    /// Opening the same name in the same workspace again resumes the session, history and all.
    pub name: Option<String>,
    /// Makes it a child, which shares its parent's label, budgets and holds.
    pub parent: Option<SessionId>,
    /// The first thing that the person typed.
    pub prompt: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionKey {
    pub id: SessionId,
    /// The agent's credential.
    pub key: String,
}

impl Broker {
    pub fn open_session(&self, request: NewSession) -> Result<SessionKey> {
        if request.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Fault::new(Code::InvalidRequest, format!("`name` is longer than {MAX_NAME_BYTES} bytes")));
        }
        let mut state = self.state.lock();
        let parent = request.parent.map(|id| self.session_mut(&mut state, id).cloned()).transpose()?;
        let workspace = self.choose_workspace(&state, request.workspace, parent.as_ref())?;
        let name_key = request.name.as_ref().map(|name| Digest::of_value(&(&workspace, request.parent, name)));
        let is_same = |session: &&Session| {
            name_key.is_some()
                && (&session.workspace, session.parent, &session.name) == (&workspace, request.parent, &request.name)
        };
        let known = match (state.sessions.values().find(is_same), name_key) {
            (Some(session), _) => Some(session.id),
            (None, Some(key)) => self.ledger.read().get(Shelf::SessionName, key)?,
            (None, None) => None,
        };
        let id = match known {
            Some(id) => id,
            None => {
                let session = Session { name: request.name, workspace, parent: request.parent, ..Session::default() };
                self.add_session(&mut state, session, parent.as_ref(), name_key)?
            }
        };
        self.standing(&mut state, id)?;
        drop(state);
        request.prompt.map(|text| self.hear(id, &Message { text })).transpose()?;
        self.commit().map(|()| SessionKey { id, key: self.credentials.session_key(id) })
    }

    fn choose_workspace(&self, state: &State, asked: Option<PathBuf>, parent: Option<&Session>) -> Result<PathBuf> {
        let path = match (asked, parent) {
            (Some(path), _) => path,
            (None, Some(parent)) => return Ok(parent.workspace.clone()),
            (None, None) => return Ok(PathBuf::new()),
        };
        let workspace = self.executor.check_workspace(&path, &state.policy, &state.own)?;
        if parent.is_some_and(|parent| parent.workspace != workspace) {
            return Err(Fault::new(Code::InvalidWorkspace, "a child session works in its parent's workspace"));
        }
        Ok(workspace)
    }

    fn add_session(
        &self,
        state: &mut State,
        session: Session,
        parent: Option<&Session>,
        name_key: Option<Digest>,
    ) -> Result<SessionId> {
        let limit = state.policy.limit(Limit::Sessions);
        if state.sessions.len() as u64 >= limit {
            return Err(Fault::new(
                Code::TooManySessions,
                format!("{limit} sessions are in use, which is the policy's limit"),
            ));
        }
        let (id, now) = (SessionId(state.last_session.0 + 1), Timestamp::now());
        let session =
            Session { id, root: parent.map_or(id, |parent| parent.root), opened: now, last_used: now, ..session };
        let mut queue = self.ledger.write();
        queue.event(Some(id), "session_opened", session.workspace.display().to_string());
        queue.put(Shelf::Setting, "last_session", &id);
        queue.put(Shelf::Session, id, &session);
        if let Some(key) = name_key {
            queue.put(Shelf::SessionName, key, &id);
        }
        state.last_session = id;
        state.sessions.insert(id, session);
        Ok(id)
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
                let stored = stored.ok_or_else(|| Fault::new(Code::NotFound, format!("there is no session {id}")))?;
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
        Ok(Setting {
            standing: self.standing(&mut state, id)?,
            workspace,
            checkout,
            marks: self.marks.clone(),
            policy: state.policy.clone(),
            own: state.own.clone(),
        })
    }
}
