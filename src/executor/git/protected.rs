//! Decides which blobs a session may not read: by the names that they had, and by the keys in them.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::blobs::{Blob, existing_blobs, staged};
use super::masked::hash_files;
use crate::call::{Access, Result, Touch, secret};
use crate::executor::workspace::{Repository, View, read_each, sizes_of};

/// A larger blob is not searched for keys, so it is hidden until a commit holds it.
const MAX_SEARCHED_BYTES: u64 = 512 << 20;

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
pub fn plain_paths<'a>(repository: &'a Repository, view: &'a View) -> impl FnMut(&str) -> bool + 'a {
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
pub fn protected_blobs(repository: &Repository, view: &View, blobs: &[Blob]) -> Result<Vec<String>> {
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
    let blobs = existing_blobs(repository, suspects.iter().map(|(id, _)| *id))?;
    let mut protected = Vec::new();
    let mut searched = BTreeSet::new();
    for (id, touch) in suspects.into_iter().filter(|(id, _)| blobs.contains(*id)) {
        if is_refused(&Touch { holds_secret: false, ..touch })
            || (searched.insert(id) && secret::in_settings(&repository.git(["cat-file", "blob", id]).bytes()?))
        {
            protected.push(id.into());
        }
    }
    Ok(protected)
}

/// The blobs among these that hold a key which `HEAD` does not have at the same path.
pub fn blobs_with_new_keys(repository: &Repository, view: &View, blobs: &[&Blob]) -> Result<BTreeSet<String>> {
    let is_fixture = |blob: &Blob| {
        let path = repository.top.join(&blob.path);
        path.strip_prefix(view.path()).is_ok_and(|real| view.policy.paths().is_fixture(&real.to_string_lossy()))
    };
    let paths: HashMap<&str, &str> =
        blobs.iter().filter(|blob| !is_fixture(blob)).map(|blob| (blob.id.as_str(), blob.path.as_str())).collect();
    let sizes = sizes_of(repository, paths.keys().copied())?;
    let (searched, too_large): (Vec<_>, Vec<_>) =
        sizes.iter().map(|(id, size)| (id, *size)).partition(|(_, size)| *size <= MAX_SEARCHED_BYTES);
    let mut found: BTreeSet<String> = too_large.into_iter().map(|(id, _)| id.clone()).collect();
    read_each(repository, searched, |id, bytes| {
        let keys = secret::find_keys(bytes);
        let Some(path) = paths.get(id).filter(|_| !keys.is_empty()) else { return Ok(()) };
        let committed = repository.git(["cat-file", "blob", &format!("HEAD:{path}")]).bytes().unwrap_or_default();
        let is_committed = |key: &[u8]| memchr::memmem::find(&committed, key).is_some();
        if !keys.into_iter().all(|key| bytes.get(key).is_some_and(is_committed)) {
            found.insert(id.into());
        }
        Ok(())
    })?;
    Ok(found)
}

/// An `.env` that is an untouched copy of `.env.example` must not hide the example.
pub fn readable_anyway(repository: &Repository, view: &View, blobs: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    if blobs.is_empty() {
        return Ok(BTreeSet::new());
    }
    let twins = staged(repository)?.into_iter().filter(|blob| blobs.contains(&blob.id));
    let real = |blob: Blob| Some(repository.top.join(blob.path).strip_prefix(view.path()).ok()?.to_owned());
    let is_plain =
        |real: &Path| view.open_file(real).is_ok_and(|file| file.metadata().is_ok_and(|entry| entry.is_file()));
    Ok(hash_files(repository, view, twins.filter_map(real).filter(|real| view.may_read(real) && is_plain(real)))?
        .lines()
        .map(String::from)
        .collect())
}
