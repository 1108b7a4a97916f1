//! A program to run in the sandbox, and what came of it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::protocol::NetworkSpec;
use super::{Captured, Exit, Monitor};
use crate::call::{Fault, Level, SessionId};
use crate::executor::workspace::Layer;
use crate::policy::{Limit, Policy};

pub struct Program {
    pub argv: Vec<String>,
    /// Takes the place of the program if that is not installed.
    pub fallback: Option<String>,
    /// For an agent's command: the session whose home and temporary files it gets. Any other program is the
    /// broker's own, and gets fresh ones, so that nothing which the agent left there can steer it.
    pub session: Option<SessionId>,
    /// Relative to the workspace.
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
    /// Folders of the broker's that it alone may write.
    pub writable: Vec<PathBuf>,
    pub timeout: Duration,
    /// How much of each stream to keep.
    pub output_bytes: usize,
    /// For an agent's command, which can be followed while it runs.
    pub monitor: Option<Arc<Monitor>>,
    /// Without one it has no network.
    pub gateway: Option<Gateway>,
    /// Those of its TCP ports that the person's loopback leads to. It does not start if one is taken there.
    pub ports: BTreeSet<u16>,
    /// The ports that it cannot bind at the copy level, where they are the host's: a credential may be sent there.
    pub closed_ports: BTreeSet<u16>,
}

impl Program {
    /// With the policy's time and output limits.
    pub fn new(policy: &Policy, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            fallback: None,
            session: None,
            cwd: PathBuf::new(),
            env: Vec::new(),
            writable: Vec::new(),
            timeout: policy.seconds(Limit::CommandSeconds),
            output_bytes: (policy.limit(Limit::OutputKib) << 10) as usize,
            monitor: None,
            gateway: None,
            ports: BTreeSet::new(),
            closed_ports: BTreeSet::new(),
        }
    }

    pub(super) fn network(&self) -> NetworkSpec {
        NetworkSpec {
            gateway: self.gateway.as_ref().map_or_default(|gateway| gateway.addresses.clone()),
            names: self.gateway.as_ref().map_or_default(|gateway| gateway.names.clone()),
            ports: self.ports.clone(),
            closed_ports: self.closed_ports.clone(),
        }
    }
}

/// Asked again and again while a program runs. An answer kills it, and says why.
pub type Interrupt<'a> = &'a dyn Fn() -> Option<Fault>;

/// A program's way to the broker's proxy.
pub struct Gateway {
    /// Where its TCP connections lead to the broker. No other program's do, even in the same view.
    pub addresses: BTreeSet<SocketAddr>,
    /// What it finds in `/etc/hosts`. With any, each file that it opens at the copy level passes the supervisor.
    pub names: Vec<(String, IpAddr)>,
    /// Folders of the broker's that it needs for that.
    pub readable: Vec<PathBuf>,
    /// What the policy's derived variables can say of the proxy.
    pub values: Vec<(String, String)>,
    /// Gets the far end of each connection, and the one of `addresses` that was dialled.
    pub take: Box<dyn Fn(TcpStream, SocketAddr) + Send>,
}

pub struct Ran {
    pub level: Level,
    pub exit: Exit,
    pub stdout: Captured,
    pub stderr: Captured,
    pub layer: Layer,
    /// The stand-ins that it may have read.
    pub stand_ins_read: BTreeSet<PathBuf>,
    /// Present if it may have read a credential in the person's settings. Nothing of it may be used then.
    pub exposure: Option<Fault>,
    /// The names of a few programs that still ran when the first one had exited, and so were killed.
    pub left_behind: Vec<String>,
    /// The first few addresses at which a TCP connection found nobody, on ports that it never reached afterwards.
    pub refused: Vec<SocketAddr>,
}
