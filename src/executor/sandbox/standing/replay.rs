//! Brings the workspace's changes into the tree. They are listed first, and only then is it decided what a program
//! may see. A file is replayed only if it is still as it was listed, so none arrives unchecked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::walk::{Listing, settle, walk};
use super::{LiveTree, has_writer, is_passing};
use crate::call::Digest;
use crate::executor::sandbox::copy::{Entry, Files, has_same_contents};
use crate::executor::sandbox::relocate::is_listed;
use crate::executor::sandbox::{Site, StandInFiles};
use crate::executor::secrets::StandIn;
use crate::executor::workspace::{Changes, Event, Stamp, View, database, remove_tree, subtree};

/// What the workspace holds at the paths where it differs from the manifest.
#[derive(Default)]
pub struct Incoming(Listing);

/// What the tree is to have at a path.
enum Source<'a> {
    Nothing,
    Folder(u32),
    /// The real file or link, as it was listed.
    Real(Stamp),
    StandIn(&'a StandIn),
    Link(PathBuf),
}

/// Whether a path lies in a folder that a build tool has marked as its cache. One build can write gigabytes there.
pub fn is_cached(view: &View, path: &Path) -> bool {
    let has = |folder: &Path, name| matches!(view.metadata(&folder.join(name)), Ok(Some(_)));
    let is_named = |folder: &&Path| folder.file_name().is_some_and(|name| view.policy.has_build_name(name.as_ref()));
    path.ancestors().filter(is_named).any(|folder| has(folder, "CACHEDIR.TAG") && !has(folder, "pyvenv.cfg"))
}

impl LiveTree {
    pub fn list_incoming(&mut self, view: &View, with_caches: bool) -> Incoming {
        if with_caches {
            self.incoming.paths.append(&mut self.cached);
        }
        let changes = std::mem::take(&mut self.incoming);
        let mut cached = Vec::new();
        let listing = self.differences(view, changes.all().chain(&self.refused), &changes.folders, |path| {
            let waits = !with_caches && is_cached(view, path);
            cached.extend(waits.then(|| path.to_owned()));
            !waits
        });
        self.cached.extend(cached);
        settle(&listing);
        Incoming(listing)
    }

    /// The files that the workspace has changed, and the tree has not been given.
    pub fn behind(&self, view: &View) -> BTreeSet<PathBuf> {
        let listing = self.differences(view, self.incoming.all().chain(&self.cached), &BTreeSet::new(), |_| true);
        let is_file = |(_, entry): &(PathBuf, Option<Metadata>)| !entry.as_ref().is_some_and(Metadata::is_dir);
        listing.into_iter().filter(is_file).map(|(path, _)| path).collect()
    }

