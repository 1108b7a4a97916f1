//! The broker's handle on one launcher process.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, poll};

use super::launcher::read_with_handle;
use super::protocol::{Ending, Launch, Report, Stage, send};
use super::{Captured, Job, LAUNCHER_ARGUMENT, Scratch};
use crate::call::{Code, Context, Fault, Result};
use crate::executor::workspace::changed_at;

const TICK_MILLIS: u8 = 20;

pub struct Launcher {
    child: Child,
    /// When this closes, for any reason, the launcher kills the command.
    control: UnixStream,
    scratch: Scratch,
    disk_breach: Option<Fault>,
}

impl Launcher {
    pub fn start(sandbox: &Path, stage: &Stage) -> Result<Self> {
        Self::start_writing_to(Stdio::piped(), sandbox, stage)
    }

    pub fn start_writing_to(output: Stdio, sandbox: &Path, stage: &Stage) -> Result<Self> {
        let scratch = Scratch::new(sandbox)?;
        let start = || {
            ["upper", "work"].iter().try_for_each(|name| fs::create_dir(scratch.path().join(name)))?;
            let (control, theirs) = UnixStream::pair()?;
            // The running binary, even if its file has been replaced since.
            let mut command = Command::new("/proc/self/exe");
            command.arg(LAUNCHER_ARGUMENT).env_clear().current_dir(scratch.path());
            let child = command.stdin(OwnedFd::from(theirs)).stdout(output).stderr(Stdio::piped()).spawn()?;
            // A launcher that failed at once has its reason in the report.
            let _ = send(&control, stage);
            io::Result::Ok((child, control))
        };
        let (child, control) = start().or_fault(Code::SandboxFailed, "cannot start the sandbox's launcher")?;
        Ok(Self { child, control, scratch, disk_breach: None })
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn launch(&mut self, launch: &Launch) -> Result<()> {
        self.disk_breach = Some(launch.limits.disk_breach());
        match send(&self.control, launch) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).or_fault(Code::SandboxFailed, "cannot launch the command")
            }
            _ => Ok(()),
        }
    }

    /// Collects the output until the launcher reports that no process is left.
    pub fn watch(&mut self, job: &Job, disk: &DiskUse) -> Result<(Ending, Captured, Captured)> {
        let pipes = [self.child.stdout.take().map(OwnedFd::from), self.child.stderr.take().map(OwnedFd::from)];
        let mut streams = pipes.map(|pipe| (pipe.map(File::from), Captured::new(job.output_bytes)));
        let (started, mut checked) = (Instant::now(), Instant::now());
        let (mut report, mut stopped, mut buffer) = (Vec::new(), None, vec![0; 64 << 10]);
        while !report.ends_with(b"\n") {
            let open = streams.iter().filter_map(|(pipe, _)| Some(pipe.as_ref()?.as_fd()));
            let mut polled: Vec<_> =
                [self.control.as_fd()].into_iter().chain(open).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            // An interrupted wait is only a short tick.
            let _ = poll(&mut polled, TICK_MILLIS);
            let mut ready = polled.iter().map(|fd| fd.any() == Some(true)).collect::<Vec<_>>().into_iter();
            if ready.next() == Some(true) {
                match read_with_handle(&self.control, &mut buffer) {
                    Ok((_, Some(stream))) => {
                        job.gateway.iter().zip([stream]).for_each(|(gateway, stream)| (gateway.take)(stream.into()))
                    }
                    Ok((length @ 1.., None)) => report.extend(buffer.iter().take(length)),
                    _ => report.push(b'\n'),
                }
            }
            for (stream, _) in
                streams.iter_mut().filter(|(pipe, _)| pipe.is_some()).zip(ready).filter(|(_, is_ready)| *is_ready)
            {
                drain(stream, &mut buffer);
            }
            if stopped.is_none() && checked.elapsed() >= Duration::from_millis(TICK_MILLIS.into()) {
                checked = Instant::now();
                stopped =
                    self.reason_to_stop(job, started, disk).inspect(|_| drop(self.control.shutdown(Shutdown::Write)));
            }
        }
        // All who could write have ended, so what the pipes hold now is all there is.
        let has_more = |pipe: &File| poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1);
        for stream in &mut streams {
            while stream.0.as_ref().is_some_and(has_more) {
                drain(stream, &mut buffer);
            }
        }
        let report: Report = serde_json::from_slice(&report).unwrap_or_else(|_| Err("its launcher died".into()));
        let ending = report.or_fault(Code::SandboxFailed, "the sandbox failed")?;
        let [(_, stdout), (_, stderr)] = streams;
        Ok((stopped.map_or(ending, Ending::Killed), stdout, stderr))
    }

    fn reason_to_stop(&self, job: &Job, started: Instant, disk: &DiskUse) -> Option<Fault> {
        let timed_out = || {
            let message = format!(
                "the command was killed after {} seconds; a larger `timeout_s` gives it longer",
                job.timeout.as_secs()
            );
            (started.elapsed() >= job.timeout).then(|| Fault::new(Code::TimedOut, message))
        };
        (job.interrupt)().or_else(timed_out).or_else(|| self.disk_breach.clone().filter(|_| disk.is_over()))
    }
}

fn drain((pipe, captured): &mut (Option<File>, Captured), buffer: &mut [u8]) {
    match pipe.as_mut().map(|pipe| pipe.read(buffer)) {
        Some(Ok(length @ 1..)) => captured.push(buffer.get(..length).unwrap_or_default()),
        _ => *pipe = None,
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// Watches how much a command writes. Free space is cheap to ask for, so the files are added up only
/// when it has shrunk enough that the limit could have been passed.
pub struct DiskUse<'a> {
    folders: &'a [PathBuf],
    since: SystemTime,
    limit: u64,
    /// The free space at which to add up again.
    threshold: Cell<u64>,
}

impl<'a> DiskUse<'a> {
    pub fn new(folders: &'a [PathBuf], since: SystemTime, limit: u64) -> Self {
        let disk = Self { folders, since, limit, threshold: Cell::new(0) };
        // On a disk with less room than the limit, the command is stopped short of filling it.
        let free = disk.free();
        let limit = limit.min(free - free / 10);
        Self { limit, threshold: Cell::new(free - limit), ..disk }
    }

    fn free(&self) -> u64 {
        let space = self.folders.first().and_then(|folder| nix::sys::statvfs::statvfs(folder).ok());
        space.map_or(u64::MAX, |space| space.blocks_available().saturating_mul(space.fragment_size()))
    }

    fn is_over(&self) -> bool {
        let free = self.free();
        self.threshold.set(self.threshold.get().max(free.saturating_sub(self.limit)));
        if free > self.threshold.get() {
            return false;
        }
        let (mut written, mut ahead) = (0u64, self.folders.to_vec());
        while let Some(folder) = ahead.pop() {
            // What a command has closed to us, it may be hiding.
            let _ = crate::executor::workspace::open_up(&folder);
            for (entry, metadata) in fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
            {
                ahead.extend(metadata.is_dir().then_some(entry));
                written += if changed_at(&metadata) >= self.since {
                    metadata.blocks() * 512 / metadata.nlink().max(1)
                } else {
                    0
                };
            }
        }
        self.threshold.set(free.saturating_sub(self.limit.saturating_sub(written)));
        written > self.limit
    }
}
