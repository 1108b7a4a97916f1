//! What each client needs in a project.

use std::path::Path;

use crate::cli::kilo::{AGENTS, CONFIG, PLUGIN};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Client {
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
      "WebFetch", "WebSearch", "Skill", "EnterWorktree"
    ]
  }
}
"#;

const CODEX: &str = r#"# apply_patch has no switch, so the sandbox stops it and nothing may lift the sandbox.
sandbox_mode = "read-only"
approval_policy = "never"
web_search = "disabled"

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

const OPENCODE: &str = r#"{
  "formatter": false,
  "lsp": false,
  "permission": {
    "**": "deny",
    "grantgate_*": "allow",
    "todowrite": "allow"
  },
  "mcp": {
    "grantgate": { "type": "local", "command": ["grantgate", "mcp"], "enabled": true }
  }
}
"#;

impl Client {
    pub fn files(self) -> Vec<(&'static str, Template)> {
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
    pub fn other_files(self) -> &'static [(&'static str, &'static str)] {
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

    pub fn next(self) -> &'static str {
        match self {
            Self::Kilo => "Now run `kilo`. `grantgate kilo check` shows whether your other settings undo any of this.",
            Self::Claude => "Now run `claude --tools \"\" --strict-mcp-config --mcp-config .mcp.json`.",
            Self::Codex => "Now run `codex`, and trust this project: until then, Codex ignores the file.",
            Self::Opencode => "Now run `opencode`. An agent with permissions of its own overrides these.",
        }
    }
}
