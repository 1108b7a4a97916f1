//! May a command's ports be published on the person's loopback?

use super::{Findings, Remedy};
use crate::call::{Class, Facts, Label, Secrecy, name_of};

/// `label` is the one that the call leaves its session with.
pub(super) fn ask(facts: &Facts, label: &Label, findings: &mut Findings) {
    for port in &facts.ports {
        let number = port.number;
        findings.raise(Class::R1, "published", format!("it publishes port {number} on this machine's loopback"));
        if let Some(owner) = &port.named_by {
            let message = format!("port {number} cannot be published, since {owner} names it: take another port");
            findings.refuse("named-port", message, Remedy::FixCall);
        }
    }
    // The page would run in the person's browser, which can reach any site.
    if !facts.ports.is_empty() && label.class >= Secrecy::Confidential {
        let message = format!(
            "the session has read {} data, which a published page could send anywhere: leave out `ports`",
            name_of(&label.class)
        );
        findings.refuse("confidential-port", message, Remedy::FixCall);
    }
}
