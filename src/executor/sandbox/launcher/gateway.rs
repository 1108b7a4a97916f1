//! The command's only way out: TCP connections to a few addresses, whose far ends go to the broker.
//!
//! Nothing listens at those addresses, since other programs share the loopback: the host's at the copy level, and
//! the view's at both. The supervisor connects the command's own socket to a port that is open only for that moment.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;
use socket2::{SockRef, Socket};

use super::address::{canonical, on_loopback};
use super::caller::errno;
use crate::executor::sandbox::protocol::send_connection;

/// A connection on loopback arrives at once, unless the command has broken its socket.
const ARRIVAL: Duration = Duration::from_secs(10);
/// How many refused addresses the broker is told of.
const MAX_REFUSED: usize = 8;

pub struct Gateway {
    addresses: BTreeSet<SocketAddr>,
    /// Taken before the launcher's reply, which no connection may follow.
    control: Mutex<Option<UnixStream>>,
    refused: Mutex<Vec<SocketAddr>>,
}

impl Gateway {
    pub fn new(addresses: BTreeSet<SocketAddr>, control: UnixStream) -> Self {
        Self { addresses, control: Mutex::new(Some(control)), refused: Mutex::default() }
    }

    pub fn serves(&self, to: SocketAddr) -> bool {
        self.addresses.contains(&meant_by(to))
    }

    /// `near` is the command's TCP socket, and `to` what it asked for.
    pub fn connect(&self, near: &Socket, to: SocketAddr) -> Result<(), Errno> {
        if near.peer_addr().is_ok() {
            return Err(Errno::EISCONN);
        }
        let far = meet(near, to).map_err(errno)?;
        let control = self.control.lock();
        send_connection(control.as_ref().ok_or(Errno::ECONNREFUSED)?, &far, meant_by(to)).map_err(errno)
    }

    /// Notes that a TCP connection found nobody.
    pub fn note_refusal(&self, to: SocketAddr) {
        let mut refused = self.refused.lock();
        if refused.len() < MAX_REFUSED && !refused.contains(&meant_by(to)) {
            refused.push(meant_by(to));
        }
    }

    /// Notes how a `connect` of a TCP socket went.
    pub fn note(&self, socket: &Socket, to: SocketAddr, outcome: Result<(), Errno>) {
        // On loopback the answer is there at once. Polling leaves the error for the command to read.
        let has_failed = || poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], 0u8) == Ok(1);
        match outcome {
            Err(Errno::ECONNREFUSED | Errno::ENETUNREACH) => self.note_refusal(to),
            Err(Errno::EINPROGRESS) if has_failed() => self.note_refusal(to),
            // The server has come up meanwhile, or has the name's other address.
            Ok(()) | Err(Errno::EINPROGRESS) => self.refused.lock().retain(|refused| refused.port() != to.port()),
            Err(_) => {}
        }
    }

    /// Gives the first few addresses that were refused, on ports that were never reached afterwards.
    pub fn close(&self) -> Vec<SocketAddr> {
        self.control.lock().take();
        std::mem::take(&mut self.refused.lock())
    }
}

/// The one way to write an address that the command may write in several.
fn meant_by(to: SocketAddr) -> SocketAddr {
    canonical(on_loopback(to).unwrap_or(to))
}

/// Connects `near`, and gives the far end.
fn meet(near: &Socket, to: SocketAddr) -> io::Result<TcpStream> {
    let ip: IpAddr = match (on_loopback(to), to.ip(), to.ip().to_canonical()) {
        (Ok(to), ..) => to.ip(),
        (_, IpAddr::V4(_), _) => Ipv4Addr::LOCALHOST.into(),
        (.., IpAddr::V4(_)) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    };
    let listener = TcpListener::bind((ip.to_canonical(), 0))?;
    SockRef::from(&listener).set_read_timeout(Some(ARRIVAL))?;
    match near.connect(&SocketAddr::new(ip, listener.local_addr()?.port()).into()) {
        Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
        _ => {}
    }
    let expected = near.local_addr()?.as_socket().map(canonical);
    loop {
        // For this moment, anyone on this loopback could have connected.
        let (far, peer) = listener.accept()?;
        if Some(canonical(peer)) == expected {
            // It has the listener's limit.
            far.set_read_timeout(None)?;
            far.set_nodelay(true)?;
            return Ok(far);
        }
    }
}
