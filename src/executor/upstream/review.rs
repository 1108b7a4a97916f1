//! What the operator sees of the servers, and how they lift a suspension.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::TextDiff;

use super::write_path::WritePath;
use super::{Definitions, ServerDeps, Servers};
use crate::call::{Digest, Result};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServerInfo {
    pub name: String,
    pub running: bool,
    /// Why it is suspended.
    pub suspended: Option<String>,
    /// Why one of its `write` paths keeps it from starting.
    #[serde(default)]
    pub refused: Option<String>,
    /// The paths that it changes in place, unjudged.
    #[serde(default)]
    pub unjudged: Vec<String>,
    /// Its own names for the tools that are pinned.
    pub tools: Vec<String>,
    /// What went wrong lately, newest first.
    pub notes: Vec<String>,
}

/// What an acceptance would agree to.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// From the pinned definitions to the new ones.
    pub diff: String,
    /// The undeclared hosts that it asked for.
    pub hosts: Vec<String>,
}

impl Servers {
    pub fn list(&self, server_deps: &ServerDeps) -> Result<Vec<ServerInfo>> {
        let describe = |name: &String| {
            let server = self.get(name, &server_deps.policy, &server_deps.vault)?;
            let record = server.pins.record();
            let rule = server.rule(server_deps)?;
            let paths = WritePath::all_of(name, server_deps.policy.workspace_label(), server_deps);
            Ok(ServerInfo {
                name: name.clone(),
                running: server.is_running(),
                suspended: record.suspension(&rule.launch()).map(String::from),
                refused: paths.err().map(|fault| fault.message),
                unjudged: rule.write_unjudged.clone(),
                tools: record.accepted.into_iter().flat_map(|accepted| accepted.tools.into_keys()).collect(),
                notes: server.pins.notes(),
            })
        };
        server_deps.policy.servers().keys().map(describe).collect()
    }

    /// The tools that a server offers now. It is started if need be.
    pub fn definitions(&self, name: &str, server_deps: &ServerDeps) -> Result<Definitions> {
        self.get(name, &server_deps.policy, &server_deps.vault)?.fetch_definitions(server_deps)
    }

    pub fn difference(&self, name: &str, server_deps: &ServerDeps) -> Result<Difference> {
        let server = self.get(name, &server_deps.policy, &server_deps.vault)?;
        let launch = server_deps.rule(name)?.launch();
        let record = server.pins.record();
        if record.offered.or(record.accepted).is_some_and(|seen| seen.launch != launch) {
            server.fetch_definitions(server_deps)?;
        }
        let record = server.pins.record();
        let [old, new] =
            [&record.accepted, &record.proposed(&launch)].map(|side| side.iter().map(lines).collect::<String>());
        let diff = TextDiff::from_lines(&old, &new).unified_diff().context_radius(0).to_string();
        Ok(Difference { diff, hosts: record.breaches.into_iter().collect() })
    }

    /// Pins what `difference` shows. A server that has changed again since is suspended again.
    pub fn accept(&self, name: &str, server_deps: &ServerDeps) -> Result<Digest> {
        self.get(name, &server_deps.policy, &server_deps.vault)?.pins.accept(&server_deps.rule(name)?.launch())
    }
}

/// Each value is quoted, so that none can pass for another line.
fn lines(definitions: &Definitions) -> String {
    let tools = definitions.tools.iter().map(|(name, tool)| {
        format!("{name:?} description: {:?}\n{name:?} schema: {}\n", tool.description, tool.input_schema.text())
    });
    format!("launch: {:?}\n{}", definitions.launch, tools.collect::<String>())
}
