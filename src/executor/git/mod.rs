//! What git does for a session: its private copy of a repository, the check of what came back, and remotes.
//!
//! Whatever can run a repository's own code runs in the sandbox, on a [`Shadow`].

mod blobs;
mod commit;
mod draft;
mod entry;
mod history;
mod masked;
mod operation;
mod protected;
mod remote;
mod shadow;
mod shared;
mod store;
mod watch;

pub use commit::Commit;
pub use draft::{Claim, Draft};
pub use entry::Entry;
pub use operation::{Merge, Position, RefUpdate, Switch};
pub use protected::touches_in;
pub use remote::{ALIAS, Direction, Exchange, Outgoing, Range, Remote, Worktree, check_name, commit_at, repository_of};
pub use shadow::{Shadow, Shadows, copy};
pub use store::PLACEHOLDER;
pub use watch::supervise;

use super::workspace::{Repository, View};

/// Does two things at once, or in turn if no thread can be had.
pub fn side_by_side<A: Send, B>(first: impl Fn() -> A + Sync, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (thread, second) = (std::thread::Builder::new().spawn_scoped(scope, &first), second());
        let joined = thread.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (joined.unwrap_or_else(|_| first()), second)
    })
}

impl Repository {
    /// Whether a session above this one has written to it.
    pub fn is_above(&self, view: &View) -> bool {
        !view.mark_on(&self.common).flows_to(&view.clearance.label)
    }
}
