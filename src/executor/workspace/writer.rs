//! The right to change a workspace. Reading takes only a view.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::Path;

use nix::fcntl::OFlag;

use super::Workspace;
use crate::ledger::EffectToken;

pub struct Writer<'a>(&'a Workspace);

impl<'a> Writer<'a> {
    pub fn new(workspace: &'a Workspace, _: &EffectToken) -> Self {
        Self(workspace)
    }

    /// For settling a journalled change after a crash. Its grant was spent before the crash.
    pub fn for_recovery(workspace: &'a Workspace) -> Self {
        Self(workspace)
    }

    /// A handle through which a folder and its entries can be changed.
    pub fn folder(&self, real: &Path) -> io::Result<File> {
        self.0.open_with(real, OFlag::O_DIRECTORY)
    }

    /// The folder that holds a path, and its name there.
    pub fn parent<'p>(&self, real: &'p Path) -> io::Result<(File, &'p OsStr)> {
        self.0.parent(real)
    }
}

impl Deref for Writer<'_> {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        self.0
    }
}
