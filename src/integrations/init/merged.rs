//! What the JSON and the TOML merge share.

use std::path::Path;

use crate::integrations::program::PROGRAM;

/// A file's text with our settings in it.
pub(super) struct Merged {
    pub text: String,
    /// The MCP servers that it declares.
    pub servers: Vec<String>,
}

/// The user may name our program by its path.
pub(super) fn stands_for(theirs: &str, ours: &str) -> bool {
    theirs == ours || ours == PROGRAM && Path::new(theirs).ends_with(PROGRAM)
}
