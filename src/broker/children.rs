//! Child sessions: who may start one, and what it hands back.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, Session, State};
use crate::call::{Access, Change, Code, Fault, Json, Label, Result, SessionId, Timestamp, Touch};
use crate::gate::Testing;
use crate::ledger::Stage;
use crate::policy::{Limit, Policy};

/// A child whose host never ended it gives up its place after this long without a call.
const ABANDONED: Duration = Duration::from_secs(900);

/// A child that is about to start.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Delegation {
    pub role: Option<String>,
    /// What it means to do: each a tool, or a tool and a path, as in `fs_edit src/main.rs`.
    pub actions: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Farewell {
    /// What an isolated child hands back.
    pub value: Option<Json>,
}

/// What a session did, from its receipts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    pub changes: Vec<Change>,
    /// Whether the tests passed after its last change. Absent unless its role requires that.
    pub green: Option<bool>,
    pub label: Label,
    /// An isolated child's value, checked. Give the parent this, and nothing else of the child's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
}

pub(super) fn check_role(policy: &Policy, role: Option<&String>) -> Result<()> {
    let names = || policy.roles().keys().cloned().collect::<Vec<_>>().join(", ");
    match role.is_none_or(|role| policy.roles().contains_key(role)) {
        true => Ok(()),
        false => {
            Err(Fault::new(Code::Forbidden, format!("Nothing ran: there is no such role. The roles are {}.", names())))
        }
    }
}

impl Broker {
    /// A session and those above it, each with its role.
    pub(super) fn lineage(&self, state: &mut State, id: SessionId) -> Result<Vec<(SessionId, Option<String>)>> {
        let (mut lineage, mut next) = (Vec::new(), Some(id));
        while let Some(id) = next {
            let session = self.session_mut(state, id)?;
            lineage.push((id, session.role.clone()));
            next = session.parent;
        }
        Ok(lineage)
    }

    pub fn delegate(&self, parent: SessionId, delegation: Delegation) -> Result<Delegation> {
        let checked = self.admit_child(&mut self.state.lock(), parent, &delegation, None);
        self.commit().and(checked).map(|()| delegation)
    }

    /// `resumed` is the child, if it exists already.
    pub(super) fn admit_child(
        &self,
        state: &mut State,
        parent: SessionId,
        child: &Delegation,
        resumed: Option<SessionId>,
    ) -> Result<()> {
        check_role(&state.policy, child.role.as_ref())?;
        let lineage = self.lineage(state, parent)?;
        let is_at_work = |session: &&Session| {
            let is_alive = !session.open.is_empty() || Timestamp::now().since(session.last_used) < ABANDONED;
            session.parent == Some(parent) && Some(session.id) != resumed && !session.has_ended && is_alive
        };
        let siblings = state.sessions.values().filter(is_at_work).count();
        let Some(why) = objection(&state.policy, &lineage, siblings, child) else { return Ok(()) };
        self.ledger.write().event(Some(parent), "child_refused", &why);
        Err(Fault::new(Code::Forbidden, format!("Nothing ran: the child was not started, because {why}.")))
    }

    /// Frees a child's place, or a root session's name. Whatever it left open never runs.
    pub fn end_session(&self, id: SessionId, farewell: &Farewell) -> Result<Ending> {
        let mut state = self.state.lock();
        let standing = self.standing(&mut state, id)?;
        if farewell.value.is_some() && self.session_mut(&mut state, id)?.has_ended {
            return Err(Fault::new(Code::NotPending, format!("{id} has ended, and a child returns once")));
        }
        let value = self.hand_back(&mut state, id, &standing.label, farewell.value.as_ref())?;
        let session = self.session_mut(&mut state, id)?;
        session.has_ended = true;
        self.save(session);
        self.ledger.write().event(Some(id), "session_ended", "");
        // A command's held changes are the person's to decide, and run without the agent.
        let is_agents = |open: &&crate::ledger::Proposal| open.origin == crate::ledger::Origin::Agent;
        for open in state.open_in(id).filter(is_agents).map(|open| open.id).collect::<Vec<_>>() {
            self.stop(&mut state, open, Stage::Cancelled, "its session ended");
        }
        let needs_green = state.policy.refusing_role(&standing.roles, |role| !role.rule.green).is_some();
        drop(state);
        self.commit()?;
        let changes: Vec<_> = self.changes_by(&[id])?.into_iter().flat_map(|(_, changes)| changes).collect();
        let green = needs_green.then_some(changes.is_empty() || standing.testing == Testing::Green);
        Ok(Ending { changes, green, label: standing.label, value })
    }
}

fn objection(
    policy: &Policy,
    lineage: &[(SessionId, Option<String>)],
    siblings: usize,
    child: &Delegation,
) -> Option<String> {
    let (depth, most) = (policy.limit(Limit::ChildDepth), policy.limit(Limit::Children));
    if lineage.len() as u64 > depth {
        return Some(format!("children may nest only {depth} deep"));
    }
    if siblings as u64 >= most {
        return Some(format!("{most} children are at work already"));
    }
    let above: Vec<_> = lineage.iter().filter_map(|(_, role)| role.clone()).collect();
    if let Some(role) =
        policy.refusing_role(above.get(..1).unwrap_or_default(), |role| role.may_start(child.role.as_deref()))
    {
        return Some(format!("the {role} may not start one of that role"));
    }
    let roles: Vec<_> = child.role.iter().cloned().chain(above).collect();
    child.actions.iter().enumerate().find_map(|(index, action)| {
        let (tool, path) = action.trim().split_once(' ').unwrap_or((action.trim(), ""));
        if !policy.declares(tool) {
            return Some(format!("its action {} does not start with the name of a tool", index + 1));
        }
        let is_change = matches!(tool, "fs_write" | "fs_edit" | "fs_move" | "fs_delete");
        let touch = Touch {
            path: path.trim().trim_start_matches("./").into(),
            access: if is_change { Access::Write } else { Access::Read },
            is_folder: path.is_empty() || !is_change && tool != "fs_read",
            ..Touch::default()
        };
        let role = policy.refusing_role(&roles, |role| role.may_use(tool) && role.may_touch(&touch))?;
        Some(format!("its action {}, with `{tool}`, is outside the role {role}", index + 1))
    })
}
