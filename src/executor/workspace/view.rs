//! Turns real paths into the facts that the gate judges.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs::Metadata;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::clearance::Clearance;
use super::watcher::PathIndex;
use super::{Changes, Recording, Resolved, Workspace, identity, joined, shown};
use crate::call::{Access, Code, Fault, Label, Place, Result, Touch, secret};
use crate::executor::secrets::Placeholders;
use crate::gate;
use crate::policy::{On, Policy};

/// A key file or settings file larger than this counts as holding a secret.
const MAX_SNIFFED_BYTES: u64 = 16 << 20;
/// Each folder on a path is judged with all those above it.
const MAX_PATH_DEPTH: usize = 256;

/// A workspace at one moment, seen through one policy.
#[derive(Clone)]
pub struct View {
    workspace: Arc<Workspace>,
    pub policy: Arc<Policy>,
    pub placeholders: Arc<Placeholders>,
    pub clearance: Clearance,
    own: Arc<[PathBuf]>,
    marks_seen: u64,
    path_index: Arc<PathIndex>,
    /// How many guarded names the watcher had sighted.
    sightings: usize,
    /// The protected files that have more than one name, found when a call meets such a file.
    hard_links: OnceLock<HashMap<(u64, u64), PathBuf>>,
    /// Present in the view of a lent folder.
    loan: Option<Arc<Loan>>,
}

struct Loan {
    /// The folder, as the agent would write it.
    name: PathBuf,
    /// The session's view of its workspace or checkout. What is protected there is protected in the folder too.
    borrower: View,
    is_writable: bool,
}

impl Deref for View {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl View {
    /// The workspace as it is now.
    pub fn new(
        workspace: Arc<Workspace>,
        policy: Arc<Policy>,
        own: Arc<[PathBuf]>,
        placeholders: Arc<Placeholders>,
        clearance: Clearance,
    ) -> Self {
        let (path_index, sightings) = workspace.watcher.lock().refresh(&workspace, &policy);
        Self {
            policy,
            placeholders,
            own,
            marks_seen: clearance.marks.generation(),
            clearance,
            hard_links: OnceLock::new(),
            loan: None,
            workspace,
            path_index,
            sightings,
        }
    }

    pub fn refreshed(&self) -> Self {
        let (path_index, sightings) = self.watcher.lock().refresh(&self.workspace, &self.policy);
        Self {
            path_index,
            sightings,
            marks_seen: self.clearance.marks.generation(),
            hard_links: OnceLock::new(),
            loan: self
                .loan
                .as_ref()
                .map(|loan| Arc::new(Loan { name: loan.name.clone(), borrower: loan.borrower.refreshed(), ..**loan })),
            ..self.clone()
        }
    }

    /// The same session's view of its checkout, or of its own workspace.
    pub fn moved_to(&self, workspace: Arc<Workspace>) -> Self {
        Self { workspace, ..self.clone() }.refreshed()
    }

    /// The same session's view of a folder that it was lent, under all the rules of a workspace.
    pub fn lent(&self, folder: Arc<Workspace>, is_writable: bool) -> Self {
        let clearance = Clearance { marked_as: folder.path().into(), ..self.clearance.clone() };
        let loan = Loan { name: route(self.checkout(), folder.path()), borrower: self.clone(), is_writable };
        let view = Self::new(folder, self.policy.clone(), self.own.clone(), self.placeholders.clone(), clearance);
        Self { loan: Some(Arc::new(loan)), ..view }
    }

    pub fn is_lent(&self) -> bool {
        self.loan.is_some()
    }

    /// The lent folder that holds an absolute path, and the path inside it.
    pub fn lent_folder_of<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        self.clearance.lent.iter().find_map(|folder| Some((folder.as_path(), path.strip_prefix(folder).ok()?)))
    }

