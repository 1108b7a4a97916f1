//! The first question: what does the call really touch?

use super::{Decision, Findings, Reason, Remedy};
use crate::call::{Access, Class, Facts, Place, RequestKind, Touch};
use crate::policy::{On, PathRule, Policy, When};

pub(super) fn ask(policy: &Policy, facts: &Facts, findings: &mut Findings) {
    for touch in &facts.touches {
        judge(policy, touch, findings);
    }
    let Some(outward) = &facts.outward else { return };
    for destination in &outward.destinations {
        for rule in destination.names().flat_map(|name| policy.targets().matching(name)) {
            if rule.on == On::Any || outward.request_kind == RequestKind::Send || destination.service.is_some() {
                raise_by(rule, &destination.value, &destination.value, findings);
            }
        }
    }
}

/// `subject` is how the message names the target.
fn raise_by(rule: &PathRule, target: &str, subject: &str, findings: &mut Findings) {
    if let Some(class) = &rule.class {
        let why = rule.why.as_deref().unwrap_or("the policy says so");
        findings.raise_for(target, *class.get_ref(), rule.name.get_ref(), format!("{subject} is protected: {why}"));
    }
}

/// The class that one path gives a call. Absent if the path is out of bounds.
pub fn class_of(policy: &Policy, touch: &Touch) -> Option<Class> {
    let mut findings = Findings::default();
    findings.at_least(Class::R0);
    judge(policy, touch, &mut findings);
    findings.class()
}

/// Whether a path is out of bounds, or takes a call above R1.
pub fn is_grave(policy: &Policy, touch: &Touch) -> bool {
    class_of(policy, touch).is_none_or(|class| class > Class::R1)
}

/// The gravest thing that a rule says of one path.
pub fn objection(policy: &Policy, touch: &Touch) -> Option<Reason> {
    let mut findings = Findings::default();
    judge(policy, touch, &mut findings);
    findings.conclude(Decision::Deny).reasons.into_iter().next()
}

fn judge(policy: &Policy, touch: &Touch, findings: &mut Findings) {
    let path = &*touch.shown();
    match touch.place {
        Place::Workspace if touch.lent_as.is_some() && touch.access != Access::Read => {
            let message = format!("{path} is in a folder that is lent read-only");
            findings.reject("read-only", message, Remedy::StayInWorkspace)
        }
        Place::Workspace => {}
        Place::Broker => {
            findings.raise_for(path, Class::R4, "broker", format!("{path} belongs to the broker or its policy"))
        }
        Place::Outside => {
            findings.reject("outside-workspace", format!("{path} is outside the workspace"), Remedy::StayInWorkspace)
        }
    }
    for name in touch.names() {
        let mut rules = policy.paths().matching(name);
        if touch.link.is_some() {
            rules.extend(policy.paths().passing_through(name));
        }
        for rule in rules.into_iter().filter(|rule| applies(rule, touch)) {
            let subject = if name == touch.path { path.into() } else { format!("{path} (also reached as {name})") };
            raise_by(rule, path, &subject, findings);
        }
    }
    if let Some(end) = &touch.link
        && is_grave(policy, end)
    {
        let message = format!("{path} would be a link to {}, which is protected or outside the workspace", end.path);
        findings.raise_for(path, Class::R3, "link", message);
    }
}

fn applies(rule: &PathRule, touch: &Touch) -> bool {
    (rule.on == On::Any || touch.access != Access::Read) && (rule.when == When::Always || touch.holds_secret)
}
