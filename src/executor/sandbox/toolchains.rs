//! Finds the toolchains that an environment names: the policy's `sandbox.read`, and what is on `PATH`.
//! No variable makes the home readable, or a folder above it, or one of its general folders such as `~/.local`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use crate::executor::workspace::joined;
use crate::policy::Policy;

pub type Variables = BTreeMap<String, String>;

/// Only a folder with such a name holds nothing but programs. Any other on `PATH` may be `~/Downloads`.
const PROGRAM_FOLDERS: &[&str] = &["bin", "sbin", "shims", "condabin", ".bin"];
/// What programs need beside their own folder.
const BESIDE: &[&str] = &["lib", "lib64", "libexec", "include", "share", "conf", "boot"];
/// A folder that holds one of these is an installation, and is readable whole.
const MARKERS: &[&str] = &["pyvenv.cfg", "conda-meta", "lib/jvm.cfg", "pkg/tool", "lib/node_modules", "lib/rustlib"];
/// Each takes a mount.
const MAX_SINGLE_PROGRAMS: usize = 200;

/// A file or folder outside the workspace that commands may read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toolchain {
    /// As it is written.
    pub path: PathBuf,
    pub real: PathBuf,
    /// The real folders on the way to the name that led here. Whoever can write one of them chose this path.
    pub way: Vec<PathBuf>,
}

pub struct Toolchains<'a> {
    user_home: &'a Path,
    /// A folder above one of these is too wide for a variable to name.
    landmarks: Vec<PathBuf>,
    /// The real paths of the system and of the toolchains that the policy names outright.
    listed: Vec<PathBuf>,
    pub found: Vec<Toolchain>,
    /// The paths whose change may change what is found.
    pub sources: BTreeSet<PathBuf>,
}

impl<'a> Toolchains<'a> {
    pub fn find(policy: &Policy, variables: &Variables, user_home: &'a Path) -> Self {
        let mut toolchains = Self {
            user_home,
            landmarks: landmarks(policy, variables, user_home),
            listed: Vec::new(),
            found: Vec::new(),
            sources: BTreeSet::new(),
        };
        for entry in &policy.sandbox().read {
            let Some(path) = expand(entry, user_home, variables) else { continue };
            if entry.starts_with('$') {
                toolchains.add(&path, &path);
            } else if let Ok(real) = path.canonicalize() {
                toolchains.listed.push(real.clone());
                toolchains.found.push(Toolchain { path: path.clone(), real, way: Vec::new() });
            }
            if !entry.starts_with('/') || path.ends_with("etc") {
                toolchains.sources.insert(path);
            }
        }
        for folder in variables.get("PATH").into_iter().flat_map(std::env::split_paths).filter(|path| is_plain(path)) {
            toolchains.add_path_entry(&folder);
        }
        toolchains.found.sort();
        toolchains.found.dedup();
        toolchains
    }

