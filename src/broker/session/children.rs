//! Child sessions: who may start one, and what it hands back.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Family, Session, Sessions};
use crate::call::{Access, Change, Code, Fault, Json, Label, Refusal, Result, SessionId, Timestamp, Touch};
use crate::gate::{SessionFacts, Testing};
use crate::ledger::{Origin, Stage};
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
#[schemars(rename = "Farewell")]
pub struct EndSession {
    /// What an isolated child hands back.
    pub value: Option<Json>,
}

/// What a session did, from its receipts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Ending")]
pub struct SessionSummary {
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
        false => Err(Fault::refused(Code::Forbidden, format!("there is no such role. The roles are {}.", names()))),
    }
}

impl Sessions {
    pub fn delegate(&self, parent: SessionId, delegation: Delegation) -> Result<Delegation> {
        let checked = self.with_family(parent, |family| family.admit_child(parent, &delegation, None));
        self.commit().and(checked).map(|()| delegation)
    }

    /// Frees a child's place, or a root session's name. Whatever it left open never runs.
    pub fn end(&self, id: SessionId, request: &EndSession) -> Result<SessionSummary> {
        let (facts, value) = self.with_family(id, |family| family.end_session(id, request.value.as_ref()))?;
        self.commit()?;
        self.executor.end_session(id);
        let changes: Vec<_> = self.changes_by(&[id])?.into_iter().flat_map(|(_, changes)| changes).collect();
        let needs_green = self.policy().refusing_role(&facts.roles, |role| !role.rule.green).is_some();
        let green = needs_green.then_some(changes.is_empty() || facts.testing == Testing::Green);
        Ok(SessionSummary { changes, green, label: facts.label, value })
    }
}

impl Family<'_> {
    /// `resumed` is the child, if it exists already.
    pub(super) fn admit_child(
        &mut self,
        parent: SessionId,
        child: &Delegation,
        resumed: Option<SessionId>,
    ) -> Result<()> {
        check_role(&self.rules.policy, child.role.as_ref())?;
        let lineage = self.lineage(parent)?;
        let is_at_work = |session: &&Session| {
            let is_alive =
                Timestamp::now().since(session.last_used) < ABANDONED || self.open_in(session.id).next().is_some();
            session.parent == Some(parent) && Some(session.id) != resumed && !session.has_ended && is_alive
        };
        let siblings = self.state.sessions.values().filter(is_at_work).count();
        let policy = &self.rules.policy;
        let (refusal, why) = if let Some(why) = objection(policy, &lineage, siblings, child) {
            (Refusal::Other, why)
        } else if let Some(why) = bad_action(policy, &lineage, child) {
            (Refusal::BadAction, why)
        } else {
            return Ok(());
        };
        self.shared.ledger.write().event(Some(parent), "child_refused", &why);
        Err(Fault::refused_as(refusal, Code::Forbidden, format!("the child was not started, because {why}.")))
    }

    /// Gives the session's last facts, and its value once that is checked.
    fn end_session(&mut self, id: SessionId, value: Option<&Json>) -> Result<(SessionFacts, Option<Json>)> {
        let facts = self.facts(id)?;
        if value.is_some() && self.session(id)?.has_ended {
            return Err(Fault::new(Code::NotPending, format!("{id} has ended, and a child returns once")));
        }
        let value = value.map(|value| self.hand_back(id, &facts.label, value)).transpose()?;
        self.session(id)?.has_ended = true;
        self.save(id);
        self.shared.ledger.write().event(Some(id), "session_ended", "");
        // A command's held changes are the person's to decide, and run without the agent.
        self.stop_all(
            |open| open.proposal.session == id && open.proposal.origin == Origin::Agent,
            Stage::Cancelled,
            "its session ended",
        );
        Ok((facts, value))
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
    None
}

fn bad_action(policy: &Policy, lineage: &[(SessionId, Option<String>)], child: &Delegation) -> Option<String> {
    let above = lineage.iter().filter_map(|(_, role)| role.clone());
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
