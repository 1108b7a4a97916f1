//! One copy of a workspace, and what is known of it between commands. After a sync it differs from the
//! workspace only by its masks, stand-ins and links. Every later change to either is recorded, or lies
//! below a path that is recorded as unseen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::mem::take;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::audit::{Audit, Batch, Checked};
use super::cargo::Edits;
use super::collect::collect;
use super::git_index::{Files, GitFolders};
use super::links::{OuterLinks, mirrored};
use super::manifest::{Entry, Manifest, Plan};
use super::marker::Marker;
use super::sync::{Outcome, Syncer};
use crate::executor::sandbox::caches::Places;
use crate::executor::sandbox::relocate::Relocation;
use crate::executor::sandbox::{Site, StandInFiles};
use crate::executor::workspace::{Changes, Event, Layer, Recording, Root, Stamp, View, Watches, open_up, remove_tree};
use crate::home::private_folder;
use crate::policy::Policy;

pub const HOME: &str = "home";
const TMP: &str = "tmp";
pub const CARGO: &str = "cargo";
pub const GIT: &str = "git";
/// Holds the copy at the workspace's whole path, so that a repository above it has a place too.
pub const MIRROR: &str = "fs";

const COPYING: &str = "Copying the workspace for commands. Later commands copy only what has changed.";

pub struct Replica {
    folder: PathBuf,
    workspace: PathBuf,
    pub tree: PathBuf,
    manifest: Manifest,
    masks: BTreeSet<PathBuf>,
    /// The stamp of the real file that each stand-in was made from.
    stood_in_for: HashMap<PathBuf, Stamp>,
    git_folders: GitFolders,
    outer_links: OuterLinks,
    /// What has changed in the workspace since the last sync.
    recording: Option<Recording>,
    watches: Option<Watches>,
    /// What has changed in the copy since the last sync.
    own_changes: Changes,
    audit: Audit,
}

/// What is known of a copy, while someone else keeps it in step.
#[derive(Default)]
pub struct Synced {
    pub manifest: Manifest,
    pub masks: BTreeSet<PathBuf>,
    pub watches: Watches,
    pub recording: Option<Recording>,
    pub git_folders: GitFolders,
    pub outer_links: OuterLinks,
}

impl Replica {
    pub fn new(folder: &Path, workspace: &Path) -> Self {
        Self {
            folder: folder.into(),
            workspace: workspace.into(),
            tree: folder.join(MIRROR).join(mirrored(workspace)),
            manifest: Manifest::default(),
            masks: BTreeSet::new(),
            stood_in_for: HashMap::new(),
            git_folders: GitFolders::default(),
            outer_links: OuterLinks::default(),
            recording: None,
            watches: None,
            own_changes: Changes::unknown(),
            audit: Audit::default(),
        }
    }

    /// After an error, nothing that it knows can be relied on.
    pub fn sync(&mut self, site: &Site, stand_ins: &StandInFiles, places: &Places) -> io::Result<()> {
        let synced = self.try_sync(site, stand_ins, places);
        if synced.is_err() {
            // Edits may have been copied that cargo's files were not aged for.
            remove_tree(&self.folder.join(CARGO))?;
        }
        synced
    }

    fn try_sync(&mut self, site: &Site, stand_ins: &StandInFiles, places: &Places) -> io::Result<()> {
        let began = SystemTime::now();
        let is_first = self.recording.is_none();
        let _activity = site.view.filter(|_| is_first).map(|view| view.activity.begin(COPYING));
        self.prepare_folders()?;
        if is_first {
            self.watches = site.view.map(|_| Watches::new(&self.tree));
        }
        let real = Root::open(&self.workspace)?;
        let (mut plan, reported) = self.take_changes(site.view);
        plan.add(self.masks.symmetric_difference(&site.masks));
        self.masks.clone_from(&site.masks);
        self.manifest.placed =
            stand_ins.keys().cloned().chain(site.inner_links().map(|(path, _)| path.into())).collect();
        plan.add(&self.manifest.placed);

        let syncer = Syncer {
            site,
            real: &real,
            copy: &Root::open(&self.tree)?,
            inward: places.inward(&self.workspace, &self.folder.join(MIRROR))?,
            manifest: &mut self.manifest,
            watches: self.watches.as_mut(),
            reported,
            marker: is_first.then(|| Marker::read(&self.folder)).flatten(),
            outcome: Outcome::default(),
        };
        let mut outcome = syncer.run(plan)?;
        self.git_folders.outdated += outcome.refreshed;
        self.place_stand_ins(&real, stand_ins, &mut outcome.edits)?;
        self.place_links(site)?;
        self.age_cargo_files(&outcome.edits)?;
        // These events are the sync's own.
        if let Some(watches) = &mut self.watches {
            watches.drain(|_, _| {});
        }
        if outcome.refreshed > 0 {
            Marker::write(&self.folder, began)?;
        }
        Ok(())
    }

    /// Every entry of the manifest then has a stamp for each side that has it.
    pub fn hand_over(&mut self) -> Synced {
        for (path, entry) in &mut self.manifest.entries {
            if entry.is_folder {
                entry.real = entry.copy;
            } else if entry.copy.is_none() {
                entry.copy = self.tree.join(path).symlink_metadata().ok().as_ref().map(Stamp::of);
                entry.real = self.stood_in_for.get(path).copied();
            }
        }
        Synced {
            manifest: take(&mut self.manifest),
            masks: take(&mut self.masks),
            watches: self.watches.take().unwrap_or_default(),
            recording: self.recording.take(),
            git_folders: take(&mut self.git_folders),
            outer_links: take(&mut self.outer_links),
        }
    }

