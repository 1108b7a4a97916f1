//! What happened: the calls, one call's six steps, and the sessions.

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::text::{button, class, inert, stage, time};
use crate::broker::{Broker, Session, StepText};
use crate::call::{ProposalId, Result, Secrecy, SessionId, name_of};
use crate::executor::internal_tools;
use crate::ledger::{Filter, Proposal, Stage};

const PAGE: usize = 50;
const CLASSES: [&str; 5] = ["R0", "R1", "R2", "R3", "R4"];
const STAGES: [&str; 12] = [
    "pending",
    "approved",
    "granted",
    "running",
    "succeeded",
    "failed",
    "unknown",
    "denied",
    "expired",
    "cancelled",
    "superseded",
    "void",
];

pub(super) fn list(broker: &Broker, filter: Filter) -> Result<Markup> {
    let session = filter.session.map(|id| broker.sessions.get(id)).transpose()?;
    let calls = broker.admin.log(&Filter { limit: Some(PAGE as u32), ..filter.clone() })?;
    let choice = |name: &str, label: &str, options: Vec<String>, chosen: Option<String>| {
        html! {
            label { (label) select name=(name) {
                option value="" { "Any" }
                @for option in options { option selected[Some(&option) == chosen.as_ref()] { (option) } }
            } }
        }
    };
    Ok(html! {
        @if let Some(session) = &session { (session_head(session)) } @else { h1 { "History" } }
        form #filters .filters data-view="history" {
            @if let Some(id) = filter.session { input type="hidden" name="session" value=(id); }
            (choice("tool", "Tool", broker.calls.tools().into_iter().map(|tool| tool.name).chain(internal_tools().map(String::from)).collect(), filter.tool))
            (choice("class", "Class", CLASSES.map(String::from).into(), filter.class.as_ref().map(name_of)))
            (choice("stage", "Outcome", STAGES.map(String::from).into(), filter.stage.as_ref().map(name_of)))
        }
        @if calls.is_empty() { div.blank { p { "No call matches." } } } @else {
            ol.rows { @for call in &calls { (row(call, session.as_ref())) } }
        }
        @if let Some(oldest) = calls.get(PAGE - 1) { button.more form="filters" name="before" value=(oldest.id) { "Older calls" } }
    })
}

fn row(call: &Proposal, session: Option<&Session>) -> Markup {
    let rise = session.and_then(|session| session.history.sources.iter().find(|rise| rise.proposal == Some(call.id)));
    html! {
        li {
            (class(call.class))
            a.what href={ "#call?id=" (call.id) } { strong { (inert(&call.tool)) } " " (inert(&call.targets.join(", "))) }
            (stage(call.stage))
            span.when { @if session.is_none() { a href={ "#history?session=" (call.session) } { (call.session) } " · " } (time(call.time)) }
            @if let Some(rise) = rise { span.rise { "The label rose to " (inert(&rise.label.to_string())) } }
        }
    }
}

fn session_head(session: &Session) -> Markup {
    let (label, action) =
        if session.hold.is_some() { ("Resume this session", "resume") } else { ("Hold this session", "hold") };
    html! {
        div.head { h1 { "Session " (session.id) } (button(label, &json!({ "action": action, "session": session.id }))) }
        @if let Some(why) = &session.hold { p.notice { "On hold (" (inert(why)) "). It can only read." } }
        dl.notes {
            @if let Some(name) = &session.name { dt { "Name" } dd { (inert(name)) } }
            @if let Some(role) = &session.role { dt { "Role" } dd { (inert(role)) } }
            @if session.has_workspace() { dt { "Workspace" } dd { (inert(&session.workspace.to_string_lossy())) } }
            @if let Some(parent) = session.parent { dt { "Parent" } dd { a href={ "#history?session=" (parent) } { (parent) } } }
            dt { "Label" } dd { (inert(&session.history.label.to_string())) }
            dt { "Opened" } dd { (time(session.opened)) }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Which {
    id: ProposalId,
}

pub(super) fn call(broker: &Broker, which: Which) -> Result<Markup> {
    let explanation = broker.admin.explain(which.id)?;
    let call = &explanation.proposal;
    // Whoever is enrolled can open the page, and a confidential session's script may quote what it read.
    let script = explanation.script.as_ref().filter(|_| call.label.class < Secrecy::Confidential);
    Ok(html! {
        div.head {
            h1 { (inert(&call.tool)) " " span.quiet { (inert(&call.targets.join(", "))) } }
            @if explanation.is_undoable { (button("Undo", &json!({ "action": "undo", "id": call.id }))) }
            @if call.stage == Stage::Approved { (button("Take the approval back", &json!({ "action": "deny", "id": call.id }))) }
        }
        p.meta { (class(call.class)) (stage(call.stage)) span { (call.id) } a href={ "#history?session=" (call.session) } { "session " (call.session) } }
        p.notice[call.stage == Stage::Unknown] { (inert(&explanation.summary)) @if call.stage == Stage::Pending { " " a href="#inbox" { "Decide it in the inbox." } } }
        @if let Some(script) = script { div.listing { @for line in script.split_terminator('\n') { div { (inert(line)) } } } }
        (steps(&explanation.steps))
        @if let Some(receipt) = &explanation.receipt {
            details {
                summary { "Signed receipt" }
                div.listing { @for line in serde_json::to_string_pretty(receipt).unwrap_or_default().lines() { div { (inert(line)) } } }
            }
        }
    })
}

/// A proposal's trail.
pub fn steps(steps: &[StepText]) -> Markup {
    html! {
        ol.steps { @for step in steps {
            li.ahead[step.time.is_none()] { strong { (step.step) } div { @for line in &step.lines { p { (inert(line)) } } } }
        } }
    }
}

#[derive(Deserialize)]
pub(super) struct Older {
    before: Option<SessionId>,
}

pub(super) fn sessions(broker: &Broker, older: Older) -> Result<Markup> {
    let sessions = broker.sessions.latest(older.before, PAGE)?;
    Ok(html! {
        h1 { "Sessions" }
        @if sessions.is_empty() { div.blank { p { "No agent has connected yet." } } } @else {
            ol.rows { @for session in &sessions { li {
                span.badge { (session.id) }
                a.what href={ "#history?session=" (session.id) } {
                    strong { (inert(session.name.as_deref().unwrap_or("Session"))) } " " (inert(&session.workspace.to_string_lossy()))
                }
                @if session.hold.is_some() { span.stage.pending { "on hold" } } @else { span.stage { (name_of(&session.history.label.trust)) ", " (name_of(&session.history.label.class)) } }
                span.when { (time(session.opened)) }
            } } }
        }
        @if let Some(oldest) = sessions.get(PAGE - 1) { a.more href={ "#sessions?before=" (oldest.id) } { "Older sessions" } }
    })
}
