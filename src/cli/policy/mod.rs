//! `policy`: the tools for writing a policy and putting it in force.

mod activate;
mod check;
mod import;
mod test;
mod whatif;

use crate::call::Result;
use crate::cli::context::Context;
use crate::cli::output::{Exit, split};
use crate::policy::document_schema;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Find a policy's mistakes, and say what each tool may do.
    Check(check::Check),
    /// Put files of calls to the gate, and compare the verdicts. Nothing is performed.
    Test(test::Test),
    /// Draft contracts for the tools of an MCP server, or of a file.
    Import(import::Import),
    /// Replay the audit under another policy, and list the verdicts that would change.
    Whatif(whatif::Whatif),
    /// Show what a policy widens, then put it in force.
    Activate(activate::Activate),
    /// Print the JSON Schema of a policy file.
    Schema,
}

impl PolicyCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Check(check) => check.run(context),
            Self::Test(test) => Ok(test.run(context)),
            Self::Import(import) => import.run(context),
            Self::Whatif(whatif) => whatif.run(context),
            Self::Activate(activate) => activate.run(context),
            Self::Schema => {
                Ok(context.out.show(&document_schema(), |schema| split(&format!("{:#}", schema.as_value()))))
            }
        }
    }
}
