//! The stand-ins that one command gets, and what becomes of them when it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statvfs::{FsFlags, statvfs};

use super::restore::{Secret, refusal, restore, uncovered};
use crate::call::{Digest, Result};
use crate::executor::secrets::{Key, StandIn, write_new};
use crate::executor::workspace::{Holders, Index, Layer, View, dotenv, io_fault, is_scanned_path, read_text, shown};

pub struct StandIns {
    pub files: BTreeMap<PathBuf, StandIn>,
    /// The files that hold a hidden key and can have no stand-in.
    pub hidden: BTreeSet<PathBuf>,
    /// The files that held keys when the stand-ins were made, committed keys too.
    holders: Arc<Holders>,
}

fn is_covered(path: &Path, masks: &BTreeSet<PathBuf>) -> bool {
    path.ancestors().any(|folder| masks.contains(folder))
}

impl StandIns {
    /// For the dotenv files among `masks`, and for the files in sight that hold a hidden key. A worktree
    /// also gets those of its checkout's dotenv files that it lacks.
    pub fn new(view: &View, masks: &BTreeSet<PathBuf>, checkout: Option<&View>) -> Self {
        let mut stand_ins = Self { files: BTreeMap::new(), hidden: BTreeSet::new(), holders: Index::holders(view) };
        stand_ins.add_dotenv_files(view, masks);
        if let Some(checkout) = checkout {
            let mut lacking = checkout.masks().hidden;
            lacking.retain(|path| {
                let has_place = path.parent().is_some_and(|folder| view.is_folder(folder)) && !is_covered(path, masks);
                has_place && matches!(view.metadata(path), Ok(None))
            });
            stand_ins.add_dotenv_files(checkout, &lacking);
        }
        let keys = stand_ins.add_texts(view, masks);
        stand_ins.hide_other_holders(view, masks, keys);
        stand_ins
    }

    /// The paths whose real contents a command does not get, and which git must not take.
    pub fn masks(&self) -> impl Iterator<Item = PathBuf> {
        let dotenv_files = self.files.iter().filter(|(_, stand_in)| stand_in.dotenv.is_some());
        dotenv_files.map(|(path, _)| path).chain(&self.hidden).cloned()
    }

    fn add_dotenv_files(&mut self, view: &View, paths: &BTreeSet<PathBuf>) {
        for path in paths {
            if let Some(stand_in) = of_dotenv(view, path) {
                self.files.insert(path.clone(), stand_in);
            }
        }
    }

    /// Gives the keys that it replaced.
    fn add_texts(&mut self, view: &View, masks: &BTreeSet<PathBuf>) -> Vec<Key> {
        let mut replaced = Vec::new();
        for (path, holder) in self.holders.clone().iter() {
            if !holder.is_text || is_covered(path, masks) {
                continue;
            }
            let open = open_keys(view, path, &holder.keys);
            if holder.keys.iter().all(|key| open.contains(&key.digest)) {
                continue;
            }
            replaced.extend(holder.keys.iter().filter(|key| !open.contains(&key.digest)).cloned());
            if let Some(stand_in) = of_holder(view, path, &open) {
                self.files.insert(path.clone(), stand_in);
            } else {
                // It is being replaced. If it comes back with its key, that must count as an exposure.
                Arc::make_mut(&mut self.holders).remove(path);
            }
        }
        replaced
    }

    fn hide_other_holders(&mut self, view: &View, masks: &BTreeSet<PathBuf>, known: Vec<Key>) {
        for (path, holder) in Index::holders_knowing(view, known).iter() {
            if !holder.is_text && !is_covered(path, masks) && has_hidden_key(view, path, &holder.keys) {
                self.hidden.insert(path.clone());
            }
        }
    }