    /// A real path as the agent would write it.
    pub fn named<'a>(&self, real: &'a Path) -> Cow<'a, Path> {
        self.loan.as_ref().map_or(real.into(), |loan| joined(&loan.name, real).into())
    }

    /// Whether the session has read something above the workspace's label.
    pub fn is_raised(&self) -> bool {
        !self.clearance.label.flows_to(self.policy.workspace_label())
    }

    /// What a raised session's caches, copies and views are kept apart by.
    pub fn raised_to(&self) -> Option<&Label> {
        self.is_raised().then_some(&self.clearance.label)
    }

    /// The role that keeps the session from a path, if one does.
    pub fn refusing_role(&self, touch: &Touch) -> Option<&String> {
        self.policy.refusing_role(&self.clearance.roles, |role| role.may_touch(touch))
    }

    pub fn is_worktree(&self) -> bool {
        self.clearance.marked_as != self.path()
    }

    pub fn mark_on(&self, absolute: &Path) -> Label {
        self.clearance.marks.on(absolute)
    }

    /// A session above this one chose the name, so the name is a secret too.
    pub fn hides_name(&self, real: &Path) -> bool {
        self.marks_seen > 0
            && self.clearance.marks.on(&joined(&self.clearance.marked_as, real)).class > self.clearance.label.class
    }

    /// The workspace's marked paths that are above the session's label.
    fn marked_above(&self, after: u64) -> impl Iterator<Item = PathBuf> {
        let above = self
            .clearance
            .marks
            .below(&self.clearance.marked_as, after)
            .into_iter()
            .filter(|(_, mark)| !mark.flows_to(&self.clearance.label));
        above.filter_map(|(path, _)| Some(path.strip_prefix(&self.clearance.marked_as).ok()?.to_owned()))
    }

    /// Whether a session above this one wrote a file of ignore rules, whose effect would tell what it holds.
    pub fn has_hidden_ignore_rules(&self) -> bool {
        self.marked_above(0).any(|path| path.ends_with(".gitignore") || path.ends_with(".ignore"))
    }

    /// Whether a path has been marked above the session's label since this view was taken.
    pub fn is_outdated(&self) -> bool {
        self.clearance.marks.generation() != self.marks_seen && self.marked_above(self.marks_seen).next().is_some()
    }

    /// The folder that the workspace is a worktree of, or else the workspace. Empty if there is none.
    pub fn checkout(&self) -> &Path {
        &self.clearance.marked_as
    }

    pub fn own(&self) -> &[PathBuf] {
        &self.own
    }

    /// Those of the broker's folders that lie in the workspace.
    pub fn own_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.own.iter().filter_map(|own| Some(own.strip_prefix(self.path()).ok()?.to_owned()))
    }

    /// The topmost entries that we could change, and that have another owner or group.
    pub fn foreign(&self) -> impl Iterator<Item = &Path> {
        self.path_index.foreign.iter().map(PathBuf::as_path)
    }

    /// The folders that the watcher could not look into.
    pub(super) fn closed(&self) -> &BTreeSet<PathBuf> {
        &self.path_index.closed
    }

    /// Records the paths that change from now on.
    pub fn record(&self) -> Recording {
        let mut watcher = self.watcher.lock();
        watcher.refresh(&self.workspace, &self.policy);
        watcher.recordings.start()
    }

    /// Gives what a recording holds by now, and empties it. If there is none, it starts one.
    pub fn renew(&self, recording: &mut Option<Recording>) -> Changes {
        let mut watcher = self.watcher.lock();
        watcher.refresh(&self.workspace, &self.policy);
        match recording.as_ref().and_then(|recording| watcher.recordings.take(recording)) {
            Some(changes) => changes,
            None => {
                *recording = Some(watcher.recordings.start());
                Changes::unknown()
            }
        }
    }

    /// It is readable while the watcher has events that no view has taken in.
    pub fn watch_handle(&self) -> Option<OwnedFd> {
        self.watcher.lock().handle()
    }

    /// Whether all of the workspace lies on this machine's own file systems.
    pub fn is_local(&self) -> bool {
        self.watcher.lock().is_local()
    }

    /// The absolute path to lock for a change at `real`. A build folder is locked whole.
    pub fn lock_for(&self, real: &Path) -> PathBuf {
        let mut locked = self.path().to_owned();
        for name in real {
            locked.push(name);
            if self.policy.has_build_name(Path::new(name)) {
                break;
            }
        }
        locked
    }

    /// Moves this view on to now, and gives a path that has become unreadable and is not masked. It
    /// may have been there only for a moment. Only a thorough look notices new contents or hard links.
    pub fn newly_protected(&mut self, masks: &BTreeSet<PathBuf>, thoroughly: bool) -> Option<PathBuf> {
        let since = self.sightings;
        let marks_seen = self.marks_seen;
        *self = self.refreshed();
        let mut suspects = self.watcher.lock().sighted_since(since);
        suspects.extend(self.marked_above(marks_seen));
        suspects.retain(|path| !self.may_read(path));
        suspects.extend(thoroughly.then(|| self.masks().hidden).into_iter().flatten());
        suspects.into_iter().find(|path| !path.ancestors().any(|folder| masks.contains(folder)))
    }

    /// Resolves a path as an agent wrote it. `~` is the user's home, as the agent would expect.
    pub fn locate(&self, written: &str, follow: bool) -> Result<Resolved> {
        let written = Path::new(written);
        let mut resolved = match (written.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => self.resolve(&home.join(rest), follow)?,
            _ => self.resolve(written, follow)?,
        };
        // A worktree lies in the broker's home, but `../lib` is what lies beside its checkout.
        if self.is_worktree() && written.iter().find(|part| *part != ".").is_some_and(|first| first == "..") {
            let beside_checkout = self.resolve(&self.checkout().join(written), follow)?;
            if self.lent_folder_of(&beside_checkout.real).is_some() {
                resolved = beside_checkout;
            }
        }
        if resolved.real.iter().count() > MAX_PATH_DEPTH {
            return Err(Fault::new(
                Code::InvalidArguments,
                format!("the path is more than {MAX_PATH_DEPTH} folders deep"),
            ));
        }
        Ok(resolved)
    }

    /// The facts about a path as it stands in the workspace.
    pub fn touch(&self, real: &Path, access: Access) -> Touch {
        let mut touch = self.touch_unread(real, access);
        touch.holds_secret = self.holds_secret(real, &touch);
        touch
    }

    /// The same, but for those that depend on its contents.
    pub fn touch_unread(&self, real: &Path, access: Access) -> Touch {
        let mut touch = self.name(real, access);
        if touch.place == Place::Outside {
            return touch;
        }
        let Ok(Some(metadata)) = self.metadata(real) else { return touch };
        touch.is_folder = metadata.is_dir() && access == Access::Read;
        let linked = self.hard_link(&metadata).filter(|other| *other != real);
        if let Some(other) = linked.or_else(|| self.original_of(real, &metadata)) {
            let other = self.name(other, access);
            touch.aliases.extend(other.names().map(String::from));
            touch.mark = touch.mark.join(&other.mark);
            if other.place == Place::Broker {
                touch.place = Place::Broker;
            }
        }
        touch
    }

    /// Whether a rule asks about the file at this path, and it holds a secret.
    pub fn holds_secret(&self, real: &Path, touch: &Touch) -> bool {
        if !touch.names().any(|name| self.policy.paths().asks_contents(name)) {
            return false;
        }
        if touch.place == Place::Outside {
            return real.is_file() && self.finds_secret(touch, || std::fs::File::open(real));
        }
        let is_file = self.metadata(real).is_ok_and(|entry| entry.is_some_and(|entry| entry.is_file()));
        is_file && self.finds_secret(touch, || self.open_file(real))
    }

    /// The facts that follow from a path's name alone.
    pub fn name(&self, real: &Path, access: Access) -> Touch {
        let absolute = self.path().join(real);
        let place = if self
            .own
            .iter()
            .any(|own| absolute.starts_with(own) && (real.is_absolute() || !self.path().starts_with(own)))
        {
            Place::Broker
        } else if real.is_absolute() {
            Place::Outside
        } else {
            Place::Workspace
        };
        let aliases = if real.is_relative() { self.aliases_of(real) } else { Vec::new() };
        Touch {
            path: shown(real),
            access,
            place,
            lent_as: self
                .loan
                .as_ref()
                .filter(|loan| real.is_relative() && !loan.is_writable)
                .map(|loan| shown(&loan.name)),
            aliases: aliases.iter().map(|name| shown(name)).collect(),
            mark: self.clearance.marks.on(&joined(&self.clearance.marked_as, real)),
            ..Touch::default()
        }
    }

    fn aliases_of(&self, real: &Path) -> Vec<PathBuf> {
        let mut names = self.path_index.aliases.of(real);
        if let Some(Loan { borrower, .. }) = self.loan.as_deref() {
            let absolute = joined(self.path(), real);
            let there = absolute.strip_prefix(borrower.path()).unwrap_or(&absolute);
            names.extend(borrower.path_index.aliases.of(there));
            if there.is_relative() {
                names.push(there.into());
            }
        }
        names
    }

    /// Whether no mark lies above or below a folder.
    pub fn is_unmarked(&self, absolute: &Path) -> bool {
        self.clearance.marks.on(absolute).is_lowest() && self.clearance.marks.below(absolute, 0).is_empty()
    }

    /// Marks aside, whether an entry of this folder can be kept from the session only by its own name.
    pub fn is_plain_folder(&self, real: &Path) -> bool {
        let touch = self.name(real, Access::Read);
        let is_open = self.admits(&touch) && self.policy.paths().matching(&touch.path).is_empty();
        is_open && touch.aliases.is_empty() && self.path_index.aliases.through(real).next().is_none()
    }

    /// For an entry of a plain folder.
    pub fn is_plain_name(&self, real: &str) -> bool {
        let touch = || Touch { path: real.into(), access: Access::Read, ..Touch::default() };
        !self.policy.paths().names(real) && (self.clearance.roles.is_empty() || self.refusing_role(&touch()).is_none())
    }

    /// Whether a rule asks about these contents, and they hold a secret or cannot be read.
    pub fn finds_secret<R: Read>(&self, touch: &Touch, open: impl FnOnce() -> io::Result<R>) -> bool {
        if !touch.names().any(|name| self.policy.paths().asks_contents(name)) {
            return false;
        }
        let mut bytes = Vec::new();
        let length = open().and_then(|contents| contents.take(MAX_SNIFFED_BYTES).read_to_end(&mut bytes));
        // Without its NULs, UTF-16 reads as ASCII.
        bytes.retain(|byte| *byte != 0);
        !length.is_ok_and(|length| (length as u64) < MAX_SNIFFED_BYTES) || secret::in_settings(&bytes)
    }

    /// Adds what a link at `real` would lead to, and the protected names that it would redirect.
    /// `planned` holds the links that the same change makes.
    pub fn add_link(&self, touch: &mut Touch, real: &Path, planned: &HashMap<PathBuf, PathBuf>) {
        let read_link =
            |absolute: &Path| match absolute.strip_prefix(self.path()).ok().and_then(|inside| planned.get(inside)) {
                Some(target) => Some(target.clone()),
                None => absolute.read_link().ok(),
            };
        // A loop leads nowhere, so the link is judged as itself.
        let end = self.resolve_with(real, true, read_link).map_or_else(|_| real.into(), |end| end.real);
        touch.link = Some(Box::new(self.touch(&end, Access::Write)));
        touch.aliases.extend(self.path_index.aliases.through(real).map(|name| shown(name)));
    }

    /// The paths that a rule about reading may cover, under their own name or another.
    pub fn guarded(&self) -> Vec<PathBuf> {
        self.path_index.guarded.iter().cloned().chain(self.marked_above(0)).chain(self.guarded_by_alias()).collect()
    }

    /// The paths that a rule about reading may cover under another name.
    pub fn guarded_by_alias(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let rules = self.policy.paths();
        let leads_to_guarded = |real: &PathBuf| {
            let touch = self.name(real, Access::Read);
            touch
                .aliases
                .iter()
                .flat_map(|name| [rules.matching(name), rules.passing_through(name)].concat())
                .any(|rule| rule.on == On::Any)
        };
        let mut reached: Vec<_> = self.path_index.aliases.targets().cloned().collect();
        if let Some(Loan { borrower, .. }) = self.loan.as_deref() {
            let here = |path: &PathBuf| Some(borrower.path().join(path).strip_prefix(self.path()).ok()?.to_owned());
            paths.extend(borrower.guarded().iter().filter_map(here));
            reached.extend(borrower.path_index.aliases.outside_targets().filter_map(here));
        }
        while let Some(real) = reached.pop() {
            if leads_to_guarded(&real) {
                reached.extend(self.children(&real).unwrap_or_default());
                paths.push(real);
            }
        }
        paths
    }

    /// The broker's own files and the user's SSH keys.
    fn keys(&self) -> impl Iterator<Item = PathBuf> {
        let folders = self.own.iter().cloned().chain(std::env::home_dir().map(|home| home.join(".ssh")));
        folders.flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path())
    }

    /// The inodes of those that have a second name, which may be in the workspace.
    pub(super) fn linked_keys(&self) -> Vec<u64> {
        let linked = |key: PathBuf| {
            key.symlink_metadata().ok().filter(|key| key.is_file() && key.nlink() > 1).map(|key| key.ino())
        };
        self.keys().filter_map(linked).collect()
    }

    /// A package manager may copy a local package among the dependencies, credentials and all. Such a copy
    /// is known by its name and size: comparing contents would confirm an agent's guess at them.
    fn original_of(&self, copy: &Path, entry: &Metadata) -> Option<&PathBuf> {
        let is_fixture = |path: &Path| self.policy.paths().is_fixture(&shown(path));
        let is_shipped = self.path_index.guarded.contains(copy) && self.policy.has_build_name(copy) && is_fixture(copy);
        if !is_shipped || !entry.is_file() || entry.len() == 0 {
            return None;
        }
        let has_same_size = |path: &Path| matches!(self.metadata(path), Ok(Some(other)) if other.is_file() && other.len() == entry.len());
        let is_known =
            |path: &Path| gate::label_of(&self.policy, &self.name(path, Access::Read)).flows_to(&self.clearance.label);
        let mut namesakes = self.path_index.guarded.iter().filter(|path| path.file_name() == copy.file_name());
        namesakes.find(|path| !is_fixture(path) && is_known(path) && has_same_size(path))
    }

    fn hard_link(&self, metadata: &Metadata) -> Option<&PathBuf> {
        if !metadata.is_file() || metadata.nlink() == 1 {
            return None;
        }
        let find = || {
            let with_identity =
                |real: PathBuf| Some((identity(&joined(self.path(), &real).symlink_metadata().ok()?), real));
            self.guarded().into_iter().chain(self.keys()).filter_map(with_identity).collect()
        };
        let known = self.hard_links.get_or_init(find).get(&identity(metadata));
        known.or_else(|| self.loan.as_ref()?.borrower.hard_link(metadata))
    }
}

/// The way from a workspace to a folder outside it, such as `../lib`. It is absolute if it leads through `/`, or
/// not out at all, as from a checkout to a folder that its worktree was lent.
fn route(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(ours, theirs)| ours == theirs).count();
    let steps_up = from.iter().count() - shared;
    if shared <= 1 || steps_up == 0 {
        return to.into();
    }
    std::iter::repeat_n("..".as_ref(), steps_up).chain(to.iter().skip(shared)).collect()
}
