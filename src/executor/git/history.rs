//! Keeps credentials that were ever committed or staged away from the sandbox.
//!
//! If a repository has none, the sandbox reads its objects directly. Otherwise it gets a store of its
//! own, with every reachable object except those, and a placeholder under each of their names. So
//! git works there, and no diff, log or hook can show such a file. A workspace that is a subfolder
//! always gets such a store, without the files beside it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Git, Repository, lines, side_by_side};
use crate::call::{Access, Code, Context, Digest, Json, Result, Touch, secret};
use crate::executor::workspace::{View, remove_tree};
use crate::home::{private_folder, write_durably};

pub const PLACEHOLDER: &str = "This file is protected. Its contents are not shown.\n";

/// What has been looked at so far. It is stored, since the first look reads the whole history.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    policy: Digest,
    tips: BTreeSet<String>,
    /// Blobs that stood under a protected name, or are the contents of a masked file.
    found: BTreeSet<String>,
    /// Those of them that the store leaves out.
    hidden: BTreeSet<String>,
}

impl History {
    /// Brings the look up to date. Gives the store, if the sandbox needs one.
    pub fn update(
        repository: &Repository,
        view: &View,
        masks: &BTreeSet<PathBuf>,
        state: &Path,
    ) -> Result<Option<PathBuf>> {
        let (file, store) = (state.join("history.json"), state.join("objects"));
        let stored = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let old = stored.filter(|old| old.policy == view.policy.digest()).unwrap_or_default();
        let mut new = Self { policy: view.policy.digest(), ..old.clone() };
        // The tips first: what arrives between the two is then looked at twice, and never missed.
        let committed = || -> Result<_> {
            let tips = repository.git(["rev-list", "--no-walk", "--all", "--reflog"]).text()?;
            new.tips = tips.lines().map(String::from).collect();
            if new.tips.is_subset(&old.tips) { Ok(Vec::new()) } else { committed_since(repository, &old.tips) }
        };
        let (staged, committed) = side_by_side(|| staged_anywhere(repository), committed);
        let (staged, mut blobs) = (staged?, committed?);
        blobs.extend(staged);
        new.found.extend(protected_blobs(repository, view, &blobs)?);
        new.found.extend(stored_copies(repository, view, masks)?);
        new.hidden = &new.found - &readable_anyway(repository, view, &new.found)?;

        let needs_store = !new.hidden.is_empty() || !repository.top.starts_with(view.path());
        if needs_store {
            let mut known_tips = old.tips.clone();
            if new.hidden != old.hidden || old.tips.is_empty() || !store.exists() {
                remove_tree(&store)
                    .and_then(|()| private_folder(&store.join("pack")))
                    .or_fault(Code::Io, store.display())?;
                known_tips.clear();
                blobs = committed_since(repository, &known_tips)?;
                blobs.extend(staged_anywhere(repository)?);
            }
            new.fill(repository, view, &store, &blobs, &known_tips)?;
        }
        if new != old {
            private_folder(state).or_fault(Code::Io, state.display())?;
            write_durably(&file, Json::of(&new).text().as_bytes())?;
        }
        Ok(needs_store.then_some(store))
    }

    /// Adds to the store what has come since `tips`.
    fn fill(
        &self,
        repository: &Repository,
        view: &View,
        store: &Path,
        blobs: &[Blob],
        tips: &BTreeSet<String>,
    ) -> Result<()> {
        // Git reads the rules above a subfolder from the index.
        let is_ours = |path: &str| {
            repository.top.join(path).starts_with(view.path())
                || [".gitignore", ".gitattributes"].iter().any(|name| Path::new(path).ends_with(name))
        };
        let shown: BTreeSet<_> = blobs
            .iter()
            .filter(|blob| is_ours(&blob.path) && !self.hidden.contains(&blob.id))
            .map(|blob| &blob.id)
            .collect();
        for id in &shown {
            let _ = fs::remove_file(loose(store, id));
        }
        let list = [
            "rev-list",
            "--objects",
            "--no-object-names",
            "--filter=blob:none",
            "--filter-provided-objects",
            "--all",
            "--reflog",
            "--indexed-objects",
            "--missing=allow-any",
            "--ignore-missing",
            "--stdin",
        ];
        let others = repository.git(list).input(excluding(tips)).text()?;
        let lacking = |ids| lacking(repository, store, ids);
        // A partial clone lacks some blobs itself.
        let wanted = lacking(lines(others.lines()))? + &lines(existing_blobs(repository, lacking(lines(&shown))?)?);
        if !wanted.is_empty() {
            repository
                .git([
                    "pack-objects".as_ref(),
                    "-q".as_ref(),
                    "--window=0".as_ref(),
                    store.join("pack/pack").as_os_str(),
                ])
                .input(wanted)
                .bytes()?;
        }
        // A commit can be made only if every entry of the index has an object.
        // A commit of some paths takes the other entries from `HEAD`, if there is one.
        let replaced = repository.git(["diff-index", "--cached", "-R", "-z", "HEAD", "--"]).text().unwrap_or_default();
        let replaced = blobs_in_log(&replaced);
        let staged = blobs.iter().filter(|blob| blob.is_staged).chain(&replaced).map(|blob| &blob.id);
        write_placeholders(repository, store, &lacking(lines(staged.chain(&self.hidden)))?)
    }
}

