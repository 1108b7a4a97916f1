//! How a sandboxed program finds its proxy, and comes to trust it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::proxy::Proxy;
use super::{Endpoint, Relay};
use crate::call::{Code, Context, Result};
use crate::executor::sandbox::{Gateway, Sandbox};
use crate::executor::workspace::Scratch;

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

pub struct Outlet {
    proxy: Arc<Proxy>,
    /// Holds the certificate's file.
    _folder: Option<Scratch>,
}

impl Outlet {
    /// Adds to the program's environment, and gives what the sandbox needs.
    pub fn open(relay: Relay, sandbox: &Sandbox, env: &mut Vec<(String, String)>) -> Result<(Self, Gateway)> {
        let proxy = Arc::new(Proxy::new(relay)?);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT));
        let mut set = |names: &[&str], value: &str| env.extend(names.iter().map(|name| ((*name).into(), value.into())));
        set(&PROXY_VARIABLES, &format!("http://{address}"));
        let addresses = proxy.relay().hosts.iter().flat_map(Endpoint::on_loopback).chain([address]).collect();
        let mut folder = None;
        if let Some(authority) = &proxy.authority {
            let file = folder.insert(sandbox.scratch()?).path().join("proxy.crt");
            std::fs::write(&file, authority).or_fault(Code::SandboxFailed, "cannot write the proxy's certificate")?;
            set(&CA_VARIABLES, &file.to_string_lossy());
        }
        let readable = folder.iter().map(|folder| folder.path().into()).collect();
        let taker = proxy.clone();
        let gateway = Gateway { addresses, readable, take: Box::new(move |stream| taker.take(stream)) };
        Ok((Self { proxy, _folder: folder }, gateway))
    }

    pub fn relay(&self) -> &Relay {
        self.proxy.relay()
    }
}
