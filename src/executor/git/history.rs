//! Decides which objects the sandbox gets, and keeps its [`Store`] up to date.
//!
//! The sandbox never sees the repository's own objects, where anything may have been left or may
//! appear while a command runs. It gets what the refs, the reflogs and the index reach, except:
//!
//! - a blob that stood under a protected name, or is the contents of a masked file;
//! - a blob with a key, unless a branch, a tag or `HEAD` reaches it;
//! - the files beside a workspace that is a subfolder.
//!
//! Each of those has a placeholder, so git works there, and no diff, log or hook can show such a file.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::blobs::{self, Blob};
use super::protected::{blobs_with_new_keys, protected_blobs, readable_anyway};
use super::side_by_side;
use super::store::{Store, pack_indexes_of};
use crate::call::{Code, Context, Digest, Json, Result};
use crate::executor::workspace::{Repository, View};
use crate::home::{private_folder, write_durably};

const ALL_TIPS: &[&str] = &["--all", "--reflog", "ORIG_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
/// What a clone could have. A stash, a reflog and a tool's own refs are not among them.
const COMMITTED_TIPS: &[&str] = &["--branches", "--tags", "--remotes", "HEAD"];

const FILE: &str = "history.json";
const PACKING: &str = "Copying the repository's history for commands, less its credentials.";

type Ids = BTreeSet<String>;

/// What has been looked at so far. It is stored, since the first look reads the whole history.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    policy: Digest,
    layout: Layout,
    tips: Ids,
    committed_tips: Ids,
    /// The blobs of the index that `HEAD` lacks.
    staged: Ids,
    /// Blobs that stood under a protected name, or are the contents of a masked file.
    protected: Ids,
    /// Blobs with a key that are not committed.
    with_keys: Ids,
    /// Those of both that the store leaves out.
    hidden: Ids,
}

/// What shows that objects have come or gone while the tips stayed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Layout {
    packs: BTreeSet<Digest>,
    /// The packs that a partial clone has downloaded.
    downloads: BTreeSet<Digest>,
    shallow: Digest,
}

/// The objects that some revisions name, tags included.
#[derive(Default)]
struct Tips {
    ids: Ids,
    parents: Ids,
}

/// The objects that have come since some tips.
struct Additions {
    blobs: Vec<Blob>,
    /// Commits, trees and tags, one to a line.
    others: String,
}

impl History {
    /// What is known of a store. If the store must be made afresh, that is only which blobs are protected.
    pub fn load(store: &Store, view: &View, state: &Path) -> Self {
        let stored = fs::read(state.join(FILE)).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        match stored.filter(|old| old.policy == view.policy.digest()) {
            Some(old) if store.folder.exists() && Layout::of(store.repository).continues(&old.layout) => old,
            Some(old) => Self { protected: old.protected, ..Self::default() },
            None => Self::default(),
        }
    }

    /// Whether the next update reads the whole history.
    pub fn is_blank(&self) -> bool {
        self.policy == Digest::default()
    }

    /// The next update also hides what another look found to be protected.
    pub fn protect_as(&mut self, other: &Self) {
        self.protected.extend(other.protected.iter().cloned());
    }

    /// Gives the store `to`, whose state lies in `state`, the objects of the store that this describes.
    pub fn copy(&self, from: &Store, to: &Store, state: &Path) -> Result<()> {
        // If this is cut short, the next look starts afresh.
        let _ = fs::remove_file(state.join(FILE));
        to.mirror(from).or_fault(Code::Io, to.folder.display())?;
        self.save(state)
    }

    fn save(&self, state: &Path) -> Result<()> {
        private_folder(state).or_fault(Code::Io, state.display())?;
        write_durably(&state.join(FILE), Json::of(self).text().as_bytes())
    }

