//! What a command sees outside the workspace: the system and the toolchains less their credentials,
//! a home of its own, and a clean environment.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::open_settings::CleanFile;
use super::protocol::Stage;
use super::scripts::{files_with_tokens, is_written_by_people};
use super::toolchains::{Toolchain, Toolchains, Variables, expand};
use super::{Level, Site};
use crate::call::{Digest, secret};
use crate::executor::workspace::{changed_at, joined, trusted_program};
use crate::policy::{Limit, On, Policy, When};

/// For a client that has no `PATH`.
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// What the broker's own scripts run, and the folder of the home in which they find it first. `PATH` may
/// name a folder that the agent writes.
const OWN_PROGRAMS: [&str; 4] = ["git", "sh", "cp", "mkdir"];
const OWN_PROGRAMS_FOLDER: &str = ".grantgate/bin";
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
    /// The client's, or else the broker's.
    variables: Variables,
    /// The client's, as they were given.
    given: Option<Variables>,
    /// Outer paths first.
    toolchains: Vec<Toolchain>,
    credentials: Vec<PathBuf>,
    pub settings: Vec<(PathBuf, String)>,
    clean_settings: Vec<CleanFile>,
    own_programs: Vec<(PathBuf, PathBuf)>,
    environment: Vec<(String, String)>,
}

fn stamp(path: &Path) -> Option<std::time::SystemTime> {
    path.metadata().ok().map(|metadata| changed_at(&metadata))
}

impl System {
    /// Without a client's variables, the broker's own count.
    pub fn scan(policy: &Policy, given: Option<&Variables>) -> Self {
        let rules = policy.sandbox();
        let user_home = std::env::home_dir()
            .filter(|home| home.is_absolute() && home.parent().is_some())
            .unwrap_or_else(|| "/home/user".into());
        let mut variables = given.cloned().unwrap_or_else(|| {
            let as_text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
            std::env::vars_os().filter_map(as_text).collect()
        });
        variables.entry("PATH".into()).or_insert_with(|| USUAL_PATH.into());
        let Toolchains { found: mut toolchains, sources, .. } = Toolchains::find(policy, &variables, &user_home);
        toolchains.retain(|toolchain| toolchain.way.is_empty() || !lies_in_credentials(policy, &toolchain.real));

        let setting_files: Vec<_> = rules.settings.iter().map(|path| user_home.join(path)).collect();
        let watched = sources.iter().chain(&setting_files).map(|path| (path.clone(), stamp(path))).collect();
        let setting = |(name, file): (&String, &PathBuf)| {
            // A comment in another encoding must not cost a command the address of its registry.
            let text = fs::read(file).ok().map(String::from_utf8_lossy_owned);
            Some((name.into(), super::settings::for_commands(rules, name, text)?))
        };
        let mut passed = rules.keep(variables.clone());
        passed.retain(|name, _| rules.env.contains(name));
        let settings: Vec<(PathBuf, String)> = rules.settings.iter().zip(&setting_files).filter_map(setting).collect();
        let as_it_is = |(name, text): &(PathBuf, String)| {
            let real = user_home.join(name).canonicalize().ok()?;
            let is_same = fs::read_to_string(&real).ok()? == *text;
            is_same.then(|| CleanFile { name: name.display().to_string(), real, text: text.clone() })
        };
        let clean_settings = settings.iter().filter_map(as_it_is).collect();
        let mut credentials = Vec::new();
        for Toolchain { path, way, .. } in &toolchains {
            let is_in_home = path.starts_with(&user_home);
            let (found, written) = find_credentials(policy, path, !is_in_home);
            credentials.extend(found);
            // The system's own programs and settings came in packages.
            if is_in_home || !way.is_empty() {
                credentials.extend(written.iter().flat_map(|place| files_with_tokens(place)));
            }
        }
        credentials.sort();
        credentials.dedup();
        let own_program = |name| Some((Path::new(OWN_PROGRAMS_FOLDER).join(name), trusted_program(name)?));
        Self {
            policy: policy.digest(),
            made: Instant::now(),
            watched,
            given: given.cloned(),
            toolchains,
            credentials,
            settings,
            clean_settings,
            own_programs: OWN_PROGRAMS.into_iter().filter_map(own_program).collect(),
            environment: passed.into_iter().chain(rules.set.clone()).collect(),
            variables,
            user_home,
        }
    }

    pub fn is_for(&self, given: Option<&Variables>) -> bool {
        self.given.as_ref() == given
    }

    /// `~/x` and `$NAME/x`. Absent if the variable is not set.
    pub fn expand(&self, path: &str) -> Option<PathBuf> {
        expand(path, &self.user_home, &self.variables)
    }

    pub fn is_current(&self, policy: &Policy) -> bool {
        self.policy == policy.digest()
            && self.made.elapsed() < MAX_AGE
            && self.watched.iter().all(|(path, then)| stamp(path) == *then)
    }

