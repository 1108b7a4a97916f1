//! At the copy level, UDP between a command's own ports.
//!
//! A filter cannot tell a UDP socket's `sendmsg` from a stream's, which the kernel must perform, and a thread
//! could swap one socket for the other after we have looked. So the command's UDP sockets can only receive.
//! Each has a twin on the same port that the supervisor alone holds, and sends from.
//!
//! `write` and a `send` without an address never come to the supervisor, and so fail with `EPIPE`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};

use nix::errno::Errno;
use nix::libc;
use socket2::{Domain, Socket, Type};

use super::address::{self, Address, on_loopback};
use super::caller::errno;
use super::held::{Held, Sockets};
use super::listeners;
use super::sys::{self, Answer, Request};

const MAX_BYTES: u64 = u16::MAX as u64;
const MAX_PIECES: u64 = libc::UIO_MAXIOV as u64;

/// Nothing undoes this. The kernel complains that the socket has no peer, and does it all the same.
pub fn forbid_sending(socket: &Socket) -> Result<(), Errno> {
    match socket.shutdown(Shutdown::Write).map_err(errno) {
        Err(Errno::ENOTCONN) => Ok(()),
        other => other,
    }
}

pub fn bind(held: &mut Held, address: SocketAddr) -> Result<(), Errno> {
    let receiver = &held.socket;
    let bind_both = || {
        let sender = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        sender.bind_device(Some(b"lo"))?;
        sender.set_nonblocking(true)?;
        if address.is_ipv6() {
            sender.set_only_v6(receiver.only_v6()?)?;
        }
        // It does not share yet, so this fails if the host has the port.
        sender.bind(&address.into())?;
        // Of two sockets that share a port in this way, the later one gets every datagram.
        receiver.set_reuse_port(false)?;
        [&sender, receiver].iter().try_for_each(|socket| socket.set_reuse_address(true))?;
        receiver.bind(&sender.local_addr()?)?;
        sender.set_reuse_address(false).map(|()| sender)
    };
    held.sender = Some(bind_both().map_err(errno)?);
    Ok(())
}

/// This sends nothing, so any port will do. libc does it to learn which of a name's addresses can be reached.
pub fn connect(held: &mut Held, address: &Address) -> Result<(), Errno> {
    match *address {
        Address::Ip(to) => {
            let to = on_loopback(to)?;
            sender_of(held)?;
            held.socket.connect(&to.into()).map_err(errno)
        }
        Address::Other(libc::AF_UNSPEC) => {
            sys::connect(&held.socket, &[0; size_of::<libc::sockaddr>()])?;
            // The kernel forgets the interface with the peer.
            held.socket.bind_device(Some(b"lo")).map_err(errno)
        }
        _ => Err(Errno::EAFNOSUPPORT),
    }
}

/// Answers `sendto`, `sendmsg` and `sendmmsg`. The last may send fewer messages than it is given, and sends one.
pub fn send(sockets: &mut Sockets, request: &Request) -> Result<Answer, Errno> {
    let inode = sockets.has_udp().then(|| sockets.find(request.handle(request.args[0]))).flatten();
    let Some(inode) = inode.filter(|inode| sockets.get(*inode).is_ok_and(|held| held.is_udp)) else {
        return Ok(Answer::Proceed);
    };
    let [_, message, count, ..] = request.args;
    if request.call == libc::SYS_sendmmsg && count as u32 == 0 {
        return Ok(Answer::Done);
    }
    let (to, bytes) = read_message(request)?;
    let held = sockets.get(inode)?;
    let peer = || held.socket.peer_addr().ok()?.as_socket();
    let to = on_loopback(to.or_else(peer).ok_or(Errno::EDESTADDRREQ)?)?;
    let from_port = local_address(sender_of(held)?)?.port();
    // A datagram to a port that nobody has is lost without a word, and so is one to a port of the host's.
    if listeners::udp(to, from_port)?.is_some_and(|receiver| sockets.is_own(receiver)) {
        sender_of(sockets.get(inode)?)?.send_to(&bytes, &to.into()).map_err(errno)?;
    } else if sockets.get(inode)?.socket.peer_addr().is_ok() {
        return Err(Errno::ECONNREFUSED);
    }
    if request.call == libc::SYS_sendmmsg {
        request.write(message.wrapping_add(size_of::<libc::msghdr>() as u64), &(bytes.len() as u32).to_ne_bytes())?;
        return Ok(Answer::Value(1));
    }
    Ok(Answer::Value(bytes.len() as i64))
}

/// A socket that has no port gets one, as the kernel would see to.
fn sender_of(held: &mut Held) -> Result<&Socket, Errno> {
    if held.sender.is_none() {
        let any: IpAddr = match local_address(&held.socket)? {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        bind(held, (any, 0).into())?;
    }
    held.sender.as_ref().ok_or(Errno::EINVAL)
}

fn local_address(socket: &Socket) -> Result<SocketAddr, Errno> {
    socket.local_addr().map_err(errno)?.as_socket().ok_or(Errno::EAFNOSUPPORT)
}

fn read_message(request: &Request) -> Result<(Option<SocketAddr>, Vec<u8>), Errno> {
    let [_, start, length, _, name, name_length] = request.args;
    let (name, name_length, pieces) = if request.call == libc::SYS_sendto {
        (name, name_length, vec![[start, length]])
    } else {
        let [name, name_length, pieces, count, _, control_length] = request.read_words(start)?;
        // Such a message can choose the interface, or ask to be cut into several.
        if control_length != 0 || count > MAX_PIECES {
            return Err(Errno::EINVAL);
        }
        let pieces = (0..count).map(|index| request.read_words(pieces.wrapping_add(index * 16)));
        (name, u64::from(name_length as u32).min(address::MAX_LENGTH as u64), pieces.collect::<Result<_, _>>()?)
    };
    let mut bytes = Vec::new();
    for [start, length] in pieces {
        if length > MAX_BYTES - bytes.len() as u64 {
            return Err(Errno::EMSGSIZE);
        }
        let mut piece = vec![0; length as usize];
        request.read(start, &mut piece)?;
        bytes.append(&mut piece);
    }
    if name == 0 || name_length as u32 == 0 {
        return Ok((None, bytes));
    }
    match Address::parse(&Address::bytes(name_length, |bytes| request.read(name, bytes))?) {
        Some(Address::Ip(to)) => Ok((Some(to), bytes)),
        _ => Err(Errno::EAFNOSUPPORT),
    }
}
