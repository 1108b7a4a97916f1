//! Stand-ins: a file that holds a secret is shown with a placeholder for it.
//!
//! The real secret stays on disk. A placeholder turns back into its secret only in the file that it
//! came from, and only if the secret is still recognised there. Any other change that would put a
//! placeholder where a secret was is refused.

mod committed;
mod dotenv;
mod exposure;
mod index;
mod opaque;
mod placeholder;
mod reader;
mod restore;
mod stand_ins;

pub use committed::Committed;
pub use dotenv::{development_values, example_names, is_dotenv, variables_of};
pub use exposure::Exposure;
pub use index::Index;
pub use placeholder::Placeholders;
pub use reader::StandInReader;
pub use restore::{check_move, edit_stand_in, restore_written};
pub use stand_ins::{StandIn, StandIns};
