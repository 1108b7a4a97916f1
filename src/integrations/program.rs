//! How a client finds this program.

pub(super) const PROGRAM: &str = "grantgate";
/// The name under which clients know `grantgate mcp`.
pub(super) const SERVER: &str = "grantgate";

/// Whether a client will find this program by its name.
pub fn is_on_path() -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(PROGRAM).is_file())
}
