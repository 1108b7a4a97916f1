//! A host with or without a port, as a grant or the policy names it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::{Host, Url};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: Host,
    /// Without one, it stands for 80 in HTTP and 443 in HTTPS.
    pub port: Option<u16>,
}

impl Endpoint {
    /// `name` or `name:port`, and nothing more.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
            None => (text, None),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        match Host::parse(host).ok()? {
            Host::Domain(name) if name.len() > 253 || !name.bytes().all(is_plain) => None,
            host => Some(Self { host, port }),
        }
    }

    pub fn serves(&self, url: &Url) -> bool {
        url.host().is_some_and(|host| host == self.host)
            && (self.port == url.port() || self.port == url.port_or_known_default())
    }

    /// Its top page in each scheme.
    pub fn urls(&self) -> impl Iterator<Item = Url> {
        ["http", "https"].into_iter().filter_map(move |scheme| Url::parse(&format!("{scheme}://{self}/")).ok())
    }

    /// Where a program that dials it arrives, if that is the program's own machine.
    pub fn on_loopback(&self) -> Vec<SocketAddr> {
        let address: IpAddr = match &self.host {
            Host::Domain(name) if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
            Host::Ipv4(address) if address.is_loopback() => (*address).into(),
            Host::Ipv6(address) if address.is_loopback() => (*address).into(),
            _ => return Vec::new(),
        };
        self.ports().into_iter().map(|port| (address, port).into()).collect()
    }

    pub(super) fn ports(&self) -> Vec<u16> {
        self.port.map_or(vec![80, 443], |port| vec![port])
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}
