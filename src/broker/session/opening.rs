//! Opening and resuming sessions. Only a host does that, so an agent cannot shed its history.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::children::check_role;
use super::reading::Reading;
use super::surroundings::Surroundings;
use super::{Delegation, Family, Message, Session, Sessions};
use crate::call::{Code, Digest, Fault, Json, Label, Result, SessionId, Timestamp};
use crate::ledger::Table;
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
    /// Absolute paths of folders to lend read-only. If given, they replace those of a session that is resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Vec<PathBuf>>,
    /// The client's environment, of which commands get what the policy lists. By default, the broker's. If
    /// given, it replaces that of a session that is resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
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

/// A session whose conversation another may continue, and its label.
type Past = (SessionId, Label);

impl Session {
    /// Says whether the label rose.
    fn continue_from(&mut self, pasts: &[Past]) -> bool {
        let mut has_risen = false;
        for (other, label) in pasts {
            has_risen |= self.history.raise(label, None, || format!("{other}, which this chat may continue"));
        }
        has_risen
    }
}

impl Sessions {
    pub fn open(&self, request: NewSession) -> Result<SessionKey> {
        let id = self.resume_or_add(&request)?;
        // This gives it the workspace's label.
        self.with_family(id, |family| family.facts(id))?;
        if let Some(text) = request.prompt {
            self.record_message(id, &Message { text })?;
        }
        self.commit().map(|()| SessionKey { id, key: self.identity.session_key(id) })
    }

    fn resume_or_add(&self, request: &NewSession) -> Result<SessionId> {
        let makes_worktree = request.worktree && request.parent.is_none();
        let _opening = if makes_worktree { self.opening_worktree.lock() } else { self.opening.lock() };
        // Names and labels are looked up in the ledger.
        if request.name.is_some() || request.has_past || request.per_role {
            self.commit()?;
        }
        let mut session = self.draft(request)?;
        let (env, read) = (request.env.as_ref(), request.read.as_deref());
        let surroundings = Surroundings::check(env, read, &session, &self.executor, &self.rules())?;
        if let Some(id) = self.find_by_name(&session)? {
            let pasts = self.pasts(&session, false, request.per_role)?;
            if self.with_family(id, |family| family.resume(id, request, &surroundings, &pasts))? {
                return Ok(id);
            }
        }
        surroundings.give_to(&mut session);
        session.continue_from(&self.pasts(&session, request.has_past, request.per_role)?);
        self.make_room()?;
        if let Some(parent) = request.parent {
            return self.with_family(parent, |family| family.add_child(parent, session, &request.actions));
        }
        check_role(&self.policy(), session.role.as_ref())?;
        if makes_worktree { self.add_with_worktree(session) } else { self.add_root(session) }
    }

    /// The session that a request describes, were it new.
    fn draft(&self, request: &NewSession) -> Result<Session> {
        let parent = request.parent.map(|id| self.current(id)).transpose()?;
        let mut session = Session {
            name: request.full_name()?,
            workspace: self.choose_workspace(request.workspace.clone(), parent.as_ref())?,
            parent: request.parent,
            role: request.role.clone(),
            opened: Timestamp::now(),
            last_used: Timestamp::now(),
            reading: Reading::from_the_start(),
            ..Session::default()
        };
        match parent {
            Some(parent) if request.worktree && parent.checkout.is_none() => {
                let message = "a child session shares its parent's workspace, and that is no worktree";
                return Err(Fault::new(Code::InvalidWorkspace, message));
            }
            Some(parent) => session.checkout = parent.checkout,
            None if request.worktree => session.checkout = Some(std::mem::take(&mut session.workspace)),
            None => {}
        }
        if let Some(schema) = &request.returns {
            let (Some(parent), None) = (request.parent, &session.name) else {
                let message = "`returns` is for a child with no name, which cannot be resumed";
                return Err(Fault::new(Code::InvalidRequest, message));
            };
            super::isolation::check_returns(schema)?;
            let label = self.with_family(parent, |family| family.facts(parent))?.label;
            session.history.raise(&label, None, || format!("its parent {parent}"));
            session.returns = Some(schema.clone());
        }
        Ok(session)
    }

