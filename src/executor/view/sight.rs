//! What the programs of one standing view have had in sight. The view is given only what has been checked, but a file
//! that it shares with the workspace can change, and so can a lent folder. A secret that one program may have read,
//! any of them can have.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::exposure::{Exposure, became_protected};
use super::lent::Lent;
use super::stand_ins::StandIns;
use crate::call::{Access, Fault, Result};
use crate::executor::sandbox::{Ground, Site};
use crate::executor::workspace::{Alarm, Recording, View, read_text};

pub struct SharedSight {
    pub ground: Arc<Ground>,
    /// Rings at an exposure.
    alarm: Alarm,
    /// Nothing may leave the view once this is present.
    exposure: OnceLock<Fault>,
    /// The folders that the running programs were lent, as they were then.
    lent: Mutex<Vec<Weak<Lent>>>,
    /// What has changed in the workspace since the links were last checked.
    recording: Mutex<Option<Recording>>,
}

impl SharedSight {
    pub fn new(ground: Arc<Ground>, alarm: Alarm, recording: Recording) -> Self {
        Self { ground, alarm, exposure: OnceLock::new(), lent: Mutex::default(), recording: Some(recording).into() }
    }

    /// Fails if an exposure has been found.
    pub fn so_far(&self) -> Result<()> {
        self.exposure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn note_exposure(&self, fault: Fault) {
        self.exposure.get_or_init(|| fault);
        self.alarm.ring();
    }

    pub fn note_lent(&self, folders: &[Arc<Lent>]) {
        let mut lent = self.lent.lock();
        lent.retain(|folder| folder.strong_count() > 0);
        lent.extend(folders.iter().map(Arc::downgrade));
    }

    /// Fails if a program can have read a secret by now, wherever that lies.
    pub fn check(&self, view: &View, site: &Site) -> Result<()> {
        let lent: Vec<_> = self.lent.lock().iter().filter_map(Weak::upgrade).collect();
        let in_lent = lent.iter().find_map(|folder| Exposure::of_lent(folder).conclude().err());
        if let Some(fault) = in_lent.or_else(|| self.ground.exposure(site)) {
            self.note_exposure(fault);
        }
        if self.ground.linked.inodes.is_empty() {
            return self.so_far();
        }
        let view = view.refreshed();
        let masks = view.masks().hidden;
        self.check_links(&view, &masks, &StandIns::new(&view, &masks, None))
    }

    /// Fails if a file that the view shares with the workspace is among those that must be hidden now, or left the
    /// workspace with a secret in it.
    pub fn check_links(&self, view: &View, masks: &BTreeSet<PathBuf>, stand_ins: &StandIns) -> Result<()> {
        let is_linked = |path: &&PathBuf| {
            let entry = view.metadata(path).ok().flatten();
            entry.is_some_and(|entry| entry.is_file() && self.ground.linked.inodes.contains(&entry.ino()))
        };
        if let Some(path) = masks.iter().chain(stand_ins.files.keys()).chain(&stand_ins.hidden).find(is_linked) {
            self.note_exposure(became_protected(path));
        }
        // Held to the end, so that no other check passes while this one has the changes.
        let mut recording = self.recording.lock();
        let changes = view.renew(&mut recording);
        let mut orphans =
            changes.paths.iter().chain(&changes.unseen).flat_map(|top| self.ground.linked.orphans(view, top));
        if let Some((path, _)) = orphans.find(|(path, link)| holds_secret(view, path, link)) {
            self.note_exposure(became_protected(path));
        }
        self.so_far()
    }
}

/// Whether `file` holds what would be a secret at `path`.
fn holds_secret(view: &View, path: &Path, file: &Path) -> bool {
    view.finds_secret(&view.name(path, Access::Read), || File::open(file))
        || read_text(File::open(file)).is_some_and(|text| !view.placeholders.keys_in(&text).is_empty())
}
