//! At the copy level, gives a command loopback ports and Unix sockets that lead only to each other.
//!
//! The command shares the host's network, so the supervisor makes each socket and each connection itself:
//! - A TCP or UDP socket is tied to the loopback interface, which only a capability could undo. So a server
//!   on `0.0.0.0` hears nothing from outside.
//! - A connection is made only if the kernel says that one of the command's own sockets listens there, or
//!   one of another program of its standing view. Any other address gets the answer of one that nobody listens on.
//! - No socket of the command's can send to an address: see `datagrams`.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{UnixAddr, connect};
use parking_lot::Mutex;
use socket2::{SockAddr, Socket};

use super::address::{Address, on_loopback};
use super::caller::{CWD, errno, handle_path, lies_in};
use super::gateway::Gateway;
use super::held::{Sockets, socket_at};
use super::sys::{self, Answer, Request};
use super::{datagrams, listeners};

pub struct Network<'a> {
    requests: Arc<OwnedFd>,
    gateway: Arc<Gateway>,
    closed_ports: &'a BTreeSet<u16>,
    writable: Vec<PathBuf>,
    sockets: Arc<Mutex<Sockets>>,
}

/// Where a connection may go.
enum Peer {
    Broker(SocketAddr),
    Port(SocketAddr),
    File(File),
    Abstract(Vec<u8>),
}

impl<'a> Network<'a> {
    pub fn new(
        requests: Arc<OwnedFd>,
        gateway: Arc<Gateway>,
        sockets: Sockets,
        closed_ports: &'a BTreeSet<u16>,
        writable: Vec<PathBuf>,
    ) -> Self {
        Self { requests, gateway, closed_ports, writable, sockets: Arc::new(Mutex::new(sockets)) }
    }

