//! `ports`: a command's ports that appear on the person's loopback, under the same numbers.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::call::{Cancel, Code, Facts, Fault, Port, Result};
use crate::executor::net::{LocalPorts, PROXY_PORT, Publication};
use crate::executor::sandbox::Program;
use crate::executor::workspace::View;

const MAX_PORTS: usize = 16;
/// Only root can listen below it, and browsers refuse many of those.
const LOWEST_PORT: u16 = 1024;

pub fn parse(ports: &[i64]) -> Result<Vec<u16>> {
    let invalid = |why: String| Fault::new(Code::InvalidArguments, why);
    if ports.len() > MAX_PORTS {
        return Err(invalid(format!("`ports` takes up to {MAX_PORTS} numbers")));
    }
    let mut numbers = BTreeSet::new();
    for port in ports {
        match u16::try_from(*port) {
            Ok(PROXY_PORT) => return Err(invalid(format!("`ports`: {port} is the sandbox's own, for downloads"))),
            Ok(number @ LOWEST_PORT..) => numbers.insert(number),
            _ => return Err(invalid(format!("`ports`: {port} is not from {LOWEST_PORT} to {}", u16::MAX))),
        };
    }
    Ok(numbers.into_iter().collect())
}

/// Tells the gate of them.
pub fn add_facts(ports: &[u16], local: &LocalPorts, view: &View, facts: &mut Facts) -> Result<()> {
    if !ports.is_empty() {
        let named = local.named(view)?;
        let port = |number: &u16| Port { number: *number, named_by: named.get(number).map(ToString::to_string) };
        facts.ports = ports.iter().map(port).collect();
    }
    Ok(())
}

pub fn url(port: u16) -> String {
    format!("http://localhost:{port}/")
}

/// Gives a program its ports, and keeps it from those that are named.
pub fn open(
    ports: &[u16],
    local: &LocalPorts,
    view: &View,
    cancel: &Cancel,
    program: &mut Program,
) -> Result<Arc<Publication>> {
    let publication = local.publish(ports.into(), cancel.clone());
    let named = local.named(view)?;
    if let Some((port, owner)) = ports.iter().find_map(|port| named.get_key_value(port)) {
        return Err(Fault::new(
            Code::Forbidden,
            format!("port {port} cannot be published, since {owner} now names it"),
        ));
    }
    program.ports = ports.iter().copied().collect();
    program.closed_ports = named.into_keys().collect();
    Ok(publication)
}
