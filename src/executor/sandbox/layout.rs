//! What a command sees outside the workspace: the system and the toolchains less their credentials,
//! a home of its own, and a clean environment.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::protocol::Stage;
use super::{Level, Site};
use crate::call::{Digest, secret};
use crate::executor::workspace::changed_at;
use crate::policy::{Limit, On, Policy, When};

/// The scan is repeated this often, and whenever a folder at the top of a readable path changes.
const MAX_AGE: Duration = Duration::from_secs(60);
/// How deep below a readable path credentials are looked for.
const DEPTH: usize = 5;
/// Folders of programs and libraries, which are many and hold no user's token.
const BULK: &[&str] = &[
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libexec",
    "libx32",
    "include",
    "share",
    "src",
    "store",
    "test",
    "node_modules",
    "pkg",
    "pkgs",
    "plugins",
    "devices",
    "alternatives",
];

pub struct System {
    policy: Digest,
    made: Instant,
    /// Files and folders whose change outdates the scan, and when each had last changed.
    watched: Vec<(PathBuf, Option<std::time::SystemTime>)>,
    pub user_home: PathBuf,
    /// Each as it is written, and as it really is.
    readable: Vec<(PathBuf, PathBuf)>,
    credentials: Vec<PathBuf>,
    settings: Vec<(PathBuf, String)>,
    environment: Vec<(String, String)>,
}

fn stamp(path: &Path) -> Option<std::time::SystemTime> {
    path.metadata().ok().map(|metadata| changed_at(&metadata))
}

impl System {
    pub fn scan(policy: &Policy) -> Self {
        let rules = policy.sandbox();
        let user_home = std::env::home_dir()
            .filter(|home| home.is_absolute() && home.parent().is_some())
            .unwrap_or_else(|| "/home/user".into());
        let named: Vec<_> = rules.read.iter().filter_map(|path| expand(path, &user_home)).collect();
        let mut readable: Vec<_> =
            named.iter().filter_map(|path| Some((path.clone(), path.canonicalize().ok()?))).collect();
        readable.sort();
        readable.dedup_by(|inner, outer| inner.0.starts_with(&outer.0) && inner.1.starts_with(&outer.1));

        let setting_files: Vec<_> = rules.settings.iter().map(|path| user_home.join(path)).collect();
        let watched =
            named.iter().chain(&setting_files).filter(|path| path.starts_with(&user_home) || path.ends_with("etc"));
        let watched = watched.map(|path| (path.clone(), stamp(path))).collect();
        let setting = |(name, file): (&String, &PathBuf)| {
            Some((name.into(), secret::without_credentials(&fs::read_to_string(file).ok()?)))
        };
        let passed = |name: &String| {
            let value = std::env::var(name).ok()?;
            let clean = secret::without_credentials(&value);
            if clean.is_empty() && !value.is_empty() { None } else { Some((name.clone(), clean)) }
        };
        Self {
            policy: policy.digest(),
            made: Instant::now(),
            watched,
            credentials: readable
                .iter()
                .flat_map(|(path, _)| find_credentials(policy, path, !path.starts_with(&user_home)))
                .collect(),
            settings: rules.settings.iter().zip(&setting_files).filter_map(setting).collect(),
            environment: rules.env.iter().filter_map(passed).chain(rules.set.clone()).collect(),
            readable,
            user_home,
        }
    }

    pub fn is_current(&self, policy: &Policy) -> bool {
        self.policy == policy.digest()
            && self.made.elapsed() < MAX_AGE
            && self.watched.iter().all(|(path, then)| stamp(path) == *then)
    }

    /// `own_home` is given at the copy level. With namespaces the home keeps its usual path.
    pub fn stage(&self, site: &Site, level: Level, own_home: Option<PathBuf>) -> Stage {
        let mut readable = Vec::new();
        let mut holes = self.credentials.clone();
        let mut home_links = Vec::new();
        let private = || site.private.iter().map(PathBuf::as_path).chain([site.workspace]);
        let own_or_workspace =
            |real: &Path| private().any(|folder| real.starts_with(folder) && !self.user_home.starts_with(folder));
        for (path, real) in self.readable.iter().filter(|(_, real)| !own_or_workspace(real)) {
            readable.push(path.clone());
            let within =
                private().chain([self.user_home.as_path()]).filter_map(|folder| folder.strip_prefix(real).ok());
            holes.extend(within.filter(|rest| !rest.as_os_str().is_empty()).map(|rest| path.join(rest)));
            if let (Some(_), Ok(name)) = (&own_home, path.strip_prefix(&self.user_home)) {
                home_links.push((name.into(), path.clone()));
            }
        }
        holes.retain(|hole| readable.iter().any(|path| hole.starts_with(path)));
        let cache = site.state.join("cache");
        home_links.extend(site.policy.sandbox().caches.iter().map(|name| (name.into(), cache.join(name))));
        Stage {
            tmp: own_home.as_ref().map_or_else(|| "/tmp".into(), |home| home.with_file_name("tmp")),
            home: own_home.unwrap_or_else(|| self.user_home.clone()),
            home_files: self.settings.clone(),
            root_bytes: site.policy.bytes(Limit::MemoryMib).min(site.policy.bytes(Limit::DiskMib)),
            level,
            readable,
            writable: Vec::new(),
            holes,
            home_links,
            cache,
        }
    }

    pub fn environment(&self, stage: &Stage, more: &[(String, String)]) -> Vec<(String, String)> {
        let own = [("HOME", &stage.home), ("TMPDIR", &stage.tmp)]
            .map(|(name, path)| (name.into(), path.display().to_string()));
        [&self.environment, own.as_slice(), more].concat()
    }
}

/// `~/x` and `$NAME/x`. Absent if the variable is not set.
pub fn expand(path: &str, home: &Path) -> Option<PathBuf> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let base = match first.strip_prefix('$') {
        Some(name) => std::env::var_os(name)?.into(),
        None if first == "~" => home.into(),
        None => return Some(path.into()),
    };
    Some(crate::executor::workspace::joined(&PathBuf::clone(&base), Path::new(rest)))
        .filter(|path| path.is_absolute() && path.parent().is_some())
}

/// Credential files below a path. In the system's folders, so is all that other users may not read:
/// root could.
fn find_credentials(policy: &Policy, top: &Path, is_system: bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut ahead = vec![(top.to_owned(), 1)];
    while let Some((folder, depth)) = ahead.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, Some(kind)) = (entry.path(), entry.file_type().ok().filter(|kind| !kind.is_symlink())) else {
                continue;
            };
            let is_closed = || entry.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0);
            let is_config = is_system && path.iter().any(|part| part == "etc");
            if is_credential(policy, &path, kind) || (is_config && is_closed()) {
                found.push(path);
            } else if kind.is_dir() && depth < DEPTH && !BULK.iter().any(|bulk| path.ends_with(bulk)) {
                ahead.push((path, depth + 1));
            }
        }
    }
    found
}

/// For walks, which have asked about the folders above already.
pub fn is_credential(policy: &Policy, path: &Path, kind: fs::FileType) -> bool {
    let name = path.to_string_lossy();
    let rules = policy.paths();
    let holds_secret = || kind.is_file() && fs::read(path).is_ok_and(|bytes| secret::in_settings(&bytes));
    rules.may_restrict_reading(&name, kind.is_dir())
        && rules.matching(&name).iter().any(|rule| rule.on == On::Any && (rule.when == When::Always || holds_secret()))
}
