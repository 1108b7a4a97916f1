//! What others do in the workspace while a command runs on its private view. Nothing of theirs is
//! overwritten, and nothing that the command built may pass for a build of their edits.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::executor::change::{BuildFolders, Transaction, has_below, has_writer, is_temporary};
use crate::executor::workspace::database::other_files;
use crate::executor::workspace::{Changes, Recording, View, changed_at};

pub struct Meanwhile {
    /// By the file system's clock.
    started: SystemTime,
    recording: Recording,
    /// Earlier changes that a standing view has not been given.
    unseen_files: BTreeSet<PathBuf>,
}

/// What has been changed since the command began.
pub struct Others<'a> {
    view: &'a View,
    started: SystemTime,
    paths: BTreeSet<PathBuf>,
    /// Folders whose own mode or time was set.
    folders: BTreeSet<PathBuf>,
    /// The watcher may have missed some.
    is_partial: bool,
}

impl Meanwhile {
    pub fn begin(view: &View) -> Self {
        let recording = view.record();
        // Another machine keeps the time of a network file system, so there a new file is asked for it.
        let probe = || Some(changed_at(&tempfile::tempfile_in(view.path()).ok()?.metadata().ok()?));
        let started = if view.is_local() { None } else { probe() };
        Self { started: started.unwrap_or_else(SystemTime::now), recording, unseen_files: BTreeSet::new() }
    }

    pub fn add(&mut self, unseen_files: BTreeSet<PathBuf>) {
        self.unseen_files.extend(unseen_files);
    }

    /// `view` must be fresh.
    pub fn so_far<'a>(&self, view: &'a View) -> Others<'a> {
        let Changes { mut paths, folders, unseen } = self.recording.changes();
        paths.extend(self.unseen_files.iter().cloned());
        paths.retain(|path| !path.iter().any(|part| part == ".git" || is_temporary(part)));
        Others { view, started: self.started, paths, folders, is_partial: !unseen.is_empty() }
    }
}

impl Others<'_> {
    /// Whether the file at a path is not what the command saw, or is being written.
    pub fn have_changed(&self, path: &Path) -> bool {
        let is_changed = |path: &Path| match self.view.metadata(path) {
            Ok(Some(entry)) => self.is_newer(path, &entry) || has_writer(self.view, path),
            Ok(None) => self.have_removed(path),
            Err(_) => false,
        };
        is_changed(path) || other_files(self.view, path).iter().any(|file| is_changed(file))
    }

    /// A new ctime alone counts only where events may be missing: a standing view's links set that too.
    pub fn is_newer(&self, path: &Path, entry: &Metadata) -> bool {
        let may_be_written = self.is_partial || entry.modified().is_ok_and(|time| time > self.started);
        (may_be_written && changed_at(entry) > self.started)
            || path.ancestors().any(|part| self.paths.contains(part))
            || self.was_moved_here(path)
    }

    pub fn have_changed_below(&self, folder: &Path) -> bool {
        has_below(&self.paths, folder)
    }

    /// Whether a folder may have another mode than the command saw.
    pub fn have_set_mode(&self, folder: &Path) -> bool {
        let is_changed = |entry: Metadata| changed_at(&entry) > self.started;
        self.folders.contains(folder)
            || self.paths.contains(folder)
            || (self.is_partial && self.view.metadata(folder).is_ok_and(|entry| entry.is_some_and(is_changed)))
    }

    fn have_removed(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.paths.contains(part) && matches!(self.view.metadata(part), Ok(None)))
    }

    /// Renaming a folder leaves the times of its files alone, and changes only its own ctime.
    fn was_moved_here(&self, path: &Path) -> bool {
        let is_renamed = |entry: Metadata| {
            changed_at(&entry) > self.started && entry.modified().is_ok_and(|time| time < changed_at(&entry))
        };
        let mut folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        self.is_partial
            && folders.any(|folder| self.view.metadata(folder).is_ok_and(|entry| entry.is_some_and(is_renamed)))
    }

    /// Build tools go by times. If someone edited a file meanwhile, what the command made must be older
    /// than that edit. If someone built, the command's own edits must be newer than that build.
    pub fn correct_times(
        &self,
        transaction: &mut Transaction,
        folders: &mut BuildFolders,
        tracked: impl FnOnce() -> HashSet<PathBuf>,
    ) {
        if transaction.times.is_empty() || (self.paths.is_empty() && !self.is_partial) {
            return;
        }
        let tracked = tracked();
        let has_edits = self.is_partial || self.paths.iter().any(|path| folders.around(path).is_none());
        // An editor's temporary file is gone again.
        let is_output = |path: &PathBuf| !tracked.contains(path) && matches!(self.view.metadata(path), Ok(Some(_)));
        let has_builds = self.is_partial || self.paths.iter().any(is_output);
        let (mut built, mut edited, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for (path, time) in &mut transaction.times {
            if path.ancestors().any(|folder| transaction.build_folders.contains(folder)) {
                built.push(time);
            } else if has_builds && (tracked.contains(path) || !has_edits) {
                edited.push(time);
            } else {
                unknown.push(time);
            }
        }
        for (time, latest) in in_order_before(SystemTime::now(), edited) {
            *time = latest;
        }
        if !has_edits {
            return;
        }
        let earliest = self.earliest_edit();
        // Some tools compare whole seconds. What may be source gets no such margin, or it would be older
        // than a build that ended just before the command.
        let with_margin = earliest.checked_sub(Duration::from_secs(1)).unwrap_or(earliest);
        for (time, latest) in in_order_before(earliest, unknown).chain(in_order_before(with_margin, built)) {
            *time = latest.min(*time);
        }
    }

    fn earliest_edit(&self) -> SystemTime {
        let times = self.paths.iter().filter_map(|path| Some(changed_at(&self.view.metadata(path).ok()??)));
        times.fold(self.started, SystemTime::min)
    }
}

/// Pairs each time with the latest one before `limit` that keeps their order, so that a file which was
/// edited after a build still is.
fn in_order_before(
    mut limit: SystemTime,
    mut times: Vec<&mut SystemTime>,
) -> impl Iterator<Item = (&mut SystemTime, SystemTime)> {
    times.sort();
    let mut previous = None;
    times.into_iter().rev().map(move |time| {
        if previous.replace(*time) != Some(*time) {
            limit = limit.checked_sub(Duration::from_micros(1)).unwrap_or(limit);
        }
        (time, limit)
    })
}
