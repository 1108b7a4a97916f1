//! `init`.

use super::context::Context;
use super::level::{step_to_overlay, support};
use super::output::{Exit, Lines, split};
use crate::call::{Level, Result};
use crate::executor::Support;
use crate::integrations::init::{AgentClient, FileOutcome, Setup, SetupFile, set_up};
use crate::integrations::is_on_path;

#[derive(clap::Args)]
pub struct Init {
    #[arg(long)]
    client: AgentClient,
}

impl Init {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let setup = set_up(self.client)?;
        if !is_on_path() {
            context.out.remark(&["The client runs `grantgate`, which is not on your PATH: put it there.".into()]);
        }
        let exit = context.out.show(&setup, describe);
        // The files are written, so a sandbox that cannot be tried is for `doctor` to explain.
        context.out.remark(&support(context).map(describe_sandbox).unwrap_or_default());
        Ok(exit)
    }
}

fn describe_sandbox(support: Support) -> Lines {
    let shortfall = support.shortfall.unwrap_or_default();
    match support.level {
        Some(Level::Overlay) => Lines::new(),
        Some(Level::Copy) => vec![
            String::new(),
            format!("Commands will run at the copy level ({shortfall})."),
            "There the workspace has another path, `/tmp` cannot be written, and ports are shared with this machine."
                .into(),
            step_to_overlay(&shortfall),
        ],
        None => vec![String::new(), format!("Commands will be refused, since there is no sandbox ({shortfall}).")],
    }
}

fn describe(setup: &Setup) -> Lines {
    let mut lines = Lines::new();
    for SetupFile { path, outcome, diff, .. } in &setup.files {
        lines.push(match outcome {
            FileOutcome::Created => format!("created    {path}"),
            FileOutcome::Changed => format!("changed    {path}"),
            FileOutcome::Unchanged => format!("unchanged  {path}"),
            FileOutcome::Kept => {
                format!("kept       {path}, which is yours. To get ours, delete it and run this again.")
            }
        });
        lines.extend(split(diff).into_iter().map(|line| format!("    {line}")));
    }
    lines.push(String::new());
    lines.push(match Vec::from_iter(setup.other_servers.iter().cloned()).as_slice() {
        [] => "Any other MCP server in the client's global configuration bypasses the gate.".into(),
        servers => format!(
            "Your other MCP servers bypass the gate: {}, and any in the client's global configuration.",
            servers.join(", ")
        ),
    });
    if !setup.packs.is_empty() {
        lines.extend([
            String::new(),
            "The `shell` command works with no pack. For named build and test commands, put this line in".into(),
            "DIR/policy.toml, with DIR outside the project, and run `grantgate policy activate DIR`:".into(),
            format!("    packs = {:?}", setup.packs),
        ]);
    }
    lines.extend([String::new(), setup.next.into()]);
    lines
}
