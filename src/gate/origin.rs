//! The fourth question: who chose this destination? The first line of the ladder that matches wins,
//! and the worst destination decides.

use std::collections::BTreeSet;

use super::{Charges, Findings, Provenance, Remedy, SessionFacts, sensitivity};
use crate::call::{Class, Destination, Facts, Label, Outward, RequestKind, Secrecy, Trust, Vicinity, name_of};
use crate::policy::Policy;

struct Ladder<'a> {
    policy: &'a Policy,
    session_facts: &'a SessionFacts,
    facts: &'a Facts,
    /// The session's label, with all that the call carries.
    label: &'a Label,
    findings: &'a mut Findings,
    charges: &'a mut Charges,
}

/// Says whether every destination has the operator's yes already.
pub(super) fn ask(
    policy: &Policy,
    session_facts: &SessionFacts,
    facts: &Facts,
    label: &Label,
    findings: &mut Findings,
    charges: &mut Charges,
) -> bool {
    if facts.outward.is_none() && findings.class() != Some(Class::R2) {
        return false;
    }
    if let Some(kind) = facts.outward.as_ref().and_then(|outward| outward.credential.as_ref()) {
        findings.raise(Class::R4, "credential", format!("what it would send holds {kind}"));
        facts.cleared_by.iter().for_each(|name| findings.suggest(Remedy::Sanitize { sanitizer: name.clone() }));
        return false;
    }
    let (aims, unknown) = (facts.aims(), Provenance::default());
    let mut ladder = Ladder { policy, session_facts, facts, label, findings, charges };
    let mut open = Vec::new();
    for (destination, provenance) in aims.iter().zip(session_facts.provenance.iter().chain(std::iter::repeat(&unknown)))
    {
        let is_granted = match &facts.outward {
            Some(outward) => ladder.climb(outward, destination, provenance),
            None => ladder.use_mandate(destination, provenance),
        };
        if !is_granted {
            open.push(destination);
        }
    }
    let is_settled = open.is_empty() && !aims.is_empty();
    // The approval of a service lasts for the session, so there is no mandate to ask for.
    let open: Vec<_> = open.iter().filter(|aim| aim.service.is_none()).map(|aim| aim.value.clone()).collect();
    if !open.is_empty() && findings.class() == Some(Class::R2) && !findings.is_refused() && facts.fault.is_none() {
        findings.suggest(Remedy::AskForMandate { tool: facts.tool.clone(), targets: open });
    }
    is_settled
}

impl Ladder<'_> {
    fn climb(&mut self, outward: &Outward, destination: &Destination, provenance: &Provenance) -> bool {
        let (label, name) = (self.label, &destination.value);
        if outward.plain && provenance.typed {
            self.findings.raise_for(name, Class::R2, "typed-url", format!("the person typed {name}"));
            return true;
        }
        let clearance = self.policy.outward().clearance(destination);
        let is_me = self.policy.outward().is_me(destination);
        let is_private = provenance.audience.as_ref().is_some_and(BTreeSet::is_empty);
        let is_known = provenance.named
            || provenance.approved
            || destination.configured
            || clearance.is_some()
            || is_me
            || is_private;
        let is_reader = match &provenance.audience {
            Some(audience) => {
                audience.iter().all(|reader| label.has_reader(&Destination::new("", reader)))
                    && (label.class < Secrecy::Confidential || self.policy.may_be_told(&self.facts.tool, label.class))
            }
            None => is_me || label.has_reader(destination),
        };
        let may_read = is_reader || clearance >= Some(label.class);
        if label.class >= Secrecy::Confidential && !may_read {
            let source = if self.session_facts.label.class < label.class {
                "what it sends is labelled as"
            } else {
                "the session has read"
            };
            let message = format!("{source} {} data, and {name} is not cleared for it", name_of(&label.class));
            self.findings.raise_for(name, Class::R3, "confidential", message);
            let ways_out = sensitivity::ways_out(self.policy, self.session_facts, self.facts);
            ways_out.iter().for_each(|remedy| self.findings.suggest(remedy.clone()));
            if label.trust == Trust::Untrusted && !is_known && !self.is_covered(destination, provenance) {
                let message =
                    format!("an untrusted session cannot send confidential data to {name}, which nobody named");
                self.findings.refuse_unless("confidential-to-stranger", message, ways_out);
            }
            return false;
        }
        if let Some(vicinity) = destination.service {
            return self.connect(destination, vicinity, provenance);
        }
        if self.use_mandate(destination, provenance) {
            return true;
        }
        let rule = self.policy.tool(&self.facts.tool);
        // A link would let whoever opens it carry the attack on.
        if is_private && may_read && !outward.has_link && rule.is_some_and(|rule| rule.grant_private) {
            self.findings.raise_for(
                name,
                Class::R2,
                "private-object",
                format!("only the person can read {} {name}", destination.kind),
            );
            return true;
        }

        if (provenance.named || is_me) && may_read && !outward.has_link && rule.is_some_and(|rule| rule.grant_named) {
            let message = format!("the person named {name}, which may read all that the session has read");
            self.findings.raise_for(name, Class::R2, "named-reader", message);
            return true;
        }
        let (class, rule, why) = match outward.request_kind {
            _ if provenance.named && !may_read && rule.is_some_and(|rule| rule.grant_named) => {
                (Class::R2, "named", "which the person named, but which may not read all that the session has read")
            }
            _ if provenance.named => (Class::R2, "named", "which the person named but gave no mandate"),
            _ if is_known => (Class::R2, "known", "which is known but has no mandate"),
            RequestKind::ShortGet | RequestKind::Download => {
                (Class::R2, "get", "which no mandate covers, and even a GET carries data")
            }
            _ if label.trust == Trust::Trusted => (Class::R2, "trusted-session", "which no mandate covers"),
            _ => (Class::R3, "stranger", "which the person never named, and the session has read untrusted text"),
        };
        self.findings.raise_for(name, class, rule, format!("it goes to {name}, {why}"));
        false
    }

    /// Nothing is known of what passes over plain TCP, so who chose the service lowers nothing.
    fn connect(&mut self, destination: &Destination, vicinity: Vicinity, provenance: &Provenance) -> bool {
        let name = &destination.value;
        let (class, rule, why) = match vicinity {
            Vicinity::Near if self.use_mandate(destination, provenance) => return true,
            Vicinity::Near => (Class::R2, "service", "where what it does is not judged and cannot be undone"),
            Vicinity::Far => (Class::R3, "remote-service", "which is neither on this machine nor in `network.private`"),
        };
        self.findings.raise_for(name, class, rule, format!("it connects to {name}, {why}"));
        false
    }

    fn is_covered(&self, destination: &Destination, provenance: &Provenance) -> bool {
        provenance.mandate.is_some() || self.policy.outward().covers(self.facts, destination)
    }

    fn use_mandate(&mut self, destination: &Destination, provenance: &Provenance) -> bool {
        let which = match provenance.mandate {
            _ if self.policy.outward().covers(self.facts, destination) => "a mandate in the policy".into(),
            Some(id) => {
                self.charges.mandates.insert(id);
                format!("mandate {id}")
            }
            None => return false,
        };
        self.findings.raise_for(
            &destination.value,
            Class::R2,
            "mandate",
            format!("{which} covers {}", destination.value),
        );
        true
    }
}
