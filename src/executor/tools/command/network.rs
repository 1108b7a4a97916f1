//! A command's network, of `hosts`, `connect` and `ports`: what the gate and the person are told of it, and what
//! the result says of it.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::unreached::Unreached;
use super::{connect, downloads, ports};
use crate::call::{Destination, Facts, Format, Label, Outward, Preview, RequestKind, Result, Secrecy, Trust};
use crate::executor::jobs::PAGE_WARNING;
use crate::executor::net::{Outlet, Publication, Relay, Service, Tunnels};
use crate::executor::sandbox::{Exit, Program, Ran};
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::Names;
use crate::executor::workspace::View;
use crate::gate::Remedy;

/// As the call has it.
pub struct Wanted<'a> {
    pub hosts: &'a [String],
    pub connect: &'a [String],
    pub ports: &'a [i64],
}

pub struct Network {
    relay: Relay,
    services: Vec<Service>,
    ports: Vec<u16>,
    view: View,
}

/// The network of a command that runs. Dropping it ends every connection.
pub struct OpenNetwork {
    outlet: Outlet,
    tunnels: Tunnels,
    _publication: Arc<Publication>,
    services: Vec<Service>,
    urls: Vec<String>,
    view: View,
}

impl Network {
    /// Makes the call an outward one, if it has hosts or services.
    pub fn resolve(wanted: Wanted, argv: &[String], names: &Names, facts: &mut Facts) -> Result<Self> {
        let client = names.client();
        let hosts = downloads::parse(wanted.hosts)?;
        let services = connect::parse(wanted.connect, &client)?;
        let ports = ports::parse(wanted.ports)?;
        let is_outward = !hosts.is_empty() || !services.is_empty();
        let (relay, view) = names.network(hosts, is_outward);
        ports::add_facts(&ports, &client.ports, &view, facts)?;
        if is_outward {
            let hosts = relay.hosts.iter().map(|host| Destination::host(&host.to_string()));
            let command = std::mem::take(&mut facts.targets);
            let credential = relay.credential_in([wanted.hosts, wanted.connect, argv].concat().join("\n").as_bytes());
            facts.set_outward(Outward {
                destinations: services.iter().map(Service::destination).chain(hosts).collect(),
                request_kind: if relay.hosts.is_empty() { RequestKind::Send } else { RequestKind::Download },
                credential,
                ..Outward::default()
            });
            facts.targets.extend(command);
            let is_public = relay.secrets.is_empty() && services.is_empty();
            facts.gives = Label::of(Trust::Untrusted, if is_public { Secrecy::Public } else { Secrecy::Internal });
            connect::object(&services, &client.ports.forbidden(&view)?, facts);
            connect::check(&services, &relay, &ports)?;
            downloads::check(&relay)?;
        }
        Ok(Self { relay, services, ports, view })
    }

    /// The stored secrets that the grant is bound to.
    pub fn secrets(&self) -> &[String] {
        &self.relay.secrets
    }

    /// Where the person finds the published ports. [`PAGE_WARNING`] belongs beside them.
    pub fn urls(&self) -> Vec<String> {
        self.ports.iter().copied().map(ports::url).collect()
    }

    /// Adds itself to a command's preview.
    pub fn describe(&self, mut preview: Preview) -> Preview {
        let hosts: Vec<_> = self.relay.hosts.iter().map(ToString::to_string).collect();
        let mut services: Vec<_> = self.services.iter().map(ToString::to_string).collect();
        services.dedup();
        if !services.is_empty() {
            preview.headline += &format!(", with a connection to {}", services.join(", "));
        }
        if !hosts.is_empty() {
            preview.headline += &format!(", with downloads from {}", hosts.join(", "));
        }
        let with_warning = |lines: Vec<String>, warning: &str| {
            if lines.is_empty() { String::new() } else { format!("{}\n{warning}", lines.join("\n")) }
        };
        preview
            .with("Services that it connects to", Format::Text, with_warning(services, connect::WARNING))
            .with("Pages that it publishes", Format::Text, with_warning(self.urls(), PAGE_WARNING))
            .with("Stored secrets that the broker adds", Format::Text, self.relay.secrets.join("\n"))
    }

