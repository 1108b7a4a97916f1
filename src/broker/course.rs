//! What a family of sessions has read and done. It is kept up call by call, so that no decision
//! looks at the log, and it changes in the transaction that spends a grant.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::objects::marked_as;
use super::pipeline::Submission;
use super::{Broker, Session, State};
use crate::call::{Code, Digest, Facts, Fault, Json, Label, ProposalId, Result, Secrecy, SessionId, Status, Trust};
use crate::executor::Prepared;
use crate::gate::{self, Charges, Standing, Testing, Tie, attempted};
use crate::ledger::{Origin, Outcome, Proposal};
use crate::policy::TESTS_PASSED;

const MAX_TESTED: usize = 64;
const MAX_SOURCES: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Course {
    pub label: Label,
    /// What raised the label.
    pub sources: Vec<Rise>,
    /// What has been taken from each budget, in millionths.
    pub spent: BTreeMap<String, u64>,
    pub effects: BTreeSet<String>,
    /// The highest label of each result that has not come yet. It counts until that does.
    awaited: BTreeMap<ProposalId, Label>,
    /// The latest git trees on which the tests passed.
    tested: Vec<String>,
    /// The destinations that a person approved.
    approved: BTreeSet<Digest>,
    /// The typed URLs that have had their one GET.
    fetched: BTreeSet<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rise {
    /// Absent for the label that it started with.
    pub proposal: Option<ProposalId>,
    pub what: String,
    pub label: Label,
}

impl Course {
    /// Says whether the label rose.
    pub(super) fn raise(&mut self, label: &Label, proposal: Option<ProposalId>, what: impl FnOnce() -> String) -> bool {
        if label.flows_to(&self.label) {
            return false;
        }
        self.label = self.label.join(label);
        self.sources.truncate(MAX_SOURCES - 1);
        self.sources.push(Rise { proposal, what: what(), label: self.label.clone() });
        true
    }

    fn raise_for(&mut self, label: &Label, proposal: &Proposal) -> bool {
        self.raise(label, Some(proposal.id), || format!("{} {}", proposal.tool, proposal.targets.join(", ")))
    }
}

impl Broker {
    /// The standing of a session, whatever it calls.
    pub(super) fn standing(&self, state: &mut State, id: SessionId) -> Result<Standing> {
        let (hold, policy) = (state.hold.clone(), state.policy.clone());
        let roles = self.lineage(state, id)?.into_iter().filter_map(|(_, role)| role).collect();
        let session = self.session_mut(state, id)?;
        let (in_worktree, has_workspace, testing) =
            (session.checkout.is_some(), session.has_workspace(), session.testing);
        let hold = self.root_mut(state, id)?.hold.clone().or(hold);
        let keeper = self.keeper_mut(state, id)?;
        // A new policy may have raised the workspace's label.
        if has_workspace && keeper.course.raise(policy.workspace_label(), None, || "the workspace".into()) {
            self.save(keeper);
        }
        let label =
            keeper.course.awaited.values().fold(keeper.course.label.clone(), |label, awaited| label.join(awaited));
        let is_isolated = keeper.returns.is_some();
        Ok(Standing { session: id, label, hold, in_worktree, roles, testing, is_isolated, ..Standing::default() })
    }

    /// The session that holds this one's label: the root, or else the isolated child that it belongs to.
    pub(super) fn keeper_mut<'a>(&self, state: &'a mut State, id: SessionId) -> Result<&'a mut Session> {
        let session = self.session_mut(state, id)?;
        match session.parent.filter(|_| session.returns.is_none()) {
            Some(parent) => self.keeper_mut(state, parent),
            None => self.session_mut(state, id),
        }
    }

    /// Its standing towards one call.
    pub(super) fn standing_for(
        &self,
        state: &mut State,
        id: SessionId,
        origin: Origin,
        facts: &Facts,
    ) -> Result<Standing> {
        let (by_operator, by_broker) = (origin == Origin::Operator, matches!(origin, Origin::Command(_)));
        let mut standing = Standing { by_operator, by_broker, ..self.standing(state, id)? };
        let keeper = self.keeper_mut(state, id)?.id;
        let &mut Session { root, has_ended, .. } = self.session_mut(state, id)?;
        if has_ended && origin == Origin::Agent {
            return Err(Fault::new(Code::Forbidden, format!("Nothing ran: the session {id} has ended.")));
        }
        let Some((session, root)) = state.sessions.get(&id).zip(state.sessions.get(&root)) else { return Ok(standing) };
        let course = &root.course;
        for source in &facts.sources {
            // What the session has been told of, its label covers already.
            let is_seen = state.objects.get(keeper, source).is_some_and(|object| object.audience.is_some());
            let unseen = if is_seen {
                Label::default()
            } else {
                Label::of(Trust::Trusted, state.policy.held_by(&facts.tool).max(Secrecy::Internal))
            };
            standing.sources = standing.sources.join(&unseen).join(&self.marks.on(&marked_as(source)));
        }
        if facts.outward.is_some() || !state.mandates.is_empty() {
            let is_fresh = |url: Digest| root.words.have_typed(url) && !course.fetched.contains(&url);
            let tie = |destination| Tie {
                named: root.words.name(destination, &state.policy)
                    || state.objects.get(keeper, destination).is_some_and(|object| object.is_named),
                audience: state.objects.get(keeper, destination).and_then(|object| object.audience.clone()),
                typed: destination.whole.is_some_and(is_fresh),
                approved: course.approved.contains(&destination.key()),
                mandate: state.mandates.covering(session, facts, destination),
            };
            standing.ties = facts.aims().iter().map(tie).collect();
        }
        if facts.outward.is_some() || state.policy.tool(&facts.tool).is_some() || !course.spent.is_empty() {
            (standing.spent, standing.effects) = (course.spent.clone(), course.effects.clone());
            let tree = facts.outward.as_ref().and_then(|outward| outward.tree.as_ref());
            if tree.map_or(!course.tested.is_empty(), |tree| course.tested.contains(tree)) {
                standing.effects.insert(TESTS_PASSED.into());
            }
            if facts.outward.is_none() {
                let budgets = &state.policy.outward().budgets;
                standing.spent.retain(|name, _| budgets.get(name).is_some_and(|budget| budget.names(&facts.tool)));
            }
        }
        Ok(standing)
    }

    /// Gives a session the label of the contents that its call was judged by, before any answer can tell of
    /// them. Says whether that made it confidential.
    pub(super) fn raise_to_inspected(
        &self,
        state: &mut State,
        id: ProposalId,
        submission: &Submission,
        prepared: &Prepared,
    ) -> Result<bool> {
        let facts = &prepared.facts;
        let label = gate::label_inspected(&state.policy, facts);
        if !prepared.is_inspected || submission.origin == Origin::Operator || label.is_lowest() {
            return Ok(false);
        }
        let keeper = self.keeper_mut(state, submission.session)?;
        let was_confidential = keeper.course.label.class >= Secrecy::Confidential;
        if keeper.course.raise(&label, Some(id), || format!("{} {}", facts.tool, facts.targets.join(", "))) {
            self.save(keeper);
        }
        Ok(!was_confidential && label.class >= Secrecy::Confidential)
    }

    /// Takes what a grant costs, as it is spent.
    pub(super) fn charge(
        &self,
        state: &mut State,
        proposal: &Proposal,
        facts: &Facts,
        charges: &Charges,
    ) -> Result<()> {
        self.mark(state, proposal, facts, &charges.label)?;
        if proposal.approvers.is_empty() {
            charges.mandates.iter().for_each(|id| self.use_mandate(state, *id));
        }
        let is_declared = state.policy.tool(&facts.tool).is_some_and(|rule| rule.is_contract());
        let is_above = is_declared && charges.label.class > state.policy.held_by(&facts.tool);
        for destination in facts.outward.iter().flat_map(|outward| &outward.destinations) {
            if is_above && state.policy.has_objects(&destination.kind) {
                self.set_mark(marked_as(destination), &charges.label);
            }
            state.objects.forget(destination);
        }
        facts.sources.iter().for_each(|source| state.objects.forget(source));
        let keeper = self.keeper_mut(state, proposal.session)?;
        let is_open = !charges.gives.flows_to(&charges.label.join(&keeper.course.label));
        keeper.course.awaited.extend(is_open.then(|| (proposal.id, charges.gives.clone())));
        if keeper.course.raise_for(&charges.label, proposal) || is_open {
            self.save(keeper);
        }
        let records = state.policy.tool(&facts.tool).map(|rule| rule.records.clone()).unwrap_or_default();
        let root = self.root_mut(state, proposal.session)?;
        let course = &mut root.course;
        course.effects.extend(records.iter().map(|effect| attempted(effect.get_ref(), proposal.id)));
        for (name, cost) in &charges.budgets {
            let spent = course.spent.entry(name.clone()).or_default();
            *spent = spent.saturating_add(*cost);
        }
        for destination in facts.outward.iter().flat_map(|outward| &outward.destinations) {
            course.approved.extend((!proposal.approvers.is_empty()).then(|| destination.key()));
            course.fetched.extend(destination.whole.filter(|url| root.words.have_typed(*url)));
        }
        if facts.outward.is_some() || !charges.budgets.is_empty() || !records.is_empty() {
            self.save(root);
        }
        Ok(())
    }

    /// Adds what a call gave and did, before its result leaves. The agent is not told a result that is sanitized.
    pub(super) fn follow_course(
        &self,
        state: &mut State,
        proposal: &Proposal,
        outcome: &Outcome,
        result: &Json,
        is_told: bool,
    ) -> Result<()> {
        let policy = state.policy.clone();
        let session = self.session_mut(state, proposal.session)?;
        let testing = match session.testing {
            _ if outcome.tested.is_some() => Testing::Green,
            Testing::Green if !outcome.changes.is_empty() => Testing::Changed,
            unchanged => unchanged,
        };
        if std::mem::replace(&mut session.testing, testing) != testing {
            self.save(session);
        }
        let contract = policy
            .tool(&proposal.tool)
            .and_then(|rule| rule.result.as_ref())
            .filter(|_| outcome.status == Status::Succeeded);
        let marks = contract.map_or(Ok(Label::default()), |rule| self.sight(state, proposal, rule, result, is_told))?;
        let keeper = self.keeper_mut(state, proposal.session)?;
        let awaited = keeper.course.awaited.remove(&proposal.id);
        let given =
            awaited.as_ref().map(|worst| contract.map_or_else(|| worst.clone(), |rule| rule.label(worst, result)));
        if keeper.course.raise_for(&given.unwrap_or_default().join(&marks), proposal) || awaited.is_some() {
            self.save(keeper);
        }
        let root = self.root_mut(state, proposal.session)?;
        let (course, mut changed) = (&mut root.course, false);
        if let Some(tree) = &outcome.tested {
            course.tested.drain(..course.tested.len().saturating_sub(MAX_TESTED - 1));
            course.tested.push(tree.clone());
            changed = true;
        }
        let rule = policy.tool(&proposal.tool).filter(|_| outcome.status != Status::Unknown);
        for effect in rule.iter().flat_map(|rule| &rule.records) {
            changed |= course.effects.remove(&attempted(effect.get_ref(), proposal.id));
            changed |= outcome.status == Status::Succeeded && course.effects.insert(effect.to_string());
        }
        if changed {
            self.save(root);
        }
        Ok(())
    }

    /// Gives a family its budgets afresh.
    pub fn renew(&self, person: &str, id: SessionId) -> Result<Course> {
        let mut state = self.state.lock();
        let root = self.root_mut(&mut state, id)?;
        root.course.spent.clear();
        self.save(root);
        self.ledger.write().event(Some(id), "budgets_renewed", format!("by {person}"));
        let course = root.course.clone();
        drop(state);
        self.commit().map(|()| course)
    }
}
