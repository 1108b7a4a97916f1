//! A workspace: safe paths, and what is known of its names, its keys and its repository.

mod activity;
mod alarm;
mod aliases;
mod cache;
mod clearance;
pub mod database;
mod keys;
mod layer;
mod lent;
mod marks;
mod masks;
mod mounts;
mod owners;
mod quota;
mod recording;
mod registry;
mod repository;
mod resolve;
mod root;
mod scratch;
mod stamp;
mod view;
mod watcher;
mod watches;
mod writer;

use std::collections::BTreeSet;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use activity::Activity;
pub use alarm::Alarm;
pub use cache::Cache;
pub use clearance::Clearance;
pub use keys::{
    Committed, Holders, Index, StandInReader, detector_for, dotenv, is_dotenv, is_scanned_path, is_text, read_text,
};
pub use layer::Layer;
pub use lent::Target;
pub use marks::Marks;
pub use mounts::mounts_of;
pub use owners::is_ours;
pub use quota::WatchShortage;
pub use recording::{Changes, Event, Recording};
pub use registry::{IDLE, Workspaces};
pub use repository::{
    Config, Git, Isolation, Repository, Stamps, from_home, is_id, lines, read_each, sizes_of, spelled, trusted_program,
    without_user,
};
pub use resolve::Resolved;
pub use root::{FolderId, Root, changed_at, identity, open_up, path_of, remove_tree, subtree};
pub use scratch::Scratch;
pub use stamp::{Stamp, TICK};
pub use view::View;
use watcher::Watcher;
pub use watcher::list_folder;
pub use watches::Watches;
pub use writer::Writer;

use crate::call::{Code, Context, Fault, Result};
use crate::executor::secrets::LastMatcher;
use crate::policy::Policy;

pub struct Workspace {
    root: Root,
    watcher: Mutex<Watcher>,
    /// Each is locked before the watcher.
    pub secrets: Mutex<Index>,
    pub committed: Mutex<Committed>,
    pub activity: Activity,
    matcher: LastMatcher,
}

impl Workspace {
    pub fn open(path: &Path) -> Result<Self> {
        let root = Root::open(path)
            .or_fault(Code::InvalidWorkspace, format_args!("cannot open the workspace {}", path.display()))?;
        Ok(Self {
            root,
            watcher: Mutex::default(),
            secrets: Mutex::default(),
            committed: Mutex::default(),
            activity: Activity::default(),
            matcher: LastMatcher::default(),
        })
    }

    /// The entries that fall under a rule about reading, as they are now.
    pub fn guarded_names(&self, policy: &Policy) -> BTreeSet<PathBuf> {
        self.watcher.lock().refresh(self, policy).0.guarded.clone()
    }

    /// The paths at or below which contents may have changed, from the last call until the latest view.
    pub fn take_written(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut self.watcher.lock().written)
    }
}

impl Deref for Workspace {
    type Target = Root;

    fn deref(&self) -> &Root {
        &self.root
    }
}

/// A real path as the agent and the gate see it.
pub fn shown(real: &Path) -> String {
    if real.as_os_str().is_empty() { ".".into() } else { real.to_string_lossy().into_owned() }
}

/// `base/rest`, without the trailing slash that joining an empty path would leave.
pub fn joined(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// Says what an I/O error means for this path.
pub fn io_fault(real: &Path) -> impl Fn(io::Error) -> Fault {
    move |error| {
        let path = shown(real);
        match error.kind() {
            io::ErrorKind::NotFound => Fault::new(Code::NotFound, format!("{path} does not exist")),
            io::ErrorKind::NotADirectory => Fault::new(Code::NotAFolder, format!("a part of {path} is not a folder")),
            _ => Fault::new(Code::Io, format!("{path}: {error}")),
        }
    }
}

/// The members at and below a path.
pub fn below<'a>(set: &'a BTreeSet<PathBuf>, path: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    set.range(subtree(path))
}

/// Those whose path lies in none of the others', in order.
pub fn outermost<T>(items: impl IntoIterator<Item = T>, path: impl Fn(&T) -> &Path) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_by(|one, other| path(one).cmp(path(other)));
    items.dedup_by(|inner, outer| path(inner).starts_with(path(outer)));
    items
}
