//! At the copy level, answers the system calls that Landlock does not govern and a filter cannot judge, and
//! those that need a namespace to be the command's own. This file hands each to the module that knows it.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, c_long};

use super::caller::reopen;
use super::folders_above::FoldersAbove;
use super::gateway::Gateway;
use super::held::Sockets;
use super::neighbours::Neighbours;
use super::network::Network;
use super::shared_memory::{self, name_in};
use super::sys::{self, Answer, Request};
use super::terminals::Terminals;
use super::{confine, hosts, metadata, usage};
use crate::executor::sandbox::protocol::{Launch, Stage};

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

const OTHERS: &[c_long] = &[
    libc::SYS_setpriority,
    libc::SYS_socket,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
];

/// Those that come here whatever their arguments are. The filter has rules for more.
pub const CALLS: [&[c_long]; 3] = [metadata::CALLS, AIMED, OTHERS];

pub struct Supervisor<'a> {
    requests: Arc<OwnedFd>,
    writable: Vec<PathBuf>,
    network: Network<'a>,
    names: &'a [(String, IpAddr)],
    shared_files: shared_memory::Files,
    segments: shared_memory::Segments,
    terminals: Terminals,
    folders_above: FoldersAbove<'a>,
}

impl<'a> Supervisor<'a> {
    /// `commons` is the private folder of the command's standing view.
    pub fn new(
        requests: Arc<OwnedFd>,
        gateway: Arc<Gateway>,
        commons: Option<PathBuf>,
        stage: &'a Stage,
        launch: &'a Launch,
    ) -> Self {
        let writable = confine::writable(stage, launch);
        let sockets = Sockets::new(commons.map(Neighbours::new));
        Self {
            network: Network::new(requests.clone(), gateway, sockets, &launch.network.closed_ports, writable.clone()),
            names: &launch.network.names,
            requests,
            writable,
            shared_files: Default::default(),
            segments: Default::default(),
            terminals: Default::default(),
            folders_above: FoldersAbove::new(stage, launch),
        }
    }

    pub fn answer_one(&mut self) {
        // A request is gone if its process was killed or interrupted meanwhile.
        if let Ok(request) = sys::next_request(&self.requests) {
            let answer = self.decide(&request).unwrap_or_else(Answer::Fail);
            sys::answer(&self.requests, &request, answer);
        }
    }

    fn decide(&mut self, request: &Request) -> Result<Answer, Errno> {
        let [first, second, third, fourth, fifth, _] = request.args;
        match request.call {
            call if metadata::CALLS.contains(&call) => metadata::change(request, &self.writable),
            call if AIMED.contains(&call) => aimed_at(first as i32),
            libc::SYS_setpriority if first == 0 => aimed_at(second as i32),

            libc::SYS_socket => self.network.socket(first as i32, second as i32, third as i32),
            libc::SYS_bind => self.network.bind(request),
            libc::SYS_listen => self.network.listen(request),
            libc::SYS_connect => self.network.connect(request),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => self.network.send(request),

            libc::SYS_shmget => self.segments.get(first as i32, second, third as i32),
            libc::SYS_shmat => self.segments.attach(first as i32),
            libc::SYS_shmctl => self.segments.control(first as i32, second as i32),

            libc::SYS_faccessat => self.folders_above.access(request, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_access => self.folders_above.access(request, first),

            libc::SYS_openat => self.open(request, second, third),
            libc::SYS_linkat => self.link(request, first, second, fourth, fifth),
            libc::SYS_unlinkat => self.unlink(request, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => self.open(request, first, second),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => self.link(request, super::caller::CWD, first, second, 0),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => self.unlink(request, first),
            _ => Err(Errno::EACCES),
        }
    }

    /// Here and below, the kernel may go on with any other path, and one that we cannot read: Landlock judges it.
    fn open(&mut self, request: &Request, path: u64, flags: u64) -> Result<Answer, Errno> {
        let path = request.read_path(path).unwrap_or_default();
        let flags = OFlag::from_bits_truncate(flags as i32);
        let file = match name_in(&path) {
            Some(name) => self.shared_files.open(name, flags)?,
            None if self.terminals.has(&path) => self.terminals.open(&path, flags)?,
            None if path == Path::new(hosts::PATH) && !self.names.is_empty() && !flags.contains(OFlag::O_RDWR) => {
                reopen(&hosts::in_memory(self.names)?, flags)?
            }
            None => return Ok(Answer::Proceed),
        };
        Ok(Answer::Handle { handle: file.into(), closes_on_exec: flags.contains(OFlag::O_CLOEXEC) })
    }

    fn link(&mut self, request: &Request, folder: u64, from: u64, to: u64, flags: u64) -> Result<Answer, Errno> {
        let [old, new] = [from, to].map(|path| request.read_path(path).unwrap_or_default());
        if let Some((old, new)) = name_in(&old).zip(name_in(&new)) {
            return self.shared_files.link(old, new).map(|()| Answer::Done);
        }
        metadata::announce_link(request, folder, from, flags, &self.writable);
        Ok(Answer::Proceed)
    }

    fn unlink(&mut self, request: &Request, path: u64) -> Result<Answer, Errno> {
        match name_in(&request.read_path(path).unwrap_or_default()) {
            Some(name) => self.shared_files.unlink(name).map(|()| Answer::Done),
            None => Ok(Answer::Proceed),
        }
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
