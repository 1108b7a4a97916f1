//! Package caches. Each workspace has its own, which persist between commands. Cargo's and pre-commit's
//! start with links to what the user has downloaded, so that what works for them works here without a network.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::Site;
use super::layout::System;
use crate::call::secret;
use crate::executor::workspace::{Root, changed_at};
use crate::home::private_folder;

/// For each workspace's cache, the state of the user's when it was last lent.
#[derive(Default)]
pub struct Lent(Mutex<HashMap<PathBuf, Vec<SystemTime>>>);

/// One of the user's caches. What never changes is lent by link, and what the tool rewrites by copy.
struct Loan {
    /// The variable that moves it, and where it lies in a home.
    variable: &'static str,
    usual: &'static str,
    /// A workspace gets it only if it has this file.
    sign: &'static str,
    /// The folders that the links lead into.
    opened: &'static [&'static str],
    linked: &'static [&'static str],
    copied: &'static [&'static str],
}

const LOANS: [Loan; 2] = [
    Loan {
        variable: "CARGO_HOME",
        usual: ".cargo",
        sign: "Cargo.toml",
        opened: &["registry", "git"],
        linked: &["registry/cache/*/*", "registry/src/*/*", "git/checkouts/*/*"],
        copied: &["registry/index/*/config.json", "registry/index/*/.cache/**/*", "git/db/**/*"],
    },
    // It also keeps patches of other projects' files, so only the hooks' folders are opened.
    Loan {
        variable: "PRE_COMMIT_HOME",
        usual: ".cache/pre-commit",
        sign: ".pre-commit-config.yaml",
        opened: &["repo*"],
        linked: &["repo*"],
        copied: &["db.db"],
    },
];

/// What is lent is reached under these names in the workspace's state, since at the overlay level its usual
/// path belongs to the workspace's own.
pub fn lent_paths(state: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(state.join("lent")).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Lent {
    pub fn forget(&self, state: &Path) {
        self.0.lock().remove(state);
    }

    pub fn refresh(&self, site: &Site, system: &System) -> io::Result<()> {
        let place = |loan: &Loan| {
            std::env::var_os(loan.variable).map_or_else(|| system.user_home.join(loan.usual), PathBuf::from)
        };
        let loans: Vec<_> =
            LOANS.iter().filter(|loan| has_file(site.workspace, loan.sign)).map(|loan| (loan, place(loan))).collect();
        let stamps: Vec<_> = loans.iter().flat_map(|(loan, source)| loan.stamps(source)).collect();
        let mut lent = self.0.lock();
        if lent.get(&site.state) == Some(&stamps) && site.state.exists() {
            return Ok(());
        }
        private_folder(&site.state.join("cache"))?;
        // Commands write here, so it is changed as a workspace is: never through a link.
        let cache = Root::open(&site.state.join("cache"))?;
        site.policy.sandbox().caches.iter().try_for_each(|name| cache.make_folders(Path::new(name)))?;
        private_folder(&site.state.join("lent"))?;
        loans.iter().try_for_each(|(loan, source)| loan.lend(source, &site.state, &cache))?;
        lent.insert(site.state.clone(), stamps);
        Ok(())
    }
}

/// At its top, or one folder down.
fn has_file(workspace: &Path, name: &str) -> bool {
    let folders = || {
        fs::read_dir(workspace)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    };
    workspace.join(name).exists() || folders().take(64).any(|folder| folder.path().join(name).exists())
}

fn matches(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy())))
        .into_iter()
        .flatten()
        .flatten()
}

impl Loan {
    /// A new entry shows in the time of its folder.
    fn stamps(&self, top: &Path) -> impl Iterator<Item = SystemTime> {
        let folders = self
            .linked
            .iter()
            .flat_map(|pattern| matches(top, pattern.rsplit_once('/').map_or("", |(folder, _)| folder)));
        folders.filter_map(|folder| Some(changed_at(&folder.metadata().ok()?)))
    }

    fn lend(&self, top: &Path, state: &Path, cache: &Root) -> io::Result<()> {
        // A clone's configuration can hold the address that it came from, token and all.
        let has_token =
            |clone: &PathBuf| fs::read(clone.join(".git/config")).is_ok_and(|config| secret::in_settings(&config));
        for source in self.opened.iter().flat_map(|pattern| matches(top, pattern)).filter(|source| !has_token(source)) {
            let link = state.join("lent").join(source.file_name().unwrap_or_default());
            if link.read_link().ok().as_ref() != Some(&source) {
                let _ = fs::remove_file(&link);
                std::os::unix::fs::symlink(source, link)?;
            }
        }
        let patterns = self.linked.iter().map(|pattern| (pattern, true));
        for (pattern, is_linked) in patterns.chain(self.copied.iter().map(|pattern| (pattern, false))) {
            for source in matches(top, pattern) {
                let Ok(name) = source.strip_prefix(top) else { continue };
                let own = Path::new(self.usual).join(name);
                let is_older = |ours: fs::Metadata| {
                    !is_linked && ours.modified().ok() < source.metadata().and_then(|theirs| theirs.modified()).ok()
                };
                if !cache.metadata(&own)?.is_none_or(is_older)
                    || !(is_linked || source.is_file())
                    || source.ends_with("config")
                    || source.ends_with("FETCH_HEAD")
                {
                    continue;
                }
                cache.make_folders(own.parent().unwrap_or(&own))?;
                if is_linked {
                    cache.put_link(&own, &state.join("lent").join(name))?
                } else {
                    cache.put_copy(&own, &source)?
                }
            }
        }
        Ok(())
    }
}
