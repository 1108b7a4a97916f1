//! The broker's handle on one launcher process.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, poll};

use super::launcher::read_with_handles;
use super::nursery::Nursery;
use super::protocol::{self, Exit, Launch, LauncherReply, Order, Remarks, STARTED, Stage, send_with};
use super::{Captured, Interrupt, Monitor, Program, ports};
use crate::call::{Code, Context, Fault, Result};
use crate::executor::workspace::{Scratch, changed_at};

/// How often a program's interrupt, time and disk are looked at. What cannot wait for a job's tick wakes its monitor.
const TICK_MILLIS: u16 = 20;
const JOB_TICK_MILLIS: u16 = 1000;

pub struct Launcher {
    /// Standard output and error, until they are watched.
    pipes: [Option<OwnedFd>; 2],
    /// When this closes, for any reason, the launcher kills the command.
    control: UnixStream,
    scratch: Scratch,
    /// The workspace, as the command sees it.
    tree: PathBuf,
    disk_breach: Option<Fault>,
    /// Empty until it has been watched to its end.
    pub remarks: Remarks,
}

impl Launcher {
    /// `output` takes the place of a pipe.
    pub fn start(nursery: &Nursery, sandbox: &Path, stage: &Stage, output: Option<OwnedFd>) -> Result<Self> {
        let order = Order::Launcher { stage: Box::new(stage.clone()), commons: None };
        Self::ordered(nursery, sandbox, &order, &[], output)
    }

    pub fn ordered(
        nursery: &Nursery,
        sandbox: &Path,
        order: &Order,
        namespaces: &[OwnedFd],
        output: Option<OwnedFd>,
    ) -> Result<Self> {
        let scratch = Scratch::new(sandbox)?;
        let start = || {
            ["upper", "work"].iter().try_for_each(|name| fs::create_dir(scratch.path().join(name)))?;
            let ((control, theirs), (out, their_out), (err, their_err)) =
                (UnixStream::pair()?, io::pipe()?, io::pipe()?);
            nursery.fork(scratch.path(), [theirs.into(), output.unwrap_or(their_out.into()), their_err.into()])?;
            // A launcher that failed at once has its reason in the report.
            let _ = send_with(&control, order, namespaces);
            io::Result::Ok(([out, err].map(|pipe| Some(pipe.into())), control))
        };
        let (pipes, control) = start().or_fault(Code::SandboxFailed, "cannot start the sandbox's launcher")?;
        Ok(Self { pipes, control, scratch, tree: PathBuf::new(), disk_breach: None, remarks: Remarks::default() })
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// One that waits for its command has said nothing.
    pub fn is_alive(&self) -> bool {
        !is_readable(&self.control)
    }

    pub fn launch(&mut self, launch: &Launch) -> Result<()> {
        self.tree.clone_from(&launch.tree);
        self.disk_breach = Some(launch.limits.disk_breach());
        match send_with(&self.control, launch, ports::claim(&launch.network.ports)?) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).or_fault(Code::SandboxFailed, "cannot launch the command")
            }
            _ => Ok(()),
        }
    }

    /// Collects the output until the launcher reports that no process is left.
    pub fn watch(
        &mut self,
        program: &Program,
        interrupt: Interrupt,
        disk: &DiskUse,
    ) -> Result<(Exit, Captured, Captured)> {
        let monitor = program.monitor.as_deref();
        let alarm = monitor.map(|monitor| monitor.attach(&self.tree)).transpose();
        let alarm = alarm.or_fault(Code::SandboxFailed, "cannot watch the command")?;
        let tick = if monitor.is_some_and(|monitor| monitor.is_background) { JOB_TICK_MILLIS } else { TICK_MILLIS };
        let mut streams = std::array::from_fn::<_, 2, _>(|number| Stream {
            pipe: self.pipes.get_mut(number).and_then(Option::take).map(File::from),
            number,
            captured: Captured::new(program.output_bytes),
        });
        let mut has_started = false;
        let started = Instant::now();
        let mut checked = Instant::now();
        let (mut report, mut stopped, mut buffer) = (Vec::new(), None, vec![0; 64 << 10]);
        while !report.ends_with(b"\n") {
            let open = streams.iter().filter_map(|stream| Some(stream.pipe.as_ref()?.as_fd()));
            let sources = [self.control.as_fd()].into_iter().chain(alarm.as_ref().map(AsFd::as_fd)).chain(open);
            let mut polled: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            // An interrupted wait is only a short tick.
            let _ = poll(&mut polled, tick);
            let mut ready = polled.iter().map(|fd| fd.any() == Some(true)).collect::<Vec<_>>().into_iter();
            let has_message = ready.next() == Some(true);
            if has_message && !has_started && report.is_empty() {
                let mut first = *b"\n";
                let _ = (&self.control).read(&mut first);
                has_started = first == [STARTED];
                if has_started {
                    monitor.into_iter().for_each(Monitor::note_start);
                } else {
                    report.extend(first);
                }
            } else if has_message {
                match read_with_handles(self.control.as_fd(), &mut buffer) {
                    Ok((length, handles)) if !handles.is_empty() => {
                        let connection = protocol::connection(buffer.get(..length).unwrap_or_default(), handles);
                        if let Some((gateway, (stream, dialled))) = program.gateway.as_ref().zip(connection) {
                            (gateway.take)(stream, dialled);
                        }
                    }
                    // A connection for which the broker had no handle left.
                    Ok((1.., _)) if report.is_empty() && !buffer.starts_with(b"{") => {}
                    Ok((length @ 1.., _)) => report.extend(buffer.iter().take(length)),
                    _ => report.push(b'\n'),
                }
            }
            let woken = monitor.zip(alarm.as_ref()).filter(|_| ready.next() == Some(true));
            if let Some((monitor, alarm)) = woken {
                monitor.take_alarm(alarm);
            }
            for (stream, _) in
                streams.iter_mut().filter(|stream| stream.pipe.is_some()).zip(ready).filter(|(_, is_ready)| *is_ready)
            {
                stream.drain(&mut buffer, monitor);
            }
            let is_due = woken.is_some() || checked.elapsed() >= Duration::from_millis(tick.into());
            if is_due && !matches!(stopped, Some(Exit::Killed(_))) {
                checked = Instant::now();
                if let Some(fault) = self.reason_to_kill(program, interrupt, started, disk) {
                    let _ = self.control.shutdown(Shutdown::Write);
                    stopped = Some(Exit::Killed(fault));
                } else if has_started && stopped.is_none() && report.is_empty() {
                    stopped = reason_to_stop(program, started).inspect(|_| drop((&self.control).write(&[0])));
                }
            }
        }
        // All who could write have ended, so what the pipes hold now is all there is.
        for stream in &mut streams {
            while stream.pipe.as_ref().is_some_and(is_readable) {
                stream.drain(&mut buffer, monitor);
            }
        }
        monitor.into_iter().for_each(Monitor::detach);
        let report: LauncherReply = serde_json::from_slice(&report).unwrap_or_else(|_| Err("its launcher died".into()));
        let (exit, remarks) = report.or_fault(Code::SandboxFailed, "the sandbox failed")?;
        self.remarks = remarks;
        let exit = match (stopped, exit) {
            (Some(stopped @ Exit::Stopped(_)), Exit::Killed(Fault { code: Code::Cancelled, .. })) => stopped,
            (Some(killed @ Exit::Killed(_)), _) => killed,
            // One that was given time to end may have ended by itself first, or passed a limit.
            (_, exit) => exit,
        };
        let [stdout, stderr] = streams.map(|stream| stream.captured);
        Ok((exit, stdout, stderr))
    }

    fn reason_to_kill(
        &self,
        program: &Program,
        interrupt: Interrupt,
        started: Instant,
        disk: &DiskUse,
    ) -> Option<Fault> {
        let timed_out = || {
            let message = format!(
                "the command was killed after {} seconds; a larger `timeout_s` gives it longer",
                program.timeout.as_secs()
            );
            let is_job = program.monitor.as_ref().is_some_and(|monitor| monitor.is_background);
            (!is_job && started.elapsed() >= program.timeout).then(|| Fault::new(Code::TimedOut, message))
        };
        interrupt().or_else(timed_out).or_else(|| self.disk_breach.clone().filter(|_| disk.is_over()))
    }
}