    /// `own_home` is given at the copy level. With namespaces the home keeps its usual path.
    pub fn stage(&self, site: &Site, level: Level, own_home: Option<PathBuf>) -> Stage {
        let private = || site.private.iter().map(PathBuf::as_path).chain([site.workspace]);
        let is_private =
            |real: &PathBuf| private().any(|folder| real.starts_with(folder) && !self.user_home.starts_with(folder));
        let mut toolchains: Vec<_> = self.toolchains.iter().collect();
        toolchains.retain(|toolchain| !is_private(&toolchain.real) && !toolchain.way.iter().any(is_private));
        toolchains.dedup_by(|inner, outer| inner.path.starts_with(&outer.path) && inner.real.starts_with(&outer.real));

        let cache = site.state.join("cache");
        let mut home_links = self.own_programs.clone();
        home_links.extend(site.policy.sandbox().caches.iter().map(|name| (name.into(), cache.join(name))));
        let mut readable = Vec::new();
        let mut holes = self.credentials.clone();
        for Toolchain { path, real, .. } in toolchains {
            // A single file can be a credential itself.
            if self.credentials.binary_search(path).is_ok() {
                continue;
            }
            readable.push(path.clone());
            let within =
                private().chain([self.user_home.as_path()]).filter_map(|folder| folder.strip_prefix(real).ok());
            holes.extend(within.filter(|rest| !rest.as_os_str().is_empty()).map(|rest| path.join(rest)));
            if let (Some(_), Ok(name)) = (&own_home, path.strip_prefix(&self.user_home))
                && !home_links.iter().any(|(link, _)| name.starts_with(link))
            {
                home_links.push((name.into(), path.clone()));
            }
        }
        holes.retain(|hole| readable.iter().any(|path| hole.starts_with(path)));
        for hoisted in &site.hoisted {
            readable.push(hoisted.folder.clone());
            holes.extend(hoisted.holes.iter().cloned());
        }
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

    /// The person's settings files that a command reads in place.
    pub fn open_settings(&self, level: Level) -> &[CleanFile] {
        if level == Level::Copy { &self.clean_settings } else { &[] }
    }

    pub fn environment(&self, stage: &Stage, more: &[(String, String)]) -> Vec<(String, String)> {
        let own = [("HOME", &stage.home), ("TMPDIR", &stage.tmp)]
            .map(|(name, path)| (name.into(), path.display().to_string()));
        [&self.environment, own.as_slice(), more].concat()
    }
}

/// Makes the paths in the workspace that variables hold, such as an activated `.venv`, name its copy.
/// The `sandbox` folder is not copied, even if it lies in the workspace.
pub fn point_at_copy(environment: &mut [(String, String)], workspace: &Path, copy: &Path, sandbox: &Path) {
    let moved = |part: &str| match Path::new(part).strip_prefix(workspace) {
        Ok(rest) if !Path::new(part).starts_with(sandbox) => joined(copy, rest).display().to_string(),
        _ => part.into(),
    };
    for (_, value) in environment {
        *value = value.split(':').map(moved).collect::<Vec<_>>().join(":");
    }
}

/// For one of the broker's own scripts.
pub fn prefer_own_programs(environment: &mut [(String, String)], stage: &Stage) {
    for (_, path) in environment.iter_mut().filter(|(name, _)| name == "PATH") {
        *path = format!("{}:{path}", stage.home.join(OWN_PROGRAMS_FOLDER).display());
    }
}

pub fn lies_in_credentials(policy: &Policy, real: &Path) -> bool {
    real.ancestors().any(|path| path.metadata().is_ok_and(|entry| is_credential(policy, path, entry.file_type())))
}

/// Credential files below a path. In the system's folders, so is all that other users may not read:
/// root could. Also gives the places in which a person may have written a token into any file.
fn find_credentials(policy: &Policy, top: &Path, is_system: bool) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut found = Vec::new();
    let mut written = Vec::new();
    if top.is_file() || is_written_by_people(top) {
        written.push(top.to_owned());
    }
    let mut ahead = vec![(top.to_owned(), 1)];
    while let Some((folder, depth)) = ahead.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, Some(kind)) = (entry.path(), entry.file_type().ok().filter(|kind| !kind.is_symlink())) else {
                continue;
            };
            if is_written_by_people(&path) {
                written.push(path.clone());
            }
            let is_closed = || entry.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0);
            let is_config = is_system && path.iter().any(|part| part == "etc");
            if is_credential(policy, &path, kind) || (is_config && is_closed()) {
                found.push(path);
            } else if kind.is_dir() && depth < DEPTH && !BULK.iter().any(|bulk| path.ends_with(bulk)) {
                ahead.push((path, depth + 1));
            }
        }
    }
    (found, written)
}

/// For walks, which have asked about the folders above already.
pub fn is_credential(policy: &Policy, path: &Path, kind: fs::FileType) -> bool {
    let name = path.to_string_lossy();
    let rules = policy.paths();
    let holds_secret = || kind.is_file() && fs::read(path).is_ok_and(|bytes| secret::in_settings(&bytes));
    rules.may_restrict_reading(&name, kind.is_dir())
        && rules.matching(&name).iter().any(|rule| rule.on == On::Any && (rule.when == When::Always || holds_secret()))
}
