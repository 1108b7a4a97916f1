//! Kilo: the files that set it up, and `kilo check`, which judges what the real Kilo makes of them.

mod judge;
mod mirror;
mod resolve;

use std::path::PathBuf;

use super::output::Lines;
use super::{Context, Exit};
use crate::call::{Code, Context as _, Result, count};

/// The name under which clients know `grantgate mcp`.
pub(super) const SERVER: &str = "grantgate";

/// A file of this repository's `.kilo/`.
pub(super) struct Embedded {
    pub path: &'static str,
    pub text: &'static str,
}

macro_rules! embedded {
    ($path:literal) => {
        Embedded { path: concat!(".kilo/", $path), text: include_str!(concat!("../../../.kilo/", $path)) }
    };
}

pub(super) const CONFIG: Embedded = embedded!("kilo.jsonc");
pub(super) const PLUGIN: Embedded = embedded!("plugin/grantgate.js");
pub(super) const AGENTS: [Embedded; 6] = [
    embedded!("agent/orchestrator.md"),
    embedded!("agent/implementer.md"),
    embedded!("agent/tester.md"),
    embedded!("agent/reviewer.md"),
    embedded!("agent/researcher.md"),
    embedded!("agent/documenter.md"),
];

/// What Kilo calls an MCP server's tool.
pub(super) fn tool_name(server: &str, tool: &str) -> String {
    format!("{server}_{tool}").replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Whether a client will find this program by its name.
pub(super) fn is_on_path() -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join("grantgate").is_file())
}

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
        let report = judge::judge(&resolve::resolve(&kilo, &project)?);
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
