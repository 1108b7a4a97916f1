//! The command's only way out: connections to a few loopback addresses, whose far ends go to the broker.
//!
//! With a network namespace the launcher listens there. Without one those ports may be the host's,
//! so the supervisor connects the command's socket to a port that is open only for that moment.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::{SockRef, Socket};

use super::During;
use super::address::canonical;
use crate::executor::sandbox::protocol::{Launch, send_handles};

/// A connection on loopback arrives at once, unless the command has broken its socket.
const ARRIVAL: Duration = Duration::from_secs(10);

/// For the overlay level.
pub fn listen(launch: &Launch) -> Result<Vec<TcpListener>, String> {
    let listen = |address| {
        let listener = TcpListener::bind(address).and_then(|new| new.set_nonblocking(true).map(|()| new));
        listener.during(format_args!("listening at {address}"))
    };
    launch.gateway.iter().map(listen).collect()
}

/// If this fails, the command sees its connection close.
pub fn accept(listener: &TcpListener, control: &UnixStream) {
    let _ = listener.accept().and_then(|(stream, _)| hand_over(&stream, control));
}

/// For the copy level. `near` is the command's socket, and `to` what it asked for.
pub fn connect(near: &Socket, to: SocketAddr, control: &UnixStream) -> io::Result<()> {
    let listener = TcpListener::bind((to.ip().to_canonical(), 0))?;
    SockRef::from(&listener).set_read_timeout(Some(ARRIVAL))?;
    match near.connect(&SocketAddr::new(to.ip(), listener.local_addr()?.port()).into()) {
        Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
        _ => {}
    }
    let expected = near.local_addr()?.as_socket().map(canonical);
    loop {
        // For this moment, anyone on the machine could have connected.
        let (far, peer) = listener.accept()?;
        if Some(canonical(peer)) == expected {
            // It has the listener's limit.
            far.set_read_timeout(None)?;
            return hand_over(&far, control);
        }
    }
}

/// A handle must travel with a byte. A space before the report does not change its JSON.
fn hand_over(stream: &TcpStream, control: &UnixStream) -> io::Result<()> {
    send_handles(control, b" ", &[stream.as_fd()])
}
