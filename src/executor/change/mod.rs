//! The one way in which a workspace or its repository changes: a [`Transaction`], which is judged whole,
//! journalled, and lands whole or not at all.

mod apply;
mod build_folders;
mod collect;
mod database;
mod describe;
mod facts;
mod fold;
mod git;
mod held;
mod journal;
mod lock;
mod meanwhile;
mod merge;
mod node;
mod pack;
mod progress;
mod prune;
mod review;
mod rewind;
mod scripts;
mod staging;
mod transaction;
mod write_ahead;

pub use collect::{Collected, Withheld};
pub use git::GitChange;
pub use held::Held;
pub use journal::Journal;
pub use lock::{Lock, Locks};
pub use meanwhile::Meanwhile;
pub use node::Node;
pub use rewind::{Conflicts, Rewound, TakenBack};
pub use transaction::{Blob, Step, Transaction};
pub use write_ahead::Unflushed;
