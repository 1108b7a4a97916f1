//! The third question: how secret is what the call handles? A sanitizer's label change is made here.

use super::{Charges, Findings, Remedy, SessionFacts};
use crate::call::{Class, Facts, Label, Secrecy, Touch};
use crate::policy::{Policy, Sanitizer, Side};

/// The label of what is at a path, beyond the workspace's own.
pub fn label_of(policy: &Policy, touch: &Touch) -> Label {
    let rules = touch.names().flat_map(|name| policy.paths().matching(name));
    rules.filter_map(|rule| rule.given_label()).fold(touch.mark.clone(), |label, given| label.join(&given))
}

/// The labels in a call, were it to go through one sanitizer or none.
struct Flow<'a> {
    /// Each file, and what it gives.
    files: Vec<(&'a Touch, Label)>,
    gives: Label,
    /// The session's label with all that the call handles.
    kept: Label,
    /// The same, for what the call sends.
    sent: Label,
}

impl<'a> Flow<'a> {
    /// A change counts too: an edit or a deletion tells of what a file holds, and a move would otherwise
    /// take its label off.
    fn new(policy: &Policy, session_facts: &SessionFacts, facts: &'a Facts, sanitizer: Option<&Sanitizer>) -> Self {
        let lower = |side, label: &Label| match sanitizer {
            Some(sanitizer) if sanitizer.on == side => sanitizer.lower(label),
            _ => label.clone(),
        };
        let touches = facts.touches.iter().filter(|_| !session_facts.by_operator);
        // A mark stays, since the agent that wrote the file could have written past any pattern.
        let files: Vec<_> =
            touches.map(|touch| (touch, lower(Side::Result, &label_of(policy, touch)).join(&touch.mark))).collect();
        let handled =
            files.iter().fold(facts.carries.join(&session_facts.sources), |label, (_, given)| label.join(given));
        Self {
            files,
            gives: lower(Side::Result, &facts.gives),
            kept: session_facts.label.join(&handled),
            sent: lower(Side::Arguments, &session_facts.label).join(&handled),
        }
    }

    fn is_restricted(&self) -> bool {
        self.files.iter().map(|(_, label)| label).chain([&self.gives]).any(|label| label.class == Secrecy::Restricted)
    }
}

/// The label of the contents that were looked at to judge a call. Any answer can tell of those, so the
/// session takes this on whatever the verdict. What is restricted is refused, whatever it holds.
pub fn label_inspected(policy: &Policy, facts: &Facts) -> Label {
    let named = facts.sanitizer.as_ref().and_then(|name| policy.sanitizer(&facts.tool, name));
    let flow = Flow::new(policy, &SessionFacts::default(), facts, named.filter(|sanitizer| sanitizer.covers(facts)));
    let labels = flow.files.iter().map(|(_, label)| label).chain([&facts.carries]);
    labels.filter(|label| label.class != Secrecy::Restricted).fold(Label::default(), |all, label| all.join(label))
}

/// Gives the label of what the call sends, and charges the one that the session is left with.
pub(super) fn ask(
    policy: &Policy,
    session_facts: &SessionFacts,
    facts: &Facts,
    findings: &mut Findings,
    charges: &mut Charges,
) -> Label {
    let named = facts.sanitizer.as_ref().and_then(|name| policy.sanitizer(&facts.tool, name));
    let sanitizer = named.filter(|sanitizer| sanitizer.covers(facts));
    if let (Some(name), None) = (&facts.sanitizer, sanitizer) {
        findings.reject("sanitizer", format!("the policy does not declare `{name}` for this"), Remedy::FixCall);
    }
    let flow = Flow::new(policy, session_facts, facts, sanitizer);
    let ways_in = || remedies(policy, session_facts, facts, |flow| !flow.is_restricted());
    for (touch, _) in flow.files.iter().filter(|(_, label)| label.class == Secrecy::Restricted) {
        findings.refuse_unless("restricted", format!("{} is restricted", touch.shown()), ways_in());
    }
    if facts.carries.class == Secrecy::Restricted {
        findings.refuse_unless("restricted", "it would handle restricted data".into(), ways_in());
    }
    if flow.gives.class == Secrecy::Restricted {
        findings.refuse_unless("restricted", format!("`{}` gives restricted data", facts.tool), ways_in());
    }
    let class = flow.sent.class;
    if class >= Secrecy::Confidential && facts.outward.is_none() && !policy.may_be_told(&facts.tool, class) {
        let message = format!(
            "the session has read confidential data, and the arguments of `{}` go to a service that is not cleared for it",
            facts.tool
        );
        findings.raise(Class::R3, "confidential", message);
        ways_out(policy, session_facts, facts).into_iter().for_each(|remedy| findings.suggest(remedy));
    }
    // A contract cannot tell from a sanitized result that it is below its worst.
    let contract = policy.tool(&facts.tool).and_then(|rule| rule.result.as_ref());
    let contract = contract.filter(|_| sanitizer.is_none_or(|sanitizer| sanitizer.on != Side::Result));
    charges.label = flow.kept.join(contract.map(|rule| rule.least(&flow.gives)).as_ref().unwrap_or(&flow.gives));
    charges.gives = flow.gives;
    flow.sent
}

/// The sanitizers through which the call would send nothing confidential.
pub(super) fn ways_out(policy: &Policy, session_facts: &SessionFacts, facts: &Facts) -> Vec<Remedy> {
    remedies(policy, session_facts, facts, |flow| flow.sent.class < Secrecy::Confidential)
}

fn remedies(policy: &Policy, session_facts: &SessionFacts, facts: &Facts, helps: fn(&Flow) -> bool) -> Vec<Remedy> {
    let fit = policy.sanitizers(&facts.tool).filter(|sanitizer| sanitizer.covers(facts));
    fit.filter(|sanitizer| helps(&Flow::new(policy, session_facts, facts, Some(sanitizer))))
        .map(|sanitizer| Remedy::Sanitize { sanitizer: sanitizer.name.clone() })
        .collect()
}
