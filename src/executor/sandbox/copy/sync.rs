//! Makes some paths of a copy what they are in the workspace. Where the two differ, the workspace is right: that
//! is how a person's edit arrives, and how a change that did not land leaves the copy.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::cargo::Edits;
use super::manifest::{Depth, Entry, Manifest, Plan};
use super::marker::Marker;
use crate::executor::sandbox::Site;
use crate::executor::sandbox::launcher::is_open_for_writing;
use crate::executor::sandbox::relocate::{Relocation, is_listed};
use crate::executor::workspace::{Layer, Root, Stamp, Watches, remove_tree, subtree};

/// Up to this size, reading or copying a file again is cheap.
const SMALL_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: u64 = 64 << 10;

/// One sync.
pub struct Syncer<'a> {
    pub site: &'a Site<'a>,
    pub real: &'a Root,
    pub copy: &'a Root,
    pub inward: Relocation,
    pub manifest: &'a mut Manifest,
    pub watches: Option<&'a mut Watches>,
    /// Files that are not judged by their stamps, since a write through a map may leave those as they were.
    pub reported: BTreeSet<PathBuf>,
    /// Only for a copy that has no manifest yet.
    pub marker: Option<Marker>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    pub edits: Edits,
    /// How many entries got new stamps.
    pub refreshed: usize,
    /// The inodes of real files that changed and have several names, and the names that are in step again.
    linked: HashSet<u64>,
    linked_names: HashSet<PathBuf>,
}

/// An entry to bring in step.
struct Visit {
    path: PathBuf,
    /// What the copy has there.
    ours: Option<Metadata>,
    /// No folder above it has changed since the marker.
    is_below_marker: bool,
}

