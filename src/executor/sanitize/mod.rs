//! Sanitizers at work. A call asks for one with a reserved argument, which its grant binds and its tool
//! never sees. This module rewrites the value; the label change is the gate's.

mod filter;
mod personal;
mod program;
mod values;

use std::sync::Arc;

use serde_json::json;

pub use filter::Filter;
pub(super) use filter::MAX_BYTES;
use values::Members;

use super::tools::Action;
use super::{Done, Run, Scope, ToolInfo};
use crate::call::{Call, Cancel, Code, Digest, Facts, Fault, Format, Json, Preview, Result};
use crate::policy::{Policy, Sanitizer, Side};

const ARGUMENT: &str = "sanitizer";
/// A program is started once for each text in a call's arguments.
const MAX_RUNS: usize = 64;

type Prepare<'a> = &'a dyn Fn(&Call, &mut Facts) -> Result<Box<dyn Action>>;

struct Sanitized {
    action: Box<dyn Action>,
    summary: String,
    /// What the result has yet to go through.
    filter: Option<Arc<Filter>>,
}

/// Prepares a call as its tool would, but through the sanitizer that it asks for.
pub(super) fn prepare(call: &Call, scope: &Scope, facts: &mut Facts, plainly: Prepare) -> Result<Box<dyn Action>> {
    let (name, call) = match split(call) {
        Some((name, rest)) => (name.scalar().or_else(|| (name.text() != "null").then(String::new)), rest),
        None => (None, call.clone()),
    };
    let Some(name) = name else {
        let action = plainly(&call, facts);
        if holds_credential(facts) {
            let offered = scope.view.policy.sanitizers(&call.tool);
            let fit = offered.filter(|sanitizer| would_clear(sanitizer, &call, scope, plainly));
            facts.cleared_by = fit.map(|sanitizer| sanitizer.name.clone()).collect();
        }
        return action;
    };
    let filter = Filter::new(scope, &call.tool, &name)?;
    let (summary, on) = filter.rule().map(|rule| (rule.summary(), rule.on))?;
    facts.sanitizer = Some(name);
    if on == Side::Result {
        // A file is paged after it is sanitized, so `fs_read` sees to that itself.
        let filter = (call.tool != "fs_read").then(|| filter.into());
        return Ok(Box::new(Sanitized { action: plainly(&call, facts)?, summary, filter }));
    }
    let mut runs = 0;
    let call = values::in_free_text(&call, &scope.view.policy, &mut |text| {
        runs += usize::from(filter.rule()?.builtin.is_none());
        if runs > MAX_RUNS {
            return Err(Fault::new(
                Code::TooLarge,
                format!("a sanitizer's program takes at most {MAX_RUNS} texts a call"),
            ));
        }
        filter.text(scope.executor, text, &Cancel::default())
    })?;
    let action = plainly(&call, facts)?;
    facts.state = Digest::of_value(&(facts.state, call.digest()));
    Ok(Box::new(Sanitized { action, summary, filter: None }))
}

/// The reserved argument, if it is there, and the call without it.
fn split(call: &Call) -> Option<(Json, Call)> {
    let mut members = Some(&call.args).filter(|args| args.text().contains(ARGUMENT)).and_then(values::members)?;
    Some((members.remove(ARGUMENT)?, Call { tool: call.tool.clone(), args: Json::of(&members) }))
}

fn holds_credential(facts: &Facts) -> bool {
    facts.outward.as_ref().is_some_and(|outward| outward.credential.is_some())
}

/// No program runs unasked, so one counts if the credential lies in the text that it would get.
fn would_clear(sanitizer: &Sanitizer, call: &Call, scope: &Scope, plainly: Prepare) -> bool {
    let trial = || {
        let (filter, mut facts) = (Filter::new(scope, &call.tool, &sanitizer.name)?, Facts::default());
        let call = values::in_free_text(call, &scope.view.policy, &mut |text| match sanitizer.builtin {
            Some(_) => filter.text(scope.executor, text, &Cancel::default()),
            None => Ok("text".into()),
        })?;
        plainly(&call, &mut facts).map(|_| !holds_credential(&facts))
    };
    sanitizer.on == Side::Arguments && trial().unwrap_or(false)
}

impl Action for Sanitized {
    fn preview(&self) -> Preview {
        self.action.preview().with("Sanitizer", Format::Text, format!("{}\n", self.summary))
    }

    fn filter(&self) -> Option<Arc<Filter>> {
        self.filter.clone()
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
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
