//! At the overlay level, keeps a command from the host's Unix sockets. A network namespace does not cover
//! a socket that has a path, and a read-only mount does not stop a connection. Landlock cannot tell either:
//! it allows all below the home and `/tmp`, where the host's folders are mounted too.
//!
//! So a path counts only if one of the command's own processes holds the socket that is bound there, or
//! another program of its standing view does. Any other gets the answer of a socket that nobody listens on.
//!
//! An address lives in the command's memory, which can change after we read it, so the supervisor makes
//! each connection itself, those to the gateway too. A datagram's address is checked, and then the kernel sends it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{SockType, UnixAddr, connect, getsockname, getsockopt, sockopt};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, StatxFlags, statx};
use socket2::SockRef;

use super::address::{self, Address};
use super::caller::{CWD, errno, handle_path};
use super::gateway::Gateway;
use super::listeners::{self, SocketFile};
use super::sys::{self, Answer, Request};
use super::usage;

/// The most sockets that are remembered. Each takes a handle.
const MAX_KNOWN: usize = 128;
/// The most messages that the kernel takes in one `sendmmsg`.
const MAX_MESSAGES: u32 = 1024;

pub struct SocketGuard {
    requests: Arc<OwnedFd>,
    gateway: Arc<Gateway>,
    is_in_view: bool,
    /// The command's own socket files, by device and inode. The handle keeps that number from being reused.
    known: RefCell<HashMap<(u64, u64), File>>,
}

impl SocketGuard {
    pub fn new(requests: Arc<OwnedFd>, gateway: Arc<Gateway>, is_in_view: bool) -> Self {
        Self { requests, gateway, is_in_view, known: RefCell::default() }
    }

    pub fn decide(&self, request: Request) -> Result<Answer, Errno> {
        if request.call == libc::SYS_connect {
            self.start_connecting(request).map(|()| Answer::Later)
        } else {
            self.check_send(&request).map(|()| Answer::Proceed)
        }
    }

    /// A connection may have to wait for its listener, so a thread makes it and answers.
    fn start_connecting(&self, request: Request) -> Result<(), Errno> {
        let [number, address, length, ..] = request.args;
        let process = sys::open_process(status_field(request.pid, "Tgid:").ok_or(Errno::ESRCH)?)?;
        let socket = sys::copy_handle(&process, number as i32)?;
        let address = read_address(&request, address, length as u32)?;
        let file = path_in(&address).map(|path| self.open_own(&request, &path)).transpose()?;
        let is_tcp = getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream);
        let dialled = match Address::parse(&address) {
            Some(Address::Ip(to)) if is_tcp => Some(to),
            _ => None,
        };
        let requests = self.requests.clone();
        let gateway = self.gateway.clone();
        let work = move || {
            let connected = match (&file, dialled) {
                (Some(file), _) => UnixAddr::new(&handle_path(file)).and_then(|own| connect(socket.as_raw_fd(), &own)),
                (_, Some(to)) if gateway.serves(to) => gateway.connect(&SockRef::from(&socket), to),
                _ => sys::connect(&socket, &address),
            };
            if let Some(to) = dialled {
                gateway.note(&SockRef::from(&socket), to, connected);
            }
            // Our copy must not keep the connection open once the command has closed it.
            drop(socket);
            sys::answer(&requests, &request, connected.map_or_else(Answer::Fail, |()| Answer::Done));
        };
        std::thread::Builder::new().spawn(work).map(drop).map_err(errno)
    }

    fn check_send(&self, request: &Request) -> Result<(), Errno> {
        let [_, messages, count, _, address, length] = request.args;
        let count = match request.call {
            libc::SYS_sendto => return self.check_address(request, address, length as u32),
            libc::SYS_sendmsg => 1,
            _ => MAX_MESSAGES.min(count as u32),
        };
        for index in 0..u64::from(count) {
            // Each header starts with a pointer to its address, and that address's length.
            let header = messages.wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
            let mut bytes = [0; 12];
            read_memory(request, header, &mut bytes)?;
            let [address @ .., a, b, c, d] = bytes;
            // The kernel cuts a longer address here, where `sendto` refuses it.
            let length = u32::from_ne_bytes([a, b, c, d]).min(address::MAX_LENGTH as u32);
            self.check_address(request, u64::from_ne_bytes(address), length)?;
        }
        Ok(())
    }

    fn check_address(&self, request: &Request, address: u64, length: u32) -> Result<(), Errno> {
        if address != 0
            && let Some(path) = path_in(&read_address(request, address, length)?)
        {
            self.open_own(request, &path)?;
        }
        Ok(())
    }

    /// Opens the file that the command means, if it is the file of one of its own sockets.
    fn open_own(&self, request: &Request, path: &Path) -> Result<File, Errno> {
        let file = request.resolve(CWD, path)?;
        let metadata = file.metadata().map_err(errno)?;
        let identity = (metadata.dev(), metadata.ino());
        let mut known = self.known.borrow_mut();
        if known.contains_key(&identity) {
            return Ok(file);
        }
        let is_own = || (self.is_in_view && is_bound_in_view(&file)) || is_bound_by_command(identity);
        if !metadata.file_type().is_socket() || !is_own() {
            return Err(Errno::ECONNREFUSED);
        }
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(identity, file.try_clone().map_err(errno)?);
        Ok(file)
    }
}

