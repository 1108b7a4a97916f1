//! `kilo check`.

use std::path::PathBuf;

use super::context::Context;
use super::output::{Exit, Lines};
use crate::call::{Code, Context as _, Result, count};
use crate::integrations::kilo;

#[derive(clap::Subcommand)]
pub enum KiloCommand {
    /// Fail unless every agent, as Kilo resolves it in this folder, has only grantgate's tools.
    Check {
        /// The Kilo CLI.
        #[arg(long, value_name = "PROGRAM", default_value = "kilo")]
        kilo: PathBuf,
    },
}

impl KiloCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let Self::Check { kilo } = self;
        let project = std::env::current_dir().or_fault(Code::Io, "the current folder")?;
        let report = kilo::check(&kilo, &project)?;
        context.out.show(&report, |report| {
            let mut lines: Lines = report.faults.iter().map(|fault| format!("fail  {fault}")).collect();
            lines.extend(report.warnings.iter().map(|warning| format!("warn  {warning}")));
            lines.push(match report.faults.len() {
                0 => format!("ok    only grantgate's tools are offered to {}", report.agents.join(", ")),
                faults => format!("{}. `grantgate init --client kilo` restores missing files.", count(faults, "fault")),
            });
            lines
        });
        Ok(Exit::from_success(report.faults.is_empty()))
    }
}
