//! The rules about where calls may go: contacts, standing mandates, tagged targets and budgets.

use std::collections::BTreeMap;

use super::Whole;
use super::check::Checker;
use super::document::{Budget, Document, Mail, MailSecurity, Network};
use super::spanned::SpannedStrings;
use super::terms::Terms;
use crate::call::pattern::Index;
use crate::call::{Destination, Facts, Secrecy};

/// Amounts are summed in millionths, so that sums are exact.
pub const UNIT: u64 = 1_000_000;

#[derive(Debug, Default)]
pub struct OutwardRules {
    contacts: Index<Secrecy>,
    covered: Index<usize>,
    me: Vec<String>,
    /// How each is written, and what its values look like.
    types: BTreeMap<String, (SpannedStrings, Option<Whole>)>,
    pub mandates: Vec<Terms>,
    pub budgets: BTreeMap<String, Budget>,
    pub network: Network,
    pub mail: Option<Mail>,
}

impl OutwardRules {
    /// How far a contact is cleared. Absent for a stranger.
    pub fn clearance(&self, destination: &Destination) -> Option<Secrecy> {
        self.contacts.find(destination).max().copied()
    }

    pub fn is_me(&self, destination: &Destination) -> bool {
        self.me.iter().any(|me| destination.is(me))
    }

    /// The ways in which a person writes this value.
    pub fn written(&self, value: &Destination) -> impl Iterator<Item = String> {
        let kind = self.types.get(&value.kind).filter(|(_, form)| form.iter().all(|form| form.matches(&value.value)));
        kind.into_iter().flat_map(|(written, _)| written).map(|form| form.get_ref().replace("{}", &value.value))
    }

    pub fn covers(&self, facts: &Facts, destination: &Destination) -> bool {
        self.covered
            .find(destination)
            .filter_map(|number| self.mandates.get(*number))
            .any(|terms| terms.admit(facts, destination))
    }

    pub(super) fn add(&mut self, document: &mut Document, check: &mut Checker) {
        self.me.extend(check.destinations(&document.me));
        for (name, rule) in std::mem::take(&mut document.r#type) {
            for form in rule.written.iter().filter(|form| form.get_ref().matches("{}").count() != 1) {
                check.fail(form.span(), "this has no single place for the value", "write `{}` once, as in `ticket {}`");
            }
            if rule.matches.is_none()
                && let Some(bare) = rule.written.iter().find(|form| form.get_ref().trim() == "{}")
            {
                check.fail(
                    bare.span(),
                    "this would take every word for a value",
                    "add `matches`, a regular expression for the values",
                );
            }
            let values = rule.matches.and_then(|pattern| check.whole(&pattern));
            self.types.insert(name.into_inner(), (rule.written, values));
        }
        for contact in document.contact.drain(..) {
            for pattern in check.destinations(&contact.patterns) {
                self.contacts.insert(&pattern, contact.cleared.unwrap_or(Secrecy::Internal));
            }
        }
        for terms in document.mandate.drain(..) {
            let span = terms.span();
            check.tool(span.clone(), &terms.get_ref().tool);
            match terms.into_inner().checked() {
                Ok(terms) => {
                    terms.targets.iter().for_each(|target| self.covered.insert(target, self.mandates.len()));
                    self.mandates.push(terms);
                }
                Err(why) => check.fail(span, why, "a mandate names a tool and narrow targets"),
            }
        }
        for (name, budget) in std::mem::take(&mut document.budget) {
            budget.tools.iter().for_each(|tool| check.tool(tool.span(), tool.get_ref()));
            if !(0.0..=1e12).contains(budget.limit.get_ref()) {
                check.fail(budget.limit.span(), "this limit is out of range", "use 0 to 1e12");
            }
            if budget.argument().is_some() && budget.tools.is_empty() {
                check.fail(name.span(), "a sum of an argument needs `tools`", "or sum `calls` or `bytes`");
            }
            self.budgets.insert(name.into_inner(), budget);
        }
        let Network { private, proxy, ca } = std::mem::take(&mut document.network);
        self.network.private.extend(private);
        self.network.ca.extend(ca);
        self.network.proxy = proxy.or(self.network.proxy.take());
        if let Some(mail) = document.mail.take() {
            if let Some(why) = mail.get_ref().mistake() {
                check.fail(mail.span(), why, "see the manual's page on mail");
            }
            self.mail = Some(mail.into_inner());
        }
    }
}

impl Budget {
    /// The argument that it sums, if it sums one.
    pub fn argument(&self) -> Option<&str> {
        Some(self.sum.as_str()).filter(|sum| !matches!(*sum, "calls" | "bytes"))
    }

    pub fn names(&self, tool: &str) -> bool {
        self.tools.iter().any(|named| named.get_ref() == tool)
    }

    /// What a call takes from it, in millionths. An amount that is not known takes it all.
    pub fn cost(&self, facts: &Facts) -> Option<u64> {
        let counts = if self.tools.is_empty() { facts.outward.is_some() } else { self.names(&facts.tool) };
        counts.then(|| match self.sum.as_str() {
            "calls" => UNIT,
            "bytes" => facts.outward.as_ref().map_or(0, |outward| outward.bytes.saturating_mul(UNIT)),
            argument => facts.amounts.get(argument).copied().unwrap_or(u64::MAX),
        })
    }

    pub fn allowance(&self) -> u64 {
        (self.limit.get_ref() * UNIT as f64).round() as u64
    }
}

impl Mail {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(match self.security {
            MailSecurity::Tls => 465,
            MailSecurity::Starttls => 587,
            MailSecurity::None => 25,
        })
    }

    pub(super) fn is_local(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    fn mistake(&self) -> Option<&'static str> {
        if self.security == MailSecurity::None && !self.is_local() {
            Some("mail goes without TLS only to a server on this machine")
        } else if self.user.is_some() != self.secret.is_some() {
            Some("`user` and `secret` go together")
        } else if self.from.parse::<lettre::message::Mailbox>().is_err() {
            Some("`from` is not an address")
        } else {
            None
        }
    }
}
