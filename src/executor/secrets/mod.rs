//! Secrets themselves: the store, how one is recognised, and the placeholder that stands in for it.
//! Nothing here knows of a workspace.

mod detector;
mod forms;
mod placeholder;
mod stand_in;
pub mod values;
mod vault;

pub use detector::{Detector, LastMatcher};
pub use placeholder::{Found, Key, Placeholders, is_block};
pub use stand_in::{StandIn, write_new};
pub use vault::{NewSecret, SecretInfo, Vault};
