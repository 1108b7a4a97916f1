//! The rules about where calls may go: contacts, standing mandates, tagged targets and budgets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Whole;
use super::check::Checker;
use super::document::{Budget, Document, Mail, MailSecurity, Network, SpannedStrings};
use crate::call::pattern::{self, Index};
use crate::call::{Destination, Facts, RequestKind, Secrecy};

/// Amounts are summed in millionths, so that sums are exact.
pub const UNIT: u64 = 1_000_000;

/// What a mandate says yes to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub tool: String,
    /// Exact targets, or narrow patterns.
    pub targets: Vec<String>,
    /// Only GET and HEAD requests.
    #[serde(default)]
    pub get_only: bool,
    /// Only requests with this HTTP method.
    #[serde(default)]
    pub method: Option<String>,
    /// Only a push of this commit, by its full id.
    #[serde(default)]
    pub commit: Option<String>,
}

impl Terms {
    /// The terms in the form in which they are matched, or what is wrong with them.
    pub fn checked(mut self) -> Result<Self, String> {
        let is_id = |id: &String| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if self.targets.is_empty() {
            return Err("a mandate needs at least one target".into());
        }
        // An agent can make a commit whose id starts as it likes.
        if !self.commit.iter().all(is_id) {
            return Err("name the commit by its full id, as `git rev-parse` prints it".into());
        }
        for target in &self.targets {
            match self.tool.as_str() {
                "git_push" if !target.contains('/') => {
                    return Err(format!("`{target}` is not REMOTE/BRANCH, as in `origin/fix-*`"));
                }
                "command_run" if target.contains("://") => {
                    return Err(format!("`{target}` is not a host: write `name` or `name:port`"));
                }
                _ => {}
            }
        }
        self.method = self.method.map(|method| method.to_uppercase());
        self.commit = self.commit.map(|id| id.to_lowercase());
        self.targets = self.targets.iter().map(|target| pattern::check(target)).collect::<Result<_, _>>()?;
        Ok(self)
    }

    /// Whether a call is of the kind that it is for. Targets are matched apart.
    pub fn admit(&self, facts: &Facts) -> bool {
        let outward = facts.outward.as_ref();
        self.tool == facts.tool
            && (!self.get_only || outward.is_some_and(|outward| outward.manner != RequestKind::Send))
            && (self.method.is_none() || outward.is_some_and(|outward| outward.method == self.method))
            && (self.commit.is_none() || outward.is_some_and(|outward| outward.commit == self.commit))
    }
}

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
        self.covered.find(destination).filter_map(|number| self.mandates.get(*number)).any(|terms| terms.admit(facts))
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
    fn mistake(&self) -> Option<&'static str> {
        let is_local = self.host == "localhost" || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        if self.security == MailSecurity::None && !is_local {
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
