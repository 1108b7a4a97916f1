//! The sockets that the supervisor has made for a command, at the copy level.
//!
//! Some containers let nobody take a handle from another process, so the supervisor keeps its own for as long
//! as it may have to bind or connect the socket. That handle keeps the socket open, so it goes as soon as the
//! socket listens or is connected, or the command is found to have closed its own.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use socket2::Socket;

use super::neighbours::Neighbours;
use super::usage;

/// A new socket leads to a sweep if this many more are held than the last one left, or if that was so long ago.
const SWEEP_COUNT: usize = 128;
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

pub struct Held {
    pub socket: Socket,
    pub is_udp: bool,
    /// Sends in place of a UDP socket, once that has a port.
    pub sender: Option<Socket>,
    /// The link in `/proc` at which the command last had it.
    seen_at: PathBuf,
}

pub struct Sockets {
    /// Each that may be behind an address, held or not.
    own: HashSet<u32>,
    /// Present in a standing view.
    neighbours: Option<Neighbours>,
    held: HashMap<u32, Held>,
    swept_at: Instant,
    left_by_sweep: usize,
}

impl Sockets {
    pub fn new(neighbours: Option<Neighbours>) -> Self {
        Self { own: HashSet::new(), neighbours, held: HashMap::new(), swept_at: Instant::now(), left_by_sweep: 0 }
    }

    pub fn add(&mut self, socket: Socket, is_udp: bool) -> Result<(), Errno> {
        if self.held.len() > self.left_by_sweep + SWEEP_COUNT || self.swept_at.elapsed() > SWEEP_PAUSE {
            self.sweep();
        }
        let inode = fstat(&socket)?.st_ino as u32;
        if is_udp {
            self.share(inode)?;
        }
        self.own.insert(inode);
        self.held.insert(inode, Held { socket, is_udp, sender: None, seen_at: PathBuf::new() });
        Ok(())
    }

    /// Whether it belongs to the command, or to another program of its view.
    pub fn is_own(&self, inode: u32) -> bool {
        self.own.contains(&inode) || self.neighbours.as_ref().is_some_and(|neighbours| neighbours.has(inode))
    }

    /// Lets the other programs of the view reach a socket.
    pub fn share(&mut self, inode: u32) -> Result<(), Errno> {
        self.neighbours.as_mut().map_or(Ok(()), |neighbours| neighbours.list(inode))
    }

    pub fn has_udp(&self) -> bool {
        self.held.values().any(|held| held.is_udp)
    }

    /// The inode of the socket that a link in `/proc` leads to, if that is held.
    pub fn find(&mut self, link: PathBuf) -> Option<u32> {
        let inode = socket_at(&link)?;
        self.held.get_mut(&inode)?.seen_at = link;
        Some(inode)
    }

    pub fn get(&mut self, inode: u32) -> Result<&mut Held, Errno> {
        self.held.get_mut(&inode).ok_or(Errno::EBADF)
    }

    /// For a socket that starts to listen.
    pub fn release(&mut self, inode: u32) {
        self.held.remove(&inode);
    }

    /// For a socket that is about to be connected. If that fails, it must be added again.
    pub fn take(&mut self, inode: u32) -> Result<Held, Errno> {
        self.own.remove(&inode);
        self.held.remove(&inode).ok_or(Errno::EBADF)
    }

    /// Closes those that the command has closed, which frees their ports.
    pub fn sweep(&mut self) {
        let moved = self.held.iter().filter(|(inode, held)| socket_at(&held.seen_at) != Some(**inode));
        let mut missing: HashSet<u32> = moved.map(|(inode, _)| *inode).collect();
        if !missing.is_empty() {
            for process in usage::descendants() {
                for link in fs::read_dir(format!("/proc/{}/fd", process.id)).into_iter().flatten().flatten() {
                    if let Some(inode) = self.find(link.path()) {
                        missing.remove(&inode);
                    }
                }
            }
        }
        for inode in missing {
            self.held.remove(&inode);
            if let Some(neighbours) = &mut self.neighbours {
                neighbours.unlist(inode);
            }
        }
        self.swept_at = Instant::now();
        self.left_by_sweep = self.held.len();
    }
}

pub fn socket_at(link: &Path) -> Option<u32> {
    let target = fs::read_link(link).ok()?;
    let inode: u64 = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
    Some(inode as u32)
}
