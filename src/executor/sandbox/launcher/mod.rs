//! The launcher: a fresh process that sets up one sandbox, starts one command in it,
//! and stays as its supervisor. The command is started from a thread that has confined itself, so
//! there is no path on which it runs unconfined.

mod address;
mod caller;
mod confine;
mod datagrams;
mod folders_above;
mod forks;
mod gateway;
mod handle;
mod held;
mod hosts;
mod inbox;
mod listeners;
mod metadata;
mod mounts;
mod namespaces;
mod neighbours;
mod network;
mod published;
mod renames;
mod seccomp;
mod shared_memory;
mod sockets;
mod supervise;
mod supervisor;
mod sys;
mod terminals;
mod usage;

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{AccessFlags, Pid, access, getegid, setsid};

pub(super) use inbox::Inbox;
pub use sys::is_open_for_writing;
pub(super) use sys::read_with_handles;

use super::Level;
use super::protocol::{ErrandReply, Exit, Launch, LauncherReply, Order, Remarks, Stage, send, send_with};

/// The first argument that makes this binary the nursery, whose forks are launchers.
pub const LAUNCHER_ARGUMENT: &str = "--sandbox-launcher";

/// Says which step failed.
trait During<T> {
    fn during(self, step: impl std::fmt::Display) -> Result<T, String>;
}

impl<T, E: std::fmt::Display> During<T> for Result<T, E> {
    fn during(self, step: impl std::fmt::Display) -> Result<T, String> {
        self.map_err(|error| format!("{step}: {error}"))
    }
}

