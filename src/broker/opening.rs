//! Opening and resuming sessions. Only a host does that, so an agent cannot shed its history.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, Delegation, Message, Session, State};
use crate::call::{Code, Digest, Fault, Json, Label, Result, SessionId, Timestamp};
use crate::ledger::Shelf;
use crate::policy::Limit;

const MAX_NAME_BYTES: usize = 256;
/// Joins a name and a role into the name of that role's own session.
const AS: &str = " as ";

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
    /// Work in a git worktree of the workspace, on a branch of its own. A child shares its parent's.
    pub worktree: bool,
    /// One of the policy's roles. A session that is resumed takes it on.
    pub role: Option<String>,
    /// For a child, what it means to do: each a tool, or a tool and a path.
    pub actions: Vec<String>,
    /// Its conversation began in a session that the host cannot name, as when a chat is forked. If it is
    /// new, it starts as high as any session in its workspace.
    pub has_past: bool,
    /// Each role has a session of its own, named `NAME as ROLE`. New or resumed, it starts as high as any
    /// session under `name` that has not ended.
    pub per_role: bool,
    /// Isolates a child: it has its own label, only reads, and hands back one value of this JSON Schema.
    pub returns: Option<Json>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionKey {
    pub id: SessionId,
    /// The agent's credential.
    pub key: String,
}

impl NewSession {
    fn full_name(&self) -> Result<Option<String>> {
        let invalid = |why| Err(Fault::new(Code::InvalidRequest, why));
        let Some(mut name) = self.name.clone() else { return Ok(None) };
        if self.per_role && name.contains(AS) {
            return invalid(format!("the session's name holds `{AS}`, which marks a role. Choose another"));
        }
        name.extend(self.role.iter().filter(|_| self.per_role).flat_map(|role| [AS, role.as_str()]));
        if name.len() > MAX_NAME_BYTES {
            invalid(format!("`name` is longer than {MAX_NAME_BYTES} bytes"))
        } else {
            Ok(Some(name))
        }
    }
}

impl Session {
    /// What a session is resumed by.
    pub(super) fn name_key(&self) -> Option<Digest> {
        let name = self.name.as_ref()?;
        Some(match &self.checkout {
            Some(checkout) => Digest::of_value(&(checkout, self.parent, name, "worktree")),
            None => Digest::of_value(&(&self.workspace, self.parent, name)),
        })
    }

    /// A root session's name is free again once it has ended, or its worktree has been removed.
    fn holds_name(&self) -> bool {
        (self.checkout.is_none() || self.workspace.exists()) && !(self.has_ended && self.parent.is_none())
    }

    /// Whether the two were opened under one name, in whatever roles.
    fn is_namesake_of(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|session| {
            let name = session.name.as_deref().and_then(|name| name.split(AS).next());
            (name, session.place(), session.checkout.is_some(), session.parent)
        });
        self.name.is_some() && ours == theirs
    }
}

impl Broker {
    pub fn open_session(&self, request: NewSession) -> Result<SessionKey> {
        let _making = request.worktree.then(|| self.making_worktree.lock());
        let mut state = self.state.lock();
        let parent = request.parent.map(|id| self.session_mut(&mut state, id).cloned()).transpose()?;
        let session = self.draft_session(&mut state, &request, parent.as_ref())?;
        let known = self.find_by_name(&mut state, &session)?;
        let pasts = self.pasts(&state, &session, request.has_past && known.is_none(), request.per_role)?;
        let role = match known {
            Some(id) => request.role.or(self.session_mut(&mut state, id)?.role.clone()),
            None => request.role,
        };
        let delegation = Delegation { role, actions: request.actions };
        match request.parent {
            Some(parent) => self.admit_child(&mut state, parent, &delegation, known)?,
            None => super::children::check_role(&state.policy, delegation.role.as_ref())?,
        }
        let id = match known {
            Some(id) => {
                let session = self.session_mut(&mut state, id)?;
                if session.has_ended || session.role != delegation.role {
                    (session.has_ended, session.role) = (false, delegation.role);
                    self.save(session);
                }
                id
            }
            None if request.worktree && parent.is_none() => self.add_worktree_session(&mut state, session)?,
            None => self.add_session(&mut state, session, parent.as_ref())?,
        };
        for (other, label) in pasts {
            let session = self.session_mut(&mut state, id)?;
            if session.course.raise(&label, None, || format!("{other}, which this chat may continue")) {
                self.save(session);
            }
        }
        self.standing(&mut state, id)?;
        drop(state);
        request.prompt.map(|text| self.hear(id, &Message { text })).transpose()?;
        self.commit().map(|()| SessionKey { id, key: self.credentials.session_key(id) })
    }

