//! The gate: a policy, a session's facts and a call's facts in, a verdict out. It has no I/O, clock or
//! randomness, so the same input always gives the same verdict. Only this module can build an
//! [`Admission`] or a [`Permit`].

mod findings;
mod origin;
mod ports;
mod role;
mod sensitivity;
mod session_facts;
mod target;
mod trajectory;
mod verdict;

use findings::Findings;
pub use sensitivity::{label_inspected, label_of};
pub use session_facts::{Provenance, SessionFacts, Testing};
pub use target::{class_of, is_grave, objection};
pub use trajectory::attempted;
pub use verdict::{Admission, Charges, Decision, Permit, Reason, Remedy, Verdict};

use crate::call::{Access, Binding, Class, Code, Effect, Facts, Objection, name_of};
use crate::policy::{Limit, Policy};

/// The rule of an objection that a policy's condition raised.
pub const CONDITION: &str = "condition";

/// The first verdict, on the facts that names alone give. Contents only ever add objections, so a call
/// that is denied here would be denied whatever its targets hold.
pub fn admit(policy: &Policy, session_facts: &SessionFacts, facts: &Facts) -> Option<Admission> {
    match decide(policy, session_facts, facts).decision {
        Decision::Grant(_) | Decision::Ask => Some(Admission::new(facts)),
        Decision::Deny => None,
    }
}

pub fn decide(policy: &Policy, session_facts: &SessionFacts, facts: &Facts) -> Verdict {
    let (mut findings, mut charges) = (Findings::default(), Charges::default());
    target::ask(policy, facts, &mut findings);
    // A mandate for a recipient says nothing about a protected attachment.
    let may_be_covered = facts.outward.is_none() || findings.class() < Some(Class::R2);
    role::ask(policy, session_facts, facts, &mut findings);
    tool(policy, session_facts, facts, &mut findings);
    // An outward call is R2 anyway, so a condition of that class can only mean that it asks.
    let is_met = |objection: &Objection| objection.rule == CONDITION && objection.class == Class::R2;
    let may_be_covered = may_be_covered && !(facts.outward.is_some() && facts.objections.iter().any(is_met));
    irreversibility(policy, facts, &mut findings);
    let label = sensitivity::ask(policy, session_facts, facts, &mut findings, &mut charges);
    ports::ask(facts, &charges.label, &mut findings);
    trajectory::ask(policy, session_facts, facts, &mut findings, &mut charges);
    let is_covered = origin::ask(policy, session_facts, facts, &label, &mut findings, &mut charges) && may_be_covered;

    let decision = match findings.class().and_then(Class::grantable) {
        None => Decision::Deny,
        Some(_) if findings.is_refused() => Decision::Deny,
        Some(class) if findings.is_settled_by(session_facts, is_covered) => {
            Decision::Grant(Permit::new(class, Binding::new(session_facts.session, facts), policy.digest(), charges))
        }
        Some(_) => match &facts.fault {
            // Nobody is asked to approve what is sure to fail.
            Some(fault) => {
                let remedy = if fault.code == Code::MailFailed { Remedy::AskPerson } else { Remedy::FixCall };
                findings.refuse(&name_of(&fault.code), &fault.message, remedy);
                Decision::Deny
            }
            None => Decision::Ask,
        },
    };
    findings.conclude(decision)
}

/// The class that every call of this tool starts from.
fn tool(policy: &Policy, session_facts: &SessionFacts, facts: &Facts, findings: &mut Findings) {
    match facts.effect {
        Some(Effect::Read) => findings.raise(Class::R0, "read", "it only reads"),
        Some(Effect::Change) => findings.raise(Class::R1, "local-change", "it changes files in the workspace"),
        Some(Effect::Command) => {
            findings.raise(Class::R1, "sandboxed", "it runs in the sandbox, and what it changes is judged afterwards")
        }
        Some(Effect::Private) => {
            findings.raise(Class::R1, "private-change", "the policy says that nobody else sees it")
        }
        Some(Effect::Outward) => findings.at_least(Class::R2),
        None => findings.reject(
            "undeclared-tool",
            format!("no tool called `{}` is declared", facts.tool),
            Remedy::ListTools,
        ),
    }
    if let Some(fault) =
        facts.fault.as_ref().filter(|fault| matches!(fault.code, Code::InvalidArguments | Code::InvalidWorkspace))
    {
        findings.reject(&name_of(&fault.code), &fault.message, Remedy::FixCall);
    }
    if let Some(fault) =
        facts.fault.as_ref().filter(|fault| matches!(fault.code, Code::SandboxUnavailable | Code::ServerSuspended))
    {
        findings.refuse(&name_of(&fault.code), &fault.message, Remedy::AskPerson);
    }
    for objection in &facts.objections {
        findings.raise(objection.class, &objection.rule, &objection.message);
    }
    if policy.is_worktree_only()
        && facts.effect == Some(Effect::Change)
        && !session_facts.in_worktree
        && !session_facts.by_operator
    {
        findings.refuse("worktree-only", "the policy allows changes only in a worktree session", Remedy::AskPerson);
    }
    let Some(rule) = policy.tool(&facts.tool) else { return };
    if let Some(class) = rule.class {
        findings.raise(class, "tool-class", format!("the policy makes `{}` {class}", facts.tool));
    }
    if rule.deny {
        findings.refuse("tool-denied", format!("the policy denies `{}`", facts.tool), Remedy::AskPerson);
    }
}

/// R1 is earned: the journal must be able to take the change back, and it must not be wide.
fn irreversibility(policy: &Policy, facts: &Facts, findings: &mut Findings) {
    if let Some(why) = &facts.irreversible {
        findings.raise(Class::R3, "irreversible", format!("it cannot be undone: {why}"));
    }
    let deleted =
        facts.touches.iter().filter(|touch| touch.access == Access::Delete && !touch.is_generated).count() as u64;
    let limit = policy.limit(Limit::DeletedFiles);
    if deleted > limit {
        findings.raise(
            Class::R3,
            "wide-delete",
            format!("it deletes {deleted} files, and more than {limit} need a review"),
        );
    }
}
