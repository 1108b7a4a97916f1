//! `policy check`. It needs no broker.

use std::path::PathBuf;

use crate::call::Result;
use crate::cli::{Context, Exit};
use crate::policy::{Policy, Source};

#[derive(clap::Args)]
pub struct Check {
    /// A folder of *.toml files, or one file.
    path: PathBuf,
}

impl Check {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let policy = Policy::compile(&Source::read_path(&self.path)?)?;
        Ok(context.out.show(&policy.digest(), |digest| vec![format!("The policy is valid: {digest}")]))
    }
}
