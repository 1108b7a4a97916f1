//! At the copy level, answers the system calls that Landlock does not govern and a filter cannot
//! judge: changes of mode and time, calls aimed at another process, and sockets.
//!
//! A path lives in the command's memory, which can change after we read it. So the deputy opens the
//! file, checks that very file, and makes the change itself.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::libc::{self, c_long};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{getegid, geteuid};

use super::sys::{self, Answer, Request};
use super::{confine, gateway, usage};
use crate::executor::sandbox::protocol::{Launch, Stage};

const FCHMODAT2: c_long = 452;

const METADATA: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_utimensat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

/// Each takes the process that it acts on as its first argument.
const AIMED: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];

/// The kernel never performs one of these, so no socket gets a new address or peer.
const NETWORK: &[c_long] = &[libc::SYS_socket, libc::SYS_connect, libc::SYS_bind, libc::SYS_listen];

pub const CALLS: [&[c_long]; 4] = [METADATA, AIMED, &[libc::SYS_setpriority], NETWORK];

pub struct Supervisor<'a> {
    pub requests: OwnedFd,
    control: &'a UnixStream,
    writable: Vec<PathBuf>,
    gateway: &'a BTreeSet<SocketAddr>,
}

impl<'a> Supervisor<'a> {
    pub fn new(requests: OwnedFd, control: &'a UnixStream, stage: &Stage, launch: &'a Launch) -> Self {
        Self { requests, control, writable: confine::writable(stage, launch), gateway: &launch.gateway }
    }

    pub fn answer_one(&self) {
        // A request is gone if its process was killed or interrupted meanwhile.
        if let Ok(request) = sys::next_request(&self.requests) {
            sys::answer(&self.requests, &request, self.decide(&request).unwrap_or_else(Answer::Fail));
        }
    }

    fn decide(&self, request: &Request) -> Result<Answer, Errno> {
        let [first, second, third, fourth, ..] = request.args;
        let here = libc::AT_FDCWD as u64;
        match request.call {
            libc::SYS_fchmod => self.change_mode(request, first, 0, second, 0),
            libc::SYS_fchmodat => self.change_mode(request, first, second, third, 0),
            FCHMODAT2 => self.change_mode(request, first, second, third, fourth),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => self.change_mode(request, here, first, second, 0),
            libc::SYS_utimensat => self.change_times(request),
            libc::SYS_fchownat => keep_owner(third, fourth),
            call if METADATA.contains(&call) => keep_owner(second, third),
            libc::SYS_setpriority if first == 0 => aimed_at(second as i32),
            call if AIMED.contains(&call) => aimed_at(first as i32),
            libc::SYS_socket if !self.gateway.is_empty() => self.socket(first as i32, second as i32, third as i32),
            libc::SYS_connect => self.connect(request, second),
            _ => Err(Errno::EACCES),
        }
    }

