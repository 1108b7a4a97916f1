//! Sends one request. It dials only addresses that it has checked, and never retries or redirects.

use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, Request, Response, redirect, retry};
use url::{Host, Url};

use super::address::is_public;
use super::{Endpoint, LocalPorts};
use crate::call::{Code, Context, Fault, Result};
use crate::policy::Policy;

const CONNECT_TIME: Duration = Duration::from_secs(20);

/// Keeps the client of the policy in force, with its open connections.
pub struct Clients {
    current: Mutex<Option<Arc<Client>>>,
    ports: Arc<LocalPorts>,
}

pub struct Client {
    policy: Arc<Policy>,
    pub ports: Arc<LocalPorts>,
    /// Each is built when it is first needed, since that reads the system's certificates.
    built: Mutex<HashMap<Route, reqwest::Client>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    /// The policy names the endpoint, so it may have any address.
    is_private: bool,
    /// A request with an effect gets a new connection: on a stale one its outcome would be unknown.
    is_pooled: bool,
}

pub struct Failure {
    pub fault: Fault,
    pub may_have_arrived: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, may_have_arrived: false }
    }
}

impl Clients {
    pub fn new(ports: Arc<LocalPorts>) -> Self {
        Self { current: Mutex::default(), ports }
    }

    pub fn under(&self, policy: &Arc<Policy>) -> Arc<Client> {
        let mut client = self.current.lock();
        client.take_if(|client| !Arc::ptr_eq(&client.policy, policy));
        let new = || Client { policy: policy.clone(), ports: self.ports.clone(), built: Mutex::default() };
        client.get_or_insert_with(|| new().into()).clone()
    }
}

impl Client {
    /// The endpoints that may be loopback or private.
    pub fn private(&self) -> impl Iterator<Item = Endpoint> {
        self.policy.network().private.iter().filter_map(|text| Endpoint::parse(text))
    }

    pub fn has_proxy(&self) -> bool {
        self.policy.network().proxy.is_some()
    }

    fn is_private(&self, url: &Url) -> bool {
        self.private().any(|endpoint| endpoint.serves(url))
    }

    /// Refuses what can be refused without asking the network, not even for a name's address.
    pub fn check(&self, url: &Url) -> Result<()> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Fault::new(Code::InvalidArguments, "only http and https URLs can be fetched"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Fault::new(
                Code::InvalidArguments,
                "a URL cannot hold a user or a password: the person can store a token with `grantgate secret set`",
            ));
        }
        let may_be_public = match url.host() {
            Some(Host::Ipv4(address)) => is_public(address.into()),
            Some(Host::Ipv6(address)) => is_public(address.into()),
            Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() != Some("localhost"),
            None => false,
        };
        if may_be_public || self.is_private(url) { Ok(()) } else { Err(refusal(url)) }
    }

    pub async fn send(&self, request: Request) -> Result<Response, Failure> {
        let url = request.url().clone();
        self.check(&url)?;
        let route = Route { is_private: self.is_private(&url), is_pooled: request.method().is_safe() };
        if let Some(port) = url.port().filter(|port| route.is_private && self.policy.named_ports().contains(port)) {
            self.ports.refuse_published(port)?;
        }
        let is_proxied = !route.is_private && self.has_proxy();
        // The operator's proxy does the dialling, and may know names that this machine does not.
        if let Some(name) = url.domain().filter(|_| is_proxied)
            && public_addresses(name).await.is_err_and(|error| error.is::<NotPublic>())
        {
            return Err(refusal(&url).into());
        }
        self.on(route)?.execute(request).await.map_err(|error| {
            if chain(&error).any(|cause| cause.is::<NotPublic>()) {
                return refusal(&url).into();
            }
            let may_have_arrived = !error.is_connect();
            let way = if is_proxied { " through the policy's network.proxy" } else { "" };
            let message = format!("no answer from {}{way}: {}", url.authority(), causes(error));
            Failure { fault: Fault::new(Code::NetworkFailed, message), may_have_arrived }
        })
    }

    fn on(&self, route: Route) -> Result<reqwest::Client> {
        let mut built = self.built.lock();
        if let Some(client) = built.get(&route) {
            return Ok(client.clone());
        }
        // It fails only if it was done before.
        let _ = super::crypto().install_default();
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connect_timeout(CONNECT_TIME)
            .pool_max_idle_per_host(if route.is_pooled { 32 } else { 0 })
            .user_agent(concat!("grantgate/", env!("CARGO_PKG_VERSION")));
        let network = self.policy.network();
        for file in &network.ca {
            let unfit = format!("cannot use {}, of the policy's network.ca", file.display());
            let text = std::fs::read(file).or_fault(Code::NetworkFailed, &unfit)?;
            builder =
                builder.tls_certs_merge(Certificate::from_pem_bundle(&text).or_fault(Code::NetworkFailed, &unfit)?);
        }
        builder = match &network.proxy {
            _ if route.is_private => builder,
            Some(proxy) => builder.proxy(
                reqwest::Proxy::all(proxy)
                    .map_err(causes)
                    .or_fault(Code::NetworkFailed, "cannot use the policy's network.proxy")?,
            ),
            None => builder.dns_resolver(PublicOnly),
        };
        let client = builder.build().map_err(causes).or_fault(Code::NetworkFailed, "cannot set up TLS")?;
        built.insert(route, client.clone());
        Ok(client)
    }
}

fn refusal(url: &Url) -> Fault {
    let endpoint =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let message = format!(
        "{endpoint} is not on the public internet: the person can list it under `network.private` in the policy"
    );
    Fault::new(Code::AddressRefused, message)
}

fn chain(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |error| (*error).source())
}

/// The root of an error, without the URL, which is payload.
pub fn causes(error: reqwest::Error) -> String {
    chain(&error.without_url()).last().map(ToString::to_string).unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
#[error("the name has no public address")]
struct NotPublic;

/// The connection is made to what this gives, so a name cannot change between the check and the dialling.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(public_addresses(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

async fn public_addresses(name: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
    let addresses: Vec<_> = tokio::net::lookup_host((name, 0)).await?.filter(|found| is_public(found.ip())).collect();
    if addresses.is_empty() { Err(NotPublic.into()) } else { Ok(addresses) }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_name_that_leads_to_loopback_gives_no_address_to_dial() {
        assert!(super::public_addresses("localhost").await.unwrap_err().is::<super::NotPublic>());
    }
}
