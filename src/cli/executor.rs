//! `executor add`, `list` and `remove`.

use super::context::Context;
use super::output::Exit;
use crate::broker::{ExecutorKey, Name};
use crate::call::Result;
use crate::client::segment;

#[derive(clap::Subcommand)]
pub enum ExecutorCommand {
    /// Print a new key for an outside executor. It is not shown again.
    Add { name: String },
    /// The executors that have a key.
    List,
    /// Take an executor's key away.
    Remove { name: String },
}

impl ExecutorCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let operator = context.operator()?;
        let names: Vec<String> = match self {
            Self::Add { name } => {
                let added: ExecutorKey = operator.post("/v1/executors", &Name { name })?;
                return Ok(context.out.show(&added, |added| vec![added.key.clone()]));
            }
            Self::List => operator.get("/v1/executors")?,
            Self::Remove { name } => operator.delete(&format!("/v1/executors/{}", segment(&name)))?,
        };
        Ok(context.out.show(&names, Vec::clone))
    }
}
