//! The part of a transaction that changes a repository: refs, `HEAD`, the index and the state of a merge.

mod land;
mod model;
mod recovery;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub(super) use land::GitLanding;
pub(super) use model::GitModel;

use super::node::MAX_PACKED_BYTES;
use crate::call::{Code, Fault, ProposalId, Result};
use crate::executor::git::{Entry, Merge, Position, RefUpdate, side_by_side};
use crate::executor::workspace::{Repository, changed_at, lines};

#[derive(Clone, Serialize, Deserialize)]
pub struct GitChange {
    /// For the reflog and the reviewer.
    pub title: String,
    head: Move<Head>,
    /// By full name. A ref that stays is only verified, and one that does not exist has no id.
    refs: BTreeMap<String, Move<Option<String>>>,
    /// For each path, all its stages.
    index: Vec<Move<Stages>>,
    merge: Move<Option<Merging>>,
    /// Contents that only the index held, in hex by their ids. No commit keeps them from `git gc`.
    staged: BTreeMap<String, String>,
    /// Commits that no ref may reach afterwards. Each gets a ref for as long as the journal has the entry.
    pins: Vec<String>,
    /// When the index had last changed.
    index_stamp: Option<SystemTime>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Move<T> {
    before: T,
    after: T,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Head {
    Branch(String),
    Detached(String),
}

/// A path's entries in the index. For a path that has none, the entry that removes it.
type Stages = Vec<Entry>;

/// The texts of `MERGE_HEAD` and `MERGE_MSG`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Merging {
    commits: String,
    message: String,
}

impl<T: PartialEq> Move<T> {
    fn is_change(&self) -> bool {
        self.before != self.after
    }
}

impl<T: Clone> Move<T> {
    fn staying(state: T) -> Self {
        Self { before: state.clone(), after: state }
    }
}

impl Head {
    fn of(repository: &Repository) -> Result<Self> {
        match repository.branch() {
            Some(name) => Ok(Self::Branch(name)),
            None => repository.commit("HEAD").map(Self::Detached),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Branch(name) => short(name).into(),
            Self::Detached(id) => format!("{id:.12}"),
        }
    }
}

fn short(name: &str) -> &str {
    name.strip_prefix("refs/heads/").unwrap_or(name)
}

impl Merging {
    fn of(repository: &Repository) -> Option<Self> {
        let read = |name| fs::read_to_string(repository.folder.join(name));
        Some(Self { commits: read("MERGE_HEAD").ok()?, message: read("MERGE_MSG").unwrap_or_default() })
    }
}

fn index_stamp(repository: &Repository) -> Option<SystemTime> {
    repository.folder.join("index").metadata().ok().map(|index| changed_at(&index))
}

fn moved_on() -> Fault {
    Fault::new(Code::Clash, "the checkout changed its branch or its merge meanwhile, so nothing was changed: try again")
}

impl GitChange {
    /// What a git tool's operation changes in the repository as that stands now.
    pub fn new(repository: &Repository, landing: &RefUpdate) -> Result<Self> {
        if Position::of(&repository.folder) != landing.from {
            return Err(moved_on());
        }
        let mut change = Self::planned(landing, repository.branch(), Merging::of(repository), index_stamp(repository));
        change.read_index(repository)?;
        Ok(change)
    }

    /// `left` is the branch that `HEAD` is on. The index's old entries are not known yet.
    fn planned(
        landing: &RefUpdate,
        left: Option<String>,
        merging: Option<Merging>,
        index_stamp: Option<SystemTime>,
    ) -> Self {
        let RefUpdate { old, new, switch, .. } = landing;
        let at = |branch: &Option<String>, commit: &Option<String>| match branch {
            Some(name) => Head::Branch(name.clone()),
            None => Head::Detached(commit.clone().unwrap_or_default()),
        };
        let mut refs = BTreeMap::new();
        if let Some(left) = &left {
            refs.insert(
                left.clone(),
                Move { before: old.clone(), after: if switch.is_some() { old } else { new }.clone() },
            );
        }
        if let Some(switch) = switch {
            refs.insert(switch.name(), Move { before: new.clone().filter(|_| !switch.creates), after: new.clone() });
        }
        let reached = switch.as_ref().map(|switch| switch.name()).or(left.clone());
        // A later entry for a path follows its removal, and replaces an earlier one of its stage.
        let mut paths: BTreeMap<&[u8], Stages> = BTreeMap::new();
        for entry in &landing.entries {
            let stages = paths.entry(&entry.path).or_default();
            stages.retain(|earlier| !entry.is_removal() && !earlier.is_removal() && earlier.stage != entry.stage);
            stages.push(entry.clone());
        }
        let merged = match &landing.merge {
            Merge::Unchanged => merging.clone(),
            Merge::Begun { commit, message } => {
                Some(Merging { commits: format!("{commit}\n"), message: message.clone() })
            }
            Merge::Ended => None,
        };
        Self {
            title: landing.title.clone(),
            head: Move { before: at(&left, old), after: at(&reached, new) },
            refs,
            index: paths.into_values().map(|after| Move { before: Vec::new(), after }).collect(),
            merge: Move { before: merging, after: merged },
            staged: BTreeMap::new(),
            pins: old.iter().filter(|_| left.is_none() && switch.is_some()).cloned().collect(),
            index_stamp,
        }
    }

