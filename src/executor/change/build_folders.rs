//! Tells source from what was built. A build folder, such as an ignored `dist`, is journalled but not
//! listed file by file. Only installed dependencies, and caches that were made with their tool's marker,
//! are exempt from the journal.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::call::Access;
use crate::executor::workspace::{Layer, View};
use crate::gate;

/// Cargo, uv, pytest and Python's environments mark their folders with one of these.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// A tool may make the subfolders this long before it writes its marker.
const MARKER_DELAY: Duration = Duration::from_secs(1);

pub struct BuildFolders<'a> {
    view: &'a View,
    layer: &'a Layer,
    /// Whether git tracks a file below a folder.
    is_tracked: &'a dyn Fn(&Path) -> bool,
    /// Folders that count as source this time, whatever their names.
    pub demoted: BTreeSet<PathBuf>,
    /// Build folders that have no exemption this time, since files moved out of them or into them.
    pub moved: BTreeSet<PathBuf>,
    known: HashMap<PathBuf, Option<Exemption>>,
}

/// Which of a build folder's files the journal need not keep.
#[derive(Clone, Copy, PartialEq)]
pub enum Exemption {
    None,
    /// Those that are no older than the marker. An older one was there before it, or was moved in.
    Since(SystemTime),
    All,
}

/// The outermost build folder that a path lies in, and the exemption that holds at the path.
pub struct Built {
    pub folder: PathBuf,
    pub exemption: Exemption,
}

impl Exemption {
    /// For an entry that stands in the workspace.
    pub fn covers(self, entry: &Metadata) -> bool {
        match self {
            Self::None => false,
            Self::Since(marked) => entry.is_dir() || entry.created().is_ok_and(|born| born >= marked),
            Self::All => true,
        }
    }
}

impl<'a> BuildFolders<'a> {
    pub fn new(view: &'a View, layer: &'a Layer, is_tracked: &'a dyn Fn(&Path) -> bool) -> Self {
        Self { view, layer, is_tracked, demoted: BTreeSet::new(), moved: BTreeSet::new(), known: HashMap::new() }
    }

    /// Absent for source.
    pub fn around(&mut self, path: &Path) -> Option<Built> {
        let mut built: Option<Built> = None;
        let mut folder = PathBuf::new();
        for name in path {
            folder.push(name);
            if !self.view.policy.has_build_name(Path::new(name)) {
                continue;
            }
            if self.demoted.contains(&folder) {
                return None;
            }
            let Some(exemption) = self.exemption_of(&folder) else { continue };
            if self.moved.contains(&folder) {
                return Some(Built { folder, exemption: Exemption::None });
            }
            built.get_or_insert_with(|| Built { folder: folder.clone(), exemption }).exemption = exemption;
            if exemption != Exemption::None {
                break;
            }
        }
        built
    }

    fn exemption_of(&mut self, folder: &Path) -> Option<Exemption> {
        if let Some(known) = self.known.get(folder) {
            return *known;
        }
        let exemption = self.classify(folder);
        self.known.insert(folder.into(), exemption);
        exemption
    }

    fn classify(&self, folder: &Path) -> Option<Exemption> {
        let real = self.view.metadata(folder).ok()?;
        let is_folder = real.iter().chain(self.layer.present.get(folder)).all(Metadata::is_dir);
        if !is_folder || gate::is_grave(&self.view.policy, &self.view.name(folder, Access::Write)) {
            return None;
        }
        // A command's own marker counts only in a folder that it made.
        let holder = if real.is_some() { self.view.path() } else { &self.layer.folder }.join(folder);
        let exemption = match marker_in(&holder) {
            _ if is_exempt_by_name(folder) => Exemption::All,
            Some(_) if real.is_none() => Exemption::All,
            Some(marker) => match marker.created() {
                Ok(marked) if !was_marked_later(&holder, marked) => Exemption::Since(marked),
                _ => Exemption::None,
            },
            None if !folder.ends_with("env") && is_ignored(self.view, folder) => Exemption::None,
            None => return None,
        };
        if (self.is_tracked)(folder) { None } else { Some(exemption) }
    }
}

pub fn is_exempt_by_name(folder: &Path) -> bool {
    folder.ends_with("node_modules") || folder.ends_with("__pycache__")
}

pub fn is_marker(file: &Path) -> bool {
    MARKERS.iter().any(|name| file.ends_with(name))
}

fn marker_in(folder: &Path) -> Option<Metadata> {
    MARKERS.iter().find_map(|name| folder.join(name).symlink_metadata().ok().filter(Metadata::is_file))
}

/// Whether the folder held something before its marker came. A tool may first write its hidden files.
fn was_marked_later(folder: &Path, marked: SystemTime) -> bool {
    let is_older = |entry: fs::DirEntry| {
        let Ok(metadata) = entry.metadata() else { return false };
        let is_plain_file = metadata.is_file() && !entry.file_name().as_encoded_bytes().starts_with(b".");
        let delay = if is_plain_file { Duration::ZERO } else { MARKER_DELAY };
        metadata.created().is_ok_and(|born| marked.duration_since(born).is_ok_and(|age| age > delay))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().any(is_older)
}

/// Whether a path lies in a folder that has a build folder's name and that git ignores.
pub fn is_in_ignored_build_folder(view: &View, path: &Path, known: &mut HashMap<PathBuf, bool>) -> bool {
    let is_named = |folder: &&Path| folder.file_name().is_some_and(|name| view.policy.has_build_name(name.as_ref()));
    path.ancestors().skip(1).filter(is_named).any(|folder| {
        *known.entry(folder.into()).or_insert_with(|| is_exempt_by_name(folder) || is_ignored(view, folder))
    })
}

/// By the ignore files as they stand in the workspace, so a command cannot exempt its own writes.
fn is_ignored(view: &View, folder: &Path) -> bool {
    let absolute = view.path().join(folder);
    for above in absolute.ancestors().skip(1) {
        let mut rules = GitignoreBuilder::new(above);
        // A file that is absent or has a bad line gives the rules that it has.
        [".git/info/exclude", ".gitignore"].iter().for_each(|file| drop(rules.add(above.join(file))));
        let found = rules.build().map(|rules| rules.matched_path_or_any_parents(&absolute, true).map(|_| ()));
        match found {
            Ok(found) if !found.is_none() => return found.is_ignore(),
            _ if above.join(".git").exists() => break,
            _ => {}
        }
    }
    Gitignore::global().0.matched(folder, true).is_ignore()
}
