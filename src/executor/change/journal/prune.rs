//! Keeps the journal within the policy's age and size. The size is for each workspace, so that work in one
//! never takes another's undo, and large files go first, so that a disk image never takes a draft's.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::call::ProposalId;
use crate::executor::change::Journal;
use crate::executor::change::node::MAX_PACKED_BYTES;
use crate::executor::change::pack::files_of;
use crate::executor::workspace::remove_tree;
use crate::policy::{Limit, Policy};

/// A file with no id is being written, or was left by a crash.
const TEMPORARY: Duration = Duration::from_secs(3600);

/// What an entry takes. It is remembered, since learning it means reading the entry.
#[derive(Clone)]
pub struct Footprint {
    workspace: PathBuf,
    pack_bytes: u64,
    kept_bytes: u64,
}

/// The proposal that a file such as `p12` or `p12.files` belongs to.
fn id_of(file: &Path) -> Option<ProposalId> {
    file.file_stem()?.to_str()?.parse().ok()
}

impl Journal {
    /// Drops nothing of a proposal that is still open.
    pub fn prune(&self, policy: &Policy, is_open: impl Fn(ProposalId) -> bool) {
        for entry in fs::read_dir(&self.landings).into_iter().flatten().flatten() {
            if id_of(&entry.path()).is_some_and(|id| !is_open(id)) {
                let _ = fs::remove_file(entry.path());
            }
        }
        self.prune_by_age(Duration::from_secs(policy.limit(Limit::JournalDays) * 24 * 3600), &is_open);
        let mut workspaces: HashMap<PathBuf, Vec<(ProposalId, Footprint)>> = HashMap::new();
        for id in self.ids().into_iter().filter(|id| !is_open(*id)) {
            if let Some(footprint) = self.footprint(id) {
                workspaces.entry(footprint.workspace.clone()).or_default().push((id, footprint));
            }
        }
        for entries in workspaces.into_values() {
            self.prune_by_size(entries, policy.bytes(Limit::JournalMib));
        }
    }

    fn prune_by_age(&self, oldest: Duration, is_open: impl Fn(ProposalId) -> bool) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|entry| entry.modified().ok()?.elapsed().ok()).unwrap_or_default();
            match id_of(&entry.path()) {
                Some(id) if age > oldest && !is_open(id) => self.remove(id),
                None if age > TEMPORARY => {}
                _ => continue,
            }
            if let Err(error) = remove_tree(&entry.path()) {
                tracing::warn!(%error, "cannot prune the journal");
            }
        }
    }

    /// The entries come oldest first.
    fn prune_by_size(&self, mut entries: Vec<(ProposalId, Footprint)>, limit: u64) {
        let mut total: u64 = entries.iter().map(|(_, entry)| entry.pack_bytes + entry.kept_bytes).sum();
        // What could never fit must not push out what can.
        for least in [limit, MAX_PACKED_BYTES] {
            for (id, entry) in &mut entries {
                if total > limit && entry.kept_bytes > least {
                    self.drop_kept_files(*id);
                    total -= std::mem::take(&mut entry.kept_bytes);
                }
            }
        }
        for (id, entry) in entries {
            if total > limit {
                self.remove(id);
                total -= entry.pack_bytes + entry.kept_bytes;
            }
        }
    }

    fn footprint(&self, id: ProposalId) -> Option<Footprint> {
        if let Some(known) = self.footprints.lock().get(&id) {
            return Some(known.clone());
        }
        let kept = fs::read_dir(files_of(&self.file(id))).into_iter().flatten().flatten();
        let footprint = Footprint {
            workspace: self.load(id).ok()??.root,
            pack_bytes: self.file(id).metadata().ok()?.len(),
            kept_bytes: kept.filter_map(|file| Some(file.metadata().ok()?.len())).sum(),
        };
        self.footprints.lock().insert(id, footprint.clone());
        Some(footprint)
    }
}
