//! `connect`: the services that a command may reach by plain TCP. They are judged as they are written, with no
//! lookup. What a name turns out to lead to is checked when it is dialled.

use std::collections::BTreeSet;

use crate::call::{Class, Code, Facts, Fault, Objection, Result, Vicinity};
use crate::executor::net::{Client, NamedPorts, PROXY_PORT, Relay, Service, is_link_local};

const MAX_SERVICES: usize = 16;

pub const WARNING: &str = "What the command does inside such a service is not judged, and cannot be undone. It can \
    read, change or delete all that the service lets it.";

pub fn parse(connect: &[String], client: &Client) -> Result<Vec<Service>> {
    if connect.len() > MAX_SERVICES {
        return Err(Fault::new(Code::InvalidArguments, format!("`connect` takes up to {MAX_SERVICES} services")));
    }
    // The text may be a URL with its password, so the message does not repeat it.
    let parsed: Option<BTreeSet<_>> = connect.iter().map(|text| Service::parse(text, client.private())).collect();
    let services = parsed.ok_or_else(|| {
        let message = "`connect` takes `host:port`, such as `localhost:5432` or `[::1]:6379`, with no scheme, user, \
            path or `*`. No command reaches a Unix socket outside the sandbox";
        Fault::new(Code::InvalidArguments, message)
    })?;
    Ok(services.into_iter().collect())
}

/// Tells the gate of what no command may reach. A port decides whatever its host, which may be any name of this machine.
pub fn object(services: &[Service], forbidden: &NamedPorts, facts: &mut Facts) {
    for service in services {
        let (rule, message) = if let Some(owner) = forbidden.get(&service.port) {
            ("forbidden-service", format!("port {} belongs to {owner}, which no command may reach", service.port))
        } else if service.address().is_some_and(is_link_local) {
            ("link-local", format!("{service} is link-local or a cloud's metadata service, which no command may reach"))
        } else {
            continue;
        };
        facts.objections.push(Objection { rule: rule.into(), class: Class::R4, message });
    }
}

/// Refuses a service that could not be carried. `ports` are those that the command publishes.
pub fn check(services: &[Service], relay: &Relay, ports: &[u16]) -> Result<()> {
    let invalid = |why: String| Err(Fault::new(Code::InvalidArguments, why));
    for service in services {
        let port = service.port;
        if service.vicinity() == Vicinity::Far && relay.client.has_proxy() {
            let message = format!(
                "plain TCP to {service} would go round the policy's `network.proxy`: the person can list it under \
                 `network.private`"
            );
            return Err(Fault::new(Code::AddressRefused, message));
        }
        if !service.is_loopback() {
            continue;
        }
        let is_download = relay.hosts.iter().flat_map(|host| host.on_loopback()).any(|address| address.port() == port);
        if is_download || ports.contains(&port) {
            return invalid(format!("port {port} is in `connect`, so it cannot be in `hosts` or `ports` too"));
        }
        if port == PROXY_PORT {
            return invalid(format!("port {port} is the sandbox's own, for downloads"));
        }
        // The call would be right once the job has ended, but nobody should be asked about it now.
        relay.client.ports.refuse_published(port).or_else(|fault| invalid(fault.message))?;
    }
    Ok(())
}