/// Standard input is the socket to the broker.
pub fn launch() -> ExitCode {
    sys::close_inherited();
    if !forks::serve() {
        return ExitCode::SUCCESS;
    }
    let Ok(control) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    let mut inbox = Inbox::new(control.as_fd());
    let sent = match inbox.receive() {
        Ok((Order::Launcher { stage, commons }, shared)) => {
            send(&control, &run(&control, inbox, &stage, commons, shared))
        }
        Ok((Order::MakeNamespaces, _)) => reply_with(&control, namespaces::make_shared()),
        Ok((Order::Mount, shared)) => reply_with(&control, namespaces::mount_shared(shared)),
        Err(error) => Err(error),
    };
    if sent.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn reply_with(control: &UnixStream, made: Result<Vec<OwnedFd>, String>) -> io::Result<()> {
    match made {
        Ok(handles) => send_with(control, &ErrandReply::Ok(()), handles),
        Err(why) => send(control, &ErrandReply::Err(why)),
    }
}

/// `commons` and `shared` are the folder and the namespaces of the standing view that it joins.
fn run(
    control: &UnixStream,
    mut inbox: Inbox,
    stage: &Stage,
    commons: Option<PathBuf>,
    shared: Vec<OwnedFd>,
) -> LauncherReply {
    // With no terminal, the command can neither read nor type at the person's.
    setsid().during("a new session")?;
    let root = if stage.level == Level::Overlay {
        namespaces::enter(commons.is_some().then_some(shared))?;
        Some(mounts::Root::build(stage, commons.as_deref())?)
    } else {
        // Orphans come to us instead of escaping to init.
        prctl::set_child_subreaper(true).during("becoming a subreaper")?;
        None
    };
    // Blocked before the command exists, so that its end cannot be missed.
    SigSet::from(Signal::SIGCHLD).thread_block().during("blocking SIGCHLD")?;
    let ((order, orders), for_starter) = (mpsc::channel(), stage.clone());
    let starter = std::thread::Builder::new().spawn(move || start(&for_starter, &orders)).during("a thread")?;

    let (launch, mut listeners): (Arc<Launch>, _) = inbox.receive().during("the broker's message")?;
    launch.cgroup.iter().try_for_each(|members| fs::write(members, "0")).during("joining the cgroup")?;
    match root {
        Some(root) => root.enter(&launch)?,
        // The ports are the host's, and were free. The command binds them itself.
        None => listeners.clear(),
    }
    let _forwarder = published::Forwarder::start(listeners).during("publishing its ports")?;
    let for_gateway = control.try_clone().during("the gateway")?;
    let gateway = Arc::new(gateway::Gateway::new(launch.network.gateway.clone(), for_gateway));
    // The confined thread shares our memory, so the command must not be able to trace it.
    prctl::set_dumpable(false).during("refusing tracers")?;
    confine::limit_resources(&launch.limits)?;
    // A thread that has failed already says why when it is joined.
    let _ = order.send(launch.clone());
    let (command, requests) = match starter.join().map_err(|_| "the confining thread failed")?? {
        (Ok(command), requests) => (command, Arc::new(requests)),
        (Err(error), _) => {
            // As a shell would: the sandbox works, and the command is at fault.
            eprintln!("{}: {error}", launch.argv.first().map_or("", String::as_str));
            let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            return Ok((Exit::Exited(code), Remarks::default()));
        }
    };
    // If the broker has gone, the watch below ends the command.
    let _ = nix::unistd::write(control, &[super::protocol::STARTED]);
    confine::allow_many_handles();
    let watch = |answer_one: &mut dyn FnMut()| {
        let ended = supervise::watch(control, inbox.has_more(), command, &requests, answer_one, &launch.limits);
        supervise::kill_all();
        let refused = gateway.close();
        ended.map(|(exit, left_behind)| (exit, Remarks { left_behind, refused }))
    };
    if stage.level == Level::Overlay {
        let guard = sockets::SocketGuard::new(requests.clone(), gateway.clone(), commons.is_some());
        let overlays = renames::overlays(&launch);
        watch(&mut || answer_in_overlay(&requests, &guard, &overlays))
    } else {
        let mut supervisor = supervisor::Supervisor::new(requests.clone(), gateway.clone(), commons, stage, &launch);
        watch(&mut || supervisor.answer_one())
    }
}

fn answer_in_overlay(requests: &OwnedFd, guard: &sockets::SocketGuard, overlays: &[u64]) {
    // A request is gone if its process was killed or interrupted meanwhile.
    let Ok(request) = sys::next_request(requests) else { return };
    let answer = if renames::CALLS.contains(&request.call) {
        renames::rename(&request, overlays)
    } else {
        guard.decide(request).unwrap_or_else(sys::Answer::Fail)
    };
    sys::answer(requests, &request, answer);
}

/// Confines this thread, and starts the command from it. Gives the command, and the queue of
/// system calls that the supervisor must answer.
fn start(stage: &Stage, orders: &Receiver<Arc<Launch>>) -> Result<(io::Result<Pid>, OwnedFd), String> {
    // This much can be done while a spare launcher waits.
    seccomp::install(stage.level)?;
    let guarded = (stage.level == Level::Overlay).then(seccomp::supervise_overlay).transpose()?;
    let launch = orders.recv().during("waiting for the command")?;
    std::env::set_current_dir(&launch.cwd).during("entering cwd")?;
    let input = launch.is_service.then(|| io::stdout().as_fd().try_clone_to_owned()).transpose().during("its input")?;
    // Landlock opens its paths, which root may need its capabilities for.
    confine::restrict_files(stage, &launch)?;
    sys::drop_capabilities().during("dropping capabilities")?;

    let (program, arguments) = launch.argv.split_first().ok_or("the command has no program")?;
    let mut candidates = [program].into_iter().chain(&launch.fallback);
    let found = candidates.find_map(|name| Some((name, find(name, &launch.env)?)));
    let (program, path) = found.unwrap_or_else(|| (program, program.into()));
    let input = input.map_or_else(|| fs::File::open("/dev/null").map(OwnedFd::from), Ok).during("its input")?;
    // From here on this thread must open nothing, since the supervisor does not answer yet.
    let requests = guarded.map_or_else(|| seccomp::supervise_copy(!launch.network.names.is_empty()), Ok)?;
    SigSet::all().thread_unblock().during("unblocking signals")?;
    let mut command = Command::new(path);
    command.arg0(program).args(arguments).env_clear().envs(launch.env.iter().cloned()).stdin(input).process_group(0);
    // Naming the group makes std fork. Its other way, `posix_spawn`, runs no script that lacks `#!`. It also asks
    // for a resource limit on this thread, which would wait forever for a supervisor that does not answer yet.
    let spawned = (stage.level == Level::Overlay).then(|| command.spawn().ok()).flatten();
    let child = spawned.map_or_else(|| command.gid(getegid().as_raw()).spawn(), Ok);
    Ok((child.map(|child| Pid::from_raw(child.id().cast_signed())), requests))
}

/// To search another `PATH` than its own, std would fork, which costs more than `posix_spawn`.
fn find(program: &str, env: &[(String, String)]) -> Option<PathBuf> {
    let (_, folders) = env.iter().rfind(|(name, _)| name == "PATH" && !program.contains('/'))?;
    // Landlock may keep us from a program that we can see.
    let runs =
        |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok() && fs::File::open(path).is_ok();
    std::env::split_paths(folders).map(|folder| folder.join(program)).find(runs)
}
