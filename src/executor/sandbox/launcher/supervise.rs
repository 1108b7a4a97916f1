//! Watches a running command, and ends all its processes when its first one ends, when it passes a
//! limit, or when the broker closes the socket or dies.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};

use super::{During, gateway, usage};
use crate::call::{Code, Fault};
use crate::executor::sandbox::protocol::{Exit, LauncherReply, Limits};

const TICK_MILLIS: u8 = 50;

/// `answer_one` is called whenever a system call waits in `requests`. The caller must [`kill_all`] afterwards.
pub fn watch(
    control: &UnixStream,
    command: Pid,
    requests: &OwnedFd,
    answer_one: &mut dyn FnMut(),
    listeners: &[TcpListener],
    limits: &Limits,
) -> LauncherReply {
    let exits = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
        .during("signalfd")?;
    let mut next_check = Instant::now() + Duration::from_millis(TICK_MILLIS.into());
    loop {
        let _ = exits.read_signal();
        while let Some(status) = reap() {
            match status {
                WaitStatus::Exited(id, code) if id == command => return Ok(Exit::Exited(code)),
                WaitStatus::Signaled(id, signal, _) if id == command => {
                    return Ok(Exit::Killed(killed_by(signal, limits)));
                }
                _ => {}
            }
        }
        let sources = [control.as_fd(), exits.as_fd(), requests.as_fd()].into_iter();
        let mut polled: Vec<_> =
            sources.chain(listeners.iter().map(AsFd::as_fd)).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut polled, TICK_MILLIS);
        if polled.first().and_then(PollFd::any) == Some(true) {
            return Ok(Exit::Killed(Fault::new(Code::Cancelled, "the command was stopped")));
        }
        if polled.get(2).and_then(PollFd::revents).is_some_and(|events| events.contains(PollFlags::POLLIN)) {
            answer_one();
        }
        for (listener, _) in listeners.iter().rev().zip(polled.iter().rev()).filter(|(_, fd)| fd.any() == Some(true)) {
            gateway::accept(listener, control);
        }
        let began = Instant::now();
        if began >= next_check {
            if let Some(breach) = usage::breach(limits) {
                return Ok(Exit::Killed(breach));
            }
            // With many processes on the machine, watching them takes at most a twentieth of a core.
            next_check = Instant::now()
                + (began.elapsed() * 20).clamp(Duration::from_millis(TICK_MILLIS.into()), Duration::from_millis(500));
        }
    }
}

/// A process that has ended, if there is one.
fn reap() -> Option<WaitStatus> {
    waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL))
        .ok()
        .filter(|status| *status != WaitStatus::StillAlive)
}

fn killed_by(signal: Signal, limits: &Limits) -> Fault {
    match signal {
        Signal::SIGXFSZ => limits.disk_breach(),
        _ => usage::breach(limits)
            .unwrap_or_else(|| Fault::new(Code::CommandFailed, format!("the command was killed by {signal}"))),
    }
}

/// Every descendant ends up as our child, so when there is no child, there is none.
pub fn kill_all() {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {
                // As process 1 we have the namespace to ourselves, and -1 means exactly the command.
                let targets = if getpid().as_raw() == 1 {
                    vec![-1]
                } else {
                    usage::descendants().iter().flat_map(|process| [process.id, group_of(process)]).collect()
                };
                for target in targets {
                    let _ = kill(Pid::from_raw(target), Signal::SIGKILL);
                }
                std::thread::sleep(Duration::from_micros(200));
            }
            _ => {}
        }
    }
}

/// Killing the group too catches a process that forks faster than `/proc` can be read. A group that
/// a descendant is in lies in our session or in one that a descendant made.
fn group_of(process: &usage::Process) -> i32 {
    if process.group > 1 && process.group != getpid().as_raw() { -process.group } else { process.id }
}