    fn add_path_entry(&mut self, folder: &Path) {
        let real = folder.canonicalize().unwrap_or_else(|_| folder.into());
        let is_in_home = real.starts_with(self.user_home) || folder.starts_with(self.user_home);
        if !is_in_home && (self.is_listed(folder, &real) || !holds_programs(folder)) {
            return;
        }
        self.sources.insert(folder.into());
        let programs = fs::read_dir(folder).into_iter().flatten().flatten();
        if holds_programs(folder) && holds_programs(&real) {
            self.add_program_folder(folder, folder);
            self.add_program_folder(&real, folder);
            // An installer leaves a link here, and an environment one to the Python that it was made from.
            for link in programs.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
                self.add_link_target(&link.path(), folder);
            }
        } else {
            let programs = programs.map(|entry| entry.path()).filter(|path| is_program(path));
            for program in programs.take(MAX_SINGLE_PROGRAMS) {
                self.add(&program, folder);
            }
        }
    }

    fn add_link_target(&mut self, link: &Path, origin: &Path) {
        let Some(program) = link.canonicalize().ok().filter(|program| is_program(program)) else { return };
        if self.found.iter().any(|toolchain| program.starts_with(&toolchain.path)) {
            return;
        }
        match program.parent().filter(|folder| holds_programs(folder)) {
            Some(folder) => self.add_program_folder(folder, origin),
            None => self.add(&program, origin),
        }
    }

    fn add_program_folder(&mut self, folder: &Path, origin: &Path) {
        let Some(prefix) = folder.parent() else { return };
        self.add(folder, origin);
        // A project of the person's is not a toolchain, and has to be lent.
        if prefix.join(".git").exists() || !prefix.canonicalize().is_ok_and(|real| self.is_narrow(&real)) {
            return;
        }
        if MARKERS.iter().any(|marker| prefix.join(marker).exists()) {
            return self.add(prefix, origin);
        }
        if prefix.ancestors().any(|folder| !self.user_home.starts_with(folder) && folder.join(".git").exists()) {
            return;
        }
        for beside in BESIDE.iter().map(|name| prefix.join(name)) {
            if beside.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
                self.add(&beside, origin);
            }
        }
    }

    fn add(&mut self, path: &Path, origin: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if self.is_narrow(&real) && !self.is_listed(path, &real) {
            let way = origin.ancestors().filter_map(|folder| folder.canonicalize().ok()).collect();
            self.found.push(Toolchain { path: path.into(), real, way });
        }
    }

    fn is_listed(&self, path: &Path, real: &Path) -> bool {
        let is_named = self.found.iter().any(|toolchain| toolchain.way.is_empty() && path.starts_with(&toolchain.path));
        is_named && self.listed.iter().any(|listed| real.starts_with(listed))
    }

    fn is_narrow(&self, real: &Path) -> bool {
        let is_shared = real.metadata().is_ok_and(|folder| folder.mode() & 0o1002 == 0o1002);
        let is_kernels = ["/proc", "/sys", "/dev"].iter().any(|folder| real.starts_with(folder));
        !is_shared && !is_kernels && !self.landmarks.iter().any(|mark| mark.starts_with(real) && mark != real)
    }
}

/// What the policy names in the home, under the broker's name for the home and under the client's.
fn landmarks(policy: &Policy, variables: &Variables, user_home: &Path) -> Vec<PathBuf> {
    let rules = policy.sandbox();
    let toolchains = rules.read.iter().filter_map(|path| path.strip_prefix("~/"));
    let names: Vec<_> =
        toolchains.chain([".cache/any", ".config/any", ".local/share/any", ".local/state/any"]).collect();
    let mut landmarks = Vec::new();
    for home in [user_home].into_iter().chain(variables.get("HOME").map(Path::new)) {
        let home = home.canonicalize().unwrap_or_else(|_| home.into());
        for name in names.iter().map(Path::new) {
            // The home's `.config` may be a link to a folder elsewhere.
            let moved = name.parent().and_then(|folder| home.join(folder).canonicalize().ok());
            landmarks.extend(moved.map(|folder| folder.join("any")));
            landmarks.push(home.join(name));
        }
    }
    landmarks
}

pub fn holds_programs(folder: &Path) -> bool {
    PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
}

/// A file from a USB stick is executable too, so the first bytes decide.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        && fs::File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start)).is_ok()
        && (start.starts_with(b"#!") || start == *b"\x7fELF")
}

fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.parent().is_some() && !path.components().any(|part| part == Component::ParentDir)
}

/// `~/x` and `$NAME/x`. Absent if the variable is not set to a plain, absolute path.
pub fn expand(path: &str, home: &Path, variables: &Variables) -> Option<PathBuf> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let base = match first.strip_prefix('$') {
        Some(name) => Path::new(variables.get(name)?),
        None if first == "~" => home,
        None => return Some(path.into()),
    };
    Some(joined(base, Path::new(rest))).filter(|path| is_plain(path))
}
