//! `fs_write`, `fs_move` and `fs_delete`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{encoding, not_a_file};
use crate::call::{Access, Code, Facts, Fault, Label, Result, count};
use crate::executor::change::{Node, Transaction};
use crate::executor::tools::changing::changing;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::view::{check_move, restore_written};
use crate::executor::workspace::{View, io_fault, joined, shown};

/// Create a file, or replace all of one. Missing folders are made. To change a part, use fs_edit.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    path: String,
    content: String,
}

/// Move or rename a file or a folder. The destination is the full new path, and must not exist.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    from: String,
    to: String,
}

/// Delete a file, a link or a folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    path: String,
    /// Needed for a folder that is not empty.
    recursive: Option<bool>,
}

impl Arguments for Write {
    type Resolved = PathBuf;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        names.target(&self.path, true, Access::Write, facts)
    }

    fn inspect(self, real: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = &scope.view;
        let umask = scope.umask();
        let before = view.node(&real)?;
        let (verb, mode) = match before {
            _ if self.path.ends_with('/') => return Err(not_a_file(&real, true)),
            Node::Absent => ("Create", 0o666 & !umask),
            Node::File { mode, .. } => ("Replace", mode & 0o777),
            _ => return Err(not_a_file(&real, before.is_folder())),
        };
        let bytes = restore_written(view, &real, self.content.clone().into_bytes())?;
        scope.seen().require_current(view, &real, &before)?;
        encoding::check_write(scope, &real, before.is_file(), &self.content)?;
        let mut set = Transaction::default();
        set.make_parents(view, &real, 0o777 & !umask)?;
        let after = set.file(bytes, mode);
        set.replace(&real, before, after);
        changing(format!("{verb} {}", shown(&real)), scope, set, facts)
    }
}

impl Arguments for Move {
    type Resolved = (PathBuf, PathBuf);

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let from = names.target(&self.from, false, Access::Move, facts);
        let to = names.target(&self.to, false, Access::Write, facts);
        let from = from?;
        let to = to?;
        facts.carries = label_below(names, &from)?;
        Ok((from, to))
    }

    fn inspect(self, (from, to): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = &scope.view;
        require_entry(view, &from)?;
        if view.metadata(&to).map_err(io_fault(&to))?.is_some() {
            return Err(Fault::new(
                Code::AlreadyExists,
                format!("{} exists: give the full new path, or delete it first", shown(&to)),
            ));
        }
        if self.to.ends_with('/') && view.children(&from).is_err() {
            return Err(Fault::new(Code::InvalidArguments, "`to` ends with `/`: give the file's full new path"));
        }
        if to.starts_with(&from) {
            return Err(Fault::new(Code::InvalidArguments, format!("{} cannot be moved into itself", shown(&from))));
        }
        let mut set = Transaction::default();
        set.make_parents(view, &to, 0o777 & !scope.umask())?;
        check_move(view, &from, &to)?;
        set.rename(view, &from, &to)?;
        changing(format!("Move {} to {}", shown(&from), shown(&to)), scope, set, facts)
    }
}

impl Arguments for Delete {
    type Resolved = PathBuf;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let real = names.target(&self.path, false, Access::Delete, facts)?;
        if self.recursive == Some(true) {
            facts.carries = label_below(names, &real)?;
        }
        Ok(real)
    }

    fn inspect(self, real: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = &scope.view;
        require_entry(view, &real)?;
        if self.path.ends_with('/') && view.children(&real).is_err() {
            return Err(Fault::new(Code::NotAFolder, format!("{} is not a folder", shown(&real))));
        }
        if self.recursive != Some(true) && view.children(&real).is_ok_and(|children| !children.is_empty()) {
            return Err(Fault::new(
                Code::FolderNotEmpty,
                format!("{} is not empty: pass `recursive: true`", shown(&real)),
            ));
        }
        let tree = view.tree(&real)?;
        let mut set = Transaction::default();
        let inside = match tree.iter().skip(1).filter(|(_, node)| !node.is_folder()).count() {
            0 => String::new(),
            files => format!(" and the {} in it", count(files, "file")),
        };
        for (rest, node) in tree.into_iter().rev() {
            set.replace(&joined(&real, &rest), node, Node::Absent);
        }
        changing(format!("Delete {}{inside}", shown(&real)), scope, set, facts)
    }
}

/// Moving or deleting a folder tells of all that is in it.
fn label_below(names: &Names, real: &Path) -> Result<Label> {
    if real.as_os_str().is_empty() {
        return Err(Fault::new(Code::InvalidArguments, "the workspace itself cannot be moved or deleted"));
    }
    Ok(names.label_below(real))
}

fn require_entry(view: &View, real: &Path) -> Result<()> {
    let entry = view.metadata(real).and_then(|entry| entry.ok_or(std::io::ErrorKind::NotFound.into()));
    entry.map(drop).map_err(io_fault(real))
}
