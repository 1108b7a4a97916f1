//! Finds the tool that a call names, and lets it resolve the call.

use super::scope::Names;
use super::{Plan, declared, find, forward, no_such_tool, nothing_to_inspect};
use crate::call::{Call, Code, Facts, Fault, Objection, Result};
use crate::gate;

/// Resolves a call that names no sanitizer in its tool's way, and holds the policy's conditions against it.
pub(super) fn resolve_plainly(call: &Call, names: &Names, facts: &mut Facts) -> Result<Plan> {
    let policy = names.policy();
    let mut plan = match (find(&call.tool, names.is_agents), policy.tool(&call.tool)) {
        (Some(tool), _) => (tool.resolve)(&call.args, names, facts),
        (None, Some(rule)) if rule.server.is_some() && names.starts_servers() => {
            forward::resolve(rule, call, names, facts)
        }
        (None, Some(rule)) => declared::resolve(rule, call, names, facts).map(nothing_to_inspect),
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
