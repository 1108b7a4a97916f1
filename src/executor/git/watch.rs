//! Waits for a run of git that depends on someone else, such as a remote or a signing program.

use std::io;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::call::{Cancel, Code, Fault, Result};

/// How long git gets to remove its lock files.
const GRACE: Duration = Duration::from_secs(2);

/// `git` leads a process group, which is ended if `name` takes too long or the call is cancelled.
pub fn supervise(git: &mut Child, name: &str, limit: Duration, cancel: &Cancel) -> Result<ExitStatus> {
    let started = Instant::now();
    let fault = match wait(git, || cancel.poll() || started.elapsed() > limit) {
        Ok(Some(status)) => return Ok(status),
        Ok(None) if started.elapsed() > limit => {
            Fault::new(Code::TimedOut, format!("{name} took more than {} seconds", limit.as_secs()))
        }
        Ok(None) => Fault::new(Code::Cancelled, "the call was cancelled"),
        Err(error) => Fault::new(Code::Io, format!("cannot wait for git: {error}")),
    };
    let (group, stopped) = (Pid::from_raw(git.id().cast_signed()), Instant::now());
    let _ = killpg(group, Signal::SIGTERM);
    if !matches!(wait(git, || stopped.elapsed() > GRACE), Ok(Some(_))) {
        let _ = killpg(group, Signal::SIGKILL);
        let _ = git.wait();
    }
    Err(fault)
}

fn wait(child: &mut Child, gives_up: impl Fn() -> bool) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || gives_up() {
            return Ok(status);
        }
        std::thread::sleep((started.elapsed() / 32).clamp(Duration::from_micros(500), Duration::from_millis(20)));
    }
}
