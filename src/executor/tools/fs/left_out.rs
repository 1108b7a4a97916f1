//! What a listing or a search left out, and how to get it.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;
use serde::Serialize;

use super::first::First;

/// How many paths of each kind are named.
const MAX_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Limit,
    Ignored,
    Protected,
    Role,
    Link,
    Binary,
    TooLarge,
    Unreadable,
}

impl Kind {
    fn advice(self) -> &'static str {
        match self {
            Self::Limit => "There is more than one result holds. Narrow `path` or `glob`.",
            Self::Ignored => "Pass `ignored: true`, or give one as `path`.",
            Self::Protected => "Give one as `path` to ask for it, or to learn why it is refused.",
            Self::Role => "This session's role may not read them.",
            Self::Link => "Links are not followed. Give one as `path`.",
            Self::Binary => "fs_read takes images and PDFs. For other binary or UTF-16 files, use a command.",
            Self::TooLarge => "Each was searched up to its first line over 64 MiB. For the rest, use a command.",
            Self::Unreadable => "The system did not let them be read. Give one as `path` for the cause.",
        }
    }
}

#[derive(Default)]
pub(super) struct LeftOut(Mutex<BTreeMap<Kind, Tally>>);

struct Tally {
    count: usize,
    /// By depth, since the shallowest tell the most.
    named: First<(usize, String), String>,
}

/// One kind, as the result gives it.
#[derive(Serialize)]
pub(super) struct Omission {
    kind: Kind,
    /// A folder counts as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    paths: Vec<String>,
    advice: &'static str,
}

impl LeftOut {
    /// The session must be one that may know of this path.
    pub fn add(&self, kind: Kind, name: &Path) {
        let mut kinds = self.0.lock();
        let tally = kinds.entry(kind).or_insert_with(Tally::new);
        tally.count += 1;
        let shown = name.to_string_lossy().into_owned();
        tally.named.insert((name.iter().count(), shown.clone()), shown);
    }

    /// Says that there is such a thing, and no more.
    pub fn add_unnamed(&self, kind: Kind) {
        self.0.lock().entry(kind).or_insert_with(Tally::new);
    }

    pub fn finish(self, is_truncated: bool) -> Vec<Omission> {
        if is_truncated {
            self.add_unnamed(Kind::Limit);
        }
        let describe = |(kind, tally): (Kind, Tally)| Omission {
            kind,
            count: (tally.count > 0).then_some(tally.count),
            paths: tally.named.finish().0,
            advice: kind.advice(),
        };
        self.0.into_inner().into_iter().map(describe).collect()
    }
}

impl Tally {
    fn new() -> Self {
        Self { count: 0, named: First::new(MAX_NAMED) }
    }
}
