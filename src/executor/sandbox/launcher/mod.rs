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
mod listeners;
mod metadata;
mod mounts;
mod network;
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
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{AccessFlags, Pid, access, getegid, geteuid, setsid};
use serde::de::DeserializeOwned;

pub use sys::is_open_for_writing;
pub(super) use sys::read_with_handles;

use super::Level;
use super::protocol::{Exit, Launch, LauncherReply, Stage, send};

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
    let report = run(&control);
    if send(&control, &report).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(control: &UnixStream) -> LauncherReply {
    // With no terminal, the command can neither read nor type at the person's.
    setsid().during("a new session")?;
    let mut messages = BufReader::new(control);
    let stage: Stage = receive(&mut messages)?;
    let root = if stage.level == Level::Overlay {
        enter_namespaces()?;
        Some(mounts::Root::build(&stage)?)
    } else {
        // Orphans come to us instead of escaping to init.
        prctl::set_child_subreaper(true).during("becoming a subreaper")?;
        None
    };
    // Blocked before the command exists, so that its end cannot be missed.
    SigSet::from(Signal::SIGCHLD).thread_block().during("blocking SIGCHLD")?;
    let ((order, orders), for_starter) = (mpsc::channel(), stage.clone());
    let starter = std::thread::Builder::new().spawn(move || start(&for_starter, &orders)).during("a thread")?;

    let launch: Arc<Launch> = receive(&mut messages)?;
    launch.cgroup.iter().try_for_each(|members| fs::write(members, "0")).during("joining the cgroup")?;
    let listeners =
        root.map(|root| root.enter(&launch).and_then(|()| gateway::listen(&launch))).transpose()?.unwrap_or_default();
    // The confined thread shares our memory, so the command must not be able to trace it.
    prctl::set_dumpable(false).during("refusing tracers")?;
    confine::limit_resources(&launch.limits)?;
    // A thread that has failed already says why when it is joined.
    let _ = order.send(launch.clone());
    match starter.join().map_err(|_| "the confining thread failed")?? {
        (Ok(command), requests) => {
            confine::allow_many_handles();
            let requests = Arc::new(requests);
            let watch = |answer_one: &mut dyn FnMut()| {
                let exit = supervise::watch(control, command, &requests, answer_one, &listeners, &launch.limits);
                supervise::kill_all();
                exit
            };
            if stage.level == Level::Overlay {
                let guard = sockets::SocketGuard::new(requests.clone());
                watch(&mut || answer_in_overlay(&requests, &guard, &launch))
            } else {
                let mut supervisor = supervisor::Supervisor::new(requests.clone(), control, &stage, &launch);
                watch(&mut || supervisor.answer_one())
            }
        }
        (Err(error), _) => {
            // As a shell would: the sandbox works, and the command is at fault.
            eprintln!("{}: {error}", launch.argv.first().map_or("", String::as_str));
            Ok(Exit::Exited(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
        }
    }
}

fn answer_in_overlay(requests: &OwnedFd, guard: &sockets::SocketGuard, launch: &Launch) {
    // A request is gone if its process was killed or interrupted meanwhile.
    let Ok(request) = sys::next_request(requests) else { return };
    let answer = if renames::CALLS.contains(&request.call) {
        // A service has no overlay.
        if launch.is_service { sys::Answer::Proceed } else { renames::rename(&request, &launch.tree) }
    } else {
        guard.decide(request).unwrap_or_else(sys::Answer::Fail)
    };
    sys::answer(requests, &request, answer);
}

fn receive<T: DeserializeOwned>(messages: &mut impl BufRead) -> Result<T, String> {
    let mut line = String::new();
    messages.read_line(&mut line).during("the broker's message")?;
    serde_json::from_str(&line).during("the broker's message")
}

/// Returns in process 1 of the new namespaces. When that ends, the kernel kills all the others.
fn enter_namespaces() -> Result<(), String> {
    let user = geteuid();
    let group = getegid();
    let all = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC;
    unshare(all).during("user namespaces")?;
    // The kernel takes a group map only after setgroups is given up.
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        fs::write(Path::new("/proc/self").join(file), text).during("user namespaces give no rights")?;
    }
    if let Some(child) = sys::fork_alone().during("a new process tree")? {
        while waitpid(child, None) == Err(Errno::EINTR) {}
        std::process::exit(0);
    }
    prctl::set_pdeathsig(Signal::SIGKILL).during("a new process tree")?;
    sys::bring_up_loopback().during("a private loopback")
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
    let requests = guarded.map_or_else(seccomp::supervise_copy, Ok)?;
    SigSet::all().thread_unblock().during("unblocking signals")?;

    let (program, arguments) = launch.argv.split_first().ok_or("the command has no program")?;
    let mut candidates = [program].into_iter().chain(&launch.fallback);
    let found = candidates.find_map(|name| Some((name, find(name, &launch.env)?)));
    let (program, path) = found.unwrap_or_else(|| (program, program.into()));
    let mut command = Command::new(path);
    command
        .arg0(program)
        .args(arguments)
        .env_clear()
        .envs(launch.env.iter().cloned())
        .stdin(input.map_or_else(Stdio::null, Stdio::from))
        .process_group(0);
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