impl Syncer<'_> {
    pub fn run(mut self, plan: Plan) -> io::Result<Outcome> {
        self.manifest.polled.clear();
        self.follow(plan)?;
        // A write is reported under only one of a file's names.
        if !self.outcome.linked.is_empty() {
            let Outcome { linked, linked_names, .. } = &self.outcome;
            let is_other_name = |(path, entry): &(&PathBuf, &Entry)| {
                entry.real.is_some_and(|real| linked.contains(&real.inode)) && !linked_names.contains(*path)
            };
            self.reported = self.manifest.entries.iter().filter(is_other_name).map(|(path, _)| path.clone()).collect();
            let mut plan = Plan::default();
            plan.add(&self.reported);
            self.follow(plan)?;
        }
        Ok(self.outcome)
    }

    fn follow(&mut self, plan: Plan) -> io::Result<()> {
        for (path, depth) in plan.steps() {
            if !self.manifest.has_place_for(&path) {
                continue;
            }
            // Reached without following a link, so nothing is ever written outside the copy.
            if !path.parent().is_none_or(|folder| self.copy.is_folder(folder)) {
                return Err(io::Error::other(format!("the copy lacks the folder of {}", path.display())));
            }
            let ours = self.copy.metadata(&path)?;
            let source = self.source(&path).filter(Metadata::is_dir);
            match (source, &ours) {
                (Some(source), Some(folder))
                    if depth == Depth::Entry && folder.is_dir() && self.manifest.has_folder(&path) =>
                {
                    self.set_folder_mode(&path, &source, folder)?;
                    self.record_folder(&path)?;
                }
                _ => self.sync_subtree(Visit { path, ours, is_below_marker: true })?,
            }
        }
        Ok(())
    }

    fn sync_subtree(&mut self, top: Visit) -> io::Result<()> {
        let mut old: BTreeMap<_, _> = self.manifest.entries.extract_if(subtree(&top.path), |_, _| true).collect();
        let lister = Layer::new(self.copy.path().into(), false);
        let mut folders = Vec::new();
        let mut ahead = vec![top];
        while let Some(visit) = ahead.pop() {
            if self.manifest.placed.contains(&visit.path) {
                continue;
            }
            let Some(source) = self.source(&visit.path) else {
                remove_tree(&self.copy.path().join(&visit.path))?;
                continue;
            };
            if !source.is_dir() {
                self.sync_file(&visit, &source, old.remove(&visit.path))?;
                continue;
            }
            let is_below_marker = visit.path.as_os_str().is_empty() || self.is_marked(&visit, &source);
            self.prepare_folder(&visit, &source)?;
            let mut present = lister.entries(&visit.path)?;
            // What cannot be read, or vanishes meanwhile, is left out.
            for path in self.real.children(&visit.path).unwrap_or_default() {
                ahead.push(Visit { ours: present.remove(&path), path, is_below_marker });
            }
            ahead.extend(present.into_iter().map(|(path, ours)| Visit { path, ours: Some(ours), is_below_marker }));
            folders.push(visit.path);
        }
        // It may have been written just before it lost this name.
        self.outcome
            .linked
            .extend(old.values().filter(|gone| gone.is_linked).filter_map(|gone| Some(gone.real?.inode)));
        folders.iter().filter(|folder| !folder.as_os_str().is_empty()).try_for_each(|folder| self.record_folder(folder))
    }

    /// The real entry, if the copy is to have it.
    fn source(&self, path: &Path) -> Option<Metadata> {
        if self.site.masks.contains(path) {
            return None;
        }
        self.real.metadata(path).ok()?.filter(|entry| entry.is_dir() || entry.is_file() || entry.is_symlink())
    }

    fn is_marked(&self, visit: &Visit, source: &Metadata) -> bool {
        let covers = |(marker, ours): (Marker, &Metadata)| marker.covers(source, ours);
        visit.is_below_marker && self.marker.zip(visit.ours.as_ref()).is_some_and(covers)
    }

    fn prepare_folder(&mut self, visit: &Visit, source: &Metadata) -> io::Result<()> {
        let folder = self.copy.path().join(&visit.path);
        match visit.ours.as_ref().filter(|ours| ours.is_dir()) {
            Some(_) if visit.path.as_os_str().is_empty() => {}
            Some(ours) => self.set_folder_mode(&visit.path, source, ours)?,
            None => {
                remove_tree(&folder).and_then(|()| fs::create_dir(&folder))?;
                self.set_folder_mode(&visit.path, source, &folder.symlink_metadata()?)?;
                self.outcome.refreshed += 1;
            }
        }
        if let Some(watches) = &mut self.watches {
            watches.add(&visit.path);
        }
        Ok(())
    }

    fn set_folder_mode(&self, path: &Path, source: &Metadata, ours: &Metadata) -> io::Result<()> {
        let mode = source.mode() | 0o700;
        if ours.mode() == mode {
            return Ok(());
        }
        fs::set_permissions(self.copy.path().join(path), Permissions::from_mode(mode))
    }

    fn record_folder(&mut self, path: &Path) -> io::Result<()> {
        let copy = Some(Stamp::of(&self.copy.path().join(path).symlink_metadata()?));
        self.manifest.entries.insert(path.into(), Entry { copy, is_folder: true, ..Entry::default() });
        Ok(())
    }

    /// For a file or a link.
    fn sync_file(&mut self, visit: &Visit, source: &Metadata, last: Option<Entry>) -> io::Result<()> {
        let path = &visit.path;
        let is_in_step = |(last, ours): &(Entry, &Metadata)| {
            last.is_settled
                && last.real == Some(Stamp::of(source))
                && last.copy == Some(Stamp::of(ours))
                && !self.reported.contains(path)
        };
        let (entry, names_of_copy) = match last.zip(visit.ours.as_ref()).filter(is_in_step) {
            Some((last, ours)) => (last, ours.nlink()),
            None => match self.refresh(visit, source, last) {
                Ok(refreshed) => refreshed,
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                    return remove_tree(&self.copy.path().join(path));
                }
                Err(error) => return Err(error),
            },
        };
        // Package managers and compilers link files by the thousand, and none of them writes through such a link.
        let has_unseen_name = entry.is_linked && !self.site.policy.has_build_name(path);
        if entry.has_writer || has_unseen_name || names_of_copy > 1 {
            self.manifest.polled.insert(path.clone());
        }
        self.manifest.entries.insert(path.clone(), entry);
        Ok(())
    }

    /// Copies an entry, unless its copy turns out to be the same. Also gives the number of that copy's names.
    fn refresh(&mut self, visit: &Visit, source: &Metadata, last: Option<Entry>) -> io::Result<(Entry, u64)> {
        let path = &visit.path;
        let copy = self.copy.path().join(path);
        let has_settled = Stamp::has_settled(source);
        let file = match source.is_file().then(|| self.real.open_file(path)).transpose() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            opened => opened?,
        };
        let has_writer = file.as_ref().is_some_and(is_open_for_writing);
        let is_same = match (&file, &visit.ours) {
            (Some(file), Some(ours)) if looks_same(source, ours) && !is_listed(self.site.policy, path) => {
                self.is_marked(visit, source) || has_same_contents(file, &File::open(&copy)?)?
            }
            _ => false,
        };
        if !is_same {
            self.outcome.edits.add(source, visit.ours.is_some() || last.is_some());
        }
        // A command gave it a second name, under which a later one could change it with no event here.
        let is_worth_parting = source.len() <= SMALL_BYTES && visit.ours.as_ref().is_some_and(|ours| ours.nlink() > 1);
        if !is_same || is_worth_parting {
            remove_tree(&copy)?;
            self.copy_entry(path, source.is_file() && file.is_none(), &copy)?;
        }
        let ours = copy.symlink_metadata()?;
        let entry = Entry {
            real: Some(Stamp::of(source)),
            is_settled: has_settled && !(has_writer && source.len() <= SMALL_BYTES),
            copy: Some(Stamp::of(&ours)),
            is_folder: false,
            is_linked: source.nlink() > 1,
            has_writer,
            replayed: None,
        };
        if last.is_none_or(|last| last.copy != entry.copy) {
            self.outcome.refreshed += 1;
        }
        self.outcome.linked.extend(last.filter(|last| last.is_linked).and_then(|last| Some(last.real?.inode)));
        if entry.is_linked {
            self.outcome.linked.insert(source.ino());
            self.outcome.linked_names.insert(path.clone());
        }
        Ok((entry, ours.nlink()))
    }

    fn copy_entry(&self, path: &Path, is_closed: bool, copy: &Path) -> io::Result<()> {
        if is_closed {
            // It is as closed to the command, which must not take it for absent.
            return File::options().write(true).create_new(true).mode(0o000).open(copy).map(drop);
        }
        self.real.copy_to(path, copy)?;
        self.inward.entry(copy, is_listed(self.site.policy, path))
    }
}

/// A command's file looks the same as the real one once it has landed.
fn looks_same(source: &Metadata, ours: &Metadata) -> bool {
    let look = |file: &Metadata| (file.mode(), file.len(), file.modified().ok());
    look(source) == look(ours) && ours.mode() & 0o400 != 0
}

pub fn has_same_contents(one: &File, other: &File) -> io::Result<bool> {
    let mut ours = Vec::with_capacity(CHUNK_BYTES as usize);
    let mut theirs = Vec::with_capacity(CHUNK_BYTES as usize);
    loop {
        ours.clear();
        theirs.clear();
        let length = one.take(CHUNK_BYTES).read_to_end(&mut ours)?;
        other.take(CHUNK_BYTES).read_to_end(&mut theirs)?;
        if ours != theirs || length < CHUNK_BYTES as usize {
            return Ok(ours == theirs);
        }
    }
}
