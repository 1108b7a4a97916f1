//! The file that `fs_read` reads, as it was just before.

use std::io;
use std::path::PathBuf;

use crate::call::{Digest, Fault};
use crate::executor::change::Page;
use crate::executor::tools::run::Run;
use crate::executor::workspace::{View, io_fault, shown};

pub(super) struct Source {
    pub view: View,
    pub real: PathBuf,
    pub size: u64,
    pub version: Digest,
}

impl Source {
    /// As the agent would write it.
    pub fn name(&self) -> String {
        shown(&self.view.named(&self.real))
    }

    pub fn io_fault(&self) -> impl Fn(io::Error) -> Fault {
        |error| io_fault(&self.view.named(&self.real))(error)
    }

    /// Records that the agent has seen a part of it.
    pub fn note_read(&self, page: &Page, run: &Run) {
        run.seen().note_read(&self.view, &self.real, self.version, page);
    }
}