    /// Gives it to a program.
    pub fn open(self, run: &Run, program: &mut Program) -> Result<OpenNetwork> {
        let urls = self.urls();
        let Self { relay, services, ports, view } = self;
        let local = relay.client.ports.clone();
        let publication = ports::open(&ports, &local, &view, run.cancel, program)?;
        let (outlet, mut gateway) = downloads::open(relay, &services, run.sandbox(), program)?;
        let tunnels = Tunnels::open(&services, local, view.clone(), &mut gateway);
        program.gateway = Some(gateway);
        Ok(OpenNetwork { outlet, tunnels, _publication: publication, services, urls, view })
    }
}

impl OpenNetwork {
    /// Notes on a page of a running job's output. They repeat nothing of the job's own choosing that the page lacks,
    /// since only the page has passed the check for exposed secrets.
    pub fn advise(&self, output: &str) -> Vec<String> {
        let remedies = self.remedies(Unreached::named_in(output, self.outlet.relay()));
        remedies.into_iter().map(|(_, note)| note).chain(self.closed_connections()).collect()
    }

    /// Adds `urls` and `remedies` to a command's result, and gives notes on all that was refused.
    pub fn conclude(&self, ran: &Ran, output: &str, has_failed: bool, result: &mut Map<String, Value>) -> Vec<String> {
        if !matches!(ran.exit, Exit::Killed(_)) {
            self.tunnels.flush();
        }
        let mut notes = Vec::new();
        if !self.urls.is_empty() {
            result.insert("urls".into(), json!(self.urls));
            notes.push(format!("It had published {}. {}", self.urls.join(", "), PAGE_WARNING));
        }
        let relay = self.outlet.relay();
        let unreached = if has_failed {
            Unreached::of_failure(output, &ran.refused, relay)
        } else {
            self.despite_success(ran, output)
        };
        let refused = relay.refused().iter().map(ToString::to_string).collect::<Vec<_>>();
        let unneeded: Vec<_> = refused.into_iter().filter(|host| !unreached.hosts.contains(host)).collect();
        if !unneeded.is_empty() {
            notes.push(format!("It did not fail, though it was refused what `hosts` lacks: {}.", unneeded.join(", ")));
        }
        let (remedies, advice): (Vec<_>, Vec<_>) = self.remedies(unreached).into_iter().unzip();
        if !remedies.is_empty() {
            result.insert("remedies".into(), json!(remedies));
        }
        notes.extend(advice);
        notes.extend(relay.faults().into_iter().map(|fault| format!("The proxy says: {fault}.")));
        notes.extend(self.closed_connections());
        notes
    }

    /// A pipe into `tail` hides a failure, so a complaint counts if the sandbox saw that refusal too.
    fn despite_success(&self, ran: &Ran, output: &str) -> Unreached {
        let relay = self.outlet.relay();
        if ran.refused.is_empty() && relay.refused().is_empty() {
            return Unreached::default();
        }
        let mut unreached = Unreached::named_in(output, relay);
        unreached.ports.retain(|port| ran.refused.iter().any(|address| address.port() == *port));
        // A download is often redirected, with no word of where to.
        if !relay.hosts.is_empty() {
            unreached.hosts.extend(relay.refused().iter().map(ToString::to_string));
        }
        unreached
    }

    fn closed_connections(&self) -> impl Iterator<Item = String> {
        self.tunnels.faults().into_iter().map(|fault| format!("A connection was closed: {fault}."))
    }

    /// Each with its note.
    fn remedies(&self, unreached: Unreached) -> Vec<(Remedy, String)> {
        let forbidden = self.outlet.relay().client.ports.forbidden(&self.view).unwrap_or_default();
        let connect = Vec::from_iter(unreached.services(&self.services, &forbidden));
        let hosts = Vec::from_iter(unreached.hosts);
        let mut remedies = Vec::new();
        if !hosts.is_empty() {
            let listed = hosts.join(", ");
            let note = format!("It could not reach {listed}. If it needs to, run it again with that added to `hosts`.");
            remedies.push((Remedy::AllowHosts { hosts }, note));
        }
        if !connect.is_empty() {
            let note = format!(
                "It could not reach {}. If that is a service of the person's, such as a database, run it again with \
                 that in `connect`, and have it use TCP. `hosts` carries only HTTP downloads.",
                connect.join(", ")
            );
            remedies.push((Remedy::AllowConnect { connect }, note));
        }
        remedies
    }
}
