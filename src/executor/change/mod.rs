//! The one way in which a workspace or its repository changes: a [`Transaction`], which is judged whole,
//! journalled, and lands whole or not at all.

mod apply;
mod build_folders;
mod chain;
mod database;
mod describe;
mod facts;
mod fold;
mod git;
mod journal;
mod lock;
mod merge;
mod node;
mod pack;
mod phase;
mod review;
mod rewind;
mod saved_changes;
mod seen;
mod staging;
mod stored_path;
mod transaction;

pub use build_folders::{BuildFolders, Exemption, is_marker};
pub use chain::Chain;
pub use database::{has_writer, was_only_read};
pub use git::GitChange;
pub use journal::{Journal, Unflushed};
pub use lock::{Lock, Locks, has_below};
pub use node::{MAX_ENTRIES, Node};
pub use pack::Saved;
pub use rewind::{Conflicts, Rewound, TakenBack};
pub use saved_changes::SavedChanges;
pub use seen::{Page, Seen, version_of};
pub use staging::is_temporary;
pub use transaction::{Blob, Step, Transaction};
