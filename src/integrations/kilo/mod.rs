//! Kilo: the files that set it up, the check of what the real Kilo makes of them, and its plugin's hook.

mod actions;
pub(super) mod files;
mod hook;
mod judge;
mod mirror;
mod resolve;

use std::path::Path;

pub use hook::answer_event;
pub use judge::KiloCheck;

use crate::call::Result;

/// Judges a project's configuration, as the Kilo CLI `kilo` resolves it.
pub fn check(kilo: &Path, project: &Path) -> Result<KiloCheck> {
    Ok(judge::judge(&resolve::resolve(kilo, project)?))
}
