//! Takes the ports that a program publishes on the person's loopback, before the program starts.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::OwnedFd;

use nix::libc;

use crate::call::{Code, Fault, Result};

/// Gives a listener for each port and family, since `localhost` may mean either.
pub fn claim(ports: &BTreeSet<u16>) -> Result<Vec<OwnedFd>> {
    let mut listeners = Vec::new();
    for &port in ports {
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            match TcpListener::bind((ip, port)) {
                Ok(listener) => listeners.push(listener.into()),
                // The machine has no IPv6.
                Err(error)
                    if ip.is_ipv6()
                        && matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)) => {}
                Err(error) => {
                    let why = match error.kind() {
                        ErrorKind::AddrInUse => "a job or another program on this machine uses it. Nothing ran. If \
                            that is a job of yours, end it with job_stop. Otherwise choose another port"
                            .into(),
                        _ => format!("{error}. Nothing ran. Choose another port"),
                    };
                    let message = format!("port {port} cannot be published: {why}");
                    return Err(Fault::new(Code::Clash, message));
                }
            }
        }
    }
    Ok(listeners)
}