    /// The session that a request describes, were it new.
    fn draft_session(&self, state: &mut State, request: &NewSession, parent: Option<&Session>) -> Result<Session> {
        let mut session = Session {
            name: request.full_name()?,
            workspace: self.choose_workspace(state, request.workspace.clone(), parent)?,
            parent: request.parent,
            role: request.role.clone(),
            ..Session::default()
        };
        match parent {
            Some(parent) if request.worktree && parent.checkout.is_none() => {
                return Err(Fault::new(
                    Code::InvalidWorkspace,
                    "a child session shares its parent's workspace, and that is no worktree",
                ));
            }
            Some(parent) => session.checkout.clone_from(&parent.checkout),
            None if request.worktree => session.checkout = Some(std::mem::take(&mut session.workspace)),
            None => {}
        }
        if let Some(schema) = &request.returns {
            let parent = request.parent.filter(|_| session.name.is_none());
            let parent = parent.ok_or_else(|| {
                Fault::new(Code::InvalidRequest, "`returns` is for a child with no name, which cannot be resumed")
            })?;
            super::isolation::check_returns(schema)?;
            let label = self.standing(state, parent)?.label;
            session.course.raise(&label, None, || format!("its parent {parent}"));
            session.returns = Some(schema.clone());
        }
        Ok(session)
    }

    /// The sessions whose conversation this one may continue, with their labels.
    fn pasts(
        &self,
        state: &State,
        session: &Session,
        is_fork: bool,
        per_role: bool,
    ) -> Result<Vec<(SessionId, Label)>> {
        if !is_fork && !per_role {
            return Ok(Vec::new());
        }
        let may_continue = |other: &&Session| {
            if is_fork { other.place() == session.place() } else { other.is_namesake_of(session) && other.holds_name() }
        };
        let stored = self.sessions()?;
        let pasts = stored.iter().chain(state.sessions.values()).filter(may_continue);
        Ok(pasts.map(|other| (other.id, other.course.label.clone())).collect())
    }

    fn find_by_name(&self, state: &mut State, wanted: &Session) -> Result<Option<SessionId>> {
        let Some(key) = wanted.name_key() else { return Ok(None) };
        let is_same =
            |session: &&Session| session.name == wanted.name && session.name_key() == Some(key) && session.holds_name();
        if let Some(session) = state.sessions.values().find(is_same) {
            return Ok(Some(session.id));
        }
        let Some(id) = self.ledger.read().get(Shelf::SessionName, key)? else { return Ok(None) };
        Ok(self.session_mut(state, id)?.holds_name().then_some(id))
    }

    fn choose_workspace(&self, state: &State, asked: Option<PathBuf>, parent: Option<&Session>) -> Result<PathBuf> {
        let path = match (asked, parent) {
            (Some(path), Some(parent)) if parent.checkout.is_some() && path == parent.workspace => return Ok(path),
            (Some(path), _) => path,
            (None, Some(parent)) => return Ok(parent.workspace.clone()),
            (None, None) => return Ok(PathBuf::new()),
        };
        let workspace = self.executor.check_workspace(&path, &state.policy, &state.own)?;
        match parent {
            None => Ok(workspace),
            Some(parent) if *parent.place() == workspace => Ok(parent.workspace.clone()),
            Some(_) => Err(Fault::new(Code::InvalidWorkspace, "a child session works in its parent's workspace")),
        }
    }

    pub(super) fn add_session(
        &self,
        state: &mut State,
        session: Session,
        parent: Option<&Session>,
    ) -> Result<SessionId> {
        let limit = state.policy.limit(Limit::Sessions);
        if state.sessions.len() as u64 >= limit {
            state.sessions.retain(|_, session| !session.has_ended || !session.open.is_empty());
        }
        if state.sessions.len() as u64 >= limit {
            return Err(Fault::new(
                Code::TooManySessions,
                format!("{limit} sessions are in use, which is the policy's limit"),
            ));
        }
        let notices_told = match parent {
            Some(parent) => self.root_mut(state, parent.id)?.notices.count,
            None => 0,
        };
        let (id, now) = (SessionId(state.last_session.0 + 1), Timestamp::now());
        let session = Session {
            id,
            root: parent.map_or(id, |parent| parent.root),
            opened: now,
            last_used: now,
            notices_told,
            reading: super::reading::Reading::from_the_start(),
            ..session
        };
        let mut queue = self.ledger.write();
        queue.event(Some(id), "session_opened", session.workspace.display().to_string());
        queue.put(Shelf::Setting, "last_session", &id);
        queue.put(Shelf::Session, id, &session);
        if let Some(key) = session.name_key() {
            queue.put(Shelf::SessionName, key, &id);
        }
        state.last_session = id;
        state.sessions.insert(id, session);
        Ok(id)
    }
}
