//! What the broker and a launcher say to each other: JSON lines on a socket pair, which also
//! carries the command's connections to the broker. After the [`Launch`], a byte from the broker asks for a
//! gentle end, and the socket's closing for one at once.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize};

use super::Level;
use crate::call::{Code, Fault};

/// The first message to a fork of the nursery. The handles of a view's namespaces come with it, if it has any.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Be a launcher. `commons` is the private folder of the standing view to join.
    Launcher { stage: Box<Stage>, commons: Option<PathBuf> },
    /// Make a standing view's namespaces.
    MakeNamespaces,
    /// Mount the layers in the working folder, in those namespaces.
    Mount,
}

/// The answer to any other order than [`Order::Launcher`]. The handles of what was made come with it.
pub type ErrandReply = Result<(), String>;

/// All that stays the same from one command to the next in one place.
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

/// A launcher's second message: one command. The listeners of its published ports come with it.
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
    /// At the overlay level: where the program finds each standing overlay, and where that, or a file in it, is
    /// mounted in the view's namespaces. If `tree` is among them, it gets no overlay of its own.
    pub standing: Vec<(PathBuf, PathBuf)>,
    pub network: NetworkSpec,
    pub cgroup: Option<PathBuf>,
    pub limits: Limits,
}

/// See [`super::Program`] and [`super::Gateway`].
#[derive(Serialize, Deserialize)]
pub struct NetworkSpec {
    /// The addresses that lead to the broker.
    pub gateway: BTreeSet<SocketAddr>,
    pub names: Vec<(String, IpAddr)>,
    pub ports: BTreeSet<u16>,
    pub closed_ports: BTreeSet<u16>,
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

/// The launcher sends this byte before all else, if the program has started.
pub const STARTED: u8 = b'+';

/// The launcher's one answer. It comes when no process of the command is left.
pub type LauncherReply = Result<(Exit, Remarks), String>;

/// What the launcher saw that may explain a command's result.
#[derive(Default, Serialize, Deserialize)]
pub struct Remarks {
    /// The names of a few programs that still ran when the first one had exited, and so were killed.
    pub left_behind: Vec<String>,
    /// The first few addresses at which a TCP connection found nobody.
    pub refused: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Exited(i32),
    Killed(Fault),
    /// It was given time to end, so what it changed counts. The fault says why, unless someone asked for that.
    Stopped(Option<Fault>),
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

/// Our own handles are closed before the message goes, if they are given by value.
pub fn send_with(socket: &UnixStream, message: &impl Serialize, handles: impl AsRef<[OwnedFd]>) -> io::Result<()> {
    if !handles.as_ref().is_empty() {
        // A handle must travel with a byte. A space before a message does not change its JSON.
        send_handles(socket, b" ", &handles.as_ref().iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    }
    drop(handles);
    send(socket, message)
}

/// Hands the broker the far end of a connection to the gateway.
pub fn send_connection(socket: &UnixStream, far: &TcpStream, dialled: SocketAddr) -> io::Result<()> {
    send_handles(socket, dialled.to_string().as_bytes(), &[far.as_fd()])
}

/// Reads what [`send_connection`] sent.
pub fn connection(bytes: &[u8], mut handles: Vec<OwnedFd>) -> Option<(TcpStream, SocketAddr)> {
    Some((handles.pop()?.into(), str::from_utf8(bytes).ok()?.parse().ok()?))
}

/// A read ends with the bytes that handles came with, so two such messages never run together.
pub fn send_handles(socket: &UnixStream, bytes: &[u8], handles: &[BorrowedFd]) -> io::Result<()> {
    let handles: Vec<_> = handles.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&handles)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}