    /// The next sync looks at `changed`, and at all that the watchers report from now on.
    pub fn take_back(&mut self, synced: Synced, changed: Changes) {
        let Synced { mut manifest, masks, watches, recording, git_folders, outer_links } = synced;
        manifest.entries.values_mut().filter(|entry| entry.is_folder).for_each(|folder| folder.real = None);
        self.manifest = manifest;
        self.masks = masks;
        self.watches = Some(watches);
        self.recording = recording;
        self.git_folders = git_folders;
        self.outer_links = outer_links;
        self.own_changes = changed;
    }

    fn prepare_folders(&self) -> io::Result<()> {
        for fresh in [HOME, TMP].map(|name| self.folder.join(name)) {
            remove_tree(&fresh).and_then(|()| private_folder(&fresh))?;
        }
        [CARGO, GIT].iter().try_for_each(|name| private_folder(&self.folder.join(name)))?;
        private_folder(&self.tree)?;
        open_up(&self.tree)
    }

    /// Where either side may have changed since the last sync, and the paths that were reported by name.
    fn take_changes(&mut self, view: Option<&View>) -> (Plan, BTreeSet<PathBuf>) {
        self.note_own_changes();
        let mut own = take(&mut self.own_changes);
        own.unseen.extend(self.watches.as_mut().map_or_else(|| vec![PathBuf::new()], Watches::take_unwatched));
        let mut real = view.map_or_else(Changes::unknown, |view| view.renew(&mut self.recording));
        let mut plan = self.manifest.plan();
        plan.add_changes(&own);
        plan.add_changes(&real);
        own.paths.append(&mut real.paths);
        (plan, own.paths)
    }

    pub fn note_own_changes(&mut self) {
        if let Some(watches) = &mut self.watches {
            watches.drain(|path, event| self.own_changes.add(path, event));
        }
    }

    pub fn next_to_audit(&mut self) -> Option<Batch> {
        self.audit.next_batch(&self.workspace, &self.manifest)
    }

    /// The next sync looks at the files that were found changed.
    pub fn note_audited(&mut self, checked: Checked) {
        for path in &checked.changed {
            self.own_changes.add(path, Event::Unseen);
        }
        self.audit.advance(checked);
    }

    /// Each is written anew, since its access time tells whether this command read it.
    fn place_stand_ins(&mut self, real: &Root, stand_ins: &StandInFiles, edits: &mut Edits) -> io::Result<()> {
        let stood_in_for = take(&mut self.stood_in_for);
        for (path, stand_in) in stand_ins {
            if !self.manifest.has_place_for(path) {
                continue;
            }
            let file = self.tree.join(path);
            // A worktree gets stand-ins for files that only its checkout has.
            if let Ok(Some(source)) = real.metadata(path) {
                if stood_in_for.get(path) != Some(&Stamp::of(&source)) {
                    edits.add(&source, stood_in_for.contains_key(path) || file.symlink_metadata().is_ok());
                }
                if Stamp::has_settled(&source) {
                    self.stood_in_for.insert(path.clone(), Stamp::of(&source));
                }
            }
            remove_tree(&file).and_then(|()| stand_in.write_to(&file))?;
            self.manifest.entries.insert(path.clone(), Entry::default());
        }
        Ok(())
    }

    fn place_links(&mut self, site: &Site) -> io::Result<()> {
        let mut links: BTreeMap<_, _> = site.links.iter().cloned().collect();
        let files = Files { workspace: &self.workspace, manifest: &self.manifest };
        let repositories = site.links.iter().filter(|(link, _)| link.ends_with(".git")).cloned();
        // A git folder that can be written is this program's own. The others are shared among copies.
        let (shared, own): (BTreeMap<_, _>, _) = repositories.partition(|(_, target)| site.readable.contains(target));
        for (link, folder) in &own {
            files.restamp(link, folder, folder)?;
        }
        links.extend(self.git_folders.update(&self.folder.join(GIT), shared, &files)?);
        self.outer_links.update(&self.folder.join(MIRROR), &self.workspace, &links)?;
        for (link, target) in &links {
            let Ok(path) = link.strip_prefix(&self.workspace) else { continue };
            if !self.manifest.has_place_for(path) {
                continue;
            }
            let link = self.tree.join(path);
            if !link.read_link().is_ok_and(|present| present == *target) {
                remove_tree(&link).and_then(|()| symlink(target, &link))?;
            }
            let copy = Some(Stamp::of(&link.symlink_metadata()?));
            self.manifest.entries.insert(path.into(), Entry { copy, ..Entry::default() });
        }
        Ok(())
    }

    fn age_cargo_files(&mut self, edits: &Edits) -> io::Result<()> {
        let aged = edits.age_files_in(&self.folder.join(CARGO))?;
        // Cargo links its programs into `target`, where the new time must not pass for the command's change.
        for path in &self.manifest.polled {
            let copy = self.manifest.entries.get_mut(path).and_then(|entry| entry.copy.as_mut());
            if let Some(copy) = copy.filter(|copy| aged.contains(&copy.inode)) {
                *copy = Stamp::of(&self.tree.join(path).symlink_metadata()?);
            }
        }
        Ok(())
    }

    /// All that differs from the synced state. The next sync looks at the same paths, to keep what has landed and
    /// take back the rest.
    pub fn collect(&mut self, outward: &Relocation, policy: &Policy) -> io::Result<Layer> {
        self.note_own_changes();
        for folder in self.watches.as_ref().map_or_else(|| vec![PathBuf::new()], Watches::unwatched) {
            self.own_changes.add(&folder, Event::Unseen);
        }
        collect(&self.tree, outward, policy, &self.manifest, &self.own_changes)
    }
}
