//! Judges a resolved configuration. It asks what the rules let through, and keeps no list of Kilo's
//! tools, so a tool that a later Kilo adds is covered too.

use std::path::Path;

use serde::Serialize;

use super::files::{AGENTS, PLUGIN, tool_name};
use super::resolve::{Agent, Config, Resolved, Rule};
use crate::integrations::program::{SERVER, is_on_path};

const ORCHESTRATOR: &str = "orchestrator";
/// A list in the chat, and a question that only the built-in file tools ask.
const HARMLESS: [&str; 2] = ["todowrite", "external_directory"];

#[derive(Default, Serialize)]
pub struct KiloCheck {
    /// Those that have any tool.
    pub agents: Vec<String>,
    pub faults: Vec<String>,
    /// What runs outside the gate, though no agent can call it.
    pub warnings: Vec<String>,
}

pub(super) fn judge(Resolved { agents, config, warnings }: &Resolved) -> KiloCheck {
    let mut report = KiloCheck::default();
    for warning in warnings {
        // The rest of the message may quote the file, keys and all.
        let why = warning.message.lines().next().unwrap_or_default();
        report.faults.push(format!("Kilo discards all or part of {}: {why}", warning.path));
    }
    for name in AGENTS.iter().filter_map(|file| Path::new(file.path).file_stem()?.to_str()) {
        let is_ready = |agent: &Agent| agent.name == name && allowances(agent).into_iter().flatten().any(is_ours);
        if !agents.iter().any(is_ready) {
            report.faults.push(format!("agent {name} is missing, or is not held to grantgate's tools"));
        }
    }
    for agent in agents {
        let faults = agent_faults(agent, agents, config);
        report.faults.extend(faults.into_iter().map(|fault| format!("agent {} {fault}", agent.name)));
        if allowances(agent).is_none_or(|rules| rules.into_iter().any(is_ours)) {
            report.agents.push(agent.name.clone());
        }
    }
    report.servers(config);
    report.plugins(config);
    report
}

fn is_all(pattern: &str) -> bool {
    !pattern.is_empty() && pattern.chars().all(|c| c == '*')
}

fn is_ours(rule: &Rule) -> bool {
    rule.permission.starts_with(&tool_name(SERVER, ""))
}

/// The rules that still allow something after the last denial of everything, if there is one.
fn allowances(agent: &Agent) -> Option<Vec<&Rule>> {
    let (mut allowing, mut denied) = (Vec::new(), Vec::new());
    for rule in agent.permission.iter().rev() {
        match rule.action.as_str() {
            "deny" if is_all(&rule.pattern) && is_all(&rule.permission) => return Some(allowing),
            "deny" if is_all(&rule.pattern) => denied.push(&rule.permission),
            "deny" => {}
            _ if denied.contains(&&rule.permission) => {}
            _ => allowing.push(rule),
        }
    }
    None
}

fn agent_faults(agent: &Agent, agents: &[Agent], config: &Config) -> Vec<String> {
    let is_subagent = |name: &str| agents.iter().any(|agent| agent.name == name && agent.mode == "subagent");
    let objection = |rule: &Rule| match rule.permission.as_str() {
        "task" if agent.name != ORCHESTRATOR => Some("may delegate, which only the orchestrator may".into()),
        "task" if !is_subagent(&rule.pattern) => {
            Some(format!("may start `{}`, which is no subagent's name", rule.pattern))
        }
        name if name == "task" || HARMLESS.contains(&name) || is_ours(rule) => None,
        name => Some(format!("may use `{name}`: remove that rule from the agent, here or in the global configuration")),
    };
    let mut faults: Vec<String> = match allowances(agent) {
        Some(rules) => rules.into_iter().filter_map(objection).collect(),
        None => vec![r#"has Kilo's own tools: start its permissions with `"**": deny`, or disable it"#.into()],
    };
    faults.dedup();
    let is_stray = |key: &&String| config.agent.get(&agent.name).is_some_and(|written| written.contains_key(*key));
    let stray = agent.options.keys().filter(is_stray);
    faults
        .extend(stray.map(|key| format!("has the unknown key `{key}`: mend its spelling, or move it under `options`")));
    faults
}

impl KiloCheck {
    fn servers(&mut self, config: &Config) {
        let mut has_ours = false;
        for (name, server) in config.mcp.iter().filter(|(_, server)| server.enabled != Some(false)) {
            if name == SERVER {
                has_ours = matches!(server.command.as_slice(), [program, verb, ..]
                    if Path::new(program).ends_with("grantgate") && verb == "mcp");
            } else if tool_name(name, "").starts_with(&tool_name(SERVER, "")) {
                self.faults.push(format!("the tools of the MCP server {name} pass for grantgate's: rename it"));
            } else {
                self.warnings.push(format!("the MCP server {name} runs outside the gate"));
            }
        }
        if !has_ours {
            self.faults.push(format!("the MCP server {SERVER} is missing, disabled, or not `grantgate mcp`"));
        }
        if !is_on_path() {
            self.faults.push("`grantgate` is not on the PATH, where Kilo looks for it".into());
        }
    }

    fn plugins(&mut self, config: &Config) {
        let mut has_ours = false;
        for address in config.plugin.iter().filter_map(|plugin| plugin.get(0).unwrap_or(plugin).as_str()) {
            let file = url::Url::parse(address).ok().and_then(|url| url.to_file_path().ok());
            match file.and_then(|file| std::fs::read_to_string(file).ok()) {
                Some(text) if text.lines().eq(PLUGIN.text.lines()) => has_ours = true,
                _ => self.warnings.push(format!("the plugin {address} runs outside the gate")),
            }
        }
        if !has_ours {
            self.faults.push(format!("{} is missing, or is not this version's", PLUGIN.path));
        }
    }
}
