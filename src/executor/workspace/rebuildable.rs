//! Build folders, such as `target`. They can be rebuilt, so a command's changes to them skip the
//! journal. They are still no way out: a file is replaced and never written into, no link is
//! followed, and what is R4 or was out of the command's sight stays as it is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::harvest::{STAYS, Withheld};
use super::{Layer, View, changed_at, io_fault, shown};
use crate::call::{Access, Result, Touch};
use crate::gate;
use crate::ledger::EffectToken;

/// The part of a layer that lies in build folders.
#[derive(Default)]
pub struct Built {
    present: BTreeMap<PathBuf, Metadata>,
    removed: Vec<PathBuf>,
    /// The outermost build folders in which a file changed.
    pub folders: Vec<String>,
}

impl Built {
    /// Takes the build folders' entries out of a layer. `is_tracked` asks git about a folder.
    pub fn split_off(view: &View, layer: &mut Layer, is_tracked: impl Fn(&Path) -> bool) -> Self {
        let mut known = HashMap::new();
        let is_folder = |entry: Option<&Metadata>| entry.is_none_or(Metadata::is_dir);
        // A command's own mark counts only on a folder that it made.
        let marked_at =
            |folder: &Path| if view.path().join(folder).exists() { view.path() } else { &layer.folder }.join(folder);
        let is_build_folder = |folder: &Path| {
            is_folder(layer.present.get(folder))
                && view.metadata(folder).is_ok_and(|entry| is_folder(entry.as_ref()))
                && (!folder.ends_with("env") && is_ignored(view, folder) || calls_itself_a_cache(&marked_at(folder)))
                && !gate::is_grave(&view.policy, &view.name(folder, Access::Write))
                && !is_tracked(folder)
        };
        let mut is_built = |path: &Path| {
            let named = path
                .ancestors()
                .filter(|folder| folder.file_name().is_some_and(|name| view.policy.has_build_name(Path::new(name))));
            named
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .any(|folder| *known.entry(folder.to_owned()).or_insert_with(|| is_build_folder(folder)))
        };
        let present: Vec<_> = layer.present.keys().filter(|path| is_built(path)).cloned().collect();
        let (removed, others): (Vec<_>, _) = layer.removed.iter().cloned().partition(|path| is_built(path));
        layer.removed = others;
        let present: BTreeMap<_, _> =
            present.into_iter().filter_map(|path| layer.present.remove_entry(&path)).collect();
        let files = || present.iter().filter(|(_, entry)| !entry.is_dir()).map(|(path, _)| path).chain(&removed);
        let holders = files().filter_map(|path| path.ancestors().find(|folder| known.get(*folder) == Some(&true)));
        let folders = holders.collect::<BTreeSet<_>>().into_iter().map(shown).collect();
        Self { present, removed, folders }
    }

    /// Gives what was withheld. An entry whose folder is not there is left out.
    pub fn merge(&self, _: &EffectToken, view: &View, layer: &Layer) -> Result<Vec<Withheld>> {
        let mut withheld = Vec::new();
        for path in &self.removed {
            withheld.extend(remove(view, layer, path).map_err(io_fault(path))?);
        }
        for (path, entry) in
            self.present.iter().filter(|(path, _)| path.parent().is_some_and(|folder| view.is_folder(folder)))
        {
            let mut touch = view.touch(path, Access::Write);
            let is_unseen = !is_seen(view, &touch) && view.metadata(path).is_ok_and(|entry| entry.is_some());
            touch.holds_secret |=
                entry.is_file() && view.finds_secret(&touch, || std::fs::File::open(layer.folder.join(path)));
            let is_redirection = entry.is_symlink() && !view.policy.paths().passing_through(&touch.path).is_empty();
            match view
                .forbids(&touch)
                .or_else(|| is_redirection.then(|| "a link here would redirect protected names".into()))
                .or_else(|| is_unseen.then(|| STAYS.into()))
            {
                Some(reason) => withheld.push(Withheld { path: touch.path, reason }),
                None if !entry.is_dir() && view.is_folder(path) => {
                    withheld.extend(remove(view, layer, path).map_err(io_fault(path))?);
                    if !view.is_folder(path) {
                        put(view, layer, path, entry).map_err(io_fault(path))?;
                    }
                }
                None => put(view, layer, path, entry).map_err(io_fault(path))?,
            }
        }
        Ok(withheld)
    }
}

fn is_seen(view: &View, touch: &Touch) -> bool {
    view.admits(&Touch { access: Access::Read, ..touch.clone() })
}

fn put(view: &View, layer: &Layer, path: &Path, entry: &Metadata) -> io::Result<()> {
    let source = layer.folder.join(path);
    match entry.file_type() {
        kind if kind.is_dir() => view.make_folders(path),
        kind if kind.is_symlink() => view.put_link(path, &source.read_link()?),
        kind if kind.is_file() && layer.is_disposable => view.put_moved(path, &source),
        kind if kind.is_file() => view.put_copy(path, &source),
        _ => Ok(()),
    }
}

/// Keeps what someone else has put there since the command began. Keeps and gives what is protected.
fn remove(view: &View, layer: &Layer, top: &Path) -> io::Result<Vec<Withheld>> {
    let (mut found, mut withheld, mut ahead) = (Vec::new(), Vec::new(), vec![top.to_owned()]);
    while let Some(path) = ahead.pop() {
        let Some(entry) = view.metadata(&path)? else { continue };
        let touch = view.touch(&path, Access::Delete);
        if view.forbids(&touch).is_some() || !is_seen(view, &touch) {
            withheld.push(Withheld { path: shown(&path), reason: STAYS.into() });
        } else if entry.is_dir() || changed_at(&entry) <= layer.started {
            ahead.extend(view.children(&path).unwrap_or_default());
            found.push(path);
        }
    }
    found.iter().rev().try_for_each(|path| match view.vacate(path) {
        Err(error) if !matches!(error.kind(), io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::NotFound) => Err(error),
        _ => Ok(()),
    })?;
    Ok(withheld)
}

/// By the ignore files as they stand in the workspace, so a command cannot exempt its own writes.
fn is_ignored(view: &View, folder: &Path) -> bool {
    let absolute = view.path().join(folder);
    for above in absolute.ancestors().skip(1) {
        let mut rules = GitignoreBuilder::new(above);
        // A file that is absent or has a bad line gives the rules that it has.
        [".git/info/exclude", ".gitignore"].iter().for_each(|file| drop(rules.add(above.join(file))));
        let found = rules.build().map(|rules| rules.matched_path_or_any_parents(&absolute, true).map(|_| ()));
        match found {
            Ok(found) if !found.is_none() => return found.is_ignore(),
            _ if above.join(".git").exists() => break,
            _ => {}
        }
    }
    Gitignore::global().0.matched(folder, true).is_ignore()
}

/// Cargo, uv and pytest mark their folders in one of these ways. Two names need no mark.
fn calls_itself_a_cache(folder: &Path) -> bool {
    let is_file = |name| folder.join(name).symlink_metadata().is_ok_and(|entry| entry.is_file());
    is_file("CACHEDIR.TAG")
        || is_file("pyvenv.cfg")
        || folder.ends_with("__pycache__")
        || folder.ends_with("node_modules")
}
