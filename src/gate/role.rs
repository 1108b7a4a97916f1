//! Keeps a session within its role, and within the roles of the sessions above it.

use super::{Findings, Remedy, SessionFacts, Testing};
use crate::call::{Effect, Facts, RequestKind};
use crate::policy::{Policy, Role};

pub(super) fn ask(policy: &Policy, session_facts: &SessionFacts, facts: &Facts, findings: &mut Findings) {
    let only_asks = facts.effect == Some(Effect::Read)
        || facts.effect == Some(Effect::Outward)
            && facts
                .outward
                .as_ref()
                .is_some_and(|outward| matches!(outward.request_kind, RequestKind::Get | RequestKind::ShortGet));
    if session_facts.is_isolated && !only_asks && facts.effect.is_some() {
        findings.refuse("isolated", "an isolated child only reads, and returns one value", Remedy::ListTools);
    }
    if session_facts.by_operator || session_facts.roles.is_empty() {
        return;
    }
    let refusing = |allows: &dyn Fn(&Role) -> bool| policy.refusing_role(&session_facts.roles, allows);
    // What the broker proposes for a call that was allowed is judged by its paths alone.
    if let Some(role) = refusing(&|role| role.may_use(&facts.tool) || session_facts.by_broker) {
        return findings.refuse("role", format!("the {role} may not use `{}`", facts.tool), Remedy::ListTools);
    }
    for touch in &facts.touches {
        if let Some(role) = refusing(&|role| role.may_touch(touch)) {
            findings.refuse("role", format!("{} is not the {role}'s to touch", touch.shown()), Remedy::AskPerson);
        }
    }
    let (is_early, when) = match facts.tool.as_str() {
        "git_commit" | "git_push" | "git_promote" => {
            (session_facts.testing != Testing::Green, "on its changes before they go further")
        }
        _ => (
            facts.effect == Some(Effect::Change) && session_facts.testing == Testing::Untested,
            "before its first change",
        ),
    };
    if let Some(role) = refusing(&|role| !(role.rule.green && is_early)) {
        findings.refuse("green-tests", format!("the {role} needs the tests to pass {when}"), Remedy::RunTests);
    }
}
