//! Prepares a call in two steps, with the gate between them.
//!
//! [`resolve`] looks at names and arguments alone. [`Resolved::inspect`] may read contents and
//! start a sanitizer or a server, so it takes the gate's [`Admission`]. Neither changes anything.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ring::hmac;

use super::filter::Filter;
use super::scope::{Names, PrepareParts, Scope};
use super::{Action, ApplyChanges, ApplyLateWrites, Plan, find, no_such_tool, sanitize};
use crate::call::{Binding, Call, Code, Digest, Effect, Facts, Fault, Preview, Result, SessionId};
use crate::executor::change::Lock;
use crate::executor::secrets::{Placeholders, Vault};
use crate::executor::workspace::{Clearance, Marks, View, Workspace};
use crate::gate::{Admission, SessionFacts};
use crate::ledger::Origin;
use crate::policy::Policy;

/// On whose behalf, and under which rules, a call is prepared.
pub struct CallContext {
    pub policy: Arc<Policy>,
    /// The broker's home and the policy's folder.
    pub own: Arc<[PathBuf]>,
    /// Empty for a session with no workspace.
    pub workspace: PathBuf,
    /// For a worktree session, the checkout that it branched from.
    pub checkout: Option<PathBuf>,
    /// The real paths of the folders that the host lent read-only.
    pub lent: Arc<[PathBuf]>,
    /// What the policy keeps of the client's environment. Absent if the client gave none.
    pub env: Option<Arc<BTreeMap<String, String>>>,
    /// The first session of its family.
    pub family: SessionId,
    pub marks: Marks,
    pub session_facts: SessionFacts,
}

impl CallContext {
    fn view_of(&self, workspace: Arc<Workspace>, placeholders: &Arc<Placeholders>) -> View {
        let clearance = Clearance {
            session: self.session_facts.session,
            family: self.family,
            label: self.session_facts.label.clone(),
            roles: self.session_facts.roles.clone(),
            marks: self.marks.clone(),
            lent: self.lent.clone(),
            env: self.env.clone(),
            marked_as: self.checkout.as_ref().unwrap_or(&self.workspace).clone(),
        };
        View::new(workspace, self.policy.clone(), self.own.clone(), placeholders.clone(), clearance)
    }
}

/// A call whose real targets are known by name. Nothing in them has been read.
pub struct Resolved<'a> {
    pub facts: Facts,
    parts: PrepareParts<'a>,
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

/// A call that changes files also locks their paths.
pub fn resolve<'a>(parts: PrepareParts<'a>, context: &CallContext, call: &Call, origin: Origin) -> Resolved<'a> {
    let mut lock: Option<Lock> = None;
    loop {
        let mut resolved = resolve_unlocked(parts, context, call, origin);
        let paths = resolved.names.as_ref().map(Names::paths_to_lock).unwrap_or_default();
        if paths.is_empty() {
            return resolved;
        }
        let kept = lock.take().filter(|lock| lock.covers(&paths));
        let is_kept = kept.is_some();
        let taken = match kept.map_or_else(|| parts.locks.take(parts.chain, paths), Ok) {
            Ok(taken) => taken,
            Err(fault) => {
                resolved.facts.fault = Some(fault.clone());
                resolved.plan = Err(fault);
                return resolved;
            }
        };
        if is_kept || !taken.has_waited {
            resolved.locks.push(taken);
            return resolved;
        }
        // The call that had the lock may have changed where the names lead, or their labels.
        lock = Some(taken);
    }
}

fn resolve_unlocked<'a>(parts: PrepareParts<'a>, context: &CallContext, call: &Call, origin: Origin) -> Resolved<'a> {
    let is_agents = matches!(origin, Origin::Agent | Origin::Redirect(_));
    let tool = find(&call.tool, is_agents);
    let contract = context.policy.tool(&call.tool).filter(|rule| is_agents && rule.is_contract());
    let effect = tool.map(|tool| tool.effect).or(contract.map(|rule| rule.effect()));
    let mut resolved = Resolved {
        facts: Facts { tool: call.tool.clone(), call: call.digest(), effect, ..Facts::default() },
        parts,
        session: context.session_facts.session,
        names: None,
        plan: Err(no_such_tool()),
        locks: Vec::new(),
    };
    if effect.is_some() {
        // What an upstream server wrote has a folder of its own.
        let needs_workspace = tool.is_some_and(|tool| tool.effect != Effect::Outward)
            && ![ApplyChanges::TOOL, ApplyLateWrites::TOOL].contains(&call.tool.as_str());
        resolved.plan = parts.workspaces.for_session(&context.workspace, needs_workspace).and_then(|workspace| {
            let view = context.view_of(workspace, parts.placeholders);
            let names = resolved.names.insert(Names::new(parts, view, is_agents));
            sanitize::resolve(call, names, &mut resolved.facts)
        });
    }
    complete(parts.vault, &mut resolved.facts, resolved.plan.as_ref().err());
    resolved
}

/// Adds the facts that are the same for every tool.
fn complete(vault: &Vault, facts: &mut Facts, fault: Option<&Fault>) {
    facts.fault = fault.cloned();
    for destination in facts.outward.iter_mut().flat_map(|outward| &mut outward.destinations) {
        destination.configured |= vault.serves(destination);
    }
}

/// The agent can read a grant, so it must not be able to check a guess against the state in it.
fn keyed_state(key: &hmac::Key, facts: &Facts) -> Digest {
    let state = if facts.fault.is_some() { facts.call } else { facts.state };
    Digest::of(hmac::sign(key, &state.0))
}

impl Resolved<'_> {
    /// Looks at what the call's targets hold.
    pub fn inspect(self, admission: &Admission) -> Prepared {
        if !admission.is_for(&self.facts) {
            return self.refuse();
        }
        let Self { mut facts, parts, session, names, plan, mut locks } = self;
        let action = plan.and_then(|plan| {
            let scope = Scope::new(names.ok_or_else(no_such_tool)?, admission);
            let action = plan(&scope, &mut facts);
            locks.extend(scope.into_locks());
            action
        });
        complete(parts.vault, &mut facts, action.as_ref().err());
        let unkeyed_state = facts.state;
        facts.state = keyed_state(parts.state_key, &facts);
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
    pub(super) fn filter(&self) -> Option<Arc<Filter>> {
        self.action.as_ref().ok()?.filter()
    }

    /// Whether its success would mean that the tests have passed.
    pub fn runs_tests(&self) -> bool {
        self.action.as_ref().is_ok_and(|action| action.runs_tests())
    }

    /// Whether it goes on as a job once it has started.
    pub fn is_background(&self) -> bool {
        self.action.as_ref().is_ok_and(|action| action.is_background())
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
