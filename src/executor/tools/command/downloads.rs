//! `hosts`: what a command may download, through the proxy.

use std::collections::BTreeSet;

use crate::call::{Code, Fault, Result};
use crate::executor::net::{Endpoint, Outlet, Relay, Service};
use crate::executor::sandbox::{Gateway, Program, Sandbox};

const MAX_HOSTS: usize = 32;

pub fn parse(hosts: &[String]) -> Result<Vec<Endpoint>> {
    let parsed: Option<BTreeSet<_>> = hosts.iter().map(|host| Endpoint::parse(host)).collect();
    let endpoints = parsed.filter(|hosts| hosts.len() <= MAX_HOSTS).ok_or_else(|| {
        let message = format!("`hosts` takes up to {MAX_HOSTS} of `name` or `name:port`, with no scheme, path or `*`");
        Fault::new(Code::InvalidArguments, message)
    })?;
    Ok(endpoints.into_iter().collect())
}

/// Refuses a host that the proxy would not dial.
pub fn check(relay: &Relay) -> Result<()> {
    relay.hosts.iter().filter_map(|host| host.urls().last()).try_for_each(|url| relay.client.check(&url))
}

/// Opens the proxy for a program, which dials its `services` directly.
pub fn open(relay: Relay, services: &[Service], sandbox: &Sandbox, program: &mut Program) -> Result<(Outlet, Gateway)> {
    // Loopback stays the command's own, but for the ports of its hosts, which lead to the proxy too.
    let mut direct = String::from("localhost,127.0.0.1,::1,0.0.0.0");
    for service in services.iter().filter(|service| relay.hosts.iter().all(|other| other.host != service.host)) {
        direct += &format!(",{}", service.host.to_string().replace(['[', ']'], ""));
    }
    program.env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), direct.clone())));
    Outlet::open(relay, sandbox)
}
