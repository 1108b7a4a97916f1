//! A private tree that is kept in step with a workspace, both ways, while programs run in it. At the copy level it is
//! a copy, and at the overlay level one overlay over a snapshot.
//!
//! A manifest says what both sides held when a path was last in step. A path that only the workspace has changed is
//! replayed into the tree. One that the tree has changed is staged for the gate, and is not replayed until that has
//! been settled. Programs change the tree at any moment, so it is reached only through a handle, and never by a link.

mod replay;
mod snapshot;
mod staging;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io;
use std::mem::take;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub use staging::Staged;

use super::copy::{GitFolders, Manifest, OuterLinks, Slot, Synced};
use super::layout::System;
use super::open_settings::OpenSettings;
use super::relocate::Relocation;
use super::{Commons, Interrupt, Program, Ran, Sandbox, Site, StandInFiles, is_open_for_writing};
use crate::call::{Code, Context, Digest, Fault, Level, Result};
use crate::executor::workspace::{Alarm, Cache, Changes, Event, Recording, Root, Scratch, Stamp, View, Watches};
use crate::ledger::EffectToken;
use snapshot::{Linked, Snapshot};

const FAILED: &str = "cannot make the session's view of the workspace";

/// Where the tree lies, and what a program needs to run in it.
pub struct Ground {
    pub level: Level,
    workspace: PathBuf,
    commons: Arc<Commons>,
    /// Present at the copy level.
    slot: Option<Slot>,
    pub linked: Linked,
    /// For files on their way back from a copy, as the latest program got its paths.
    outward: Mutex<Option<Relocation>>,
    /// What its running programs were given of the system and the person's settings.
    systems: Mutex<Vec<Weak<System>>>,
    scratch: Scratch,
}

/// What is known of the tree.
pub struct LiveTree {
    tree: Cache,
    /// At the overlay level, the layer that holds every file which the tree does not share with the workspace.
    upper: Option<Root>,
    watches: Watches,
    manifest: Manifest,
    /// What the workspace and the tree report, and what of it is not in step yet.
    recording: Option<Recording>,
    incoming: Changes,
    outgoing: Changes,
    /// Every path that was replayed or judged.
    touched: Changes,
    /// Changes in the workspace's build caches, which are replayed only for a new command.
    cached: BTreeSet<PathBuf>,
    /// At and below these, the workspace is right whatever the tree holds.
    refused: BTreeSet<PathBuf>,
    /// Files that were open for writing when they were staged. A write through a map may leave no sign.
    were_open: BTreeSet<PathBuf>,
    masks: BTreeSet<PathBuf>,
    /// The text that each stand-in was last given.
    stand_ins: BTreeMap<PathBuf, Digest>,
    /// The links that stand in for repositories.
    links: BTreeSet<PathBuf>,
    inward: Option<Relocation>,
    git_folders: GitFolders,
    outer_links: OuterLinks,
    ground: Arc<Ground>,
}

/// What has happened since the last look.
#[derive(Default)]
pub struct News {
    pub is_edited: bool,
    /// A build cache of the workspace has changed.
    pub is_rebuilt: bool,
    pub is_written: bool,
    /// Some folders have no watch, so the next change may raise no alarm.
    pub is_partial: bool,
}

