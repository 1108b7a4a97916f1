//! A command's network: what the gate is told of it, and what the
//! result says of the hosts that were refused.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::call::{Code, Destination, Facts, Fault, Label, Outward, RequestKind, Result, Secrecy, Trust};
use crate::executor::net::{Endpoint, Outlet, Relay};
use crate::executor::sandbox::{Program, Sandbox};
use crate::executor::tools::scope::Names;

const MAX_HOSTS: usize = 32;

/// Makes the call an outward one, if it has hosts.
pub fn resolve(hosts: &[String], argv: &[String], names: &Names, facts: &mut Facts) -> Result<Relay> {
    let parsed: Option<BTreeSet<_>> = hosts.iter().map(|host| Endpoint::parse(host)).collect();
    let endpoints = parsed.filter(|hosts| hosts.len() <= MAX_HOSTS).ok_or_else(|| {
        let message = format!("`hosts` takes up to {MAX_HOSTS} of `name` or `name:port`, with no scheme, path or `*`");
        Fault::new(Code::InvalidArguments, message)
    })?;
    let relay = names.relay(endpoints.into_iter().collect());
    if relay.hosts.is_empty() {
        return Ok(relay);
    }
    let command = std::mem::take(&mut facts.targets);
    facts.set_outward(Outward {
        destinations: relay.hosts.iter().map(|host| Destination::host(&host.to_string())).collect(),
        request_kind: RequestKind::Download,
        credential: relay.credential_in([hosts, argv].concat().join("\n").as_bytes()),
        ..Outward::default()
    });
    facts.targets.extend(command);
    facts.gives =
        Label::of(Trust::Untrusted, if relay.secrets.is_empty() { Secrecy::Public } else { Secrecy::Internal });
    for host in &relay.hosts {
        host.urls().last().map_or(Ok(()), |url| relay.client.check(&url))?;
    }
    Ok(relay)
}

pub struct Downloads(Outlet);

impl Downloads {
    /// Gives a program the proxy.
    pub fn open(relay: Relay, sandbox: &Sandbox, program: &mut Program) -> Result<Self> {
        // Loopback stays the command's own, but for the ports of its hosts, which lead to the proxy too.
        program
            .env
            .extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), "localhost,127.0.0.1,::1,0.0.0.0".into())));
        let (outlet, gateway) = Outlet::open(relay, sandbox)?;
        program.gateway = Some(gateway);
        Ok(Self(outlet))
    }

    /// Gives the hosts that the command lacked, and notes on all that was refused.
    pub fn close(self, output_of_failure: &str) -> (Vec<String>, Vec<String>) {
        let relay = self.0.relay();
        // A program dials loopback without the proxy, so there only its complaint shows what it wanted.
        let complaint = output_of_failure.to_lowercase();
        let is_named = |address: &SocketAddr| {
            ["connect", "refused"].iter().any(|sign| complaint.contains(sign))
                && [":", "port ", "port="].iter().any(|lead| complaint.contains(&format!("{lead}{}", address.port())))
        };
        let mut refused = relay.refused();
        refused.extend(
            relay
                .client
                .private()
                .filter(|host| !relay.hosts.contains(host) && host.on_loopback().iter().any(is_named)),
        );
        let refused: Vec<_> = refused.iter().map(Endpoint::to_string).collect();
        let advice = (!refused.is_empty()).then(|| {
            format!(
                "It could not reach {}. If it needs to, run it again with that added to `hosts`.",
                refused.join(", ")
            )
        });
        let faults = relay.faults().into_iter().map(|fault| format!("The proxy says: {fault}."));
        (refused, advice.into_iter().chain(faults).collect())
    }
}
