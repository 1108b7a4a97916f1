//! The system calls that have no safe wrapper. This is the crate's only `unsafe` code.

#![allow(unsafe_code, reason = "each block makes one system call, or takes over the handle that one returned")]

use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::libc::{self, c_long};
use nix::sys::socket::{AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, socket};
use nix::unistd::{ForkResult, Pid, fork};

/// Whatever the broker's own parent left open must not reach the command.
pub fn close_inherited() {
    // SAFETY: this runs first in `main`, so nothing in this process owns a handle above 2.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Gives the child's id in the parent, and nothing in the child.
pub fn fork_alone() -> nix::Result<Option<Pid>> {
    // SAFETY: the nursery has one thread, as has a launcher until it is process 1. So no lock is held.
    Ok(match unsafe { fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

pub fn bring_up_loopback() -> nix::Result<()> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let mut request =
        libc::ifreq { ifr_name: [0; _], ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    [request.ifr_name[0], request.ifr_name[1]] = [b'l' as _, b'o' as _];
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, and `request` is one.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) }).map(drop)
}

/// Covers the mounts below too, which a remount would not.
pub fn make_read_only(mount: &Path) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let result = mount.with_nix_path(|path| {
        // SAFETY: `path` is a C string and `attributes` has the size given; both outlive the call.
        unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                path.as_ptr(),
                libc::AT_RECURSIVE,
                &attributes,
                size_of_val(&attributes),
            )
        }
    })?;
    Ok(Errno::result(result).map(drop)?)
}

/// With `no_new_privs` set, not even root gets them back by running a program.
pub fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: version 3 takes a header of two words, and two records of three words.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) }).map(drop)
}

pub fn install_listening_filter(program: &[seccompiler::sock_filter]) -> nix::Result<OwnedFd> {
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // Once we have read a request, only a fatal signal may interrupt it (Linux 5.19).
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the library's `sock_filter` has the kernel's layout, and the kernel only copies it.
    let handle =
        Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &filter) })?;
    // SAFETY: the call returned a new handle, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(handle as RawFd) })
}

pub fn open_process(id: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and returns a new handle, which nothing else owns.
    unsafe { Errno::result(libc::syscall(libc::SYS_pidfd_open, id, 0)).map(|new| OwnedFd::from_raw_fd(new as RawFd)) }
}

/// A copy of one of another process's handles.
pub fn copy_handle(process: &OwnedFd, number: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let handle = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0) })?;
    // SAFETY: the call returned a new handle, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(handle as RawFd) })
}

/// The file that a Unix socket is bound to. The kernel gives it only for a network namespace that we own.
pub fn bound_file(unix_socket: &OwnedFd) -> nix::Result<OwnedFd> {
    const SIOCUNIXFILE: libc::Ioctl = 0x89e0;
    // SAFETY: on a Unix socket this request takes no argument, and returns a new handle, which nothing else owns.
    unsafe { Errno::result(libc::ioctl(unix_socket.as_raw_fd(), SIOCUNIXFILE)).map(|new| OwnedFd::from_raw_fd(new)) }
}

/// Connects to an address of any family, as the command wrote it.
pub fn connect(socket: &impl AsRawFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies exactly these bytes, and asks for no alignment.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _) }).map(drop)
}

/// The `N` of `/dev/pts/N`, from a terminal's master.
pub fn terminal_number(master: &impl AsRawFd) -> nix::Result<u32> {
    let mut number: libc::c_uint = 0;
    // SAFETY: this request fills one unsigned integer, and `number` is one.
    Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &mut number) }).map(|_| number)
}

/// A new segment of System V shared memory, which no key finds.
pub fn make_segment(bytes: usize, mode: i32) -> nix::Result<i32> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, mode) })
}

/// It goes when no process has it attached.
pub fn remove_segment(id: i32) {
    // SAFETY: this command does not use the pointer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
}

/// A system call that waits for the supervisor.
#[derive(Clone, Copy)]
pub struct Request {
    id: u64,
    pub pid: u32,
    pub call: c_long,
    pub args: [u64; 6],
}

pub enum Answer {
    /// The supervisor did it.
    Done,
    /// Likewise, and the call returns this.
    Value(i64),
    /// Another thread will answer.
    Later,
    /// The kernel may do it.
    Proceed,
    /// The call returns a copy of this.
    Handle {
        handle: OwnedFd,
        closes_on_exec: bool,
    },
    Fail(Errno),
}

pub fn next_request(requests: &OwnedFd) -> nix::Result<Request> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut request = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: this request fills one zeroed `seccomp_notif`, and `request` is one.
    Errno::result(unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) })?;
    Ok(Request { id: request.id, pid: request.pid, call: request.data.nr.into(), args: request.data.args })
}

/// It can only fail if the process has died, and then nobody waits.
pub fn answer(requests: &OwnedFd, request: &Request, answer: Answer) {
    let mut response = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags: 0 };
    match answer {
        Answer::Done => {}
        Answer::Value(value) => response.val = value,
        Answer::Later => return,
        Answer::Proceed => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        Answer::Handle { handle, closes_on_exec } => {
            let addition = libc::seccomp_notif_addfd {
                id: request.id,
                flags: 0,
                srcfd: handle.as_raw_fd().cast_unsigned(),
                newfd: 0,
                newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
            };
            // SAFETY: this request reads one `seccomp_notif_addfd`, and `addition` is one.
            match Errno::result(unsafe {
                libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition)
            }) {
                Ok(number) => response.val = number.into(),
                Err(errno) => response.error = -(errno as i32),
            }
        }
        Answer::Fail(errno) => response.error = -(errno as i32),
    }
    // SAFETY: this request reads one `seccomp_notif_resp`, and `response` is one.
    unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
}

/// Reads a message and its handles, of which the kernel allows 253. One that this process has no room for is lost.
pub fn read_with_handles(socket: BorrowedFd, buffer: &mut [u8]) -> nix::Result<(usize, Vec<OwnedFd>)> {
    let (mut space, mut buffers) = (nix::cmsg_space!([RawFd; 253]), [IoSliceMut::new(buffer)]);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let handles = message.cmsgs().into_iter().flatten().flat_map(|part| match part {
        ControlMessageOwned::ScmRights(handles) => handles,
        _ => Vec::new(),
    });
    // SAFETY: the kernel made these handles for the message, and nothing else owns them.
    Ok((message.bytes, handles.map(|handle| unsafe { OwnedFd::from_raw_fd(handle) }).collect()))
}

/// Whether some process has the file open for writing, or mapped so: the kernel then refuses a read lease.
/// It refuses one for other reasons too, as on another user's file, and then nothing is known.
pub fn is_open_for_writing(file: &std::fs::File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let control = |command, argument: libc::c_int| {
        // SAFETY: these commands take a number, and touch no memory.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
    };
    // A writer that comes during the lease raises a signal. SIGIO would end the broker, and SIGURG is ignored.
    match control(F_SETSIG, libc::SIGURG).and_then(|_| control(libc::F_SETLEASE, libc::F_RDLCK)) {
        Ok(_) => {
            // Closing the file would end the lease too.
            let _ = control(libc::F_SETLEASE, libc::F_UNLCK);
            false
        }
        Err(errno) => errno == Errno::EAGAIN,
    }
}
