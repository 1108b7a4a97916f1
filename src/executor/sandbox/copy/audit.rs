//! A few changes to a workspace raise no event in it: a write through a hard link that was made elsewhere, and one
//! through a map that is still open. So between commands, the real files are compared with the manifest now and then.

use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::manifest::Manifest;
use crate::executor::workspace::Stamp;

const BATCH_FILES: usize = 512;
/// After an audit, the next waits this many times as long as it took.
const PAUSE_FACTOR: u32 = 200;

#[derive(Default)]
pub struct Audit {
    /// The last path that the present audit has checked, and how long it has taken.
    reached: PathBuf,
    spent: Duration,
    paused_until: Option<Instant>,
}

pub struct Batch {
    workspace: PathBuf,
    files: Vec<(PathBuf, Stamp)>,
}

pub struct Checked {
    pub changed: Vec<PathBuf>,
    reached: PathBuf,
    spent: Duration,
}

impl Audit {
    /// Absent if the audit is complete, or the next is not due.
    pub fn next_batch(&mut self, workspace: &Path, manifest: &Manifest) -> Option<Batch> {
        if self.paused_until.is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let rest = manifest.entries.range((Excluded(self.reached.clone()), Unbounded));
        let files: Vec<_> =
            rest.filter_map(|(path, entry)| Some((path.clone(), entry.real?))).take(BATCH_FILES).collect();
        if files.is_empty() {
            *self = Self { paused_until: Some(Instant::now() + self.spent * PAUSE_FACTOR), ..Self::default() };
            return None;
        }
        Some(Batch { workspace: workspace.into(), files })
    }

    pub fn advance(&mut self, checked: Checked) {
        self.reached = checked.reached;
        self.spent += checked.spent;
    }
}

impl Batch {
    pub fn check(self) -> Checked {
        let started = Instant::now();
        let mut checked = Checked { changed: Vec::new(), reached: PathBuf::new(), spent: Duration::ZERO };
        for (path, stamp) in self.files {
            if !self.workspace.join(&path).symlink_metadata().is_ok_and(|real| Stamp::of(&real) == stamp) {
                checked.changed.push(path.clone());
            }
            checked.reached = path;
        }
        Checked { spent: started.elapsed(), ..checked }
    }
}
