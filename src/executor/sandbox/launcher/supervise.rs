//! Watches a running command, and ends all its processes when its first one ends, when it passes a
//! limit, or when the broker asks for that, closes the socket or dies.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};

use super::{During, usage};
use crate::call::{Code, Fault};
use crate::executor::sandbox::protocol::{Exit, Limits};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// How long the other processes outlive the first. One that was just forked has its own name by then, and one
/// that was about to end is not reported.
const LINGER: Duration = Duration::from_millis(30);

/// Gives how the command ended, and the names of what it left running. `answer_one` is called whenever a system
/// call waits in `requests`. The caller must [`kill_all`] afterwards.
pub fn watch(
    mut control: &UnixStream,
    mut is_asked_to_end: bool,
    command: Pid,
    requests: &OwnedFd,
    answer_one: &mut dyn FnMut(),
    limits: &Limits,
) -> Result<(Exit, Vec<String>), String> {
    let exits = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
        .during("signalfd")?;
    let stopped = || Exit::Killed(Fault::new(Code::Cancelled, "the command was stopped"));
    let mut meter = usage::Meter::new();
    // Once the outcome is known: that, and how long the remaining processes have.
    let mut ending: Option<(Exit, Instant)> = None;
    loop {
        let _ = exits.read_signal();
        let (status, is_any_left) = reap(command);
        match status.filter(|_| ending.is_none()) {
            Some(WaitStatus::Exited(_, code)) => ending = Some((Exit::Exited(code), Instant::now() + LINGER)),
            Some(WaitStatus::Signaled(_, signal, _)) => {
                return Ok((Exit::Killed(killed_by(signal, limits)), Vec::new()));
            }
            _ => {}
        }
        if is_asked_to_end && ending.is_none() {
            // A stopped process handles no signal until it goes on.
            [Signal::SIGTERM, Signal::SIGCONT].into_iter().for_each(signal_each);
            ending = Some((stopped(), Instant::now() + GRACE));
        }
        if let Some((exit, _)) = ending.take_if(|(_, deadline)| !is_any_left || Instant::now() >= *deadline) {
            let has_left_some = is_any_left && matches!(exit, Exit::Exited(_));
            return Ok((exit, if has_left_some { usage::names() } else { Vec::new() }));
        }

        let until = ending.as_ref().map_or(meter.due, |(_, deadline)| meter.due.min(*deadline));
        // Rounded up, since `poll` counts whole milliseconds.
        let wait = until.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let mut polled =
            [control.as_fd(), exits.as_fd(), requests.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut polled, PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
        let [from_broker, _, from_command] = polled.map(|fd| fd.revents().unwrap_or(PollFlags::empty()));
        if !from_broker.is_empty() {
            match control.read(&mut [0; 64]) {
                Ok(1..) => is_asked_to_end = true,
                _ => return Ok((ending.map_or_else(stopped, |(exit, _)| exit), Vec::new())),
            }
        }
        if from_command.contains(PollFlags::POLLIN) {
            answer_one();
        }
        if let Some(breach) = meter.check(limits) {
            return Ok((Exit::Killed(breach), Vec::new()));
        }
    }
}

/// Collects the processes that have ended. Gives the status of `command` if it is one, and whether any is left.
fn reap(command: Pid) -> (Option<WaitStatus>, bool) {
    let mut of_command = None;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Ok(WaitStatus::StillAlive) => return (of_command, true),
            Ok(status) if status.pid() == Some(command) => of_command = Some(status),
            Ok(_) => {}
            Err(errno) => return (of_command, errno != Errno::ECHILD),
        }
    }
}

/// Once each: many servers take a second SIGTERM as the order to skip their cleanup.
fn signal_each(signal: Signal) {
    for process in usage::descendants() {
        let _ = kill(Pid::from_raw(process.id), signal);
    }
}

fn killed_by(signal: Signal, limits: &Limits) -> Fault {
    match signal {
        Signal::SIGXFSZ => limits.disk_breach(),
        _ => usage::breach(&usage::descendants(), limits)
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
