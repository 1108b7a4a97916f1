//! A command's network: what the gate is told of it, how programs find the proxy, and what the
//! result says of the hosts that were refused.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use crate::call::{Code, Context, Destination, Facts, Fault, Label, Manner, Outward, Result, Secrecy, Trust};
use crate::executor::confined::Program;
use crate::executor::net::{Endpoint, Proxy, Relay};
use crate::executor::sandbox::{Gateway, Scratch};
use crate::executor::{Executor, Scope};

const MAX_HOSTS: usize = 32;

/// Above the ports that the kernel hands out, so that no test's listener wants it.
const PROXY_PORT: u16 = 61080;
/// The last ones override a proxy in the user's settings, which the sandbox could not reach.
const PROXY_VARIABLES: [&str; 8] = [
    "http_proxy",
    "https_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "CARGO_HTTP_PROXY",
    "PIP_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
];
const CA_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
];

/// Makes the call an outward one, if it has hosts.
pub fn prepare(hosts: &[String], argv: &[String], scope: &Scope, facts: &mut Facts) -> Result<Relay> {
    let parsed: Option<BTreeSet<_>> = hosts.iter().map(|host| Endpoint::parse(host)).collect();
    let endpoints = parsed.filter(|hosts| hosts.len() <= MAX_HOSTS).ok_or_else(|| {
        let message = format!("`hosts` takes up to {MAX_HOSTS} of `name` or `name:port`, with no scheme, path or `*`");
        Fault::new(Code::InvalidArguments, message)
    })?;
    let client = scope.executor.clients.under(&scope.view.policy);
    let relay = Relay::new(endpoints.into_iter().collect(), client, scope.executor, &scope.view);
    if relay.hosts.is_empty() {
        return Ok(relay);
    }
    let command = std::mem::take(&mut facts.targets);
    facts.set_outward(Outward {
        destinations: relay.hosts.iter().map(|host| Destination::host(&host.to_string())).collect(),
        manner: Manner::Download,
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

pub struct Downloads {
    proxy: Rc<Proxy>,
    /// Holds the certificate's file.
    _folder: Option<Scratch>,
}

impl Downloads {
    /// Gives a program the proxy.
    pub fn open(relay: Relay, executor: &Executor, program: &mut Program) -> Result<Self> {
        let proxy = Rc::new(Proxy::new(relay)?);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT));
        let mut set =
            |names: &[&str], value: &str| program.env.extend(names.iter().map(|name| ((*name).into(), value.into())));
        set(&PROXY_VARIABLES, &format!("http://{address}"));
        // Loopback stays the command's own, but for the ports of its hosts, which lead to the proxy too.
        set(&["no_proxy", "NO_PROXY"], "localhost,127.0.0.1,::1,0.0.0.0");
        let addresses = proxy.relay().hosts.iter().flat_map(Endpoint::on_loopback).chain([address]).collect();
        let mut folder = None;
        if let Some(authority) = &proxy.authority {
            let file = folder.insert(executor.sandbox.scratch()?).path().join("proxy.crt");
            std::fs::write(&file, authority).or_fault(Code::SandboxFailed, "cannot write the proxy's certificate")?;
            set(&CA_VARIABLES, &file.to_string_lossy());
        }
        let (readable, taker) = (folder.iter().map(|folder| folder.path().into()).collect(), proxy.clone());
        program.gateway = Some(Gateway { addresses, readable, take: Box::new(move |stream| taker.take(stream)) });
        Ok(Self { proxy, _folder: folder })
    }

    /// Gives the hosts that the command lacked, and notes on all that was refused.
    pub fn close(self, output_of_failure: &str) -> (Vec<String>, Vec<String>) {
        let relay = self.proxy.relay();
        // A program dials loopback without the proxy, so there only its complaint shows what it wanted.
        let is_named = |address: &SocketAddr| {
            [":", "port ", "port="].iter().any(|lead| output_of_failure.contains(&format!("{lead}{}", address.port())))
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
