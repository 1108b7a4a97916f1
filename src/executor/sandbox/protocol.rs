//! What the broker and a launcher say to each other: JSON lines on a socket pair, which also
//! carries the command's connections to the broker.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, Write};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize};

use super::Level;
use crate::call::{Code, Fault};

/// The first message: all that stays the same from one command to the next in one place.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub level: Level,
    /// The system and the toolchains.
    pub readable: Vec<PathBuf>,
    /// What a service may change in place.
    pub writable: Vec<PathBuf>,
    /// What is hidden within them.
    pub holes: Vec<PathBuf>,
    /// Where the command finds its home.
    pub home: PathBuf,
    /// Relative to it.
    pub home_links: Vec<(PathBuf, PathBuf)>,
    pub home_files: Vec<(PathBuf, String)>,
    pub tmp: PathBuf,
    pub cache: PathBuf,
    /// The size of the in-memory root, which holds the home and `/tmp`.
    pub root_bytes: u64,
}

/// The second message: one command.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    /// Takes the place of the program if that is not installed.
    pub fallback: Option<String>,
    pub env: Vec<(String, String)>,
    /// The workspace, as the command sees it.
    pub tree: PathBuf,
    pub cwd: PathBuf,
    /// A service has no layer over its tree, and reads from the socket that it writes to.
    pub is_service: bool,
    /// Links to make above the workspace.
    pub outer_links: Vec<(PathBuf, PathBuf)>,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub lent: Vec<LentFolder>,
    /// At the overlay level: the places that last between commands, and the folder that holds each.
    pub lasting: Vec<(PathBuf, PathBuf)>,
    /// The loopback addresses that lead to the broker.
    pub gateway: BTreeSet<SocketAddr>,
    pub cgroup: Option<PathBuf>,
    pub limits: Limits,
}

/// What a command may read of a folder that the host lent. All paths are absolute, and hold no link.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LentFolder {
    pub top: PathBuf,
    /// The files and folders that are readable whole.
    pub entries: Vec<PathBuf>,
    /// The folders that hold something hidden, and those of them whose real names may be listed.
    pub folders: Vec<PathBuf>,
    pub listable: Vec<PathBuf>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub cpu_seconds: u64,
    pub memory_bytes: u64,
    pub processes: u64,
    pub disk_bytes: u64,
}

/// The launcher's one answer. It comes when no process of the command is left.
pub type LauncherReply = Result<Exit, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Exited(i32),
    Killed(Fault),
}

impl Limits {
    fn breach(what: &str, key: &str) -> Fault {
        Fault::new(
            Code::LimitReached,
            format!("the command was killed for using more than {what} (the policy's limits.{key})"),
        )
    }

    pub fn cpu_breach(&self) -> Fault {
        Self::breach(&format!("{} seconds of CPU", self.cpu_seconds), "cpu_seconds")
    }

    pub fn memory_breach(&self) -> Fault {
        Self::breach(&format!("{} MiB of memory", self.memory_bytes >> 20), "memory_mib")
    }

    pub fn process_breach(&self) -> Fault {
        Self::breach(&format!("{} processes and threads", self.processes), "processes")
    }

    pub fn disk_breach(&self) -> Fault {
        Self::breach(&format!("{} MiB of disk", self.disk_bytes >> 20), "disk_mib")
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// A read ends with the bytes that handles came with, so two such messages never run together.
pub fn send_handles(socket: &UnixStream, bytes: &[u8], handles: &[BorrowedFd]) -> io::Result<()> {
    let handles: Vec<_> = handles.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&handles)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}
