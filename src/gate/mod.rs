//! The gate: policy, standing and facts in, verdict out. It has no I/O, clock or randomness, so the
//! same input always gives the same verdict. Only this module can build a [`Permit`].

mod findings;
mod target;
mod verdict;

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use findings::Findings;
pub use target::{class_of, objection};
pub use verdict::{Decision, Permit, Reason, Remedy, Verdict};

use crate::call::{Access, Binding, Class, Code, Effect, Facts, SessionId, name_of};
use crate::policy::{Limit, Policy};

/// What the broker knows about the session, as far as it bears on one call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Standing {
    pub session: SessionId,
    /// Why the session or the whole broker is on hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// The class at which a person approved this very call, against this very state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Class>,
    /// The operator made the call, as with `undo`.
    #[serde(skip_serializing_if = "Not::not")]
    pub by_operator: bool,
}

pub fn decide(policy: &Policy, standing: &Standing, facts: &Facts) -> Verdict {
    let mut findings = Findings::default();
    tool(policy, facts, &mut findings);
    target::ask(policy, facts, &mut findings);
    irreversibility(policy, facts, &mut findings);
    hold(standing, facts, &mut findings);

    let decision = match findings.class().and_then(Class::grantable) {
        None => Decision::Deny,
        Some(_) if findings.is_refused() => Decision::Deny,
        Some(class) if findings.is_settled_by(standing) => {
            Decision::Grant(Permit::new(class, Binding::new(standing.session, facts), policy.digest()))
        }
        Some(_) => match &facts.fault {
            // Nobody is asked to approve what is sure to fail.
            Some(fault) => {
                findings.refuse(&name_of(&fault.code), &fault.message, Remedy::FixCall);
                Decision::Deny
            }
            None => Decision::Ask,
        },
    };
    findings.conclude(decision)
}

/// The class that every call of this tool starts from.
fn tool(policy: &Policy, facts: &Facts, findings: &mut Findings) {
    match facts.effect {
        Some(Effect::Read) => findings.raise(Class::R0, "read", "it only reads"),
        Some(Effect::Change) => findings.raise(Class::R1, "local-change", "it changes files in the workspace"),
        Some(Effect::Command) => {
            findings.raise(Class::R1, "sandboxed", "it runs in the sandbox, and what it changes is judged afterwards")
        }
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
    if let Some(fault) = facts.fault.as_ref().filter(|fault| fault.code == Code::SandboxUnavailable) {
        findings.refuse(&name_of(&fault.code), &fault.message, Remedy::AskPerson);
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
    let deleted = facts.touches.iter().filter(|touch| touch.access == Access::Delete).count() as u64;
    let limit = policy.limit(Limit::DeletedFiles);
    if deleted > limit {
        findings.raise(
            Class::R3,
            "wide-delete",
            format!("it deletes {deleted} files, and more than {limit} need a review"),
        );
    }
}

fn hold(standing: &Standing, facts: &Facts, findings: &mut Findings) {
    if let Some(why) = &standing.hold
        && facts.effect != Some(Effect::Read)
        && !standing.by_operator
    {
        findings.refuse("hold", format!("only reading is allowed during a hold ({why})"), Remedy::AwaitResume);
    }
}