    /// A file in the command's sight that has gained a hidden key since the stand-ins were made.
    pub(super) fn newly_exposed(&self, view: &View, masks: &BTreeSet<PathBuf>) -> Option<PathBuf> {
        for (path, holder) in Index::holders(view).iter() {
            if self.files.contains_key(path) || is_covered(path, masks) {
                continue;
            }
            let earlier = self.holders.get(path).map(|holder| holder.keys.as_slice()).unwrap_or_default();
            let new: Vec<_> = holder.keys.iter().filter(|key| !earlier.contains(key)).cloned().collect();
            if !new.is_empty() && has_hidden_key(view, path, &new) {
                return Some(path.clone());
            }
        }
        None
    }

    /// A command had placeholders for the workspace's keys, so any other key in what it wrote is its own.
    fn note_authored(&self, view: &View, layer: &Layer) {
        for (path, _) in
            layer.present.iter().filter(|(path, entry)| entry.is_file() && is_scanned_path(&view.policy, path))
        {
            let text = read_text(File::open(layer.folder.join(path))).unwrap_or_default();
            for key in view.placeholders.keys_in(&text) {
                if !self.holders.values().flat_map(|holder| &holder.keys).any(|held| held.digest == key.digest) {
                    view.secrets.lock().authored.insert(key.digest);
                }
            }
        }
    }

    /// Takes the stand-ins that are unchanged out of a layer. Gives those that may have been read.
    pub fn remove_unchanged(&self, layer: &mut Layer) -> BTreeSet<PathBuf> {
        let mut read = BTreeSet::new();
        for (path, stand_in) in &self.files {
            let Some(entry) = layer.present.get(path) else { continue };
            let file = layer.folder.join(path);
            if entry.atime() != 0 || statvfs(&file).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOATIME)) {
                read.insert(path.clone());
            }
            let looks_same =
                entry.is_file() && entry.len() == stand_in.text.len() as u64 && entry.mode() & 0o777 == stand_in.mode;
            if looks_same && fs::read(&file).is_ok_and(|text| text == stand_in.text) {
                layer.present.remove(path);
            }
        }
        read
    }

    /// Puts the secrets back into the files that a command rewrote or moved.
    pub fn restore(&self, view: &View, masks: &BTreeSet<PathBuf>, layer: &Layer) -> Result<()> {
        self.note_authored(view, layer);
        let is_removed = |path: &Path| {
            path.ancestors().any(|part| {
                layer.removed.iter().any(|gone| gone == part)
                    || layer
                        .present
                        .get(part)
                        .is_some_and(|now| if part == path { !now.is_file() } else { !now.is_dir() })
            })
        };
        let (mut rewritten, mut dropped) = (BTreeMap::new(), Vec::new());
        for (path, _) in self.holders.iter().filter(|(path, holder)| holder.is_text && !is_covered(path, masks)) {
            if !layer.present.contains_key(path) && !is_removed(path) {
                continue;
            }
            let old = read_text(view.open_file(path)).unwrap_or_default();
            let mut secrets = Secret::all_in(&view.placeholders, &old);
            if !is_removed(path) {
                let new = fs::read(layer.folder.join(path)).map_err(io_fault(path))?;
                let new = restore(&view.placeholders, path, &secrets, &old, new)?;
                let kept: Vec<_> = Secret::all_in(&view.placeholders, &new).into_iter().map(|kept| kept.body).collect();
                secrets.retain(|secret| !kept.contains(&secret.body));
                rewritten.insert(path.clone(), new);
            }
            if !secrets.is_empty() {
                dropped.push((path, old, secrets));
            }
        }
        let mut claimed = BTreeSet::new();
        for (path, old, secrets) in &dropped {
            let mut heirs = heirs(view, layer, old, secrets, &rewritten);
            // Files that held the same secret, and moved together, each keep their name.
            if heirs.len() > 1 && dropped.len() > 1 {
                heirs.retain(|(heir, _)| !claimed.contains(heir));
                heirs.sort_by_key(|(heir, _)| heir.file_name() != path.file_name());
                heirs.truncate(1);
            }
            let Some((heir, text)) = heirs.pop() else { continue };
            if !heirs.is_empty() || !is_removed(path) {
                let why = format!(
                    "this change would take the secret out and leave only its placeholder, in {}. \
                     A secret moves only with its whole file: use `mv` or fs_move",
                    shown(&heir)
                );
                return Err(refusal(path, &why));
            }
            if !is_scanned_path(&view.policy, &heir) {
                return Err(uncovered(path, &heir));
            }
            rewritten.insert(heir.clone(), restore(&view.placeholders, path, secrets, old, text)?);
            claimed.insert(heir);
        }
        rewritten.iter().try_for_each(|(path, text)| rewrite(layer, path, text).map_err(io_fault(path)))
    }

    /// Whether a text holds the placeholder of a key, or of a long value of one of these dotenv files.
    pub fn finds_placeholder(&self, view: &View, text: &[u8]) -> bool {
        !view.placeholders.placeholders_in(text).is_empty()
            || self.files.values().any(|stand_in| stand_in.is_quoted_in(text))
    }
}

