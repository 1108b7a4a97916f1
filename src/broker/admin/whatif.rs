//! Replays the audit through the gate under another policy. Each call is judged alone, with the
//! facts that were recorded for it and for its session.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::call::{Class, Code, Effect, Fault, ProposalId, Result, name_of};
use crate::gate::{self, Decision, Remedy};
use crate::home::Home;
use crate::ledger::{self, Judgement, Origin, Stage};
use crate::policy::{BUILT_IN_TOOLS, Policy};

const MAX_LISTED: usize = 1000;
const MAX_TARGETS: usize = 8;

#[derive(Debug, Serialize)]
pub struct Replay {
    pub calls: usize,
    /// How many would get another verdict or class.
    pub changed: usize,
    /// The first thousand kinds of change, in the order in which they were met.
    pub changes: Vec<Shifts>,
}

#[derive(Debug, Serialize)]
pub struct Shifts {
    #[serde(flatten)]
    pub shift: Shift,
    pub count: usize,
    pub first: ProposalId,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Shift {
    pub tool: String,
    /// The first eight.
    pub targets: Vec<String>,
    pub was: Ruling,
    pub now: Ruling,
    /// The gravest rule that fires now.
    pub rule: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Ruling {
    /// `granted`, `pending` or `denied`.
    pub verdict: String,
    pub class: Option<Class>,
}

pub fn replay(home: &Home, policy: &Policy) -> Result<Replay> {
    let mut replay = Replay { calls: 0, changed: 0, changes: Vec::new() };
    let mut places = BTreeMap::new();
    ledger::judgements(home, |judgement| {
        replay.calls += 1;
        let id = judgement.id;
        if let Some(shift) = shift(policy, judgement) {
            replay.add(shift, id, &mut places);
        }
    })?;
    Ok(replay)
}

impl Replay {
    /// Counts a change, and lists it unless it is new and the list is full.
    fn add(&mut self, shift: Shift, id: ProposalId, places: &mut BTreeMap<Shift, usize>) {
        self.changed += 1;
        if let Some(listed) = places.get(&shift).and_then(|place| self.changes.get_mut(*place)) {
            listed.count += 1;
        } else if self.changes.len() < MAX_LISTED {
            places.insert(shift.clone(), self.changes.len());
            self.changes.push(Shifts { shift, count: 1, first: id });
        }
    }
}

fn shift(policy: &Policy, mut judgement: Judgement) -> Option<Shift> {
    // The request that met a redirect cannot wait for a person.
    let ask = if matches!(judgement.origin, Origin::Redirect(_)) { Stage::Denied } else { Stage::Pending };
    let was = (recorded(&judgement, ask), judgement.class);
    if judgement.policy != policy.digest() {
        restate(policy, &mut judgement);
    }
    let Judgement { session_facts, mut facts, .. } = judgement;
    let verdict = gate::decide(policy, &session_facts, &facts);
    let stage = match verdict.decision {
        Decision::Grant(_) => Stage::Granted,
        Decision::Ask => ask,
        Decision::Deny => Stage::Denied,
    };
    let now = (stage, verdict.class);
    (was != now).then(|| {
        let [was, now] = [was, now].map(|(stage, class)| Ruling { verdict: name_of(&stage), class });
        facts.targets.truncate(MAX_TARGETS);
        let rule = verdict.reasons.into_iter().next().map(|reason| reason.rule);
        Shift { tool: facts.tool, targets: facts.targets, was, now, rule }
    })
}

/// The gate's own verdict. The broker also denies what passes a limit on open proposals, and then
/// no rule has refused the call.
fn recorded(judgement: &Judgement, ask: Stage) -> Stage {
    let is_refused = judgement.class.and_then(Class::grantable).is_none()
        || judgement.reasons.iter().any(|reason| reason.class.is_none());
    match (judgement.decision, judgement.remedies.first()) {
        (Stage::Denied, None) if !is_refused => Stage::Granted,
        (Stage::Denied, Some(Remedy::AwaitApproval)) if !is_refused => ask,
        (decision, _) => decision,
    }
}

/// Renews the inputs that came straight from the old policy, as far as that needs no payload.
fn restate(policy: &Policy, Judgement { workspace, session_facts, facts, .. }: &mut Judgement) {
    if !workspace.is_empty() {
        session_facts.label = session_facts.label.join(policy.workspace_label());
    }
    if session_facts.by_broker || session_facts.by_operator {
        return;
    }
    if !BUILT_IN_TOOLS.contains(&facts.tool.as_str()) {
        facts.effect = policy.tool(&facts.tool).map(|rule| rule.effect());
        facts.outward.take_if(|outward| facts.effect != Some(Effect::Outward) && outward.credential.is_none());
    } else if facts.tool == "command_run" && facts.fault.is_none() {
        let is_declared =
            facts.outward.is_some() || facts.targets.iter().any(|name| policy.commands().contains_key(name));
        facts.fault = (!is_declared).then(|| Fault::new(Code::InvalidArguments, "no such command is declared"));
    }
}