    fn socket(&self, family: i32, kind: i32, protocol: i32) -> Result<Answer, Errno> {
        let is_stream = kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) == libc::SOCK_STREAM;
        if family != libc::AF_INET || !is_stream || ![0, libc::IPPROTO_TCP].contains(&protocol) {
            return Err(Errno::EACCES);
        }
        let stream = gateway::connected(self.control).map_err(errno)?;
        stream.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0).map_err(errno)?;
        Ok(Answer::Handle { handle: stream.into(), closes_on_exec: kind & libc::SOCK_CLOEXEC != 0 })
    }

    /// The socket leads to the broker whatever is asked, so the answer grants nothing.
    fn connect(&self, request: &Request, address: u64) -> Result<Answer, Errno> {
        let mut words = [[0; 2]; 4];
        memory(request)?.read_exact_at(words.as_flattened_mut(), address).map_err(|_| Errno::EFAULT)?;
        let [family, port, [a, b], [c, d]] = words;
        let is_gateway = i32::from(u16::from_ne_bytes(family)) == libc::AF_INET
            && self.gateway.contains(&([a, b, c, d], u16::from_be_bytes(port)).into());
        if is_gateway { Ok(Answer::Done) } else { Err(Errno::EACCES) }
    }

    fn change_mode(&self, request: &Request, folder: u64, path: u64, mode: u64, flags: u64) -> Result<Answer, Errno> {
        let file = self.open(request, folder, path, flags)?;
        let mode = Mode::from_bits_truncate(mode as u32 & 0o1777);
        fchmodat(AT_FDCWD, &handle_path(&file), mode, FchmodatFlags::FollowSymlink).map(|()| Answer::Done)
    }

    fn change_times(&self, request: &Request) -> Result<Answer, Errno> {
        let [folder, path, times, flags, ..] = request.args;
        let mut words = [[0; 8]; 4];
        if times != 0 {
            memory(request)?.read_exact_at(words.as_flattened_mut(), times).map_err(|_| Errno::EFAULT)?;
        }
        let [a, b, c, d] = words.map(i64::from_ne_bytes);
        let [accessed, modified] =
            if times == 0 { [TimeSpec::UTIME_NOW; 2] } else { [TimeSpec::new(a, b), TimeSpec::new(c, d)] };
        let file = self.open(request, folder, path, flags)?;
        utimensat(AT_FDCWD, &handle_path(&file), &accessed, &modified, UtimensatFlags::FollowSymlink)
            .map(|()| Answer::Done)
    }

    /// Opens what the command means, if it lies where the command may write.
    fn open(&self, request: &Request, folder: u64, path: u64, flags: u64) -> Result<File, Errno> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        if path != 0 {
            memory(request)?.read_at(&mut bytes, path).map_err(|_| Errno::EFAULT)?;
        }
        let path = Path::new(std::ffi::OsStr::from_bytes(bytes.split(|byte| *byte == 0).next().unwrap_or_default()));
        let process = PathBuf::from(format!("/proc/{}", request.pid));
        let base = if folder as i32 == libc::AT_FDCWD {
            process.join("cwd")
        } else {
            process.join(format!("fd/{}", folder as i32))
        };
        let is_handle = path.as_os_str().is_empty();
        let whole = match path.strip_prefix("/proc/self") {
            Ok(rest) => process.join(rest),
            Err(_) if is_handle => base,
            Err(_) => base.join(path),
        };
        let follows = is_handle || flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_PATH | if follows { 0 } else { libc::O_NOFOLLOW })
            .open(whole)
            .map_err(errno)?;
        let real = fs::read_link(handle_path(&file)).map_err(errno)?;
        if self.writable.iter().any(|folder| real.starts_with(folder)) { Ok(file) } else { Err(Errno::EPERM) }
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::try_from(error).unwrap_or(Errno::EIO)
}

fn memory(request: &Request) -> Result<File, Errno> {
    File::open(format!("/proc/{}/mem", request.pid)).map_err(errno)
}

pub fn handle_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Every file that a command may change is ours already, so asking for that succeeds, and does nothing.
fn keep_owner(user: u64, group: u64) -> Result<Answer, Errno> {
    let is_kept = |asked: u64, ours: u32| [u32::MAX, ours].contains(&(asked as u32));
    if is_kept(user, geteuid().as_raw()) && is_kept(group, getegid().as_raw()) {
        Ok(Answer::Done)
    } else {
        Err(Errno::EPERM)
    }
}

/// The target is a register, which cannot change, so the kernel may go on with the call.
fn aimed_at(target: i32) -> Result<Answer, Errno> {
    match target {
        // The caller itself, or its own group, which the supervisor is not in.
        0 => Ok(Answer::Proceed),
        -1 => Err(Errno::EPERM),
        1.. if usage::is_descendant(target) => Ok(Answer::Proceed),
        ..0 if usage::descendants().iter().any(|process| process.group == target.saturating_neg()) => {
            Ok(Answer::Proceed)
        }
        _ => Err(Errno::ESRCH),
    }
}