/// Those of a file's keys that a command may see: an agent wrote them, or they are committed.
fn open_keys(view: &View, path: &Path, keys: &[Key]) -> BTreeSet<Digest> {
    let mut open = view.committed.lock().among(view, path, keys);
    let index = view.secrets.lock();
    open.extend(keys.iter().map(|key| key.digest).filter(|digest| index.authored.contains(digest)));
    open
}

fn has_hidden_key(view: &View, path: &Path, keys: &[Key]) -> bool {
    let open = open_keys(view, path, keys);
    keys.iter().any(|key| !open.contains(&key.digest))
}

fn of_dotenv(view: &View, path: &Path) -> Option<StandIn> {
    let (real, text) = dotenv::read(view, path)?;
    let examples = view.committed.lock().examples(view, &real, &text);
    let dotenv = dotenv::stand_in(view, &real, &text, &examples)?;
    Some(StandIn::new(dotenv.text, &view.metadata(&real).ok()??, Some(real), dotenv.replaced))
}

fn of_holder(view: &View, path: &Path, open: &BTreeSet<Digest>) -> Option<StandIn> {
    let real = view.metadata(path).ok()??;
    let (mut text, mut placeholders) = (read_text(view.open_file(path))?, Vec::new());
    for key in view.placeholders.secrets_in(&text) {
        let body = key.body(&text);
        if !open.contains(&Digest::of(&body)) {
            let placeholder = view.placeholders.of_key(&body);
            key.put(&placeholder, &mut text);
            placeholders.push((String::new(), placeholder));
        }
    }
    Some(StandIn::new(text, &real, None, placeholders))
}

/// The changed files that hold the placeholders of secrets which a file has lost, each with its text.
/// What was merely built from the file does not count.
fn heirs(
    view: &View,
    layer: &Layer,
    old: &[u8],
    secrets: &[Secret],
    rewritten: &BTreeMap<PathBuf, Vec<u8>>,
) -> Vec<(PathBuf, Vec<u8>)> {
    let mut heirs = Vec::new();
    for (path, entry) in layer.present.iter().filter(|(_, entry)| entry.is_file()) {
        if view.policy.has_build_name(path) && entry.len() != old.len() as u64 {
            continue;
        }
        let text = rewritten.get(path).cloned().or_else(|| read_text(File::open(layer.folder.join(path))));
        let Some(text) = text else { continue };
        let is_new_there = |secret: &Secret| {
            secret.has_left_trace_in(&text)
                && !read_text(view.open_file(path)).is_some_and(|before| secret.has_left_trace_in(&before))
        };
        if secrets.iter().any(is_new_there) {
            heirs.push((path.clone(), text));
        }
    }
    heirs
}

/// Makes a new file, since the command may have given the old one a second name.
fn rewrite(layer: &Layer, path: &Path, text: &[u8]) -> io::Result<()> {
    let file = layer.folder.join(path);
    let entry = file.symlink_metadata()?;
    fs::remove_file(&file)?;
    write_new(&file, text, entry.mode() & 0o777, FileTimes::new().set_modified(entry.modified()?))
}
