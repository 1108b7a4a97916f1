//! The person's own files and folders that a service is given, less what it must not read or change.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Level;
use super::layout::is_credential;
use super::protocol::Stage;
use crate::call::{Class, Code, Fault, Result, secret};
use crate::executor::workspace::{Workspace, changed_at, identity, list_folder};
use crate::policy::{On, Policy, When};

/// One declared path, as it was when the service started.
pub struct Declared {
    path: PathBuf,
    is_writable: bool,
    hidden: Vec<PathBuf>,
    /// What no call may change unasked, such as hooks and an agent's settings.
    sealed: Vec<PathBuf>,
    /// Absent for a single file.
    folder: Option<Workspace>,
    stamps: Vec<(PathBuf, Option<Stamp>)>,
}

/// Which entry stands at a path and, for a file, when it last changed.
type Stamp = ((u64, u64), Option<SystemTime>);

/// The real path of a declared one, if a service may have it. `own` are the broker's home and the policy's folder.
pub fn check_declared(path: &Path, is_writable: bool, policy: &Policy, own: &[PathBuf]) -> Result<PathBuf> {
    let real = path.canonicalize().map_err(|error| refusal(path, &error.to_string()))?;
    if own.iter().any(|own| real.starts_with(own) || is_writable && own.starts_with(&real)) {
        return Err(refusal(path, "that would reach the broker's home or its policy, so name a narrower path"));
    }
    let rules = policy.paths().matching(&real.to_string_lossy());
    if rules.iter().any(|rule| rule.credential && rule.when == When::Always) {
        return Err(refusal(path, "it holds credentials, which a server gets through `secrets`"));
    }
    Ok(real)
}

fn refusal(path: &Path, why: &str) -> Fault {
    Fault::new(Code::SandboxFailed, format!("cannot give it {}: {why}", path.display()))
}

impl Declared {
    pub fn scan(path: PathBuf, is_writable: bool, level: Level, policy: &Policy, own: &[PathBuf]) -> Result<Self> {
        let real = check_declared(&path, is_writable, policy, own)?;
        let hidden = own.iter().filter_map(|own| Some(path.join(own.strip_prefix(&real).ok()?))).collect();
        let folder = real.is_dir().then(|| Workspace::open(&real)).transpose()?;
        let mut declared = Self { path, is_writable, hidden, sealed: Vec::new(), folder, stamps: Vec::new() };
        // Stamped before the walk, so that what comes during it outdates the result.
        declared.stamps = declared.guarded(policy).map(stamped).collect();
        declared.walk(policy);
        declared.stamps.extend(declared.sealed.iter().cloned().map(stamped));

        // Landlock cannot deny a path below an allowed one, and a folder must be allowed whole to take new files.
        match declared.hidden.iter().chain(&declared.sealed).next().filter(|_| is_writable && level == Level::Copy) {
            Some(kept) => Err(refusal(
                &declared.path,
                &format!(
                    "only the overlay level can keep it from {}. Declare the path as `read`, name a narrower one, \
                 or see `grantgate doctor`",
                    kept.display()
                ),
            )),
            None => Ok(declared),
        }
    }

    pub fn add_to(&self, stage: &mut Stage) {
        if self.is_writable { &mut stage.writable } else { &mut stage.readable }.push(self.path.clone());
        stage.readable.extend(self.sealed.iter().cloned());
        stage.holes.extend(self.hidden.iter().cloned());
    }

    /// A mount covers one entry, so it misses a new one, and one that an editor has replaced.
    pub fn is_current(&self, policy: &Policy) -> bool {
        self.guarded(policy).chain(self.sealed.iter().cloned()).map(stamped).eq(self.stamps.iter().cloned())
    }

    fn guarded(&self, policy: &Policy) -> impl Iterator<Item = PathBuf> {
        self.folder.iter().flat_map(|folder| folder.guarded_names(policy)).map(|name| self.path.join(name))
    }

    fn walk(&mut self, policy: &Policy) {
        let mut ahead = vec![(PathBuf::new(), !self.is_writable)];
        while let Some((folder, is_sealed)) = ahead.pop() {
            let absolute = self.path.join(&folder);
            let (entries, is_closed) = list_folder(&absolute);
            if is_closed {
                self.hidden.push(absolute);
                continue;
            }
            for entry in entries {
                let name = folder.join(entry.file_name());
                let path = absolute.join(entry.file_name());
                let Ok(kind) = entry.file_type() else { continue };
                if kind.is_symlink() {
                    self.follow(policy, &name, is_sealed);
                } else if name.ends_with(".git") {
                    // A service that is given a repository needs its metadata, but not a token in a remote's URL.
                    let config = path.join("config");
                    let hooks = path.join("hooks");
                    let has_token = fs::read(&config).is_ok_and(|bytes| secret::in_settings(&bytes));
                    let runs = if kind.is_dir() { vec![hooks, config.clone()] } else { vec![path] };
                    self.sealed.extend(runs.into_iter().filter(|_| !is_sealed));
                    if has_token {
                        self.hidden.push(config);
                    }
                } else if is_credential(policy, &path, kind) {
                    self.hidden.push(path);
                } else {
                    let is_protected = !is_sealed && is_protected(policy, &name);
                    if is_protected {
                        self.sealed.push(path);
                    }
                    // What dependencies bring along runs by itself nowhere.
                    let is_settled = is_sealed || is_protected || name.ends_with("node_modules");
                    if kind.is_dir() {
                        ahead.push((name, is_settled));
                    }
                }
            }
        }
        self.sealed.retain(|path| !self.hidden.contains(path));
    }

    /// A link passes its name's protection on to where it leads, if the service can reach that.
    fn follow(&mut self, policy: &Policy, name: &Path, is_sealed: bool) {
        let (link, Some(folder)) = (self.path.join(name), &self.folder) else { return };
        let end = link.canonicalize().ok().and_then(|end| Some(self.path.join(end.strip_prefix(folder.path()).ok()?)));
        if link.metadata().is_ok_and(|end| is_credential(policy, &link, end.file_type())) {
            self.hidden.extend(end);
        } else if !is_sealed && is_protected(policy, name) {
            self.sealed.extend(end);
        }
    }
}

fn is_protected(policy: &Policy, name: &Path) -> bool {
    let rules = policy.paths().matching(&name.to_string_lossy());
    rules.iter().any(|rule| rule.on != On::Any && rule.class.as_ref().is_some_and(|class| *class.get_ref() > Class::R2))
}

fn stamped(path: PathBuf) -> (PathBuf, Option<Stamp>) {
    let stamp = |entry: fs::Metadata| (identity(&entry), entry.is_file().then(|| changed_at(&entry)));
    let stamp = path.symlink_metadata().ok().map(stamp);
    (path, stamp)
}