/// A file's contents, and one path at which they stood.
pub struct Blob {
    pub id: String,
    pub path: String,
    is_staged: bool,
}

fn excluding(tips: &BTreeSet<String>) -> String {
    lines(tips.iter().map(|tip| format!("^{tip}")))
}

/// The options with which `git log` lists every path of every blob, for [`blobs_in_log`].
pub const RAW_LOG: [&str; 9] =
    ["log", "--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "-m", "--root", "--no-show-signature"];

/// Reads `:MODE MODE ID ID STATUS`, NUL, path, NUL. Deletions and submodules have no blob.
pub fn blobs_in_log(log: &str) -> Vec<Blob> {
    let (mut fields, mut blobs) = (log.split('\0').filter(|field| !field.trim().is_empty()), Vec::new());
    while let (Some(info), Some(path)) = (fields.next(), fields.next()) {
        if let [_, mode, _, id, _] = info.split_whitespace().collect::<Vec<_>>()[..]
            && !matches!(mode, "000000" | "160000")
        {
            blobs.push(Blob { id: id.into(), path: path.into(), is_staged: false });
        }
    }
    blobs
}

/// The blobs of the commits since `tips`.
fn committed_since(repository: &Repository, tips: &BTreeSet<String>) -> Result<Vec<Blob>> {
    let log = repository
        .git(RAW_LOG.iter().chain(&["--all", "--reflog", "--ignore-missing", "--stdin"]))
        .input(excluding(tips));
    Ok(blobs_in_log(&log.text()?))
}

/// The blobs of every worktree's index.
fn staged_anywhere(repository: &Repository) -> Result<Vec<Blob>> {
    let mut blobs = Vec::new();
    for folder in repository.linked().chain([repository.common.clone()]).filter(|folder| folder.join("index").exists())
    {
        blobs.extend(staged(repository.git_in(&folder, ["ls-files", "--stage", "-z"]))?);
    }
    Ok(blobs)
}

/// Reads `MODE ID STAGE`, a tab, path, NUL.
pub fn staged(ls_files: Git) -> Result<Vec<Blob>> {
    let listing = ls_files.text()?;
    let entries =
        listing.split('\0').filter(|entry| !entry.starts_with("160000")).filter_map(|entry| entry.split_once('\t'));
    Ok(entries
        .filter_map(|(info, path)| {
            Some(Blob { id: info.split(' ').nth(1)?.into(), path: path.into(), is_staged: true })
        })
        .collect())
}

/// Gives the facts about a path of the repository, by its name alone. A commit may have been made in
/// any worktree, so the path has the marks that it has in all of them.
pub fn touches_in(repository: &Repository, view: &View) -> impl Fn(&str) -> Touch {
    let tops = repository.tops();
    move |path| {
        let touch = match repository.top.join(path).strip_prefix(view.path()) {
            Ok(real) => view.name(real, Access::Read),
            Err(_) => Touch { path: path.into(), ..Touch::default() },
        };
        Touch { mark: tops.iter().fold(touch.mark, |mark, top| mark.join(&view.mark_on(&top.join(path)))), ..touch }
    }
}

/// Says quickly of most paths in a sorted listing that their names keep nobody from reading them.
pub(super) fn plain_paths<'a>(repository: &'a Repository, view: &'a View) -> impl FnMut(&str) -> bool + 'a {
    let subfolder = view.path().strip_prefix(&repository.top).ok().and_then(Path::to_str);
    let subfolder = subfolder.filter(|_| repository.tops().iter().all(|top| view.is_unmarked(top)));
    let mut last: Option<(String, bool)> = None;
    move |path| {
        let real = match subfolder {
            Some("") => Some(path),
            _ => subfolder.and_then(|subfolder| path.strip_prefix(subfolder)?.strip_prefix('/')),
        };
        let Some(real) = real else { return false };
        let folder = real.rsplit_once('/').map_or("", |(folder, _)| folder);
        last.take_if(|(known, _)| known != folder);
        last.get_or_insert_with(|| (folder.into(), view.is_plain_folder(Path::new(folder)))).1
            && view.is_plain_name(real)
    }
}

/// The blobs among these that `fs_read` would refuse under the name that they had.
fn protected_blobs(repository: &Repository, view: &View, blobs: &[Blob]) -> Result<Vec<String>> {
    let (is_refused, touch_of) = (|touch: &Touch| !view.admits(touch), touches_in(repository, view));
    let suspect =
        |(id, path)| Some((id, Touch { holds_secret: true, ..touch_of(path) })).filter(|(_, touch)| is_refused(touch));
    let mut is_plain = plain_paths(repository, view);
    let suspects: Vec<(&str, Touch)> = blobs
        .iter()
        .filter(|blob| !is_plain(&blob.path))
        .map(|blob| (blob.id.as_str(), blob.path.as_str()))
        .filter_map(suspect)
        .collect();
    let blobs = existing_blobs(repository, lines(suspects.iter().map(|(id, _)| id)))?;
    let mut protected = Vec::new();
    for (id, touch) in suspects.into_iter().filter(|(id, _)| blobs.contains(*id)) {
        if is_refused(&Touch { holds_secret: false, ..touch })
            || secret::in_settings(&repository.git(["cat-file", "blob", id]).bytes()?)
        {
            protected.push(id.into());
        }
    }
    Ok(protected)
}

/// Those of these objects that a store does not have, one to a line.
pub(super) fn lacking(repository: &Repository, store: &Path, ids: String) -> Result<String> {
    if ids.is_empty() {
        return Ok(ids);
    }
    let known = repository
        .git(["cat-file", "--batch-check=%(objectname)"])
        .env("GIT_OBJECT_DIRECTORY", store)
        .input(ids)
        .text()?;
    Ok(lines(known.lines().filter_map(|line| line.strip_suffix(" missing"))))
}

fn existing_blobs(repository: &Repository, ids: String) -> Result<BTreeSet<String>> {
    if ids.is_empty() {
        return Ok(BTreeSet::new());
    }
    let kinds = repository.git(["cat-file", "--batch-check=%(objecttype) %(objectname)"]).input(ids).text()?;
    Ok(kinds.lines().filter_map(|line| line.strip_prefix("blob ")).map(String::from).collect())
}

fn hash_files(repository: &Repository, view: &View, files: impl IntoIterator<Item = PathBuf>) -> Result<String> {
    let is_plain =
        |file: &PathBuf| view.open_file(file).is_ok_and(|file| file.metadata().is_ok_and(|entry| entry.is_file()));
    let files: Vec<_> = files
        .into_iter()
        .filter(is_plain)
        .filter_map(|file| view.path().join(file).into_os_string().into_string().ok())
        .collect();
    let files = lines(files.iter().filter(|file| !file.contains('\n')));
    if files.is_empty() {
        Ok(files)
    } else {
        repository.git(["hash-object", "--no-filters", "--stdin-paths"]).input(files).text()
    }
}

/// A masked file that was staged once and then reset is in no commit, and still among the objects.
fn stored_copies(repository: &Repository, view: &View, masks: &BTreeSet<PathBuf>) -> Result<BTreeSet<String>> {
    existing_blobs(repository, hash_files(repository, view, masks.iter().cloned())?)
}

/// An `.env` that is an untouched copy of `.env.example` must not hide the example.
fn readable_anyway(repository: &Repository, view: &View, blobs: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    if blobs.is_empty() {
        return Ok(BTreeSet::new());
    }
    let twins =
        staged(repository.git(["ls-files", "--stage", "-z"]))?.into_iter().filter(|blob| blobs.contains(&blob.id));
    let real = |blob: Blob| Some(repository.top.join(blob.path).strip_prefix(view.path()).ok()?.to_owned());
    Ok(hash_files(repository, view, twins.filter_map(real).filter(|real| view.may_read(real)))?
        .lines()
        .map(String::from)
        .collect())
}

pub fn loose(store: &Path, id: &str) -> PathBuf {
    id.split_at_checked(2).map(|(folder, name)| store.join(folder).join(name)).unwrap_or_default()
}

/// Git does not check a blob's name against its contents when it reads one.
fn write_placeholders(repository: &Repository, store: &Path, ids: &str) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let write = repository.git(["hash-object", "-w", "--stdin"]).env("GIT_OBJECT_DIRECTORY", store);
    let placeholder =
        fs::read(loose(store, &write.input(PLACEHOLDER).text()?)).or_fault(Code::Io, "the placeholder")?;
    let copy =
        |file: PathBuf| private_folder(file.parent().unwrap_or(store)).and_then(|()| fs::write(&file, &placeholder));
    ids.lines().map(|id| loose(store, id)).try_for_each(copy).or_fault(Code::Io, "the placeholder")
}
