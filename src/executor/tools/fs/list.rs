//! `fs_list`.

use std::fs::FileType;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::first::First;
use super::left_out::Omission;
use super::walk::{Entry, Purpose, Walk};
use crate::call::{Facts, Preview, Result};
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::{Target, shown};

const MAX_ENTRIES: usize = 2000;

/// List a folder. With `glob`, find matching files at any depth below it instead. At most 2,000 entries,
/// in order. `left_out` says what was passed over, such as ignored files (.gitignore), and how to get it.
/// Only `.git` and what a more confidential session wrote go unmentioned.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The folder, in the workspace or in a folder that was lent. The whole workspace by default.
    path: Option<String>,
    /// Such as `*.rs` (a name at any depth) or `src/**/*.{ts,tsx}`.
    glob: Option<String>,
    /// Include ignored files.
    ignored: Option<bool>,
}

struct Listing(Walk);

#[derive(Serialize)]
struct Listed {
    entries: Vec<Described>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<Omission>,
    truncated: bool,
}

#[derive(Serialize)]
struct Described {
    kind: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
}

impl Arguments for List {
    type Resolved = Target;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        names.readable(self.path.as_deref().unwrap_or("."), facts)
    }

    fn inspect(self, top: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let glob = self.glob.as_deref().filter(|glob| !glob.is_empty());
        let purpose = if glob.is_some() { Purpose::Names } else { Purpose::Folder };
        Ok(Box::new(Listing(Walk::new(scope, top, purpose, glob, self.ignored == Some(true), facts)?)))
    }
}

impl Action for Listing {
    fn preview(&self) -> Preview {
        Preview::new(format!("List {}", self.0.name()))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let walk = self.0;
        let first = First::new(MAX_ENTRIES);
        walk.visit(run.cancel, || {
            |entry: &Entry, kind: FileType| {
                if !first.is_late(|last: &PathBuf| entry.absolute > last) && entry.may_be_named() {
                    first.insert(entry.absolute.to_owned(), (entry.absolute.to_owned(), kind));
                }
            }
        })?;
        let (found, truncated) = first.finish();
        let entries = found.iter().filter_map(|(path, kind)| Some(describe(&walk.entry(path)?, *kind))).collect();
        Ok(Done::succeeded(&Listed { entries, left_out: walk.left_out.finish(truncated), truncated }).into())
    }
}

fn describe(entry: &Entry, kind: FileType) -> Described {
    // A protected file's size would tell something of what it holds.
    let has_size = kind.is_file() && entry.view.may_read(entry.real);
    let metadata = has_size.then(|| entry.view.metadata(entry.real).ok().flatten()).flatten();
    let kind = match kind {
        kind if kind.is_dir() => "folder",
        kind if kind.is_symlink() => "link",
        kind if kind.is_file() => "file",
        _ => "special",
    };
    Described { kind, path: shown(&entry.name()), size: metadata.map(|file| file.len()) }
}