    fn pasts(&self, session: &Session, is_fork: bool, per_role: bool) -> Result<Vec<Past>> {
        if !is_fork && !per_role {
            return Ok(Vec::new());
        }
        let may_continue = |other: &Session| {
            if is_fork { other.place() == session.place() } else { other.is_namesake_of(session) && other.holds_name() }
        };
        Ok(self.all()?.into_iter().filter(may_continue).map(|other| (other.id, other.history.label)).collect())
    }

    fn find_by_name(&self, wanted: &Session) -> Result<Option<SessionId>> {
        let Some(key) = wanted.name_key() else { return Ok(None) };
        let Some(id) = self.ledger.read().get(Table::SessionName, key)? else { return Ok(None) };
        Ok(self.stored(id)?.holds_name().then_some(id))
    }

    fn choose_workspace(&self, asked: Option<PathBuf>, parent: Option<&Session>) -> Result<PathBuf> {
        let path = match (asked, parent) {
            (Some(path), Some(parent)) if parent.checkout.is_some() && path == parent.workspace => return Ok(path),
            (Some(path), _) => path,
            (None, Some(parent)) => return Ok(parent.workspace.clone()),
            (None, None) => return Ok(PathBuf::new()),
        };
        let rules = self.rules();
        let workspace = self.executor.check_workspace(&path, &rules.policy, &rules.own)?;
        match parent {
            None => Ok(workspace),
            Some(parent) if *parent.place() == workspace => Ok(parent.workspace.clone()),
            Some(_) => Err(Fault::new(Code::InvalidWorkspace, "a child session works in its parent's workspace")),
        }
    }

    fn make_room(&self) -> Result<()> {
        if self.count_in_use() as u64 >= self.policy().limit(Limit::Sessions) {
            self.commit()?;
            self.unload(|session| session.has_ended);
        }
        Ok(())
    }

    pub(super) fn add_root(&self, session: Session) -> Result<SessionId> {
        let id = self.next_id(self.policy().limit(Limit::Sessions))?;
        self.with_root(id, |family| family.add(Session { id, root: id, ..session }));
        Ok(id)
    }

    fn next_id(&self, limit: u64) -> Result<SessionId> {
        let mut registry = self.registry.lock();
        if registry.sessions.len() as u64 >= limit {
            let message = format!("{limit} sessions are in use, which is the policy's limit");
            return Err(Fault::new(Code::TooManySessions, message));
        }
        registry.last_session.0 += 1;
        self.ledger.write().put(Table::Setting, "last_session", &registry.last_session);
        Ok(registry.last_session)
    }
}

impl Family<'_> {
    /// Says whether it still had its name. It may have ended since it was looked up.
    fn resume(
        &mut self,
        id: SessionId,
        request: &NewSession,
        surroundings: &Surroundings,
        pasts: &[Past],
    ) -> Result<bool> {
        if !self.session(id)?.holds_name() {
            return Ok(false);
        }
        let role = request.role.clone().or(self.session(id)?.role.clone());
        match request.parent {
            Some(parent) => {
                let delegation = Delegation { role: role.clone(), actions: request.actions.clone() };
                self.admit_child(parent, &delegation, Some(id))?;
            }
            None => check_role(&self.rules.policy, role.as_ref())?,
        }
        let has_changed = self.surround(id, surroundings)?;
        let session = self.session(id)?;
        if session.continue_from(pasts) || has_changed || session.has_ended || session.role != role {
            session.has_ended = false;
            session.role = role;
            self.save(id);
        }
        Ok(true)
    }

    fn add_child(&mut self, parent: SessionId, child: Session, actions: &[String]) -> Result<SessionId> {
        self.admit_child(parent, &Delegation { role: child.role.clone(), actions: actions.into() }, None)?;
        let notices_told = self.root()?.notices.count;
        let id = self.shared.next_id(self.rules.policy.limit(Limit::Sessions))?;
        self.add(Session { id, root: self.cell.root, notices_told, ..child });
        Ok(id)
    }

    fn add(&mut self, session: Session) {
        let id = session.id;
        self.shared.registry.lock().sessions.insert(id, self.cell.clone());
        let mut queue = self.shared.ledger.write();
        queue.event(Some(id), "session_opened", session.workspace.display().to_string());
        if !session.read.is_empty() {
            queue.event(Some(id), "folders_lent", session.lent_folders());
        }
        queue.put(Table::Session, id, &session);
        if let Some(key) = session.name_key() {
            queue.put(Table::SessionName, key, &id);
        }
        self.state.sessions.insert(id, session);
    }
}
