//! Asks the kernel which socket is behind an address (`sock_diag(7)`). A socket is known by its inode.

use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use nix::errno::Errno;
use nix::libc;
use socket2::{Socket, Type};

use super::address::canonical;
use super::caller::errno;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
/// The kernel puts no more than this into one answer.
const ANSWER_BYTES: usize = 32 << 10;
/// Loopback is the first interface of every network namespace.
const LOOPBACK_INDEX: u32 = 1;
const NO_COOKIE: [u8; 8] = [0xff; 8];
/// Sets of states. A datagram socket has a name without listening.
pub const LISTENING: u32 = 1 << 10;
pub const ANY_STATE: u32 = u32::MAX;
/// `UDIAG_SHOW_NAME` and `UDIAG_SHOW_VFS`, and the attributes that they ask for.
const SHOW_NAME_AND_FILE: u32 = 0b11;
const NAME: u16 = 0;
const FILE: u16 = 1;

pub struct UnixListener {
    pub socket: u32,
    /// An abstract one starts with a NUL.
    pub name: Vec<u8>,
    pub file: Option<SocketFile>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct SocketFile {
    /// The low half.
    pub inode: u32,
    /// The major and minor number of its file system, as `mountinfo` has them. `stat` may give others.
    pub device: (u32, u32),
}

/// The socket that would take a connection to this loopback address.
pub fn tcp(to: SocketAddr) -> Result<Option<u32>, Errno> {
    receiver(libc::IPPROTO_TCP, to, [to.port(), 0])
}

/// The socket that would get a datagram from a port of the same address.
pub fn udp(to: SocketAddr, from_port: u16) -> Result<Option<u32>, Errno> {
    // For UDP the kernel takes the two ends the other way round.
    receiver(libc::IPPROTO_UDP, to, [from_port, to.port()])
}

fn receiver(protocol: i32, to: SocketAddr, ports: [u16; 2]) -> Result<Option<u32>, Errno> {
    let (family, mut ip) = match canonical(to).ip() {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    ip.resize(16, 0);
    // An `inet_diag_req_v2`.
    let request = [
        &[family as u8, protocol as u8, 0, 0][..],
        &u32::MAX.to_ne_bytes(),
        &ports.map(u16::to_be_bytes).concat(),
        &ip,
        &ip,
        &LOOPBACK_INDEX.to_ne_bytes(),
        &NO_COOKIE,
    ];
    match ask(&request.concat(), libc::NLM_F_ACK) {
        // The inode ends an `inet_diag_msg`.
        Ok(answers) => Ok(answers.first().and_then(|answer| word(answer, 68))),
        Err(Errno::ENOENT) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// All that were made in this network namespace, which at the copy level is the host's.
pub fn unix(states: u32) -> Result<Vec<UnixListener>, Errno> {
    // A `unix_diag_req`.
    let request = [
        &[libc::AF_UNIX as u8, 0, 0, 0][..],
        &states.to_ne_bytes(),
        &[0; 4],
        &SHOW_NAME_AND_FILE.to_ne_bytes(),
        &NO_COOKIE,
    ];
    Ok(ask(&request.concat(), libc::NLM_F_DUMP)?.iter().filter_map(|answer| parse_unix(answer)).collect())
}

/// A `unix_diag_msg`, and its attributes.
fn parse_unix(answer: &[u8]) -> Option<UnixListener> {
    let mut listener = UnixListener { socket: word(answer, 4)?, name: Vec::new(), file: None };
    let mut rest = answer.get(16..)?;
    while let Some(&[a, b, c, d]) = rest.first_chunk() {
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        match u16::from_ne_bytes([c, d]) {
            NAME => listener.name = value.into(),
            FILE => {
                // The kernel's own form of a device has 20 bits for the minor number.
                let device = word(value, 4)?;
                listener.file = Some(SocketFile { inode: word(value, 0)?, device: (device >> 20, device & 0xf_ffff) });
            }
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(listener)
}

/// Gives the body of each message up to the last, which holds only an error number or 0.
fn ask(request: &[u8], flags: i32) -> Result<Vec<Vec<u8>>, Errno> {
    let mut kernel =
        Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(libc::NETLINK_SOCK_DIAG.into())).map_err(errno)?;
    let message = [
        &((HEADER_BYTES + request.len()) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes(),
        &[0; 8],
        request,
    ];
    kernel.send(&message.concat()).map_err(errno)?;
    let mut answers = Vec::new();
    let mut buffer = vec![0; ANSWER_BYTES];
    loop {
        let received = kernel.read(&mut buffer).map_err(errno)?;
        let mut rest = buffer.get(..received).unwrap_or_default();
        while let Some(length) = word(rest, 0) {
            let body = rest.get(HEADER_BYTES..length as usize).ok_or(Errno::EPROTO)?;
            if rest.get(4..6) != Some(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
                return match word(body, 0).ok_or(Errno::EPROTO)?.cast_signed() {
                    0 => Ok(answers),
                    error => Err(Errno::from_raw(error.saturating_neg())),
                };
            }
            answers.push(body.into());
            rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
