//! A program to run in the sandbox, and what came of it.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use super::{Captured, Exit};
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
    /// Without one it has no network.
    pub gateway: Option<Gateway>,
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
            gateway: None,
        }
    }
}

/// Asked again and again while a program runs. An answer kills it, and says why.
pub type Interrupt<'a> = &'a dyn Fn() -> Option<Fault>;

/// A program's way to the broker's proxy.
pub struct Gateway {
    /// Where it connects, on its own loopback.
    pub addresses: BTreeSet<SocketAddr>,
    /// Folders of the broker's that it needs for that.
    pub readable: Vec<PathBuf>,
    /// What the policy's derived variables can say of the proxy.
    pub values: Vec<(String, String)>,
    /// Gets the far end of each connection.
    pub take: Box<dyn Fn(TcpStream) + Send>,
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
}
