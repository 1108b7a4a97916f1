//! The walk that `fs_list` and `fs_search` share: it respects ignore files and follows no link.
//!
//! What it passes over it reports, but only by names that a listing would show the session, and never by
//! what a protected file holds.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::FileType;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, IncrementalIgnore, WalkBuilder, WalkState};

use super::glob::Glob;
use super::left_out::{Kind, LeftOut};
use crate::call::{Cancel, Code, Facts, Fault, Result, Touch};
use crate::executor::tools::scope::Scope;
use crate::executor::workspace::{Target, View, io_fault, joined, shown};
use crate::gate;

/// What a walk is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The names in one folder.
    Folder,
    /// The names at any depth.
    Names,
    /// The files at any depth that the session may read.
    Contents,
}

pub(super) struct Walk {
    pub top: Target,
    pub left_out: LeftOut,
    absolute_top: PathBuf,
    /// Present if the walk is of a lent folder that holds the workspace.
    workspace: Option<View>,
    purpose: Purpose,
    glob: Option<Glob>,
    includes_ignored: bool,
}

pub(super) struct Entry<'a> {
    /// Of the folder whose rules it is under.
    pub view: &'a View,
    pub real: &'a Path,
    pub absolute: &'a Path,
    below_top: &'a Path,
}

impl Entry<'_> {
    /// As the agent would write it.
    pub fn name(&self) -> Cow<'_, Path> {
        self.view.named(self.real)
    }

    pub fn is_top(&self) -> bool {
        self.below_top.as_os_str().is_empty()
    }

    /// A protected file's name is shown; what is in a protected folder is not.
    pub fn may_be_named(&self) -> bool {
        let is_in_top = self.below_top.iter().count() <= 1;
        !self.view.hides_name(self.real)
            && (is_in_top || self.real.parent().is_none_or(|folder| self.view.may_read(folder)))
    }

    /// For anything but a folder, which holds nothing itself.
    fn is_outside_role(&self) -> bool {
        !self.view.clearance.roles.is_empty()
            && self.view.refusing_role(&Touch { path: shown(self.real), ..Touch::default() }).is_some()
    }
}

impl Walk {
    pub fn new(
        scope: &Scope,
        mut top: Target,
        purpose: Purpose,
        glob: Option<&str>,
        includes_ignored: bool,
        facts: &Facts,
    ) -> Result<Self> {
        let glob = glob.filter(|glob| !glob.is_empty()).map(|glob| Glob::new(glob, &top.view)).transpose()?;
        top.view.open_file(&top.real).map_err(io_fault(&top.view.named(&top.real)))?;
        let absolute_top = joined(top.view.path(), &top.real);
        let holds_workspace = top.view.is_lent() && scope.view.path().starts_with(&absolute_top);
        let mut workspace = holds_workspace.then(|| scope.view.clone());
        // Naming a labelled path raises the session, so the walk sees what the session then may.
        for view in workspace.iter_mut().chain([&mut top.view]) {
            for touch in &facts.touches {
                view.clearance.label = view.clearance.label.join(&gate::label_of(&view.policy, touch));
            }
        }
        Ok(Self { top, left_out: LeftOut::default(), absolute_top, workspace, purpose, glob, includes_ignored })
    }

    /// Its top, as the agent would write it.
    pub fn name(&self) -> String {
        shown(&self.top.view.named(&self.top.real))
    }

    /// Calls a visitor with each entry that the glob admits. Each thread makes its own.
    pub fn visit<V>(&self, cancel: &Cancel, visitor: impl Fn() -> V) -> Result<()>
    where
        V: FnMut(&Entry, FileType) + Send,
    {
        let guarded = self.guarded();
        let ignore_rules = self.ignore_rules();
        let for_one_thread = || {
            let (mut visit, mut ignore_rules, guarded) = (visitor(), ignore_rules.clone(), &guarded);
            move |found: Result<DirEntry, ignore::Error>| match found {
                _ if cancel.is_set() => WalkState::Quit,
                Ok(found) => self.step(&found, ignore_rules.as_mut(), guarded, &mut visit),
                Err(error) => {
                    self.note_error(&error);
                    WalkState::Continue
                }
            }
        };
        // The walker would drop what is ignored without a word, so it is given no rules.
        let mut builder = WalkBuilder::new(&self.absolute_top);
        builder.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
        if self.purpose == Purpose::Folder {
            let mut step = for_one_thread();
            builder.max_depth(Some(1)).build().all(|found| step(found) != WalkState::Quit);
        } else {
            builder.build_parallel().run(|| Box::new(for_one_thread()));
        }
        if cancel.is_set() { Err(Fault::new(Code::Cancelled, "the call was cancelled")) } else { Ok(()) }
    }

    /// Reports an entry, if the session may know of it.
    pub fn leave_out(&self, kind: Kind, entry: &Entry) {
        if entry.may_be_named() {
            self.left_out.add(kind, &entry.name());
        }
    }

