//! The one HTTP client that goes out, the proxy through which commands use it, their plain TCP to the
//! person's services, and mail.
//!
//! All but mail run on a thread of their own, which starts when it is first needed.

mod address;
mod authority;
mod client;
mod endpoint;
mod outlet;
mod ports;
mod proxy;
mod relay;
mod reply;
mod service;
pub mod smtp;
mod tunnel;

use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::runtime::Handle;
use tokio_rustls::rustls::crypto::CryptoProvider;

pub use address::is_link_local;
pub use client::{Client, Clients, Failure, causes};
pub use endpoint::Endpoint;
pub use outlet::{Outlet, PROXY_PORT};
pub use ports::{LocalPorts, NamedPorts, Publication};
pub use relay::Relay;
pub use reply::{Reply, exchange, readable};
pub use service::Service;
pub use tunnel::Tunnels;

use crate::call::{Cancel, Code, Context, Fault, Result};

const TICK: Duration = Duration::from_millis(20);

/// Headers that concern one connection, and are never passed on.
const HOP_BY_HOP: &[&str] = &[
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Headers that could make a server see another site, page, method or body than was judged.
const OVERRIDING: &[&str] = &[
    "content-length",
    "forwarded",
    "host",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// Whether a request's header is the broker's alone to set.
pub fn is_reserved(name: &HeaderName) -> bool {
    HOP_BY_HOP.contains(&name.as_str()) || OVERRIDING.contains(&name.as_str())
}

/// Adds stored secrets to a request.
pub fn attach(secrets: &[(String, String)], headers: &mut HeaderMap) -> Result<()> {
    let unfit = "a stored secret does not fit in a header: the person can set it again";
    for (name, value) in secrets {
        let mut value = HeaderValue::try_from(value).or_fault(Code::NetworkFailed, unfit)?;
        value.set_sensitive(true);
        // A reply that is packed, or comes in parts, could hold the secret in a form that is not scrubbed.
        headers.remove("range");
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        headers.insert(HeaderName::try_from(name).or_fault(Code::NetworkFailed, unfit)?, value);
    }
    Ok(())
}

/// No stored secret is longer than this in any encoding, so none reaches further back from a cut.
pub const SECRET_SPAN: usize = 64 << 10;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is the one crypto library that we link")]
fn crypto() -> CryptoProvider {
    tokio_rustls::rustls::crypto::ring::default_provider()
}

fn runtime() -> Result<&'static Handle> {
    static RUNTIME: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    });
    RUNTIME.as_ref().or_fault(Code::NetworkFailed, "cannot start the network's thread")
}

/// Waits for work on the network's thread. A caller may be inside a runtime, so this blocks on a channel.
pub fn wait<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static, cancel: &Cancel) -> Result<T> {
    let (sender, outcome) = mpsc::channel();
    let task = runtime()?.spawn(async move { drop(sender.send(work.await)) });
    loop {
        match outcome.recv_timeout(TICK) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Disconnected) => return Err(Fault::new(Code::Internal, "the request broke off")),
            Err(RecvTimeoutError::Timeout) if cancel.poll() => {
                task.abort();
                return Err(Fault::new(Code::Cancelled, "the request was cancelled"));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}
