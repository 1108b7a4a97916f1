//! At the overlay level, carries connections from the person's loopback to the same port of the command's.
//!
//! The listeners were made by the broker, in the host's network. What this thread connects is in the command's,
//! and does not pass the supervisor, so it cannot lead to the gateway.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

/// After a failed `accept`, as when no handle is left.
const PAUSE: Duration = Duration::from_millis(100);
/// How long what the command sent last may take to get out, once it has ended.
const DRAIN: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 64 << 10;

/// Dropping it closes the ports and their connections. It has one thread, since a cgroup counts ours too.
pub struct Forwarder(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Forwarder {
    pub fn start(listeners: Vec<OwnedFd>) -> io::Result<Self> {
        if listeners.is_empty() {
            return Ok(Self(None));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // Each connection holds a sender, so the channel closes with the last.
        let (open, mut all_closed) = mpsc::channel::<()>(1);
        let mut servers = JoinSet::new();
        for listener in listeners.into_iter().map(std::net::TcpListener::from) {
            let _context = runtime.enter();
            listener.set_nonblocking(true)?;
            servers.spawn(serve(TcpListener::from_std(listener)?, open.clone()));
        }
        drop(open);
        let (stop, stopped) = oneshot::channel();
        let run = async move {
            let _ = stopped.await;
            servers.shutdown().await;
            let _ = tokio::time::timeout(DRAIN, all_closed.recv()).await;
        };
        let thread = std::thread::Builder::new().spawn(move || runtime.block_on(run))?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn serve(listener: TcpListener, open: mpsc::Sender<()>) {
    loop {
        match listener.accept().await {
            Ok((outer, _)) => drop(tokio::spawn(forward(outer, open.clone()))),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

async fn forward(mut outer: TcpStream, _open: mpsc::Sender<()>) -> io::Result<()> {
    let dialled = outer.local_addr()?;
    // A server on `localhost` may have bound either family.
    let other: IpAddr = if dialled.is_ipv4() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    let mut inner = TcpStream::connect([dialled, (other, dialled.port()).into()].as_slice()).await?;
    outer.set_nodelay(true)?;
    inner.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut outer, &mut inner, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}
