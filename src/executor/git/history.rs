//! Keeps credentials that were ever committed or staged away from the sandbox.
//!
//! If a repository has none, the sandbox reads its objects directly. Otherwise it gets a store of its
//! own, with every reachable object except those, and a placeholder under each of their names. So
//! git works there, and no diff, log or hook can show such a file.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Git, Repository, lines};
use crate::call::{Access, Class, Code, Context, Digest, Json, Result, Touch, secret};
use crate::executor::workspace::{View, remove_tree};
use crate::gate;
use crate::home::{private_folder, write_durably};

const PLACEHOLDER: &str = "This file is protected. Its contents are not shown.\n";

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
        new.tips =
            repository.git(["rev-list", "--no-walk", "--all", "--reflog"]).text()?.lines().map(String::from).collect();
        let mut objects = objects_since(repository, &old.tips)?;
        new.found.extend(protected_blobs(repository, view, &objects)?);
        new.found.extend(stored_copies(repository, view, masks)?);
        new.hidden = &new.found - &readable_anyway(repository, view, &new.found)?;

        if !new.hidden.is_empty() {
            if new.hidden != old.hidden || !store.exists() {
                remove_tree(&store)
                    .and_then(|()| private_folder(&store.join("pack")))
                    .or_fault(Code::Io, store.display())?;
                objects = objects_since(repository, &BTreeSet::new())?;
                write_placeholders(repository, &store, &new.hidden)?;
            }
            // The index is listed each time, so what the store has already is left out.
            let wanted = lines(objects.lines().map(id_of).filter(|id| !new.hidden.contains(*id)));
            let known = repository
                .git(["cat-file", "--batch-check=%(objectname)"])
                .env("GIT_OBJECT_DIRECTORY", &store)
                .input(wanted)
                .text()?;
            let missing = lines(known.lines().filter_map(|line| line.strip_suffix(" missing")));
            if !missing.is_empty() {
                repository
                    .git([
                        "pack-objects".as_ref(),
                        "-q".as_ref(),
                        "--window=0".as_ref(),
                        store.join("pack/pack").as_os_str(),
                    ])
                    .input(missing)
                    .bytes()?;
            }
        }
        if new != old {
            private_folder(state).or_fault(Code::Io, state.display())?;
            write_durably(&file, Json::of(&new).text().as_bytes())?;
        }
        Ok((!new.hidden.is_empty()).then_some(store))
    }
}

fn id_of(line: &str) -> &str {
    line.split(' ').next().unwrap_or(line)
}

/// Each line is an object's id and, for a blob or a tree, a path at which it stood.
fn objects_since(repository: &Repository, tips: &BTreeSet<String>) -> Result<String> {
    let arguments = [
        "rev-list",
        "--objects",
        "--all",
        "--reflog",
        "--indexed-objects",
        "--missing=allow-any",
        "--ignore-missing",
        "--stdin",
    ];
    repository.git(arguments).input(lines(tips.iter().map(|tip| format!("^{tip}")))).text()
}

/// The facts about a path of the repository, by its name alone.
pub fn touch_of(repository: &Repository, view: &View, path: &str) -> Touch {
    match repository.top.join(path).strip_prefix(view.path()) {
        Ok(real) => view.name(real, Access::Read),
        Err(_) => Touch { path: path.into(), ..Touch::default() },
    }
}

/// The blobs among these objects that `fs_read` would refuse under the name that they had.
fn protected_blobs(repository: &Repository, view: &View, objects: &str) -> Result<Vec<String>> {
    let is_refused = |touch: &Touch| gate::class_of(&view.policy, touch) != Some(Class::R0);
    let suspect = |(id, path)| {
        Some((id, Touch { holds_secret: true, ..touch_of(repository, view, path) }))
            .filter(|(_, touch)| is_refused(touch))
    };
    let suspects: Vec<(&str, Touch)> =
        objects.lines().filter_map(|line| line.split_once(' ')).filter_map(suspect).collect();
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
    let index = repository.git(["ls-files", "--stage", "-z"]).text()?;
    let twins = index
        .split('\0')
        .filter_map(|entry| entry.split_once('\t'))
        .filter(|(info, _)| info.split(' ').any(|word| blobs.contains(word)));
    let real = |(_, path): (&str, &str)| Some(repository.top.join(path).strip_prefix(view.path()).ok()?.to_owned());
    Ok(hash_files(repository, view, twins.filter_map(real).filter(|real| view.may_read(real)))?
        .lines()
        .map(String::from)
        .collect())
}

/// Git does not check a blob's name against its contents when it reads one.
fn write_placeholders(repository: &Repository, store: &Path, ids: &BTreeSet<String>) -> Result<()> {
    let file =
        |id: &str| id.split_at_checked(2).map(|(folder, name)| store.join(folder).join(name)).unwrap_or_default();
    let write: Git = repository.git(["hash-object", "-w", "--stdin"]).env("GIT_OBJECT_DIRECTORY", store);
    let placeholder = fs::read(file(&write.input(PLACEHOLDER).text()?)).or_fault(Code::Io, "the placeholder")?;
    let copy =
        |file: PathBuf| private_folder(file.parent().unwrap_or(store)).and_then(|()| fs::write(&file, &placeholder));
    ids.iter().map(|id| file(id)).filter(|file| !file.exists()).try_for_each(copy).or_fault(Code::Io, "the placeholder")
}