    pub fn socket(&self, family: i32, kind_and_flags: i32, protocol: i32) -> Result<Answer, Errno> {
        let kind = kind_and_flags & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        let is_udp = match (family, kind, protocol) {
            // It lists the interfaces. To change one, or to reach another process, takes a capability.
            (libc::AF_NETLINK, _, libc::NETLINK_ROUTE) => return Ok(Answer::Proceed),
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _) => false,
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => false,
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => true,
            _ => return Err(Errno::EPROTONOSUPPORT),
        };
        let socket = Socket::new(family.into(), kind.into(), Some(protocol.into())).map_err(errno)?;
        socket.set_nonblocking(kind_and_flags & libc::SOCK_NONBLOCK != 0).map_err(errno)?;
        if family != libc::AF_UNIX {
            socket.bind_device(Some(b"lo")).map_err(errno)?;
        }
        if is_udp {
            datagrams::forbid_sending(&socket)?;
        }
        let handle = socket.try_clone().map_err(errno)?.into();
        self.sockets.lock().add(socket, is_udp)?;
        Ok(Answer::Handle { handle, closes_on_exec: kind_and_flags & libc::SOCK_CLOEXEC != 0 })
    }

    pub fn bind(&self, request: &Request) -> Result<Answer, Errno> {
        let mut sockets = self.sockets.lock();
        let inode = sockets.find(request.handle(request.args[0]));
        let address = match read_address(request) {
            Ok(Address::Ip(address)) => address,
            // Landlock decides where a socket's file may be made. A process that guards its memory, as
            // ssh-agent does, cannot be read.
            Ok(Address::Path(_) | Address::Abstract(_) | Address::Other(libc::AF_NETLINK)) | Err(Errno::EACCES) => {
                return Ok(Answer::Proceed);
            }
            Ok(Address::Other(_)) => return Err(Errno::EAFNOSUPPORT),
            Err(errno) => return Err(errno),
        };
        let inode = inode.ok_or(Errno::EINVAL)?;
        on_loopback(address).map_err(|_| Errno::EADDRNOTAVAIL)?;
        if address.port() != 0 {
            // A program finds a free port by binding it and closing it again.
            sockets.sweep();
        }
        let held = sockets.get(inode)?;
        if held.is_udp {
            return datagrams::bind(held, address).map(|()| Answer::Done);
        }
        if self.closed_ports.contains(&address.port()) {
            return Err(Errno::EADDRINUSE);
        }
        // With `SO_REUSEPORT` the kernel would let it take over the connections of a server of the host's.
        for ip in loopback_addresses(&held.socket, address.ip()) {
            if listeners::tcp((ip, address.port()).into())?.is_some_and(|listener| !sockets.is_own(listener)) {
                return Err(Errno::EADDRINUSE);
            }
        }
        sockets.get(inode)?.socket.bind(&address.into()).map_err(errno).map(|()| Answer::Done)
    }

    /// A socket that is not bound gets a port now, and is on loopback like any other.
    pub fn listen(&self, request: &Request) -> Result<Answer, Errno> {
        let mut sockets = self.sockets.lock();
        let Some(inode) = sockets.find(request.handle(request.args[0])) else { return Ok(Answer::Proceed) };
        if sockets.get(inode)?.is_udp {
            return Ok(Answer::Proceed);
        }
        sockets.share(inode)?;
        let socket = &sockets.get(inode)?.socket;
        let local = || Ok::<_, Errno>(socket.local_addr().map_err(errno)?.as_socket());
        let answer = match local()? {
            Some(address) => {
                // The kernel may choose a closed port, and we must see that before anyone can connect.
                if address.port() == 0 {
                    socket.bind(&address.into()).map_err(errno)?;
                }
                if local()?.is_none_or(|bound| self.closed_ports.contains(&bound.port())) {
                    return Err(Errno::EADDRINUSE);
                }
                socket.listen(request.args[1] as i32).map_err(errno)?;
                Answer::Done
            }
            // A Unix socket's clients are told which process made it listen.
            None => Answer::Proceed,
        };
        sockets.release(inode);
        Ok(answer)
    }

    pub fn send(&self, request: &Request) -> Result<Answer, Errno> {
        datagrams::send(&mut self.sockets.lock(), request)
    }

    pub fn connect(&self, request: &Request) -> Result<Answer, Errno> {
        let address = read_address(request)?;
        let link = request.handle(request.args[0]);
        let mut sockets = self.sockets.lock();
        let Some(inode) = sockets.find(link.clone()) else {
            // Programs connect a second time to learn whether the first has ended.
            return Err(if socket_at(&link).is_some() { Errno::EISCONN } else { Errno::ENOTSOCK });
        };
        let held = sockets.get(inode)?;
        if held.is_udp {
            return datagrams::connect(held, &address).map(|()| Answer::Done);
        }
        let dialled = if let Address::Ip(to) = address { Some(to) } else { None };
        let note_refusal = |_: &Errno| dialled.into_iter().for_each(|to| self.gateway.note_refusal(to));
        let peer = self.own_peer(&sockets, request, address).inspect_err(note_refusal)?;
        let socket = sockets.take(inode)?.socket;
        let (requests, sockets, request) = (self.requests.clone(), self.sockets.clone(), *request);
        let gateway = self.gateway.clone();
        // A connection may have to wait for its listener, so a thread makes it and answers.
        let work = move || {
            let connected = peer.connect(&socket, &gateway);
            if let Some(to) = dialled {
                gateway.note(&socket, to, connected);
            }
            match connected {
                // Our handle must not keep the connection open once the command has closed it.
                Ok(()) | Err(Errno::EINPROGRESS) => drop(socket),
                Err(_) => drop(sockets.lock().add(socket, false)),
            }
            sys::answer(&requests, &request, connected.map_or_else(Answer::Fail, |()| Answer::Done));
        };
        std::thread::Builder::new().spawn(work).map_err(errno).map(|_| Answer::Later)
    }

    fn own_peer(&self, sockets: &Sockets, request: &Request, address: Address) -> Result<Peer, Errno> {
        let (peer, listener) = match address {
            Address::Ip(to) if self.gateway.serves(to) => return Ok(Peer::Broker(to)),
            Address::Ip(to) => {
                let to = on_loopback(to)?;
                (Peer::Port(to), Vec::from_iter(listeners::tcp(to)?))
            }
            Address::Path(path) => {
                let (file, inode) = self.open_socket_file(request, &path)?;
                let bound = listeners::unix(listeners::LISTENING)?
                    .into_iter()
                    .filter(|listener| listener.file.is_some_and(|bound| bound.inode == inode));
                (Peer::File(file), bound.map(|listener| listener.socket).collect())
            }
            Address::Abstract(name) => {
                let bound = listeners::unix(listeners::LISTENING)?.into_iter();
                let bound = bound.filter(|listener| listener.name.strip_prefix(b"\0") == Some(&name));
                let bound: Vec<_> = bound.map(|listener| listener.socket).collect();
                // Each type of socket has names of its own, so the host may have this one too.
                if !bound.iter().all(|listener| sockets.is_own(*listener)) {
                    return Err(Errno::ECONNREFUSED);
                }
                (Peer::Abstract(name), bound)
            }
            Address::Other(_) => return Err(Errno::EAFNOSUPPORT),
        };
        if listener.into_iter().any(|listener| sockets.is_own(listener)) { Ok(peer) } else { Err(Errno::ECONNREFUSED) }
    }

    /// The kernel names a listener's file by its inode, and by a device that `stat` does not always give. So a
    /// file counts only where the command could have made it.
    fn open_socket_file(&self, request: &Request, path: &Path) -> Result<(File, u32), Errno> {
        let file = request.resolve(CWD, path)?;
        let metadata = file.metadata().map_err(errno)?;
        if metadata.file_type().is_socket() && lies_in(&file, &self.writable) {
            Ok((file, metadata.ino() as u32))
        } else {
            Err(Errno::ECONNREFUSED)
        }
    }
}

impl Peer {
    fn connect(&self, socket: &Socket, gateway: &Gateway) -> Result<(), Errno> {
        match self {
            Self::Broker(to) => gateway.connect(socket, *to),
            Self::Port(to) => socket.connect(&(*to).into()).map_err(errno),
            Self::File(file) => SockAddr::unix(handle_path(file)).and_then(|own| socket.connect(&own)).map_err(errno),
            Self::Abstract(name) => connect(socket.as_raw_fd(), &UnixAddr::new_abstract(name)?),
        }
    }
}

/// That of a `bind` or a `connect`.
fn read_address(request: &Request) -> Result<Address, Errno> {
    let [_, address, length, ..] = request.args;
    Address::parse(&Address::bytes(length, |bytes| request.read(address, bytes))?).ok_or(Errno::EINVAL)
}

/// Where a socket that is bound to `ip` would be reached.
fn loopback_addresses(socket: &Socket, ip: IpAddr) -> Vec<IpAddr> {
    match ip.to_canonical() {
        ip if !ip.is_unspecified() => vec![ip],
        IpAddr::V4(_) => vec![Ipv4Addr::LOCALHOST.into()],
        IpAddr::V6(_) if socket.only_v6().unwrap_or(false) => vec![Ipv6Addr::LOCALHOST.into()],
        IpAddr::V6(_) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
    }
}