    fn step(
        &self,
        found: &DirEntry,
        ignore_rules: Option<&mut IncrementalIgnore>,
        guarded: &HashSet<OsString>,
        visit: &mut impl FnMut(&Entry, FileType),
    ) -> WalkState {
        let (Some(entry), Some(kind)) = (self.entry(found.path()), found.file_type()) else { return WalkState::Skip };
        // A file that was named is not asked for its name again: the agent may know it by a link's.
        if entry.is_top() {
            if !kind.is_dir() {
                visit(&entry, kind);
            }
            return WalkState::Continue;
        }
        let is_match = self.is_match(&entry);
        let may_hold_match = (kind.is_dir() || kind.is_symlink()) && self.may_hold_match(&entry);
        let is_wanted = is_match && (!kind.is_dir() || self.purpose != Purpose::Contents);
        if !is_wanted && !may_hold_match {
            return WalkState::Skip;
        }
        if !kind.is_dir() && entry.is_outside_role() {
            if entry.may_be_named() {
                self.left_out.add_unnamed(Kind::Role);
            }
            return WalkState::Skip;
        }
        if ignore_rules.is_some_and(|rules| rules.matched(entry.below_top, kind.is_dir()).is_ignore()) {
            self.leave_out(Kind::Ignored, &entry);
            return WalkState::Skip;
        }
        let needs_inside = may_hold_match || self.purpose == Purpose::Contents;
        if needs_inside && kind.is_symlink() {
            if !self.reaches_end_of(&entry) {
                self.leave_out(Kind::Link, &entry);
            }
        } else if needs_inside && guarded.contains(entry.absolute.as_os_str()) && !entry.view.may_read(entry.real) {
            self.leave_out(Kind::Protected, &entry);
            // A rule's exception may open something further down a folder.
            if !kind.is_dir() {
                return WalkState::Skip;
            }
        }
        if is_wanted {
            visit(&entry, kind);
        }
        if may_hold_match { WalkState::Continue } else { WalkState::Skip }
    }

    pub fn entry<'a>(&'a self, absolute: &'a Path) -> Option<Entry<'a>> {
        let below_top = absolute.strip_prefix(&self.absolute_top).ok()?;
        let workspace =
            self.workspace.as_ref().filter(|view| absolute.starts_with(view.path()) && absolute != view.path());
        let view = workspace.unwrap_or(&self.top.view);
        Some(Entry { view, real: absolute.strip_prefix(view.path()).ok()?, absolute, below_top })
    }

    fn is_match(&self, entry: &Entry) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches(&entry.name(), entry.below_top))
    }

    fn may_hold_match(&self, folder: &Entry) -> bool {
        self.purpose != Purpose::Folder
            && self.glob.as_ref().is_none_or(|glob| glob.may_match_below(&folder.name(), folder.below_top))
    }

    /// Whether the walk comes by itself to what it would find through a link. A glob may name only the link.
    fn reaches_end_of(&self, link: &Entry) -> bool {
        let Ok(end) = link.view.resolve(link.real, true) else { return false };
        let absolute = link.view.path().join(end.real);
        let Some(end) = self.entry(&absolute) else { return false };
        let misses_file = self.purpose == Purpose::Contents && self.is_match(link) && !self.is_match(&end);
        let misses_folder = self.may_hold_match(link) && !self.may_hold_match(&end);
        !misses_file && !misses_folder
    }

    fn views(&self) -> impl Iterator<Item = &View> {
        self.workspace.iter().chain([&self.top.view])
    }

    /// The absolute paths that a rule may keep from the session. Judging every entry would cost too much.
    fn guarded(&self) -> HashSet<OsString> {
        let mut paths: HashSet<_> = self.top.view.own().iter().map(OsString::from).collect();
        for view in self.views().filter(|_| self.purpose != Purpose::Folder) {
            paths.extend(view.guarded().iter().map(|real| view.path().join(real).into_os_string()));
        }
        paths
    }

    fn ignore_rules(&self) -> Option<IncrementalIgnore> {
        if self.includes_ignored {
            return None;
        }
        let mut builder = WalkBuilder::new(&self.absolute_top);
        // Only then do the rules stop at a repository's top, as git's do. A home's `.gitignore` often says `*`.
        let is_in_repository = self.absolute_top.ancestors().any(|folder| folder.join(".git").exists());
        builder.hidden(false).require_git(is_in_repository);
        if self.views().any(View::has_hidden_ignore_rules) {
            builder.git_ignore(false).ignore(false);
        }
        builder.build_matchers().pop()
    }

    fn note_error(&self, error: &ignore::Error) {
        match error {
            ignore::Error::WithDepth { err, .. } => self.note_error(err),
            // What has vanished is not missing from the answer.
            _ if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {}
            ignore::Error::WithPath { path, .. } => {
                if let Some(entry) = self.entry(path).filter(|entry| entry.view.may_read(entry.real)) {
                    self.leave_out(Kind::Unreadable, &entry);
                }
            }
            _ => {}
        }
    }
}
