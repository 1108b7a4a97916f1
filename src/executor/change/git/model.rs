//! Runs git changes backwards on a model of the repository, to find the one that takes them all back.

use std::collections::BTreeMap;

use super::{GitChange, Head, Merging, Move, Stages, index_stamp, short, stages_at};
use crate::call::{Code, Digest, Fault, Result};
use crate::executor::git::Entry;
use crate::executor::workspace::{Repository, View};

pub struct GitModel<'a> {
    view: &'a View,
    /// Read when the first change comes.
    state: Option<State>,
}

/// Each `before` is the repository as it is, and each `after` what it is to be.
struct State {
    repository: Repository,
    head: Move<Head>,
    refs: BTreeMap<String, Move<Option<String>>>,
    entries: Vec<Entry>,
    index: BTreeMap<Vec<u8>, Move<Stages>>,
    merge: Move<Option<Merging>>,
    staged: BTreeMap<String, String>,
}

fn conflict(why: String) -> Fault {
    Fault::new(Code::Clash, format!("{why}. Nothing was changed"))
}

impl<'a> GitModel<'a> {
    pub fn new(view: &'a View) -> Self {
        Self { view, state: None }
    }

    pub fn take_back(&mut self, change: GitChange) -> Result<()> {
        let state = match &mut self.state {
            Some(state) => state,
            None => self.state.insert(State::read(self.view)?),
        };
        if state.head.after != change.head.after && state.head.after != change.head.before {
            let (now, then) = (state.head.after.describe(), change.head.after.describe());
            return Err(conflict(format!("it left the checkout on {then}, and someone has since moved it to {now}")));
        }
        state.head.after = change.head.before;
        for (name, ids) in change.refs {
            let modelled =
                state.refs.entry(name.clone()).or_insert_with(|| Move::staying(state.repository.commit(&name).ok()));
            if modelled.after != ids.after && modelled.after != ids.before {
                return Err(conflict(format!(
                    "someone has since committed to the branch {}, or moved it",
                    short(&name)
                )));
            }
            modelled.after = ids.before;
        }
        for stages in change.index {
            let Some(path) = stages.after.first().map(|entry| entry.path.clone()) else { continue };
            let modelled =
                state.index.entry(path).or_insert_with(|| Move::staying(stages_at(&state.entries, &stages.after)));
            // What someone has staged since stays.
            if modelled.after == stages.after {
                modelled.after = stages.before;
            }
        }
        let commits = |merging: &Option<Merging>| merging.as_ref().map(|merging| merging.commits.clone());
        if commits(&state.merge.after) == commits(&change.merge.after) {
            state.merge.after = change.merge.before;
        } else if commits(&state.merge.after) != commits(&change.merge.before) {
            return Err(conflict("someone has since begun a merge".into()));
        }
        state.staged.extend(change.staged);
        Ok(())
    }

    /// Absent if the repository stays as it is.
    pub fn finish(self, title: String) -> Result<Option<GitChange>> {
        let Some(State { repository, head, refs, index, merge, mut staged, .. }) = self.state else { return Ok(None) };
        let moved = || refs.iter().filter(|(_, ids)| ids.is_change());
        let mut needed: Vec<_> = moved().map(|(name, _)| name).collect();
        if let (true, Head::Branch(name)) = (head.is_change(), &head.after) {
            needed.push(name);
        }
        if let Some(name) = needed.into_iter().find(|name| repository.is_checked_out_elsewhere(short(name))) {
            return Err(conflict(format!("another worktree has the branch {} checked out", short(name))));
        }
        let mut pins: Vec<_> = moved().filter_map(|(_, ids)| ids.before.clone()).collect();
        if let (true, Head::Detached(id)) = (head.is_change(), &head.before) {
            pins.push(id.clone());
        }
        let index: Vec<_> = index.into_values().filter(Move::is_change).collect();
        if pins.is_empty() && moved().next().is_none() && !head.is_change() && index.is_empty() && !merge.is_change() {
            return Ok(None);
        }
        staged.retain(|id, _| index.iter().flat_map(|path| &path.after).any(|entry| entry.id == *id));
        let mut change =
            GitChange { title, head, refs, index, merge, staged, pins, index_stamp: index_stamp(&repository) };
        change.read_index(&repository)?;
        Ok(Some(change))
    }
}

impl GitChange {
    /// Of what it does to the repository. Git rewriting the index with the same entries does not alter it.
    pub fn digest(&self) -> Digest {
        Digest::of_value(&(&self.head, &self.refs, &self.index, &self.merge))
    }
}

impl State {
    fn read(view: &View) -> Result<Self> {
        let repository = Repository::around(view.path()).ok_or_else(|| conflict("the repository is gone".into()))?;
        if repository.is_amid_an_operation() {
            return Err(conflict("a rebase, cherry-pick or revert is in progress".into()));
        }
        Ok(Self {
            head: Move::staying(Head::of(&repository)?),
            refs: BTreeMap::new(),
            entries: repository.index_entries()?,
            index: BTreeMap::new(),
            merge: Move::staying(Merging::of(&repository)),
            staged: BTreeMap::new(),
            repository,
        })
    }
}
