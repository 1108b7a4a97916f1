//! `server list`, `tools`, `diff` and `accept`.

use super::context::Context;
use super::output::{Exit, Lines, split};
use crate::call::{Json, Result};
use crate::client::segment;
use crate::executor::{Definitions, Difference, ServerInfo};

#[derive(clap::Subcommand)]
pub enum ServerCommand {
    /// The servers, and what is wrong with any.
    List,
    /// Ask a server for its tools.
    Tools { name: String },
    /// Show why a server is suspended.
    Diff { name: String },
    /// Accept what `diff` shows, and let the server be used again.
    Accept { name: String },
}

impl ServerCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let (operator, out) = (context.operator()?, context.out);
        let path = |name: &str, part| format!("/v1/servers/{}/{part}", segment(name));
        let servers: Vec<ServerInfo> = match self {
            Self::List => operator.get("/v1/servers")?,
            Self::Accept { name } => operator.post(&path(&name, "accept"), &Json::default())?,
            Self::Diff { name } => return Ok(out.show(&operator.get(&path(&name, "diff"))?, difference)),
            Self::Tools { name } => {
                return Ok(out.show(&operator.get(&path(&name, "tools"))?, |offered: &Definitions| {
                    offered.tools.iter().map(|(tool, about)| format!("{name}_{tool}: {}", about.description)).collect()
                }));
            }
        };
        Ok(out.show(&servers, |servers| servers.iter().flat_map(describe).collect()))
    }
}

fn describe(server: &ServerInfo) -> Lines {
    let state = match (&server.suspended, &server.refused) {
        (Some(why), _) => format!("suspended, since {why}"),
        (None, Some(_)) => "cannot start".into(),
        (None, None) => if server.running { "running" } else { "not running" }.into(),
    };
    let warnings = warnings(server);
    let notes = server.notes.iter().filter(|note| !warnings.contains(note));
    let notes = warnings.iter().chain(notes).flat_map(|note| split(note)).map(|line| format!("  {line}"));
    std::iter::once(format!("{}: {state}; tools pinned: {}", server.name, server.tools.len())).chain(notes).collect()
}

/// What the operator should know of the paths that a server writes.
pub(super) fn warnings(server: &ServerInfo) -> Vec<String> {
    let unjudged = |path| format!("it changes {path} in place: nothing there is judged, journalled or undoable");
    server.refused.iter().cloned().chain(server.unjudged.iter().map(unjudged)).collect()
}

fn difference(difference: &Difference) -> Lines {
    let hosts =
        difference.hosts.iter().map(|host| format!("It tried to reach {host}, which is not among its `hosts`."));
    let lines: Lines = hosts.chain(split(&difference.diff)).collect();
    if lines.is_empty() { vec!["It matches its pins.".into()] } else { lines }
}
