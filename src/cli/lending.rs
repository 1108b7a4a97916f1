//! `--read`, for the commands that open a session.

use std::path::PathBuf;

use crate::call::{Code, Context, Result};

#[derive(clap::Args)]
pub struct Lending {
    /// Lend the session a folder outside the workspace, read-only. May be repeated.
    #[arg(long, value_name = "DIR")]
    read: Vec<PathBuf>,
}

impl Lending {
    pub(super) fn real_paths(&self) -> Result<Vec<PathBuf>> {
        let real = |folder: &PathBuf| {
            folder.canonicalize().or_fault(Code::InvalidWorkspace, format_args!("--read {}", folder.display()))
        };
        self.read.iter().map(real).collect()
    }
}
