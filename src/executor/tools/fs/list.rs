//! `fs_list`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::walk::Walk;
use crate::call::{Access, Facts, Preview, Result, Touch};
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::shown;

const MAX_ENTRIES: usize = 2000;

/// List a folder. With `glob`, find matching files at any depth below it instead. Ignored files
/// (.gitignore) are left out, unless `path` is itself an ignored folder. At most 2,000 entries, in
/// order; `truncated` says if there were more.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The folder. The whole workspace by default.
    path: Option<String>,
    /// Such as `*.rs` (a name at any depth) or `src/**/*.{ts,tsx}`.
    glob: Option<String>,
}

struct Listing(Walk);

impl Arguments for List {
    type Resolved = PathBuf;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        names.target(self.path.as_deref().unwrap_or("."), true, Access::Read, facts)
    }

    fn inspect(self, top: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        Ok(Box::new(Listing(Walk::new(scope, top, self.glob.as_deref(), facts)?)))
    }
}

impl Action for Listing {
    fn preview(&self) -> Preview {
        Preview::new(format!("List {}", shown(&self.0.top)))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let walk = &self.0;
        // The first paths in order, and one more to tell whether that is all.
        let first = Mutex::new(BTreeSet::new());
        walk.visit((!walk.has_glob()).then_some(1), run.cancel, || {
            |real: &std::path::Path, entry: &ignore::DirEntry| {
                let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
                let is_late = || {
                    let first = first.lock();
                    first.len() > MAX_ENTRIES && first.last().is_some_and(|last: &PathBuf| real > last)
                };
                // A protected file's name is shown; what is in a protected folder is not.
                let folder_is_open = || {
                    real.parent()
                        .is_none_or(|folder| folder == walk.top || real == walk.top || walk.view.may_read(folder))
                };
                if (entry.depth() > 0 || !is_folder)
                    && !is_late()
                    && folder_is_open()
                    && !walk.view.hides_name(real)
                    && (is_folder
                        || walk.view.refusing_role(&Touch { path: shown(real), ..Touch::default() }).is_none())
                {
                    let mut first = first.lock();
                    first.insert(real.to_owned());
                    if first.len() > MAX_ENTRIES + 1 {
                        first.pop_last();
                    }
                }
            }
        })?;
        let first = first.into_inner();
        let describe = |real: &PathBuf| {
            let entry = walk.view.metadata(real).ok()??;
            let path = shown(real);
            Some(match entry.file_type() {
                kind if kind.is_dir() => json!({ "path": path, "kind": "folder" }),
                kind if kind.is_symlink() => json!({ "path": path, "kind": "link" }),
                kind if kind.is_file() && walk.view.may_read(real) => {
                    json!({ "path": path, "kind": "file", "size": entry.len() })
                }
                // Its size would tell something of what it holds.
                kind if kind.is_file() => json!({ "path": path, "kind": "file" }),
                _ => json!({ "path": path, "kind": "special" }),
            })
        };
        let entries: Vec<Value> = first.iter().take(MAX_ENTRIES).filter_map(describe).collect();
        Ok(Done::succeeded(&json!({ "entries": entries, "truncated": first.len() > MAX_ENTRIES })).into())
    }
}
