//! The third question: how secret is what the call handles?

use super::{Findings, Remedy, Standing};
use crate::call::{Access, Class, Facts, Label, Secrecy, Touch};
use crate::policy::Policy;

/// The label of what is at a path, beyond the workspace's own.
pub fn label_of(policy: &Policy, touch: &Touch) -> Label {
    let rules = touch.names().flat_map(|name| policy.paths().matching(name));
    rules.filter_map(|rule| rule.given_label()).fold(touch.mark.clone(), |label, given| label.join(&given))
}

/// The session's label with all that the call handles. A change counts too: an edit tells what a
/// file holds, and a move would otherwise take its label off.
pub(super) fn ask(policy: &Policy, standing: &Standing, facts: &Facts, findings: &mut Findings) -> Label {
    let mut label = standing.label.join(&facts.carries).join(&standing.sources);
    for touch in facts.touches.iter().filter(|touch| touch.access != Access::Delete && !standing.by_operator) {
        let given = label_of(policy, touch);
        if given.class == Secrecy::Restricted {
            findings.refuse("restricted", format!("{} is restricted", touch.path), Remedy::AskPerson);
        }
        label = label.join(&given);
    }
    if facts.carries.class.max(facts.gives.class) == Secrecy::Restricted {
        findings.refuse("restricted", format!("`{}` gives restricted data", facts.tool), Remedy::AskPerson);
    }
    if label.class >= Secrecy::Confidential && facts.outward.is_none() && !policy.may_be_told(&facts.tool, label.class)
    {
        let message = format!(
            "the session has read confidential data, and the arguments of `{}` go to a service that is not cleared for it",
            facts.tool
        );
        findings.raise(Class::R3, "confidential", message);
    }
    label
}
