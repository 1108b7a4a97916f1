//! The files that set Kilo up, and the names that Kilo gives to tools.

/// A file of this repository's `.kilo/`.
pub struct Embedded {
    pub path: &'static str,
    pub text: &'static str,
}

macro_rules! embedded {
    ($path:literal) => {
        Embedded { path: concat!(".kilo/", $path), text: include_str!(concat!("../../../.kilo/", $path)) }
    };
}

pub const CONFIG: Embedded = embedded!("kilo.jsonc");
pub const PLUGIN: Embedded = embedded!("plugin/grantgate.js");
pub const AGENTS: [Embedded; 6] = [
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
