//! A `host:port` that a command may reach by plain TCP, and the addresses that it may turn out to have.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::Host;

use super::Endpoint;
use super::address::is_link_local;
use crate::call::{Code, Context, Destination, Fault, Result, Vicinity};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    /// An IPv4 address in IPv6's form is an IPv4 address here.
    pub host: Host,
    pub port: u16,
    /// The policy lists it under `network.private`.
    is_private: bool,
}

impl Service {
    pub fn parse(text: &str, mut private: impl Iterator<Item = Endpoint>) -> Option<Self> {
        let endpoint = Endpoint::parse(text)?;
        let port = endpoint.port?;
        let is_private = private.any(|listed| listed.host == endpoint.host && listed.ports().contains(&port));
        let host = match endpoint.host {
            Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
            // A rule for a name must hold for it with the root's dot too.
            Host::Domain(name) => Host::parse(name.trim_end_matches('.')).ok()?,
            host => host,
        };
        Some(Self { host, port, is_private })
    }

    /// Present if the host is written as an address.
    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
            Host::Domain(_) => None,
        }
    }

    /// Present if the host is written as a name.
    pub fn name(&self) -> Option<&str> {
        match &self.host {
            Host::Domain(name) => Some(name),
            _ => None,
        }
    }

    /// Whether it is one of the spellings of `localhost`, all of which are one service.
    pub fn is_localhost(&self) -> bool {
        let is_it = |address: IpAddr| {
            address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
        };
        self.address().is_some_and(is_it)
            || self.name().is_some_and(|name| name.rsplit('.').next() == Some("localhost"))
    }

    pub fn is_loopback(&self) -> bool {
        self.is_localhost() || self.address().is_some_and(|address| address.is_loopback())
    }

    pub fn vicinity(&self) -> Vicinity {
        if self.is_loopback() || self.is_private { Vicinity::Near } else { Vicinity::Far }
    }

    pub fn destination(&self) -> Destination {
        let mut destination = Destination::service(&self.to_string(), self.vicinity());
        if self.is_localhost() {
            let spellings = ["127.0.0.1".into(), "[::1]".into(), self.host.to_string()];
            destination.aliases = spellings.map(|host| format!("{host}:{}", self.port)).into();
        }
        destination
    }

    /// What to dial, in order. This is the only lookup, so what is checked here is what is dialled.
    pub(super) async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let found: Vec<IpAddr> = match (&self.host, self.is_localhost()) {
            (Host::Ipv6(_), true) => vec![Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()],
            (_, true) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            (Host::Domain(name), false) => {
                let found = tokio::net::lookup_host((name.as_str(), self.port)).await;
                let found = found.or_fault(Code::NetworkFailed, format_args!("cannot find the address of {self}"))?;
                found.map(|address| address.ip().to_canonical()).collect()
            }
            _ => self.address().into_iter().collect(),
        };
        found.into_iter().map(|address| self.admit(address).map(|()| (address, self.port).into())).collect()
    }

    fn admit(&self, address: IpAddr) -> Result<()> {
        let why = if is_link_local(address) {
            "a link-local address, which no command reaches".into()
        } else if (address.is_loopback() || address.is_unspecified()) && self.vicinity() == Vicinity::Far {
            // The person approved another machine, and the rules for `localhost` were not asked.
            format!("this machine's loopback: name it as localhost:{}", self.port)
        } else {
            return Ok(());
        };
        Err(Fault::new(Code::AddressRefused, format!("{self} leads to {why}")))
    }
}

impl fmt::Display for Service {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_localhost() {
            write!(out, "localhost:{}", self.port)
        } else {
            write!(out, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Endpoint, Service};

    #[test]
    fn a_name_is_judged_by_each_address_that_it_turns_out_to_have() {
        let listed = || Endpoint::parse("db.test:5432").into_iter();
        let [private, other] = ["db.test:5432", "other.test:5432"].map(|text| Service::parse(text, listed()).unwrap());
        for (address, expected) in [
            ("169.254.7.7", [false, false]),
            ("fe80::1", [false, false]),
            ("127.0.1.1", [true, false]),
            ("0.0.0.0", [true, false]),
            ("10.0.0.5", [true, true]),
        ] {
            let admitted = [&private, &other].map(|service| service.admit(address.parse().unwrap()).is_ok());
            assert_eq!(admitted, expected, "{address}");
        }
    }
}
