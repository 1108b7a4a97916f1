//! What the gate answers.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Binding, Class, Digest, Facts, Grantable, Label, MandateId};

#[derive(Debug)]
pub struct Verdict {
    /// Absent if the call could not be classed, which denies it.
    pub class: Option<Class>,
    /// Every rule that fired, the gravest first.
    pub reasons: Vec<Reason>,
    pub remedies: Vec<Remedy>,
    pub decision: Decision,
}

#[derive(Debug)]
pub enum Decision {
    Grant(Permit),
    /// A person must decide.
    Ask,
    Deny,
}

/// Proof that the gate refuses nothing that a call names, so its targets may be looked into.
#[derive(Debug)]
pub struct Admission {
    call: Digest,
}

impl Admission {
    pub(super) fn new(facts: &Facts) -> Self {
        Self { call: facts.call }
    }

    pub fn is_for(&self, facts: &Facts) -> bool {
        self.call == facts.call
    }
}

/// Proof that the gate allowed one call. It cannot be copied, and it has no room for R4.
#[derive(Debug)]
pub struct Permit {
    class: Grantable,
    binding: Binding,
    policy: Digest,
    charges: Box<Charges>,
}

/// What spending the grant takes, and leaves.
#[derive(Clone, Debug, Default)]
pub struct Charges {
    /// The session's label afterwards.
    pub label: Label,
    /// The highest label that the result can have, once it is sanitized.
    pub gives: Label,
    /// One use of each.
    pub mandates: BTreeSet<MandateId>,
    pub budgets: Vec<(String, u64)>,
}

impl Permit {
    pub(super) fn new(class: Grantable, binding: Binding, policy: Digest, charges: Charges) -> Self {
        Self { class, binding, policy, charges: Box::new(charges) }
    }

    pub fn charges(&self) -> &Charges {
        &self.charges
    }

    pub fn class(&self) -> Grantable {
        self.class
    }

    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    pub fn policy(&self) -> Digest {
        self.policy
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    pub rule: String,
    /// The class that the rule gives. Absent if it refuses the call outright.
    pub class: Option<Class>,
    pub message: String,
    /// The path or destination that raised the class, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

/// What would let the work go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Remedy {
    /// Wait on `GET /v1/proposals/{id}?wait=S`, or repeat the same call later.
    AwaitApproval,
    /// Wait until the operator lifts the hold.
    AwaitResume,
    /// Correct the arguments and propose again.
    FixCall,
    /// Choose a tool from `GET /v1/tools`.
    ListTools,
    /// Use a path inside the workspace.
    StayInWorkspace,
    /// Propose the same call again, to be judged against the present state.
    ProposeAgain,
    /// Leave it, and tell the person what you needed.
    AskPerson,
    /// The person can say yes to such calls in advance, with `grantgate mandate add`.
    AskForMandate { tool: String, targets: Vec<String> },
    /// Run a declared test command on these files, then propose again.
    RunTests,
    /// First make a call that records this effect.
    CauseEffect { effect: String },
    /// Run the command again, with these in `hosts`.
    AllowHosts { hosts: Vec<String> },
    /// If these are the person's services, run the command again, with them in `connect`.
    AllowConnect { connect: Vec<String> },
    /// Make the same call, with this as its argument `sanitizer`.
    Sanitize { sanitizer: String },
}

impl Remedy {
    pub fn advice(&self) -> String {
        match self {
            Self::AwaitApproval => "Wait for a person to decide, then repeat the same call.",
            Self::AwaitResume => "Wait until the operator lifts the hold.",
            Self::FixCall => "Correct the arguments and try again.",
            Self::ListTools => "Use one of the listed tools.",
            Self::StayInWorkspace => "Use a path inside the workspace.",
            Self::ProposeAgain => "If it is still needed, propose it again.",
            Self::AskPerson => "Do not try another way: tell the person what you needed.",
            Self::RunTests => "Run a declared test command (`shell` is none), then try again.",
            Self::AskForMandate { tool, .. } => {
                return format!("If more such calls follow, ask the person for a mandate for {tool}.");
            }
            Self::Sanitize { sanitizer } => {
                return format!("You may make the call again with the argument `sanitizer` set to `{sanitizer}`.");
            }
            Self::AllowConnect { connect } => {
                return format!("To reach the person's services, put these in `connect`: {}.", connect.join(", "));
            }
            Self::CauseEffect { effect } => return format!("First make a call that records `{effect}`."),
            Self::AllowHosts { hosts } => return format!("Run it again with these in `hosts`: {}.", hosts.join(", ")),
        }
        .into()
    }
}
