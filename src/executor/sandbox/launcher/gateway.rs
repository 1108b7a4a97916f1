//! The command's only way out: connections to a few loopback addresses, whose far ends go to the broker.
//!
//! With a network namespace the launcher listens there. Without one the command may connect nowhere,
//! so the deputy gives it sockets that are connected already.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use super::During;
use crate::executor::sandbox::protocol::{Launch, send_handles};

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

/// For the copy level. It is real TCP, since programs set TCP's options and ask for addresses.
pub fn connected(control: &UnixStream) -> io::Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    loop {
        // For this moment, anyone on the machine could have connected.
        let (far, peer) = listener.accept()?;
        if peer == near.local_addr()? {
            return hand_over(&far, control).map(|()| near);
        }
    }
}

/// A handle must travel with a byte. A space before the report does not change its JSON.
fn hand_over(stream: &TcpStream, control: &UnixStream) -> io::Result<()> {
    send_handles(control, b" ", &[stream.as_fd()])
}
