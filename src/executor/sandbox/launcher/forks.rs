//! The nursery's side: it forks one launcher for each order, until the broker closes its socket.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use super::sys;

/// Says whether this process is now a launcher, with its streams and its folder. If a launcher cannot be
/// made, its streams close, which is how the broker learns of it.
pub fn serve() -> bool {
    // A Ctrl-C is for the broker, which may have commands to finish.
    let _ = setsid();
    let mut buffer = [0; nix::libc::PATH_MAX as usize];
    while let Ok((length @ 1.., streams)) = sys::read_with_handles(io::stdin().as_fd(), &mut buffer) {
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
        if let [input, output, error] = streams.as_slice()
            && sys::fork_alone() == Ok(None)
        {
            let folder = OsStr::from_bytes(buffer.get(..length).unwrap_or_default());
            return dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(error)).is_ok()
                && std::env::set_current_dir(folder).is_ok();
        }
    }
    false
}
