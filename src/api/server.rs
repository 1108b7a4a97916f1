//! Listening, and stopping cleanly.
//!
//! Each connection has a thread of its own. The broker's work blocks on the disk, so handing it to
//! a pool would only add two thread switches to every call. It also always runs to its end: a client
//! that goes away cannot leave a call half recorded.
//!
//! Every connection to the port waits in the kernel's one queue. The operator's CLI has a socket in the
//! home instead, with a thread of its own, so that `hold` never waits behind a burst of requests.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net as unix;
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
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixStream};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::connections::{Connection, Connections};
use super::problem::Problem;
use super::{guard, page, routes};
use crate::broker::{Admin, Broker};
use crate::call::{Code, Context, Fault, Probe, Result};
use crate::home::{Home, write_durably};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7421";

/// Connections that the kernel holds for us. A client that finds this queue full waits a whole second.
const BACKLOG: u32 = 2048;
/// How long a connection may take over a request's head, or sit idle.
const HEAD_TIME: Duration = Duration::from_secs(30);
const STOP_TIME: Duration = Duration::from_secs(10);
/// How long to wait when no file or thread is left.
const RETRY_TIME: Duration = Duration::from_millis(5);

/// Tells the connections to end. It is taken when the broker stops.
type Shutdown = Arc<Mutex<Option<GracefulShutdown>>>;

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
    let _ = std::fs::remove_file(broker.home().operator_socket());
    served.and(broker.admin.finish_stop())
}

async fn listen(broker: &Arc<Broker>, address: SocketAddr) -> Result<()> {
    let listener =
        bind(address).or_fault(Code::Io, format_args!("cannot listen on {address} (choose another with --listen)"))?;
    let address = listener.local_addr().or_fault(Code::Io, "cannot listen")?;
    let watch = |kind| signal(kind).or_fault(Code::Io, "cannot watch for signals");
    let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    let page_host: Arc<str> = broker.identity.page_host().into();
    let guard = move |request: Request| {
        let checked = guard::check_origin(address, &page_host, request.uri().path(), request.headers());
        std::future::ready(checked.map(|()| request).map_err(Problem::from))
    };
    let router = routes::all().into_router().merge(page::router()).layer(map_request(guard)).with_state(broker.clone());
    for job in [Admin::keep_up, Admin::keep_pruning, Admin::watch_audit] {
        let broker = broker.clone();
        std::thread::Builder::new().spawn(move || job(&broker.admin)).or_fault(Code::Io, "cannot start a thread")?;
    }
    let shutdown = Arc::new(Mutex::new(Some(GracefulShutdown::new())));
    if let Err(error) = listen_for_operator(broker.home(), router.clone(), shutdown.clone()) {
        tracing::warn!(%error, "cannot make a socket in the home, so the CLI shares the port with the agents");
    }
    write_durably(&broker.home().endpoint(), format!("http://{address}\n").as_bytes())?;
    tracing::info!(home = %broker.home().path().display(), "listening on http://{address}");

    tokio::select! {
        () = accept(listener, router, &shutdown) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    broker.sessions.begin_stop();
    let connections = shutdown.lock().take().unwrap_or_default();
    let _ = tokio::time::timeout(STOP_TIME, connections.shutdown()).await;
    Ok(())
}

/// Whoever can reach the socket can read `operator.key`, so its connections are not counted.
fn listen_for_operator(home: &Home, router: Router, shutdown: Shutdown) -> io::Result<()> {
    let listener = home.with_operator_socket(unix::UnixListener::bind)?;
    let start = move |stream: unix::UnixStream| {
        stream.set_nonblocking(true)?;
        let router = router.clone();
        start_thread(&shutdown, async move |watcher| {
            let own = UnixStream::from_std(stream.try_clone()?)?;
            converse(own, probe(Arc::new(stream)), None, router, watcher).await
        })
    };
    let accept = move || {
        for stream in listener.incoming() {
            if let Err(error) = stream.and_then(&start) {
                tracing::warn!(%error, "cannot accept the operator's connection");
                std::thread::sleep(RETRY_TIME);
            }
        }
    };
    std::thread::Builder::new().spawn(accept).map(drop)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A connection gets its thread with its first byte, so a flood of silent ones is cheap to clear.
async fn accept(listener: TcpListener, router: Router, shutdown: &Shutdown) {
    let connections = Arc::new(Connections::default());
    let mut silent = JoinSet::new();
    loop {
        let outcome = tokio::select! {
            biased;
            Some(Ok(spoken)) = silent.join_next() => match spoken {
                Some((stream, connection)) => serve_spoken(stream, connection, router.clone(), shutdown),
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
            tokio::time::sleep(RETRY_TIME).await;
        }
    }
}

async fn next_connection(listener: &TcpListener, connections: &Connections) -> io::Result<(TcpStream, SocketAddr)> {
    connections.make_room().await;
    listener.accept().await
}

fn serve_spoken(
    stream: Arc<std::net::TcpStream>,
    connection: Connection,
    router: Router,
    shutdown: &Shutdown,
) -> io::Result<()> {
    start_thread(shutdown, async move |watcher| {
        stream.set_nodelay(true)?;
        let own = TcpStream::from_std(stream.try_clone()?)?;
        converse(own, probe(stream), Some(Arc::new(connection)), router, watcher).await
    })
}

/// Does nothing once the broker stops.
fn start_thread(
    shutdown: &Shutdown,
    serve: impl AsyncFnOnce(Watcher) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let Some(watcher) = shutdown.lock().as_ref().map(GracefulShutdown::watcher) else { return Ok(()) };
    std::thread::Builder::new().spawn(move || runtime()?.block_on(serve(watcher))).map(drop)
}

/// Tells whether the client has gone.
fn probe(socket: Arc<impl AsRawFd + Send + Sync + 'static>) -> Probe {
    Arc::new(move || match recv(socket.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) {
        Ok(read) => read == 0,
        Err(errno) => errno != Errno::EAGAIN,
    })
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    is_gone: Probe,
    counted: Option<Arc<Connection>>,
    router: Router,
    watcher: Watcher,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(is_gone.clone());
        if let Some(connection) = &counted {
            request.extensions_mut().insert(connection.clone());
        }
        router.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME);
    watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.map_err(io::Error::other)
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
