//! Listening, and stopping cleanly.
//!
//! Each connection has a thread of its own. The broker's work blocks on the disk, so handing it to
//! a pool would only add two thread switches to every call. It also always runs to its end: a client
//! that goes away cannot leave a call half recorded.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use super::{Problem, guard, page, routes};
use crate::broker::Broker;
use crate::call::{Code, Context, Fault, Probe, Result};
use crate::home::write_durably;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7421";

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 768;
/// How long a connection may take over a request's head, or sit idle.
const HEAD_TIME: Duration = Duration::from_secs(30);
const STOP_TIME: Duration = Duration::from_secs(10);

/// Serves until SIGTERM or SIGINT.
pub fn serve(broker: Broker, address: SocketAddr) -> Result<()> {
    if !address.ip().is_loopback() {
        return Err(Fault::new(
            Code::InvalidRequest,
            format!("{address} is not a loopback address, and the API has no TLS"),
        ));
    }
    let broker = Arc::new(broker);
    let served = runtime().or_fault(Code::Io, "cannot start")?.block_on(listen(&broker, address));
    let _ = std::fs::remove_file(broker.home().endpoint());
    served.and(broker.finish_stop())
}

async fn listen(broker: &Arc<Broker>, address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .or_fault(Code::Io, format_args!("cannot listen on {address} (choose another with --listen)"))?;
    let address = listener.local_addr().or_fault(Code::Io, "cannot listen")?;
    let watch = |kind| signal(kind).or_fault(Code::Io, "cannot watch for signals");
    let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    let page_host: Arc<str> = broker.page_host().into();
    let guard = move |request: Request| {
        let checked = guard::check_origin(address, &page_host, request.uri().path(), request.headers());
        std::future::ready(checked.map(|()| request).map_err(Problem::from))
    };
    let router = routes::all().into_router().merge(page::router()).layer(map_request(guard)).with_state(broker.clone());
    for job in [Broker::keep_up, Broker::watch_audit] {
        let broker = broker.clone();
        std::thread::Builder::new().spawn(move || job(&broker)).or_fault(Code::Io, "cannot start a thread")?;
    }
    write_durably(&broker.home().endpoint(), format!("http://{address}\n").as_bytes())?;
    tracing::info!(home = %broker.home().path().display(), "listening on http://{address}");

    let connections = GracefulShutdown::new();
    tokio::select! {
        () = accept(listener, router, &connections) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    broker.begin_stop();
    let _ = tokio::time::timeout(STOP_TIME, connections.shutdown()).await;
    Ok(())
}

async fn accept(listener: TcpListener, router: Router, connections: &GracefulShutdown) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (router, watcher) = (router.clone(), connections.watcher());
        let started = listener.accept().await.and_then(|(stream, _)| {
            let (stream, runtime) = (stream.into_std()?, runtime()?);
            std::thread::Builder::new()
                .spawn(move || drop((runtime.block_on(converse(stream, router, watcher)), place)))
        });
        if let Err(error) = started {
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn converse(stream: std::net::TcpStream, router: Router, watcher: Watcher) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let twin = stream.try_clone()?;
    let is_gone: Probe = Arc::new(move || {
        twin.peek(&mut [0]).map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |read| read == 0)
    });
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(is_gone.clone());
        router.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
    watcher
        .watch(http.serve_connection(TokioIo::new(TcpStream::from_std(stream)?), service))
        .await
        .map_err(io::Error::other)
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