/// The view's other programs are in process trees that we cannot see, but their sockets are in our network
/// namespace. Btrfs repeats an inode's number in each subvolume, so a file counts only where a program could
/// have made it.
fn is_bound_in_view(file: &File) -> bool {
    let is_writable = fstatvfs(file).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY));
    let Some(wanted) = as_the_kernel_names(file).filter(|_| is_writable) else { return false };
    listeners::unix(listeners::ANY_STATE).is_ok_and(|bound| bound.iter().any(|socket| socket.file == Some(wanted)))
}

fn as_the_kernel_names(file: &File) -> Option<SocketFile> {
    let status = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID).ok()?;
    let table = String::from_utf8_lossy_owned(fs::read("/proc/self/mountinfo").ok()?);
    // A line starts with the mount's id, its parent's, and its device.
    let id = format!("{} ", status.stx_mnt_id);
    let (major, minor) = table.lines().find_map(|line| line.strip_prefix(&id))?.split(' ').nth(1)?.split_once(':')?;
    Some(SocketFile { inode: status.stx_ino as u32, device: (major.parse().ok()?, minor.parse().ok()?) })
}

fn is_bound_by_command(identity: (u64, u64)) -> bool {
    for id in usage::descendants().iter().map(|process| process.id.cast_unsigned()) {
        let Ok(process) = sys::open_process(id) else { continue };
        // A process that guards its memory, as ssh-agent does, has no list of handles for us to read.
        for number in 0..status_field(id, "FDSize:").unwrap_or(0) {
            let Ok(handle) = sys::copy_handle(&process, number.cast_signed()) else { continue };
            if getsockname::<UnixAddr>(handle.as_raw_fd()).is_ok_and(|address| address.path().is_some())
                && let Ok(file) = sys::bound_file(&handle)
                && File::from(file).metadata().is_ok_and(|bound| (bound.dev(), bound.ino()) == identity)
            {
                return true;
            }
        }
    }
    false
}

fn status_field(thread: u32, name: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}

/// Absent for another family's address, and for an abstract one, which the network namespace keeps in.
fn path_in(address: &[u8]) -> Option<PathBuf> {
    match Address::parse(address)? {
        Address::Path(path) => Some(path),
        _ => None,
    }
}

fn read_address(request: &Request, address: u64, length: u32) -> Result<Vec<u8>, Errno> {
    Address::bytes(length.into(), |bytes| read_memory(request, address, bytes))
}

/// With our capabilities this reads a process that guards its memory too, which `/proc` would refuse.
fn read_memory(request: &Request, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    let read = process_vm_readv(Pid::from_raw(request.pid.cast_signed()), &mut [IoSliceMut::new(bytes)], &[remote])?;
    if read == remote.len { Ok(()) } else { Err(Errno::EFAULT) }
}
