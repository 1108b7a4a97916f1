//! One command's proxy. It listens nowhere: the sandbox hands it each connection. It ends TLS itself,
//! so that no byte passes but as a request that the [`Relay`] has checked.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::{Relay, authority, runtime};
use crate::call::{Code, Context, Fault, Result};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

/// Dropping it ends every connection.
pub struct Proxy {
    shared: Arc<Shared>,
    room: Arc<Semaphore>,
    alive: watch::Sender<()>,
    /// The certificate that the command must trust, if it has hosts.
    pub authority: Option<authority::Authority>,
}

struct Shared {
    relay: Relay,
    tls: Option<TlsAcceptor>,
}

impl Proxy {
    pub fn new(relay: Relay) -> Result<Self> {
        let certified = (!relay.hosts.is_empty()).then(|| authority::certify(&relay.hosts)).transpose();
        let (tls, authority) = certified.or_fault(Code::NetworkFailed, "cannot make the proxy's certificate")?.unzip();
        let room = Semaphore::new(MAX_CONNECTIONS).into();
        let alive = watch::Sender::new(());
        Ok(Self { shared: Shared { relay, tls }.into(), room, alive, authority })
    }

    pub fn relay(&self) -> &Relay {
        &self.shared.relay
    }

    /// A connection that cannot be served is closed.
    pub fn take(&self, stream: std::net::TcpStream) {
        let (Ok(runtime), Ok(place)) = (runtime(), self.room.clone().try_acquire_owned()) else { return };
        let shared = self.shared.clone();
        let mut alive = self.alive.subscribe();
        runtime.spawn(async move {
            let _place = place;
            let ready = stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true));
            if let Ok(stream) = ready.and_then(|()| TcpStream::from_std(stream)) {
                tokio::select! {
                    biased;
                    _ = alive.changed() => {}
                    _ = shared.greet(stream) => {}
                }
            }
        });
    }
}

impl Shared {
    /// The first byte tells TLS from HTTP: a host on loopback is dialled without a tunnel, and a tunnel
    /// can carry either.
    async fn greet(&self, mut stream: TcpStream) -> Option<()> {
        let mut first = [0];
        while stream.peek(&mut first).await.ok()? > 0 && first != [TLS_HANDSHAKE] {
            let tunnel = self.serve(stream, "http").await?.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
            stream = tunnel.read_buf.is_empty().then(|| tunnel.io.into_inner())?;
        }
        self.serve(self.tls.as_ref()?.accept(stream).await.ok()?, "https").await.map(drop)
    }

    /// Answers requests until the connection ends, or becomes a tunnel.
    async fn serve<S>(&self, stream: S, scheme: &str) -> Option<hyper::upgrade::OnUpgrade>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let tunnel = parking_lot::Mutex::new(None);
        let answer = async |mut request: Request<Incoming>| {
            let url = address(&request, scheme)?;
            if request.method() != Method::CONNECT {
                return self.relay.forward(url, request).await;
            }
            self.relay.admit(&url)?;
            *tunnel.lock() = Some(hyper::upgrade::on(&mut request));
            Ok(Response::new(Body::empty()))
        };
        let service = hyper::service::service_fn(|request| {
            let answered = answer(request);
            async { Ok::<_, Infallible>(answered.await.unwrap_or_else(|fault| self.refuse(fault))) }
        });
        let mut builder = http1::Builder::new();
        builder
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await
            .ok()?;
        tunnel.into_inner()
    }

    fn refuse(&self, fault: Fault) -> Response<Body> {
        let mut response = Response::new(format!("grantgate: {fault}\n").into());
        *response.status_mut() =
            if fault.code == Code::NetworkFailed { StatusCode::BAD_GATEWAY } else { StatusCode::FORBIDDEN };
        self.relay.note(fault);
        response
    }
}

/// What a request asks for. The relay dials this and writes `Host` from it, so the two cannot differ.
fn address(request: &Request<Incoming>, scheme: &str) -> Result<Url> {
    let uri = request.uri();
    let text = match (uri.scheme(), uri.authority()) {
        (Some(_), _) => uri.to_string(),
        (None, Some(authority)) if authority.port_u16() == Some(80) => format!("http://{authority}"),
        (None, Some(authority)) => format!("https://{authority}"),
        (None, None) => {
            let host = request.headers().get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
            format!("{scheme}://{host}{uri}")
        }
    };
    Url::parse(&text).or_fault(Code::InvalidRequest, "a request names no valid URL")
}