impl Sandbox {
    /// `alarm` rings when another thread has taken an event of `view`'s.
    pub fn stand(
        &self,
        level: Level,
        commons: Arc<Commons>,
        (view, site): (&View, &Site),
        stand_ins: &StandInFiles,
        alarm: &Alarm,
    ) -> Result<LiveTree> {
        let mut ground = Ground {
            level,
            workspace: site.workspace.into(),
            commons,
            slot: None,
            linked: Linked::default(),
            outward: Mutex::default(),
            systems: Mutex::default(),
            scratch: self.scratch()?,
        };
        let mut live = if level == Level::Copy {
            let places = self.prepare_caches(site, &self.system(site.policy, site.variables))?;
            let slot = self.take_copy(site, stand_ins, &places)?;
            let inward = places.inward(site.workspace, &slot.mirror()).or_fault(Code::SandboxFailed, FAILED)?;
            let tree = Cache::open(&slot.tree()).or_fault(Code::SandboxFailed, FAILED)?;
            let synced = slot.hand_over();
            ground.slot = Some(slot);
            LiveTree::new(ground, tree, None, Some(inward), synced)
        } else {
            let recording = Some(view.record());
            let folder = ground.scratch.path();
            let snapshot = Snapshot::take(view, site, stand_ins, folder).or_fault(Code::SandboxFailed, FAILED)?;
            let tree = Cache::of_handle(ground.commons.mount(folder)?).or_fault(Code::SandboxFailed, FAILED)?;
            let upper = Root::open(&folder.join("upper")).or_fault(Code::SandboxFailed, FAILED)?;
            let mut watches = Watches::new(tree.path());
            watches.add(Path::new(""));
            snapshot.manifest.folders().for_each(|folder| watches.add(folder));
            ground.linked = snapshot.linked;
            let masks = site.masks.clone();
            let synced = Synced { manifest: snapshot.manifest, masks, watches, recording, ..Synced::default() };
            LiveTree::new(ground, tree, Some(upper), None, synced)
        };
        live.recording.iter().for_each(|recording| recording.ring(alarm));
        live.replay(view, replay::Incoming::default(), site, stand_ins).or_fault(Code::SandboxFailed, FAILED)?;
        Ok(live)
    }

    /// An error means that the program did not start. What it wrote stays in the tree, so its layer is empty.
    pub fn run_on(
        &self,
        _: &EffectToken,
        ground: &Ground,
        site: &Site,
        program: &Program,
        interrupt: Interrupt,
    ) -> Result<Ran> {
        let system = self.system(site.policy, site.variables);
        let places = self.prepare_caches(site, &system)?;
        let setup = self.set_up(ground.level, site, program, &system, &places, ground.slot.as_ref())?;
        *ground.outward.lock() = setup.outward()?;
        ground.note_system(&system);
        let mut launcher = ground.commons.launcher(&setup.stage, None)?;
        let group = self.group(&setup.limits)?;
        let mut launch = setup.launch(group.as_ref());
        launch.standing.extend(ground.mount());
        launch.readable.push(ground.git_folder());
        launcher.launch(&launch)?;
        let ran = setup.watch(&mut launcher, group, ground.written(), interrupt);
        self.discard(launcher);
        ran
    }
}

impl Ground {
    /// At the overlay level: where a program sees the tree, and where it is mounted in the commons.
    pub fn mount(&self) -> Option<(PathBuf, PathBuf)> {
        (self.level == Level::Overlay).then(|| (self.workspace.clone(), self.scratch.path().join("merged")))
    }

    fn note_system(&self, system: &Arc<System>) {
        let mut systems = self.systems.lock();
        systems.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(system));
        systems.push(Arc::downgrade(system));
    }

    /// Present if a settings file that its programs read in place has gained a credential.
    pub fn exposure(&self, site: &Site) -> Option<Fault> {
        let systems: Vec<_> = self.systems.lock().iter().filter_map(Weak::upgrade).collect();
        systems.iter().find_map(|system| OpenSettings::new(site, system.open_settings(self.level)).exposure())
    }

    /// Where its programs' writes take up space.
    pub(super) fn written(&self) -> PathBuf {
        self.slot.as_ref().map_or_else(|| self.scratch.path().join("upper"), Slot::folder)
    }

    /// Holds what the links for `.git` lead to. A program must be able to read it.
    pub fn git_folder(&self) -> PathBuf {
        self.slot.as_ref().map_or_else(|| self.scratch.path().join("git"), Slot::git)
    }
}

impl LiveTree {
    fn new(ground: Ground, tree: Cache, upper: Option<Root>, inward: Option<Relocation>, synced: Synced) -> Self {
        let Synced { manifest, masks, watches, recording, git_folders, outer_links } = synced;
        Self {
            tree,
            upper,
            watches,
            manifest,
            recording,
            incoming: Changes::default(),
            outgoing: Changes::default(),
            touched: Changes::default(),
            cached: BTreeSet::new(),
            refused: BTreeSet::new(),
            were_open: BTreeSet::new(),
            masks,
            stand_ins: BTreeMap::new(),
            links: BTreeSet::new(),
            inward,
            git_folders,
            outer_links,
            ground: Arc::new(ground),
        }
    }

