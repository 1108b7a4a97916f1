//! Prepares a call in two steps, with the gate between them.
//!
//! [`Executor::resolve`] looks at names and arguments alone. [`Resolved::inspect`] may read contents and
//! start a sanitizer or a server, so it takes the gate's [`Admission`]. Neither changes anything.

use std::sync::Arc;

use ring::hmac;

use super::change::Lock;
use super::scope::{Names, Scope};
use super::tools::{self, Action, Plan};
use super::workspace::View;
use super::{CallContext, Executor, Filter, sanitize, upstream};
use crate::call::{Binding, Call, Code, Digest, Effect, Facts, Fault, Objection, Preview, Result, SessionId};
use crate::gate::{self, Admission};
use crate::ledger::Origin;

/// A call whose real targets are known by name. Nothing in them has been read.
pub struct Resolved<'a> {
    pub facts: Facts,
    executor: &'a Executor,
    session: SessionId,
    /// Absent if there is no such tool or workspace.
    names: Option<Names<'a>>,
    plan: Result<Plan>,
    locks: Vec<Lock>,
}

/// A call that is ready to be judged, and then performed.
pub struct Prepared {
    pub facts: Facts,
    /// The gate admitted it, so its facts depend on what its targets hold.
    pub is_inspected: bool,
    binding: Binding,
    /// `facts.state` without the key, as proposals that 0.1.0 left waiting have it.
    unkeyed_state: Digest,
    pub(super) action: Result<Box<dyn Action>>,
    pub(super) locks: Vec<Lock>,
}

impl Executor {
    /// A call that changes files also locks their paths.
    pub fn resolve(&self, context: &CallContext, call: &Call, origin: Origin) -> Resolved<'_> {
        let mut lock: Option<Lock> = None;
        loop {
            let mut resolved = self.resolve_unlocked(context, call, origin);
            let paths = resolved.names.as_ref().map(Names::paths_to_lock).unwrap_or_default();
            if paths.is_empty() {
                return resolved;
            }
            let kept = lock.take().filter(|lock| lock.covers(&paths));
            let is_kept = kept.is_some();
            let taken = kept.unwrap_or_else(|| self.locks.take(paths));
            if is_kept || !taken.has_waited {
                resolved.locks.push(taken);
                return resolved;
            }
            // The call that had the lock may have changed where the names lead, or their labels.
            lock = Some(taken);
        }
    }

    fn resolve_unlocked(&self, context: &CallContext, call: &Call, origin: Origin) -> Resolved<'_> {
        let is_agents = matches!(origin, Origin::Agent | Origin::Redirect(_));
        let tool = tools::find(&call.tool, is_agents);
        let contract = context.policy.tool(&call.tool).filter(|rule| is_agents && rule.is_contract());
        let effect = tool.map(|tool| tool.effect).or(contract.map(|rule| rule.effect()));
        let mut resolved = Resolved {
            facts: Facts { tool: call.tool.clone(), call: call.digest(), effect, ..Facts::default() },
            executor: self,
            session: context.session_facts.session,
            names: None,
            plan: Err(no_such_tool()),
            locks: Vec::new(),
        };
        if effect.is_some() {
            let needs_workspace = tool.is_some_and(|tool| tool.effect != Effect::Outward);
            resolved.plan = self.workspace_for(context, needs_workspace).and_then(|workspace| {
                let names = resolved.names.insert(Names::new(
                    self,
                    View::new(workspace, context, self.placeholders.clone()),
                    is_agents,
                ));
                sanitize::resolve(call, names, &mut resolved.facts)
            });
        }
        self.complete(&mut resolved.facts, resolved.plan.as_ref().err());
        resolved
    }

    /// Adds the facts that are the same for every tool.
    fn complete(&self, facts: &mut Facts, fault: Option<&Fault>) {
        facts.fault = fault.cloned();
        for destination in facts.outward.iter_mut().flat_map(|outward| &mut outward.destinations) {
            destination.configured |= self.vault.serves(destination);
        }
    }

    /// The agent can read a grant, so it must not be able to check a guess against the state in it.
    fn keyed_state(&self, facts: &Facts) -> Digest {
        let state = if facts.fault.is_some() { facts.call } else { facts.state };
        Digest::of(hmac::sign(&self.state_key, &state.0))
    }
}

/// Resolves a call that names no sanitizer in its tool's way, and holds the policy's conditions against it.
pub(super) fn resolve_plainly(call: &Call, names: &Names, facts: &mut Facts) -> Result<Plan> {
    let policy = names.policy();
    let mut plan = match (tools::find(&call.tool, names.is_agents), policy.tool(&call.tool)) {
        (Some(tool), _) => (tool.resolve)(&call.args, names, facts),
        (None, Some(rule)) if rule.server.is_some() && names.starts_servers() => {
            upstream::resolve(rule, call, names, facts)
        }
        (None, Some(rule)) => tools::declared::resolve(rule, call, names, facts).map(tools::nothing_to_inspect),
        (None, None) => Err(no_such_tool()),
    };
    for condition in policy.conditions(&call.tool).iter().filter(|condition| condition.holds(&call.args)) {
        let message = condition.message();
        match condition.rule.class {
            Some(class) => facts.objections.push(Objection { rule: gate::CONDITION.into(), class, message }),
            None => plan = Err(Fault::new(Code::InvalidArguments, message)),
        }
    }
    let plan = plan?;
    Ok(Box::new(move |scope, facts| {
        scope.refuse_credentials(facts)?;
        plan(scope, facts)
    }))
}

pub(super) fn no_such_tool() -> Fault {
    Fault::new(Code::NotFound, "no such tool")
}

impl Resolved<'_> {
    /// Looks at what the call's targets hold.
    pub fn inspect(self, admission: &Admission) -> Prepared {
        if !admission.is_for(&self.facts) {
            return self.refuse();
        }
        let Self { mut facts, executor, session, names, plan, mut locks } = self;
        let action = plan.and_then(|plan| {
            let scope = Scope::new(names.ok_or_else(no_such_tool)?, admission);
            let action = plan(&scope, &mut facts);
            locks.extend(scope.into_locks());
            action
        });
        executor.complete(&mut facts, action.as_ref().err());
        let unkeyed_state = facts.state;
        facts.state = executor.keyed_state(&facts);
        Prepared { binding: Binding::new(session, &facts), facts, is_inspected: true, unkeyed_state, action, locks }
    }

    /// For a call that the gate did not admit. It can be recorded, and never performed.
    pub fn refuse(self) -> Prepared {
        let facts = Facts { state: Digest::default(), ..self.facts };
        Prepared {
            binding: Binding::new(self.session, &facts),
            unkeyed_state: facts.state,
            facts,
            is_inspected: false,
            action: Err(Fault::new(Code::Forbidden, "the gate refused the call a moment ago: propose it again")),
            locks: self.locks,
        }
    }
}

impl Prepared {
    /// Whether all that the effect depends on is as it was when a proposal got this state.
    pub fn has_state(&self, state: Digest) -> bool {
        self.is_inspected && [self.facts.state, self.unkeyed_state].contains(&state)
    }

    /// What the call's result must go through before anyone gets it.
    pub fn filter(&self) -> Option<Arc<Filter>> {
        self.action.as_ref().ok()?.filter()
    }

    /// Exactly what performing the call would do.
    pub fn preview(&self) -> Preview {
        self.action.as_ref().map_or_else(|fault| Preview::new(&fault.message), |action| action.preview())
    }
}

impl AsRef<Binding> for Prepared {
    fn as_ref(&self) -> &Binding {
        &self.binding
    }
}
