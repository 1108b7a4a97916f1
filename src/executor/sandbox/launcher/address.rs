//! A socket's address, as a command wrote it.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::libc;

pub const MAX_LENGTH: usize = size_of::<libc::sockaddr_storage>();

pub enum Address {
    Ip(SocketAddr),
    Path(PathBuf),
    /// A Unix socket's name that is no file, without its leading NUL. It is empty if the kernel is to choose.
    Abstract(Vec<u8>),
    /// Only the family is known.
    Other(i32),
}

impl Address {
    /// `read` fills a buffer from the caller's memory.
    pub fn bytes(length: u64, read: impl FnOnce(&mut [u8]) -> Result<(), Errno>) -> Result<Vec<u8>, Errno> {
        let length = length as u32 as usize;
        if length > MAX_LENGTH {
            return Err(Errno::EINVAL);
        }
        let mut bytes = vec![0; length];
        read(&mut bytes).map(|()| bytes)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        Some(match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX => match rest.split(|byte| *byte == 0).next().filter(|path| !path.is_empty()) {
                Some(path) => Self::Path(OsStr::from_bytes(path).into()),
                None => Self::Abstract(rest.get(1..).unwrap_or_default().into()),
            },
            libc::AF_INET => {
                let (port, ip) = rest.split_first_chunk()?;
                Self::Ip((*ip.first_chunk::<4>()?, u16::from_be_bytes(*port)).into())
            }
            libc::AF_INET6 => {
                // A flow label lies between the two.
                let ip = rest.get(6..)?.first_chunk::<16>()?;
                Self::Ip((*ip, u16::from_be_bytes(*rest.first_chunk()?)).into())
            }
            family => Self::Other(family),
        })
    }
}

/// With an IPv4 address in its own form, and not within an IPv6 one.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Where the kernel would send to, in the same family. There is no route to anything but loopback.
pub fn on_loopback(to: SocketAddr) -> Result<SocketAddr, Errno> {
    let ip: IpAddr = match (to.ip(), to.ip().to_canonical()) {
        (ip, plain) if plain.is_loopback() => ip,
        (_, plain) if !plain.is_unspecified() => return Err(Errno::ENETUNREACH),
        (IpAddr::V4(_), _) => Ipv4Addr::LOCALHOST.into(),
        (_, IpAddr::V4(_)) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    };
    Ok(SocketAddr::new(ip, to.port()))
}
