//! `policy`: the tools for writing a policy and putting it in force.

mod check;
mod import;
mod test;

use super::{Context, Exit};
use crate::call::Result;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Find a policy's mistakes, and say what each tool may do.
    Check(check::Check),
    /// Put files of calls to the gate, and compare the verdicts. Nothing is performed.
    Test(test::Test),
    /// Draft contracts for the tools of an MCP server, or of a file.
    Import(import::Import),
}

impl PolicyCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Check(check) => check.run(context),
            Self::Test(test) => Ok(test.run(context)),
            Self::Import(import) => import.run(context),
        }
    }
}
