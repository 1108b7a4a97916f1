//! How a sandboxed program finds its proxy, and comes to trust it. The policy's `sandbox.derived` says in which
//! variables each tool expects that.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::proxy::Proxy;
use super::{Endpoint, Relay};
use crate::call::{Code, Context, Result};
use crate::executor::sandbox::{Gateway, Sandbox};
use crate::executor::workspace::Scratch;

/// Above the ports that the kernel hands out, so that no test's listener wants it.
pub const PROXY_PORT: u16 = 61080;

pub struct Outlet {
    proxy: Arc<Proxy>,
    /// Holds the certificate's files.
    _folder: Option<Scratch>,
}

impl Outlet {
    /// Also gives what the sandbox needs.
    pub fn open(relay: Relay, sandbox: &Sandbox) -> Result<(Self, Gateway)> {
        let proxy = Arc::new(Proxy::new(relay)?);
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT));
        let mut values =
            vec![("proxy.host".into(), address.ip().to_string()), ("proxy.port".into(), address.port().to_string())];
        let addresses = proxy.relay().hosts.iter().flat_map(Endpoint::on_loopback).chain([address]).collect();
        let mut folder = None;
        if let Some(authority) = &proxy.authority {
            let folder = folder.insert(sandbox.scratch()?).path();
            let files = [
                ("proxy.ca", folder.join("proxy.crt"), authority.pem.as_bytes()),
                ("proxy.trust_store", folder.join("proxy.jks"), &authority.trust_store),
            ];
            for (name, file, contents) in files {
                std::fs::write(&file, contents)
                    .or_fault(Code::SandboxFailed, "cannot write the proxy's certificate")?;
                values.push((name.into(), file.display().to_string()));
            }
            values.push(("proxy.has_hosts".into(), "1".into()));
        }
        let readable = folder.iter().map(|folder| folder.path().into()).collect();
        let taker = proxy.clone();
        let take = Box::new(move |stream, _| taker.take(stream));
        let gateway = Gateway { addresses, names: Vec::new(), readable, values, take };
        Ok((Self { proxy, _folder: folder }, gateway))
    }

    pub fn relay(&self) -> &Relay {
        self.proxy.relay()
    }
}