fn is_readable(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1)
}

/// Why an agent's command is given time to end.
fn reason_to_stop(program: &Program, started: Instant) -> Option<Exit> {
    let monitor = program.monitor.as_ref()?;
    if monitor.is_asked_to_stop() {
        return Some(Exit::Stopped(None));
    }
    let message = format!("the job was stopped at the end of its lifetime of {} seconds", program.timeout.as_secs());
    (monitor.is_background && started.elapsed() >= program.timeout)
        .then(|| Exit::Stopped(Some(Fault::new(Code::TimedOut, message))))
}

/// Standard output or error.
struct Stream {
    /// Until it has ended.
    pipe: Option<File>,
    number: usize,
    captured: Captured,
}

impl Stream {
    fn drain(&mut self, buffer: &mut [u8], monitor: Option<&Monitor>) {
        let Some(Ok(length @ 1..)) = self.pipe.as_mut().map(|pipe| pipe.read(buffer)) else {
            self.pipe = None;
            return;
        };
        let bytes = buffer.get(..length).unwrap_or_default();
        self.captured.push(bytes);
        monitor.into_iter().for_each(|monitor| monitor.push(self.number, bytes));
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Its end closes when it has ended, and it outlives all of the command's processes.
        let _ = self.control.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut self.control, &mut io::sink()));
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
        let mut written = 0u64;
        let mut ahead = self.folders.to_vec();
        while let Some(folder) = ahead.pop() {
            // What a command has closed to us, it may be hiding.
            let _ = crate::executor::workspace::open_up(&folder);
            for (entry, metadata) in fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
            {
                if metadata.is_dir() {
                    ahead.push(entry);
                }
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
