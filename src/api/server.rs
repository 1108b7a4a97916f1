//! Listening, and stopping cleanly.
//!
//! Each connection has a thread of its own. The broker's work blocks on the disk, so handing it to
//! a pool would only add two thread switches to every call. It also always runs to its end: a client
//! that goes away cannot leave a call half recorded.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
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
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::connections::{Connection, Connections};
use super::{Problem, guard, page, routes};
use crate::broker::Broker;
use crate::call::{Code, Context, Fault, Probe, Result};
use crate::home::write_durably;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7421";

/// Connections that the kernel holds for us. A client that finds this queue full waits a whole second.
const BACKLOG: u32 = 2048;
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
    let listener =
        bind(address).or_fault(Code::Io, format_args!("cannot listen on {address} (choose another with --listen)"))?;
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

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A connection gets its thread with its first byte, so a flood of silent ones is cheap to clear.
async fn accept(listener: TcpListener, router: Router, shutdown: &GracefulShutdown) {
    let connections = Arc::new(Connections::default());
    let mut silent = JoinSet::new();
    loop {
        let outcome = tokio::select! {
            biased;
            Some(Ok(spoken)) = silent.join_next() => match spoken {
                Some((stream, connection)) => start_thread(stream, connection, router.clone(), shutdown.watcher()),
                None => Ok(()),
            },
            accepted = next_connection(&listener, &connections) => {
                accepted.and_then(|(stream, _)| {
                    let twin = Arc::new(std::net::TcpStream::from(stream.as_fd().try_clone_to_owned()?));
                    let connection = connections.add(twin.clone());
                    silent.spawn(async move {
                        let first = tokio::time::timeout(HEAD_TIME, stream.peek(&mut [0])).await;
                        matches!(first, Ok(Ok(1))).then_some((twin, connection))
                    });
                    Ok(())
                })
            }
        };
        if let Err(error) = outcome {
            // Most likely there is no file or thread left.
            tracing::warn!(%error, "cannot accept a connection");
            connections.close_longest_idle();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn next_connection(listener: &TcpListener, connections: &Connections) -> io::Result<(TcpStream, SocketAddr)> {
    connections.make_room().await;
    listener.accept().await
}

fn start_thread(
    stream: Arc<std::net::TcpStream>,
    connection: Connection,
    router: Router,
    watcher: Watcher,
) -> io::Result<()> {
    let serve = move || runtime()?.block_on(converse(stream, connection, router, watcher));
    std::thread::Builder::new().spawn(serve).map(drop)
}

async fn converse(
    twin: Arc<std::net::TcpStream>,
    connection: Connection,
    router: Router,
    watcher: Watcher,
) -> io::Result<()> {
    let stream = twin.try_clone()?;
    stream.set_nodelay(true)?;
    let connection = Arc::new(connection);
    let is_gone: Probe = Arc::new(move || {
        twin.peek(&mut [0]).map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |read| read == 0)
    });
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(is_gone.clone());
        request.extensions_mut().insert(connection.clone());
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
