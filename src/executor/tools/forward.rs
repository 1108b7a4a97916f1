//! A call to an upstream server's tool. It is held against the server's pins before the server is started.

use std::sync::Arc;

use super::done::Done;
use super::progress::Progress;
use super::run::Run;
use super::scope::Names;
use super::{Action, Plan, ToolInfo, declared, no_such_tool, nothing_to_inspect, server_writes};
use crate::call::{Call, Code, Digest, Facts, Fault, Label, Preview, Result, check_name};
use crate::executor::upstream::{Called, Caller, Pin, Server, ServerDeps, rule_of};
use crate::executor::workspace::View;
use crate::policy::{Policy, ToolRule};

struct Forward {
    declared: Box<dyn Action>,
    call: Call,
    pin: Digest,
    server: Arc<Server>,
    server_deps: ServerDeps,
    /// The session's.
    view: View,
    label: Label,
}

/// A pinned tool as an agent sees it. Absent if the policy does not offer it.
pub fn upstream_info(policy: &Policy, name: &str, pin: &Pin) -> Option<ToolInfo> {
    let rule = policy.tool(name).filter(|rule| rule.server.is_some() && !rule.deny)?;
    check_name(name).ok()?;
    let mut info = declared::info(policy, name, rule);
    if rule.description.is_none() {
        info.description.clone_from(&pin.definition.description);
    }
    if rule.schema.is_none() {
        info.input_schema = pin.definition.input_schema.clone();
    }
    Some(info)
}

pub fn resolve(rule: &ToolRule, call: &Call, names: &Names, facts: &mut Facts) -> Result<Plan> {
    // What the contract alone says comes first, so that a credential is refused as one whatever the server does.
    let declared = declared::resolve(rule, call, names, facts)?;
    if rule.deny {
        return Ok(nothing_to_inspect(declared));
    }
    let (name, tool) = split(call);
    let server = names.server(name)?;
    let pinned = server.pins.tools(&rule_of(names.policy(), name)?.launch())?;
    if server.pins.is_pinned() {
        check(call, pinned.get(tool).cloned(), &server, names.policy(), facts)?;
    }
    let call = call.clone();
    Ok(Box::new(move |scope, facts| {
        // The server is started and checked now, so that nobody is asked about a tool that has changed.
        let server_deps = scope.server_deps();
        let pin = server.ready(split(&call).1, &server_deps)?;
        let pin = check(&call, pin, &server, &server_deps.policy, facts)?;
        facts.state = pin;
        let label = label_for(&call, &server, &scope.view, facts)?;
        Ok(Box::new(Forward { declared, call, pin, server, server_deps, view: scope.view.clone(), label }))
    }))
}

/// The highest label of the files that the server may see in its `write` paths: that of the session once it has the
/// result. A server that has hosts could send them there, so only what its contract says counts.
fn label_for(call: &Call, server: &Server, view: &View, facts: &Facts) -> Result<Label> {
    let policy = &view.policy;
    let mut label = policy.workspace_label().clone();
    let contract = policy.tool(&call.tool).and_then(|rule| rule.result.as_ref());
    label = label.join(&contract.map_or_else(|| facts.gives.clone(), |contract| contract.least(&facts.gives)));
    if rule_of(policy, &server.pins.name)?.hosts.is_empty() {
        label = label.join(&view.clearance.label);
    }
    Ok(label)
}

/// The server's name, and its own name for the tool.
fn split(call: &Call) -> (&str, &str) {
    call.tool.split_once('_').unwrap_or_default()
}

/// Holds a call against the definition that is pinned for its tool, and gives that definition's digest.
fn check(call: &Call, pin: Option<Arc<Pin>>, server: &Server, policy: &Policy, facts: &mut Facts) -> Result<Digest> {
    let (Some(pin), Some(rule), Ok(())) = (pin, policy.tool(&call.tool), check_name(&call.tool)) else {
        facts.effect = None;
        return Err(no_such_tool());
    };
    if let Some(meant) = misspelt_contract(&call.tool, server, policy) {
        let message = format!(
            "the policy has `[tool.{meant}]`, which the server lacks: the person must mend that name, or give `{}` a contract",
            call.tool
        );
        return Err(Fault::new(Code::ServerSuspended, message));
    }
    if rule.schema.is_none() {
        let unfit = |why| {
            let message = format!("{why}: the person can mend `[tool.{}]` in the policy", call.tool);
            Fault::new(Code::InvalidArguments, message)
        };
        let schema =
            pin.schema().ok_or_else(|| unfit("the server's schema is not valid, so it needs a `schema`".into()))?;
        if let Some(argument) = rule.arguments_missing_from(schema).next() {
            return Err(unfit(format!("the server's schema has no `{argument}`, which the contract names")));
        }
        schema.check(&call.args)?;
    }
    Ok(pin.digest)
}

/// A contract that may be meant for a tool which has none. The default could be the lower class.
fn misspelt_contract<'a>(tool: &str, server: &Server, policy: &'a Policy) -> Option<&'a String> {
    let contracts = || policy.contracts().filter(|(_, rule)| rule.server.as_ref() == Some(&server.pins.name));
    if contracts().any(|(name, _)| name == tool) {
        return None;
    }
    let pinned = server.pins.tools(&rule_of(policy, &server.pins.name).ok()?.launch()).ok()?;
    let is_unused = |name: &str| name.split_once('_').is_some_and(|(_, own)| !pinned.contains_key(own));
    contracts().map(|(name, _)| name).find(|name| is_unused(name) && strsim::damerau_levenshtein(name, tool) == 1)
}

impl Action for Forward {
    fn preview(&self) -> Preview {
        self.declared.preview()
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let Self { call, pin, server, server_deps, view, label, .. } = *self;
        let caller = Caller { session: view.clearance.session, id: run.id, label, cancel: run.cancel };
        let Called { answer, views } =
            server.call(&run.token()?, (split(&call).1, pin), &call.args, &caller, &server_deps)?;
        let done = answer.map_or_else(Done::from, |(status, result)| Done::reported(run.vault(), status, &result));
        match views {
            Some((views, turn)) => server_writes::land(done, views, turn, view, run),
            None => Ok(done.into()),
        }
    }
}
