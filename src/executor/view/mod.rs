//! A command's private view of the workspace, and the collecting of what it changed there.
//!
//! In the view, a file that holds a secret has a stand-in, with a placeholder for the secret. A placeholder
//! turns back only in the file that it came from, and only if the secret is still recognised there. Any
//! other change that would put a placeholder where a secret was is refused.

mod collect;
mod confined;
mod exposure;
mod lent;
mod meanwhile;
mod members;
mod pace;
mod restore;
mod sight;
mod stand_ins;
mod standing;

pub use collect::{Collected, Withheld};
pub use confined::Confined;
pub use members::{Member, Standings};
pub use restore::{check_move, edit_stand_in, restore_written};
pub use stand_ins::StandIns;
pub use standing::{Keeper, Occasion, Outgoing, Standing};
