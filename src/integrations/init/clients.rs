//! What each client needs in a project.

use std::path::Path;

use crate::integrations::kilo::files::{AGENTS, CONFIG, PLUGIN};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum AgentClient {
    Kilo,
    Claude,
    Codex,
    Opencode,
}

/// `servers` is the key under which a file lists its MCP servers.
pub(super) enum Template {
    Jsonc {
        ours: &'static str,
        servers: &'static str,
    },
    Toml {
        ours: &'static str,
        servers: &'static str,
    },
    /// It replaces what is there.
    Whole(&'static str),
    IfAbsent(&'static str),
}

const CLAUDE_SERVERS: &str = r#"{
  "mcpServers": {
    "grantgate": { "command": "grantgate", "args": ["mcp"] }
  }
}
"#;

// Claude Code has no catch-all that spares one server, since a denial beats every allowance.
const CLAUDE_SETTINGS: &str = r#"{
  "enabledMcpjsonServers": ["grantgate"],
  "permissions": {
    "allow": ["mcp__grantgate"],
    "deny": [
      "Bash", "PowerShell", "Monitor", "Read", "Glob", "Grep", "LSP", "Edit", "Write", "NotebookEdit",
      "WebFetch", "WebSearch", "Skill", "EnterWorktree", "ExitWorktree", "Agent", "Workflow", "SendMessage",
      "ListAgents", "CronCreate", "CronDelete", "CronList", "ScheduleWakeup"
    ]
  }
}
"#;

const CODEX: &str = r#"# apply_patch has no switch, so the sandbox keeps it from the files and nothing may lift the sandbox.
sandbox_mode = "read-only"
default_permissions = "grantgate"
approval_policy = "never"
web_search = "disabled"

[permissions.grantgate.filesystem]
":minimal" = "read"
":workspace_roots" = { "AGENTS.md" = "read" }

[features]
shell_tool = false
unified_exec = false
view_image = false

[mcp_servers.grantgate]
command = "grantgate"
args = ["mcp"]
env_vars = ["GRANTGATE_HOME", "XDG_STATE_HOME"]
tool_timeout_sec = 600
default_tools_approval_mode = "approve"
"#;

// An agent's own permissions beat the general ones, also from the global file.
const OPENCODE: &str = r#"{
  "formatter": false,
  "lsp": false,
  "permission": {
    "**": "deny",
    "grantgate_*": "allow",
    "todowrite": "allow"
  },
  "agent": {
    "build": { "permission": { "**": "deny", "grantgate_*": "allow", "todowrite": "allow" } },
    "plan": { "permission": { "**": "deny", "grantgate_*": "allow", "todowrite": "allow" } }
  },
  "mcp": {
    "grantgate": { "type": "local", "command": ["grantgate", "mcp"], "enabled": true }
  }
}
"#;

impl AgentClient {
    pub(super) fn files(self) -> Vec<(&'static str, Template)> {
        let jsonc = |path, ours, servers| (path, Template::Jsonc { ours, servers });
        match self {
            Self::Kilo => [jsonc(CONFIG.path, CONFIG.text, "mcp"), (PLUGIN.path, Template::Whole(PLUGIN.text))]
                .into_iter()
                .chain(AGENTS.map(|agent| (agent.path, Template::IfAbsent(agent.text))))
                .collect(),
            Self::Claude => vec![
                jsonc(".mcp.json", CLAUDE_SERVERS, "mcpServers"),
                jsonc(".claude/settings.json", CLAUDE_SETTINGS, "mcpServers"),
            ],
            Self::Codex => vec![(".codex/config.toml", Template::Toml { ours: CODEX, servers: "mcp_servers" })],
            Self::Opencode if Path::new("opencode.jsonc").exists() => vec![jsonc("opencode.jsonc", OPENCODE, "mcp")],
            Self::Opencode => vec![jsonc("opencode.json", OPENCODE, "mcp")],
        }
    }

    /// Other files of the project in which the client finds MCP servers, each with its key.
    pub(super) fn other_files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Kilo => &[
                ("kilo.json", "mcp"),
                ("kilo.jsonc", "mcp"),
                (".kilo/kilo.json", "mcp"),
                (".kilo/mcp.json", "mcpServers"),
            ],
            Self::Claude | Self::Codex | Self::Opencode => &[],
        }
    }

    pub(super) fn next(self) -> &'static str {
        match self {
            Self::Kilo => "Now run `kilo`. `grantgate kilo check` shows whether your other settings undo any of this.",
            Self::Claude => {
                "Now run `claude --tools \"\" --allowedTools mcp__grantgate --strict-mcp-config --mcp-config .mcp.json`. \
                 Start it in this folder: in a subfolder, Claude Code ignores these settings."
            }
            Self::Codex => "Now run `codex`, and trust this project: until then, Codex ignores the file.",
            Self::Opencode => {
                "Now run `opencode`. An agent that you have added overrides these, if it has permissions of its own."
            }
        }
    }
}
