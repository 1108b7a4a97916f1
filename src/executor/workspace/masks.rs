//! What a command must not see: all that `fs_read` would not be granted unasked, or that is above
//! the session's label.

use std::collections::BTreeSet;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::View;
use crate::call::{Access, Class, Touch};
use crate::gate;

#[derive(Default)]
pub struct Masks {
    /// None lies below another.
    pub hidden: BTreeSet<PathBuf>,
    /// The `.git` entries, for which a command gets a cleaned stand-in.
    pub repositories: Vec<PathBuf>,
}

impl View {
    /// Whether the session may be shown this with nobody asked, and without rising.
    pub fn admits(&self, touch: &Touch) -> bool {
        self.refusing_role(touch).is_none()
            && gate::class_of(&self.policy, touch) == Some(Class::R0)
            && gate::label_of(&self.policy, touch).flows_to(&self.clearance.label)
    }

    pub fn may_read(&self, real: &Path) -> bool {
        self.admits(&self.touch(real, Access::Read))
    }

    pub fn masks(&self) -> Masks {
        let mut masks = Masks::default();
        let mut linked = BTreeSet::new();
        let mut candidates: BTreeSet<_> = self.guarded().into_iter().collect();
        candidates.extend(self.own_paths().chain(self.closed().iter().cloned()));
        for path in candidates {
            let Ok(Some(entry)) = self.metadata(&path) else { continue };
            let is_covered = path.ancestors().any(|folder| masks.hidden.contains(folder));
            if path.ends_with(".git") && !is_covered {
                masks.repositories.push(path.clone());
            } else if !is_covered && !self.closed().contains(&path) && self.may_read(&path) {
                continue;
            }
            if entry.is_file() && entry.nlink() > 1 {
                linked.insert(entry.ino());
            }
            if !is_covered {
                masks.hidden.insert(path);
            }
        }
        linked.extend(self.linked_keys());
        // A second name is found only by looking at every file, so that is done only if there is one.
        if !linked.is_empty() {
            self.hide_inodes(&linked, &mut masks.hidden);
        }
        masks
    }

    fn hide_inodes(&self, inodes: &BTreeSet<u64>, hidden: &mut BTreeSet<PathBuf>) {
        let mut ahead = vec![PathBuf::new()];
        while let Some(folder) = ahead.pop() {
            for entry in std::fs::read_dir(self.path().join(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if !hidden.contains(&path) {
                        ahead.push(path);
                    }
                } else if inodes.contains(&entry.ino()) && !self.may_read(&path) {
                    hidden.insert(path);
                }
            }
        }
    }
}
