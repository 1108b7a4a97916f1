//! The `/etc/hosts` of a command whose gateway has names. A command has no name server to ask.

use std::fs::{self, File};
use std::io::Write;
use std::net::IpAddr;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::caller::errno;

pub const PATH: &str = "/etc/hosts";

/// The names, and then the system's own.
pub fn contents(names: &[(String, IpAddr)]) -> Vec<u8> {
    let lines: String = names.iter().map(|(name, ip)| format!("{ip} {name}\n")).collect();
    [lines.into_bytes(), fs::read(PATH).unwrap_or_default()].concat()
}

/// For the copy level, where the supervisor opens it in place of the system's.
pub fn in_memory(names: &[(String, IpAddr)]) -> Result<File, Errno> {
    let mut file = File::from(memfd_create(c"hosts", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(&contents(names)).map_err(errno).map(|()| file)
}