    /// Brings the store up to date. Says whether it leaves out a file that git knows by name. `masked` has
    /// the ids of the masked files' contents.
    pub fn update(self, store: &Store, view: &View, masked: &Ids, state: &Path) -> Result<bool> {
        let repository = store.repository;
        let file = state.join(FILE);
        let layout = Layout::of(repository);
        // The repository may have been packed since this was loaded.
        let old =
            if layout.continues(&self.layout) { self } else { Self { protected: self.protected, ..Self::default() } };
        let mut new = Self { policy: view.policy.digest(), layout, ..old.clone() };

        let read_index = || -> Result<_> { Ok((blobs::staged(repository)?, blobs::newly_staged(repository)?)) };
        let mut committed_parents = Ids::new();
        let read_refs = || {
            let committed = Tips::of(repository, COMMITTED_TIPS)?;
            committed_parents = committed.parents;
            new.committed_tips = committed.ids;
            new.tips = &Tips::of(repository, ALL_TIPS)?.ids | &new.committed_tips;
            Additions::between(repository, &new.tips, &old.tips)
        };
        let (in_index, additions) = side_by_side(read_index, read_refs);
        let (index, staged) = in_index?;
        let mut additions = additions?;
        new.staged = staged.iter().map(|blob| blob.id.clone()).collect();

        for blobs in [&additions.blobs, &index, &staged] {
            new.protected.extend(protected_blobs(repository, view, blobs)?);
        }
        new.protected.extend(blobs::existing_blobs(repository, masked.iter().map(String::as_str))?);
        new.find_keys(&old, repository, view, &staged, &committed_parents)?;
        new.hidden = &(&new.protected - &readable_anyway(repository, view, &new.protected)?) | &new.with_keys;

        let is_first = old.is_blank();
        if is_first || new.must_replace(&old, store)? {
            let _activity = view.activity.begin(PACKING);
            if !is_first {
                additions = Additions::between(repository, &new.tips, &Ids::new())?;
            }
            // If this is cut short, the next look starts afresh.
            let _ = fs::remove_file(&file);
            let shown = new.shown(repository, view, &additions, &staged);
            store.replace(&shown)?;
            store.add_placeholders(new.tips.iter().map(String::as_str).filter(|tip| !shown.contains(tip)))?;
        } else if new.tips != old.tips || new.staged != old.staged {
            let shown = new.shown(repository, view, &additions, &staged);
            store.add(&shown)?;
            let new_tips = new.tips.difference(&old.tips).map(String::as_str);
            store.add_placeholders(new_tips.filter(|tip| !shown.contains(tip)))?;
        }

        let is_partial = !new.hidden.is_empty() || !repository.top.starts_with(view.path());
        if is_partial {
            // A commit can be made only if every entry of the index has an object. A commit of some
            // paths takes the other entries from `HEAD`.
            let replaced = blobs::replaced(repository);
            let beside = index.iter().chain(&replaced).filter(|blob| !is_inside(repository, view, blob));
            store.add_placeholders(beside.map(|blob| &blob.id).chain(&new.hidden).map(String::as_str))?;
        }
        if new != old || !file.exists() {
            new.save(state)?;
        }
        Ok(is_partial)
    }

    /// Searches the blobs that are new and not committed, and those that are committed no longer, as
    /// after `git commit --amend`. `parents` are those of the committed tips.
    fn find_keys(
        &mut self,
        old: &Self,
        repository: &Repository,
        view: &View,
        staged: &[Blob],
        parents: &Ids,
    ) -> Result<()> {
        let tips = &(&self.tips - &old.tips) | &old.committed_tips;
        // After an ordinary commit the old tip is a parent, so git need not be asked.
        let tips = &tips - parents;
        let uncommitted = blobs::added(repository, &tips, &self.committed_tips)?;
        let staged = staged.iter().filter(|blob| !old.staged.contains(&blob.id));
        let found = blobs_with_new_keys(repository, view, &uncommitted.iter().chain(staged).collect::<Vec<_>>())?;
        // Any commit may hold a blob that was found just now. Only a new one can hold the others.
        let known = if found.is_subset(&self.with_keys) { &old.committed_tips } else { &Ids::new() };
        self.with_keys.extend(found);
        if !self.with_keys.is_empty() {
            for blob in blobs::added(repository, &self.committed_tips, known)? {
                self.with_keys.remove(&blob.id);
            }
        }
        Ok(())
    }

