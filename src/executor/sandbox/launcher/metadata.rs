//! At the copy level, changes of a file's mode, times and owner, which Landlock does not govern.
//!
//! A path lives in the command's memory, which can change after we read it. So the supervisor opens the
//! file, checks that very file, and makes the change itself.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::libc::{self, c_long};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{getegid, geteuid};

use super::caller::{errno, handle_path, lies_in};
use super::sys::{Answer, Request};

const FCHMODAT2: c_long = 452;

pub const CALLS: &[c_long] = &[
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

/// Answers one of [`CALLS`].
pub fn change(request: &Request, writable: &[PathBuf]) -> Result<Answer, Errno> {
    let [first, second, third, fourth, ..] = request.args;
    let open = |folder, path, flags| open_writable(request, folder, path, flags, writable);
    match request.call {
        libc::SYS_fchmod => change_mode(&open(first, 0, 0)?, second),
        libc::SYS_fchmodat => change_mode(&open(first, second, 0)?, third),
        FCHMODAT2 => change_mode(&open(first, second, fourth)?, third),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => change_mode(&open(super::caller::CWD, first, 0)?, second),
        libc::SYS_utimensat => change_times(&open(first, second, fourth)?, request, third),
        libc::SYS_fchownat => keep_owner(third, fourth),
        _ => keep_owner(second, third),
    }
    .map(|()| Answer::Done)
}

/// For a file that is about to get a second name, by which it could be written unseen. inotify tells the watcher
/// of its folder nothing of the link, but does tell of a change of mode, even to the same one.
pub fn announce_link(request: &Request, folder: u64, path: u64, flags: u64, writable: &[PathBuf]) {
    let flags = if flags as i32 & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW as u64 } else { 0 };
    if let Ok(file) = open_writable(request, folder, path, flags, writable)
        && let Ok(metadata) = file.metadata()
        && metadata.is_file()
    {
        let _ = fs::set_permissions(handle_path(&file), metadata.permissions());
    }
}

fn change_mode(file: &File, mode: u64) -> Result<(), Errno> {
    let mode = Mode::from_bits_truncate(mode as u32 & 0o1777);
    fchmodat(AT_FDCWD, &handle_path(file), mode, FchmodatFlags::FollowSymlink)
}

fn change_times(file: &File, request: &Request, times: u64) -> Result<(), Errno> {
    let [accessed, modified] = if times == 0 {
        [TimeSpec::UTIME_NOW; 2]
    } else {
        let [a, b, c, d] = request.read_words(times)?.map(u64::cast_signed);
        [TimeSpec::new(a, b), TimeSpec::new(c, d)]
    };
    utimensat(AT_FDCWD, &handle_path(file), &accessed, &modified, UtimensatFlags::FollowSymlink)
}

/// Every file that a command may change is ours already, so asking for that succeeds, and does nothing.
fn keep_owner(user: u64, group: u64) -> Result<(), Errno> {
    let is_kept = |asked: u64, ours: u32| [u32::MAX, ours].contains(&(asked as u32));
    if is_kept(user, geteuid().as_raw()) && is_kept(group, getegid().as_raw()) { Ok(()) } else { Err(Errno::EPERM) }
}

/// Opens what the command means, if it lies where the command may write.
fn open_writable(request: &Request, folder: u64, path: u64, flags: u64, writable: &[PathBuf]) -> Result<File, Errno> {
    let path = request.read_path(path)?;
    let is_handle = path.as_os_str().is_empty();
    let whole = match path.strip_prefix("/proc/self") {
        Ok(rest) => request.in_proc(rest),
        Err(_) if is_handle => request.handle(folder),
        Err(_) => request.handle(folder).join(&path),
    };
    let follows = is_handle || flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_PATH | if follows { 0 } else { libc::O_NOFOLLOW })
        .open(whole)
        .map_err(errno)?;
    if lies_in(&file, writable) { Ok(file) } else { Err(Errno::EPERM) }
}
