//! What the gate is told of a session.

use super::objects::marked_as;
use super::{Family, Sessions};
use crate::call::{Code, Facts, Fault, Label, Refusal, Result, Secrecy, SessionId, Trust};
use crate::executor::{CallContext, ServerDeps};
use crate::gate::{Provenance, SessionFacts};
use crate::ledger::Origin;
use crate::policy::TESTS_PASSED;

impl Sessions {
    /// Identifies a caller: where it works, and under which rules.
    pub(in crate::broker) fn context(&self, id: SessionId) -> Result<CallContext> {
        self.with_family(id, |family| {
            let root = family.root()?;
            let lent = root.read.as_slice().into();
            let env = root.env.clone();
            let session = family.session(id)?;
            Ok(CallContext {
                lent,
                env,
                family: session.root,
                workspace: session.workspace.clone(),
                checkout: session.checkout.clone(),
                session_facts: family.facts(id)?,
                marks: self.marks.clone(),
                policy: family.rules.policy.clone(),
                own: family.rules.own.clone(),
            })
        })
    }

    /// What it takes to start a server for no session.
    pub(in crate::broker) fn server_deps(&self) -> ServerDeps {
        let rules = self.rules();
        self.executor.server_deps(rules.policy, rules.own, self.marks.clone())
    }
}

impl Family<'_> {
    /// The facts that hold for a session, whatever it calls.
    pub(super) fn facts(&mut self, id: SessionId) -> Result<SessionFacts> {
        let mut facts = SessionFacts { session: id, hold: self.hold()?, ..SessionFacts::default() };
        facts.roles = self.lineage(id)?.into_iter().filter_map(|(_, role)| role).collect();
        let session = self.session(id)?;
        facts.in_worktree = session.checkout.is_some();
        facts.testing = session.testing;
        // A new policy may have raised the workspace's label.
        if session.has_workspace() {
            let rules = self.rules;
            self.raise(id, rules.policy.workspace_label(), None, || "the workspace".into())?;
        }
        let keeper = self.keeper(id)?;
        facts.is_isolated = keeper.returns.is_some();
        facts.label = keeper.history.label.clone();
        for awaited in keeper.history.awaited.values() {
            facts.label = facts.label.join(awaited);
        }
        Ok(facts)
    }

    /// Those, and the ones that bear on one call, but for who chose its destinations.
    pub fn facts_for(&mut self, id: SessionId, origin: Origin, call: &Facts) -> Result<SessionFacts> {
        let mut facts = self.facts(id)?;
        if self.session(id)?.has_ended && origin == Origin::Agent {
            let why = format!("the session {id} has ended.");
            return Err(Fault::refused_as(Refusal::SessionEnded, Code::Forbidden, why));
        }
        facts.by_operator = origin == Origin::Operator;
        facts.by_broker = matches!(origin, Origin::Command(_));
        facts.sources = self.label_of_sources(id, call)?;
        let policy = &self.rules.policy;
        let history = &self.root()?.history;
        if call.outward.is_none() && policy.tool(&call.tool).is_none() && history.spent.is_empty() {
            return Ok(facts);
        }
        facts.spent = history.spent.clone();
        facts.effects = history.effects.clone();
        let has_passed_tests = match call.outward.as_ref().and_then(|outward| outward.tree.as_ref()) {
            Some(tree) => history.tested.contains(tree),
            None => !history.tested.is_empty(),
        };
        if has_passed_tests {
            facts.effects.insert(TESTS_PASSED.into());
        }
        if call.outward.is_none() {
            let budgets = &policy.outward().budgets;
            facts.spent.retain(|name, _| budgets.get(name).is_some_and(|budget| budget.names(&call.tool)));
        }
        Ok(facts)
    }

    /// The label of the objects that a call takes its content from, beyond the session's own.
    fn label_of_sources(&mut self, id: SessionId, call: &Facts) -> Result<Label> {
        let keeper = self.keeper(id)?.id;
        let mut label = Label::default();
        for source in &call.sources {
            // What the session has been told of, its label covers already.
            let is_seen = self.shared.objects.lock().get(keeper, source).is_some_and(|seen| seen.audience.is_some());
            if !is_seen {
                let class = self.rules.policy.held_by(&call.tool).max(Secrecy::Internal);
                label = label.join(&Label::of(Trust::Trusted, class));
            }
            label = label.join(&self.shared.marks.on(&marked_as(source)));
        }
        Ok(label)
    }

    /// Who chose each of a call's aims. Mandates are left to the caller.
    pub fn provenance(&mut self, id: SessionId, call: &Facts) -> Result<Vec<Provenance>> {
        let keeper = self.keeper(id)?.id;
        let policy = &self.rules.policy;
        let objects = &self.shared.objects;
        let root = self.root()?;
        let objects = objects.lock();
        let mut all = Vec::new();
        for aim in call.aims().iter() {
            let object = objects.get(keeper, aim);
            all.push(Provenance {
                named: root.messages.name(aim, policy) || object.is_some_and(|object| object.is_named),
                audience: object.and_then(|object| object.audience.clone()),
                typed: aim
                    .whole
                    .is_some_and(|url| root.messages.have_typed(url) && !root.history.fetched.contains(&url)),
                approved: root.history.approved.contains(&aim.key()),
                mandate: None,
            });
        }
        Ok(all)
    }
}