    /// Notes what the index holds at the paths that change.
    fn read_index(&mut self, repository: &Repository) -> Result<()> {
        if self.index.is_empty() {
            return Ok(());
        }
        let (newly_staged, entries) = side_by_side(|| repository.newly_staged(), || repository.index_entries());
        let entries = entries?;
        for Move { before, after } in &mut self.index {
            *before = stages_at(&entries, after);
        }
        let replaced: std::collections::HashSet<_> =
            self.index.iter().flat_map(|path| &path.before).map(|entry| &entry.id).collect();
        let mut orphans = newly_staged?;
        orphans.retain(|id| replaced.contains(id));
        for (id, contents) in repository.read_blobs(&orphans, MAX_PACKED_BYTES)? {
            self.staged.insert(id, hex::encode(contents));
        }
        Ok(())
    }

    /// Reads the record that 0.1.0 kept of a landing. Gives the top of its repository too.
    pub(super) fn from_first_release(text: &[u8]) -> Option<(PathBuf, Self)> {
        #[derive(Deserialize)]
        struct Record {
            repository: Repository,
            landing: RefUpdate,
            left: Option<String>,
            index_changed: Option<SystemTime>,
        }
        let Record { repository, landing, left, index_changed } = serde_json::from_slice(text).ok()?;
        let change = Self::planned(&landing, left, Merging::of(&repository), index_changed);
        Some((repository.top, change))
    }

    /// One line for each thing that it changes.
    pub fn describe(&self) -> Vec<String> {
        let mut told = Vec::new();
        for (name, ids) in self.refs.iter().filter(|(_, ids)| ids.is_change()) {
            let [old, new] =
                [&ids.before, &ids.after].map(|id| id.as_ref().map_or("nothing".into(), |id| format!("{id:.12}")));
            told.push(format!("branch {}: {old} → {new}", short(name)));
        }
        if self.head.is_change() {
            told.push(format!("HEAD: {} → {}", self.head.before.describe(), self.head.after.describe()));
        }
        if !self.index.is_empty() {
            told.push(format!("index: {}", crate::call::count(self.index.len(), "path")));
        }
        if self.merge.is_change() {
            told.push(
                if self.merge.after.is_some() { "a merge is left in progress" } else { "the merge in progress ends" }
                    .into(),
            );
        }
        told
    }

    fn pin_names(&self, id: ProposalId) -> impl Iterator<Item = (String, &String)> {
        self.pins.iter().enumerate().map(move |(number, commit)| (format!("refs/grantgate/{id}-{number}"), commit))
    }

    pub(super) fn unpin(&self, repository: &Repository, id: ProposalId) {
        if !self.pins.is_empty() {
            let commands = lines(self.pin_names(id).map(|(name, _)| format!("delete {name}")));
            // A repository that is gone has no pin left either.
            let _ = repository.git(["update-ref", "--stdin"]).input(commands).bytes();
        }
    }
}

/// The entries, of a sorted listing, at the path that `like` is about.
fn stages_at(entries: &[Entry], like: &Stages) -> Stages {
    let Some(like) = like.first() else { return Vec::new() };
    let first = entries.partition_point(|entry| entry.path < like.path);
    let stages: Stages = entries.iter().skip(first).take_while(|entry| entry.path == like.path).cloned().collect();
    if stages.is_empty() { vec![like.clone().removal()] } else { stages }
}