    pub fn ground(&self) -> &Arc<Ground> {
        &self.ground
    }

    /// These are readable when either side has news.
    pub fn handles(&self, view: &View) -> Vec<OwnedFd> {
        view.watch_handle().into_iter().chain(self.watches.handle()).collect()
    }

    /// Takes in what the watchers of both sides report.
    pub fn notice(&mut self, view: &View) -> News {
        let mut news = News::default();
        self.watches.drain(|path, event| {
            news.is_written = true;
            self.outgoing.add(path, event);
        });
        let unwatched = self.watches.unwatched();
        let Changes { mut paths, mut folders, unseen } = view.renew(&mut self.recording);
        // A replay writes in the broker's own folders, and must not set off the next.
        for own in view.own_paths() {
            paths.retain(|path| !path.starts_with(&own));
            folders.retain(|path| !path.starts_with(&own));
        }
        news.is_partial = !unwatched.is_empty() || !unseen.is_empty();
        self.outgoing.unseen.extend(unwatched);
        let (cached, edited): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| replay::is_cached(view, path));
        news.is_rebuilt = !cached.is_empty();
        news.is_edited = edited.iter().any(|path| self.may_matter(view, path)) || !folders.is_empty();
        self.cached.extend(cached);
        self.incoming.paths.extend(edited);
        self.incoming.folders.extend(folders);
        self.incoming.unseen.extend(unseen);
        news
    }

    /// A file that came and went again does not, unless it is one of git's locks.
    fn may_matter(&self, view: &View, path: &Path) -> bool {
        self.manifest.entries.contains_key(path)
            || path.iter().any(|name| name == ".git")
            || !matches!(view.metadata(path), Ok(None))
    }

    /// Whether programs have changed a path since it was last in step. `ours` is what the tree has there.
    fn is_written(&self, path: &Path, ours: Option<&Metadata>) -> bool {
        let (known, ours) = match (self.manifest.entries.get(path), ours) {
            (Some(known), Some(ours)) => (known, ours),
            (known, ours) => return known.is_some() != ours.is_some(),
        };
        if known.is_folder || ours.is_dir() {
            return known.is_folder != ours.is_dir();
        }
        // The stamp of a file that is shared with the workspace changes with the real one.
        if self.is_shared(path) {
            return false;
        }
        known.copy != Some(Stamp::of(ours))
            || known.replayed.is_some_and(|time| ours.modified().ok() != Some(time))
            || (self.were_open.contains(path) && !self.has_writer(path))
    }

    /// Whether a file of the tree is still the snapshot's link to a real one.
    fn is_shared(&self, path: &Path) -> bool {
        self.upper.as_ref().is_some_and(|upper| matches!(upper.metadata(path), Ok(None)))
    }

    /// A lease on the overlay's own file would miss a map.
    fn has_writer(&self, path: &Path) -> bool {
        has_writer(self.upper.as_ref().unwrap_or(&self.tree), path)
    }
}

/// A copy goes back to its pool, so that the next command need not walk it.
impl Drop for LiveTree {
    fn drop(&mut self) {
        let Some(slot) = &self.ground.slot else { return };
        let mut changed = take(&mut self.touched);
        for path in self.incoming.all().chain(self.outgoing.all()).chain(&self.cached).chain(&self.refused) {
            changed.add(path, Event::Entry);
        }
        let synced = Synced {
            manifest: take(&mut self.manifest),
            masks: take(&mut self.masks),
            watches: take(&mut self.watches),
            recording: self.recording.take(),
            git_folders: take(&mut self.git_folders),
            outer_links: take(&mut self.outer_links),
        };
        slot.take_back(synced, changed);
    }
}

fn has_writer(root: &Root, path: &Path) -> bool {
    root.open_file(path).is_ok_and(|file| is_open_for_writing(&file))
}

/// An error that concerns one entry, which a program or a person has changed or closed just now.
fn is_passing(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull};
    !matches!(error.kind(), StorageFull | QuotaExceeded | OutOfMemory)
}