    /// Whether the store has a blob that is hidden now, or lacks one that is hidden no longer.
    fn must_replace(&self, old: &Self, store: &Store) -> Result<bool> {
        let newly_hidden: Vec<_> = self.hidden.difference(&old.hidden).map(String::as_str).collect();
        Ok(!old.hidden.is_subset(&self.hidden)
            || store.withheld(newly_hidden.iter().copied())?.len() < newly_hidden.len())
    }

    /// The objects among these that the sandbox gets.
    fn shown<'a>(
        &self,
        repository: &Repository,
        view: &View,
        additions: &'a Additions,
        staged: &'a [Blob],
    ) -> HashSet<&'a str> {
        let blobs = additions.blobs.iter().chain(staged);
        let blobs = blobs.filter(|blob| is_inside(repository, view, blob) && !self.hidden.contains(&blob.id));
        blobs.map(|blob| blob.id.as_str()).chain(additions.others.lines()).collect()
    }
}

impl Layout {
    fn of(repository: &Repository) -> Self {
        let mut layout = Self {
            shallow: Digest::of(fs::read(repository.common.join("shallow")).unwrap_or_default()),
            ..Self::default()
        };
        for index in pack_indexes_of(repository) {
            let name = Digest::of(index.as_os_str().as_encoded_bytes());
            layout.packs.insert(name);
            if index.with_extension("promisor").exists() {
                layout.downloads.insert(name);
            }
        }
        layout
    }

    /// After `git gc`, the store must not keep the old packs, or objects that the repository has dropped.
    fn continues(&self, old: &Self) -> bool {
        self.packs.is_superset(&old.packs) && self.downloads == old.downloads && self.shallow == old.shallow
    }
}

impl Additions {
    fn between(repository: &Repository, tips: &Ids, known: &Ids) -> Result<Self> {
        if tips.is_subset(known) {
            return Ok(Self { blobs: Vec::new(), others: String::new() });
        }
        // A ref can name a tree or a blob. A blob with no path cannot be judged, so it gets a placeholder.
        let list = [
            "rev-list",
            "--objects",
            "--no-object-names",
            "--filter=blob:none",
            "--filter-provided-objects",
            "--missing=allow-any",
            "--ignore-missing",
            "--stdin",
        ];
        let others = || repository.git(list).input(blobs::range(tips, known)).text();
        let (others, blobs) = side_by_side(others, || blobs::added(repository, tips, known));
        Ok(Self { blobs: blobs?, others: others? })
    }
}

impl Tips {
    fn of(repository: &Repository, revisions: &[&str]) -> Result<Self> {
        let list = ["rev-list", "--no-walk", "--ignore-missing", "--objects", "--no-object-names", "--filter=tree:0"];
        let list = [list.as_slice(), &["--missing=allow-any", "--parents"], revisions, &["--"]].concat();
        let mut tips = Self::default();
        for line in repository.git(list).text()?.lines() {
            let mut ids = line.split_whitespace().map(String::from);
            tips.ids.extend(ids.next());
            tips.parents.extend(ids);
        }
        Ok(tips)
    }
}

/// Git reads the rules above a subfolder from the index, so those count as inside.
fn is_inside(repository: &Repository, view: &View, blob: &Blob) -> bool {
    repository.top.starts_with(view.path())
        || repository.top.join(&blob.path).starts_with(view.path())
        || [".gitignore", ".gitattributes"].iter().any(|name| Path::new(&blob.path).ends_with(name))
}
