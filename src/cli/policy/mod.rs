//! `policy`: the tools for writing a policy and putting it in force.

mod check;

use super::{Context, Exit};
use crate::call::Result;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Find a policy's mistakes, and say what each tool may do.
    Check(check::Check),
}

impl PolicyCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Check(check) => check.run(context),
        }
    }
}
