//! What a family of sessions has lately been given, and where each address and host first stood. It
//! only informs a reviewer and decides nothing, so it is kept in memory.

use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

use regex::Regex;

use crate::call::{Destination, Json, ProposalId};
use crate::ledger::Proposal;

const MAX_RECENT: usize = 6;
const MAX_SIGHTED: usize = 4096;
const MAX_NAME_BYTES: usize = 254;

static NAMES: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)[\w.+-]+@[\w-]+(?:\.[\w-]+)+|://[\w.:-]+|www\.[\w.:-]+").ok());

#[derive(Clone, Debug, Default)]
pub(in crate::broker) struct Reading {
    pub recent: VecDeque<String>,
    sighted: HashMap<String, ProposalId>,
    /// No restart and no overflow has left anything out.
    pub is_whole: bool,
}

/// The addresses and hosts in a result.
pub(in crate::broker) fn names_in(result: &Json) -> Vec<String> {
    let text = result.text();
    // Most results hold none, and this is much quicker to learn.
    if ["@", "://", "www."].iter().all(|sign| memchr::memmem::find(text.as_bytes(), sign.as_bytes()).is_none()) {
        return Vec::new();
    }
    let name = |found: regex::Match| {
        // In JSON, the `n` of a line break stands right before the next line's first word.
        let is_escaped = text.get(..found.start()).is_some_and(|before| before.ends_with('\\'));
        let name = found.as_str().get(usize::from(is_escaped)..).filter(|name| name.len() <= MAX_NAME_BYTES)?;
        Some(name.trim_start_matches("://").trim_end_matches(['.', ':']).to_lowercase())
    };
    NAMES.iter().flat_map(|pattern| pattern.find_iter(text)).take(MAX_SIGHTED).filter_map(name).collect()
}

impl Reading {
    pub fn from_the_start() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub fn add(&mut self, proposal: &Proposal, names: Vec<String>, is_read: bool) {
        self.is_whole &= self.sighted.len() + names.len() < MAX_SIGHTED;
        for name in names {
            if self.sighted.len() < MAX_SIGHTED {
                self.sighted.entry(name).or_insert(proposal.id);
            }
        }
        if let Some(target) = proposal.targets.first().filter(|target| is_read && !self.recent.contains(target)) {
            self.recent.truncate(MAX_RECENT - 1);
            self.recent.push_front(target.clone());
        }
    }

    pub fn first_sight(&self, destination: &Destination) -> Option<ProposalId> {
        destination.names().find_map(|name| self.sighted.get(name)).copied()
    }
}
