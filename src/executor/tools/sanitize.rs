//! Sanitizers at work. A call asks for one with a reserved argument, which its grant binds and its tool
//! never sees. This module rewrites the value; the label change is the gate's.

use std::sync::Arc;

use serde_json::json;

use super::dispatch::resolve_plainly;
use super::filter::{Filter, Members, values};
use super::progress::Progress;
use super::run::Run;
use super::scope::{Names, Scope};
use super::{Action, Plan, ToolInfo};
use crate::call::{Call, Code, Digest, Facts, Fault, Format, Json, Preview, Result};
use crate::policy::{Policy, Sanitizer, Side};

const ARGUMENT: &str = "sanitizer";
/// A program is started once for each text in a call's arguments.
const MAX_RUNS: usize = 64;

struct Sanitized {
    action: Box<dyn Action>,
    summary: String,
    /// What the result has yet to go through.
    filter: Option<Arc<Filter>>,
}

/// Resolves a call as its tool would, but through the sanitizer that it asks for.
pub(super) fn resolve(call: &Call, names: &Names, facts: &mut Facts) -> Result<Plan> {
    let (name, call) = match split(call) {
        Some((name, rest)) => (name.scalar().or_else(|| (name.text() != "null").then(String::new)), rest),
        None => (None, call.clone()),
    };
    let Some(name) = name else {
        let plan = resolve_plainly(&call, names, facts);
        if holds_credential(facts) {
            let fit = names.policy().sanitizers(&call.tool).filter(|sanitizer| would_clear(sanitizer, &call, names));
            facts.cleared_by = fit.map(|sanitizer| sanitizer.name.clone()).collect();
        }
        return plan;
    };
    let filter = names.filter(&call.tool, &name)?;
    let (summary, on) = filter.rule().map(|rule| (rule.summary(), rule.on))?;
    facts.sanitizer = Some(name);
    if on == Side::Result {
        let plan = resolve_plainly(&call, names, facts)?;
        // A file is paged after it is sanitized, so `fs_read` sees to that itself.
        let filter = (call.tool != "fs_read").then(|| filter.into());
        return Ok(Box::new(move |scope, facts| {
            Ok(Box::new(Sanitized { action: plan(scope, facts)?, summary, filter }))
        }));
    }
    // The gate first judges where the call goes. What is wrong with its text, the sanitizer may yet mend.
    let unresolved = facts.clone();
    let _ = resolve_estimate(&filter, &call, names, facts);
    facts.objections.clear();
    Ok(Box::new(move |scope, facts| {
        let call = sanitize_arguments(&filter, &call, scope)?;
        *facts = unresolved;
        let action = resolve_plainly(&call, &scope.names, facts)?(scope, facts)?;
        facts.state = Digest::of_value(&(facts.state, call.digest()));
        Ok(Box::new(Sanitized { action, summary, filter: None }))
    }))
}

fn resolve_estimate(filter: &Filter, call: &Call, names: &Names, facts: &mut Facts) -> Result<Plan> {
    let call = values::in_free_text(call, names.policy(), &mut |text| filter.estimate(text))?;
    resolve_plainly(&call, names, facts)
}

fn sanitize_arguments(filter: &Filter, call: &Call, scope: &Scope) -> Result<Call> {
    let mut runs = 0;
    values::in_free_text(call, &scope.view.policy, &mut |text| {
        runs += usize::from(filter.rule()?.builtin.is_none());
        if runs > MAX_RUNS {
            let message = format!("a sanitizer's program takes at most {MAX_RUNS} texts a call");
            return Err(Fault::new(Code::TooLarge, message));
        }
        scope.sanitize(filter, text)
    })
}

/// The reserved argument, if it is there, and the call without it.
fn split(call: &Call) -> Option<(Json, Call)> {
    let mut members = Some(&call.args).filter(|args| args.text().contains(ARGUMENT)).and_then(values::members)?;
    Some((members.remove(ARGUMENT)?, Call { tool: call.tool.clone(), args: Json::of(&members) }))
}

fn holds_credential(facts: &Facts) -> bool {
    facts.outward.as_ref().is_some_and(|outward| outward.credential.is_some())
}

fn would_clear(sanitizer: &Sanitizer, call: &Call, names: &Names) -> bool {
    let mut facts = Facts::default();
    let trial = |filter| resolve_estimate(&filter, call, names, &mut facts);
    sanitizer.on == Side::Arguments
        && names.filter(&call.tool, &sanitizer.name).and_then(trial).is_ok()
        && !holds_credential(&facts)
}

impl Action for Sanitized {
    fn preview(&self) -> Preview {
        self.action.preview().with("Sanitizer", Format::Text, format!("{}\n", self.summary))
    }

    fn filter(&self) -> Option<Arc<Filter>> {
        self.filter.clone()
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        self.action.perform(run)
    }
}

impl ToolInfo {
    /// Lists the reserved argument, if a sanitizer applies to the tool.
    pub fn with_sanitizers(self, policy: &Policy) -> Self {
        let (names, summaries): (Vec<_>, Vec<_>) =
            policy.sanitizers(&self.name).map(|sanitizer| (sanitizer.name.clone(), sanitizer.summary())).unzip();
        let Some(mut schema) = values::members(&self.input_schema).filter(|_| !names.is_empty()) else { return self };
        let mut properties: Members = schema.get("properties").and_then(values::members).unwrap_or_default();
        let description = format!("Leave it out unless it is needed: {}.", summaries.join("; "));
        properties
            .insert(ARGUMENT.into(), Json::of(&json!({ "type": "string", "enum": names, "description": description })));
        schema.insert("properties".into(), Json::of(&properties));
        Self { input_schema: Json::of(&schema), ..self }
    }
}
