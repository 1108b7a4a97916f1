//! What the programs of one standing view share in the kernel, and no other program does.
//!
//! At the overlay level that is a set of namespaces, with the view's overlays mounted in it. Only handles keep
//! them alive, so nothing is left when the broker dies. At the copy level it is a folder in which the
//! supervisors list their programs' sockets.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Sandbox;
use super::launcher::Inbox;
use super::nursery::Nursery;
use super::process::Launcher;
use super::protocol::{ErrandReply, Order, Stage, send_with};
use crate::call::{Code, Context, Level, Result};
use crate::executor::workspace::Scratch;

pub struct Commons {
    nursery: Arc<Nursery>,
    sandbox: PathBuf,
    /// None at the copy level.
    namespaces: Vec<OwnedFd>,
    /// No program can write it.
    folder: Scratch,
}

impl Sandbox {
    pub fn commons(&self, level: Level) -> Result<Commons> {
        let mut commons = Commons {
            nursery: self.spares.nursery.clone(),
            sandbox: self.folder.clone(),
            namespaces: Vec::new(),
            folder: self.scratch()?,
        };
        if level == Level::Overlay {
            let made = commons.errand(commons.folder.path(), &Order::MakeNamespaces);
            commons.namespaces = made.or_fault(Code::SandboxFailed, "cannot make the view's namespaces")?;
        }
        Ok(commons)
    }
}

impl Commons {
    /// For the overlay level. `folder` holds `lower` and `upper`, and an empty `work` and `merged`. Launchers that
    /// start later find the overlay at `merged`. The broker reaches it only through the handle that this gives.
    pub fn mount(&self, folder: &Path) -> Result<File> {
        let mounted = self.errand(folder, &Order::Mount);
        let top = mounted.and_then(|mut handles| handles.pop().ok_or_else(|| io::Error::other("no handle came")));
        top.map(File::from).or_fault(Code::SandboxFailed, "cannot mount the view")
    }

    /// `output` takes the place of a pipe.
    pub fn launcher(&self, stage: &Stage, output: Option<OwnedFd>) -> Result<Launcher> {
        let order = Order::Launcher { stage: Box::new(stage.clone()), commons: Some(self.folder.path().into()) };
        Launcher::ordered(&self.nursery, &self.sandbox, &order, &self.namespaces, output)
    }

    /// Has a fork of the nursery do one thing in `folder`: a process with threads cannot enter a user namespace.
    fn errand(&self, folder: &Path, order: &Order) -> io::Result<Vec<OwnedFd>> {
        let (control, theirs) = UnixStream::pair()?;
        let silence = File::options().write(true).open("/dev/null")?;
        self.nursery.fork(folder, [theirs.into(), silence.try_clone()?.into(), silence.into()])?;
        send_with(&control, order, &self.namespaces)?;
        let (reply, handles): (ErrandReply, _) = Inbox::new(control.as_fd()).receive()?;
        reply.map(|()| handles).map_err(io::Error::other)
    }
}