    fn differences<'a>(
        &self,
        view: &View,
        tops: impl IntoIterator<Item = &'a PathBuf>,
        folders: &BTreeSet<PathBuf>,
        mut admits: impl FnMut(&Path) -> bool,
    ) -> Listing {
        let mut listing = walk(view, &self.manifest, tops, |path, _| {
            !self.masks.contains(path) && !self.links.contains(path) && admits(path)
        });
        listing.retain(|path, entry| match (self.manifest.entries.get(path), entry) {
            _ if self.is_refused(path) => true,
            (None, _) => true,
            (Some(known), None) => known.real.is_some(),
            (Some(known), Some(entry)) if entry.is_dir() => {
                !known.is_folder || known.real.is_none() || folders.contains(path)
            }
            (Some(known), Some(entry)) => known.real != Some(Stamp::of(entry)) || !known.is_settled,
        });
        listing
    }

    fn is_refused(&self, path: &Path) -> bool {
        !self.refused.is_empty() && path.ancestors().any(|top| self.refused.contains(top))
    }

    /// `site` and `stand_ins` must be newer than `incoming`. What cannot be replayed yet is listed again next time.
    /// Says whether files have come into sight, which takes another round.
    pub fn replay(
        &mut self,
        view: &View,
        Incoming(listed): Incoming,
        site: &Site,
        stand_ins: &StandInFiles,
    ) -> io::Result<bool> {
        let mut sources: BTreeMap<_, _> =
            listed.iter().map(|(path, entry)| (path.clone(), Source::of(entry.as_ref()))).collect();
        let links = self.update_links(site)?;
        for mask in site.masks.iter().chain(links.keys()) {
            sources.extract_if(subtree(mask), |_, _| true).for_each(drop);
            // What a program wrote there stays until it has been refused.
            let known = self.manifest.entries.range(subtree(mask));
            let hidden = known.filter(|(path, known)| known.real.is_some() || self.is_refused(path));
            sources.extend(hidden.map(|(path, _)| (path.clone(), Source::Nothing)));
        }
        let placed: BTreeSet<_> = stand_ins.keys().chain(links.keys()).cloned().collect();
        let was_hidden = self.masks.iter().chain(&self.manifest.placed);
        let uncovered: Vec<_> =
            was_hidden.filter(|path| !site.masks.contains(*path) && !placed.contains(*path)).cloned().collect();
        self.masks.clone_from(&site.masks);
        self.manifest.placed = placed;
        self.links = links.keys().cloned().collect();
        self.stand_ins.retain(|path, _| stand_ins.contains_key(path) && self.manifest.entries.contains_key(path));
        for (path, stand_in) in stand_ins {
            // The tree may hold a change to it that waits for a person.
            let was_given = self.stand_ins.get(path) == Some(&Digest::of(&stand_in.text));
            if !was_given || sources.contains_key(path) || self.is_refused(path) {
                sources.insert(path.clone(), Source::StandIn(stand_in));
            }
        }
        sources.extend(links.into_iter().map(|(path, target)| (path, Source::Link(target))));

        let (removals, arrivals): (Vec<_>, Vec<_>) =
            sources.into_iter().partition(|(_, source)| matches!(source, Source::Nothing));
        for (path, source) in removals.into_iter().rev().chain(arrivals) {
            self.touched.add(&path, Event::Entry);
            let real = listed.get(&path).map(|entry| entry.as_ref().map(Stamp::of));
            match self.replay_entry(view, &path, source, real) {
                Ok(true) => {}
                Err(error) if !is_passing(&error) => {
                    self.incoming = Changes::unknown();
                    return Err(error);
                }
                _ => self.incoming.add(&path, Event::Entry),
            }
        }
        let cached = &self.cached;
        self.refused.retain(|top| top.ancestors().any(|folder| cached.contains(folder)));
        for path in &uncovered {
            // No stamp matches this one, so the path is listed even if the workspace has nothing there.
            if let Some(known) = self.manifest.entries.get_mut(path) {
                known.real = Some(Stamp { inode: 0, changed: SystemTime::UNIX_EPOCH });
            }
            self.incoming.add(path, Event::Entry);
        }
        Ok(!uncovered.is_empty())
    }

    /// Gives the links that the tree is to have. They lead to folders of its own, so that a program which is running
    /// already sees the repository as it is now.
    fn update_links(&mut self, site: &Site) -> io::Result<BTreeMap<PathBuf, PathBuf>> {
        let mut links: BTreeMap<_, _> = site.links.iter().cloned().collect();
        let repositories = site.links.iter().filter(|(link, _)| link.ends_with(".git")).cloned().collect();
        let files = Files { workspace: site.workspace, manifest: &self.manifest };
        links.extend(self.git_folders.update(&self.ground.git_folder(), repositories, &files)?);
        if let Some(slot) = &self.ground.slot {
            self.outer_links.update(&slot.mirror(), site.workspace, &links)?;
        }
        let inner = |(link, target): (PathBuf, _)| Some((link.strip_prefix(site.workspace).ok()?.into(), target));
        Ok(links.into_iter().filter_map(inner).collect())
    }

    /// Says whether the path is in step now. `real` is the workspace's stamp, if the path was listed.
    fn replay_entry(
        &mut self,
        view: &View,
        path: &Path,
        source: Source,
        real: Option<Option<Stamp>>,
    ) -> io::Result<bool> {
        let ours = self.tree.metadata(path)?;
        let known = self.manifest.entries.get(path).copied();
        let agrees = match source {
            Source::Nothing => ours.is_none(),
            Source::Folder(_) => ours.as_ref().is_some_and(Metadata::is_dir),
            _ => false,
        };
        if !agrees && !self.may_replace(view, path, ours.as_ref()) {
            return Ok(false);
        }
        let unlisted = || match source {
            Source::StandIn(_) => {
                known.and_then(|known| known.real).or_else(|| Some(Stamp::of(&view.metadata(path).ok()??)))
            }
            _ => None,
        };
        let mut entry = Entry { real: real.unwrap_or_else(unlisted), is_settled: true, ..Entry::default() };
        match source {
            Source::Nothing => {
                self.manifest.entries.remove(path);
                // A folder in which programs have put something stays, as theirs.
                if ours.is_some() && self.tree.remove(path).is_err() {
                    self.outgoing.add(path, Event::Entry);
                }
                return Ok(true);
            }
            _ if !self.manifest.has_place_for(path) => return Ok(false),
            Source::Folder(mode) => {
                self.tree.put_folder(path, mode | 0o700)?;
                self.watches.add(path);
                entry.is_folder = true;
            }
            source => {
                let staged = self.ground.scratch.path().join("incoming");
                if !self.stage_source(view, path, &source, &staged)? {
                    return Ok(false);
                }
                // Watchers such as `node --watch` lose a file that is replaced. But a program may have mapped a
                // library, so in a build folder a file is replaced if the real one was.
                let is_built = view.policy.has_build_name(path);
                let inode = |stamp: Option<Stamp>| stamp.map(|stamp| stamp.inode);
                let in_place = !is_built || inode(known.and_then(|known| known.real)) == inode(entry.real);
                // Nothing that was built in the tree may pass for a build of this edit.
                let time = if is_built { staged.symlink_metadata()?.modified()? } else { SystemTime::now() };
                // `touch` is how a person has a server restart, or `make` build again.
                let is_touched = |ours: &Metadata| {
                    let real = real.flatten().and_then(|_| view.metadata(path).ok()?).filter(Metadata::is_file);
                    real.is_some_and(|real| real.modified().ok() > ours.modified().ok())
                };
                let ours = self.put(path, &staged, ours.filter(|ours| !is_touched(ours)), in_place, time)?;
                if let Source::StandIn(stand_in) = source {
                    self.stand_ins.insert(path.into(), Digest::of(&stand_in.text));
                }
                entry.copy = Some(Stamp::of(&ours));
                entry.replayed = ours.modified().ok();
            }
        }
        self.manifest.entries.insert(path.into(), entry);
        self.were_open.remove(path);
        Ok(true)
    }

    /// A database's files are replayed together, and only while nobody has one open for writing.
    fn may_replace(&mut self, view: &View, path: &Path, ours: Option<&Metadata>) -> bool {
        let is_refused = self.is_refused(path);
        let ours_too = database::other_files(&self.tree, path);
        let theirs_too = database::other_files(view, path);
        let is_database = !ours_too.is_empty() || ours.is_some_and(|file| database::is_part(&self.tree, path, file));
        let is_busy = |file: &Path| {
            if is_refused {
                return is_database && self.has_writer(file);
            }
            let ours = self.tree.metadata(file).ok().flatten();
            let is_relinked = ours.as_ref().is_some_and(|ours| self.is_only_relinked(file, ours));
            self.has_writer(file) || (self.is_written(file, ours.as_ref()) && !is_relinked)
        };
        let is_being_written = !theirs_too.is_empty()
            && theirs_too.iter().map(AsRef::as_ref).chain([path]).any(|file| has_writer(view, file));
        if !is_being_written && !ours_too.iter().map(AsRef::as_ref).chain([path]).any(is_busy) {
            return true;
        }
        if is_refused {
            // It cannot be taken back, so it is judged again.
            self.manifest.entries.entry(path.into()).and_modify(|known| known.copy = None);
        }
        // A write through another name raises no event for this one.
        self.outgoing.add(path, Event::Entry);
        false
    }

    /// A second name that comes or goes changes a file's stamp, but not its time, and raises no event for it.
    fn is_only_relinked(&self, path: &Path, ours: &Metadata) -> bool {
        let is_old =
            |known: Stamp| known.inode == ours.ino() && ours.modified().is_ok_and(|time| time <= known.changed);
        let is_reported = |path: &Path| self.outgoing.paths.contains(path) || self.outgoing.unseen.contains(path);
        self.manifest.entries.get(path).and_then(|known| known.copy).is_some_and(is_old)
            && !path.ancestors().any(is_reported)
    }

    /// Says `false` if the real file has changed since it was listed.
    fn stage_source(&self, view: &View, path: &Path, source: &Source, staged: &Path) -> io::Result<bool> {
        remove_tree(staged)?;
        match source {
            Source::Real(listed) if Stamp::of(&view.copy_to(path, staged)?) != *listed => return Ok(false),
            Source::Real(_) => {
                self.inward.iter().try_for_each(|inward| inward.entry(staged, is_listed(&view.policy, path)))?;
            }
            Source::StandIn(stand_in) => stand_in.write_to(staged)?,
            Source::Link(target) => symlink(target, staged)?,
            Source::Nothing | Source::Folder(_) => return Ok(false),
        }
        Ok(true)
    }

    /// Gives the tree's entry afterwards. If `ours` is the same already, it is left alone and raises no event.
    fn put(
        &mut self,
        path: &Path,
        staged: &Path,
        ours: Option<Metadata>,
        in_place: bool,
        time: SystemTime,
    ) -> io::Result<Metadata> {
        let new = staged.symlink_metadata()?;
        if let Some(ours) = ours.filter(|ours| ours.mode() == new.mode() && ours.len() == new.len()) {
            // An edit that has shown through a link has raised no event yet.
            let is_same = if new.is_symlink() {
                self.tree.read_link(path)? == staged.read_link()?
            } else {
                let was_edited =
                    self.manifest.entries.get(path).is_some_and(|known| known.copy != Some(Stamp::of(&ours)));
                !(self.is_shared(path) && was_edited)
                    && has_same_contents(&self.tree.open_file(path)?, &File::open(staged)?)?
            };
            if is_same {
                return Ok(ours);
            }
        }
        self.git_folders.outdated += 1;
        if new.is_symlink() {
            self.tree.put_link(path, &staged.read_link()?)?;
            return self.tree.metadata(path)?.ok_or(io::ErrorKind::NotFound.into());
        }
        self.tree.put_contents(path, File::open(staged)?, in_place, time)
    }
}

impl Source<'_> {
    fn of(real: Option<&Metadata>) -> Self {
        match real {
            None => Self::Nothing,
            Some(entry) if entry.is_dir() => Self::Folder(entry.mode()),
            Some(entry) => Self::Real(Stamp::of(entry)),
        }
    }
}
