//! A shadow stands in for `.git` in the sandbox. It is a plain repository, whatever form the real one
//! has, and holds copies of only what git needs: no hook's secret, and no remote's token. It is
//! read-only there, and is made anew when the real one changes.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::masked::MaskedContents;
use super::protected::plain_paths;
use super::shared::update_store;
use super::store::Store;
use crate::call::{Access, Code, Context, Digest, Result, secret};
use crate::executor::sandbox::Sandbox;
use crate::executor::workspace::{Config, Repository, Scratch, Stamps, View, lines, remove_tree};

const OWN_FILES: &[&str] = &[
    "HEAD",
    "index",
    "ORIG_HEAD",
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "info/sparse-checkout",
];
const COMMON_FILES: &[&str] = &["packed-refs", "shallow", "info/attributes", "refs", "reftable"];

pub(super) const STASH_LOG: &str = "logs/refs/stash";
/// How many of a reflog's latest entries the sandbox gets.
const LOGGED: usize = 200;

/// The latest shadow of each repository, by the folder that holds its state.
#[derive(Default)]
pub struct Shadows(Mutex<HashMap<PathBuf, Arc<Mutex<Latest>>>>);

#[derive(Default)]
struct Latest {
    shadow: Option<Arc<Shadow>>,
    masked: MaskedContents,
}

pub struct Shadow {
    pub repository: Repository,
    pub config: Arc<Config>,
    /// Some tracked files may be out of sight.
    pub is_partial: bool,
    scratch: Scratch,
    /// The folder of its [`Store`], which outlasts it.
    objects: PathBuf,
    masks: BTreeSet<PathBuf>,
    policy: Digest,
    sources: Stamps,
    tracked_folders: OnceLock<BTreeSet<PathBuf>>,
}

impl Shadows {
    /// `state` is the workspace's, and `masks` what is hidden in it.
    pub fn of(
        &self,
        repository: Repository,
        view: &View,
        masks: &BTreeSet<PathBuf>,
        sandbox: &Sandbox,
        state: &Path,
    ) -> Result<Arc<Shadow>> {
        let state = state.join(format!("git-{:.16}", Digest::of(repository.top.as_os_str().as_encoded_bytes())));
        let first = || {
            // What an earlier broker left.
            let _ = remove_tree(&Scratch::holder(&state));
            Arc::default()
        };
        let slot = self.0.lock().entry(state.clone()).or_insert_with(first).clone();
        let mut latest = slot.lock();
        let config = Config::current(&repository)?;
        let old = latest.shadow.take().filter(|old| old.repository == repository && old.config == config);
        // A file can come into a masked folder while the masks stay the same.
        let known = std::mem::take(&mut latest.masked.ids);
        latest.masked.update(&repository, view, masks)?;
        let has_same_masks = |old: &Shadow| old.masks == *masks && latest.masked.ids.is_subset(&known);
        let shadow = match old {
            Some(old) if old.policy == view.policy.digest() && has_same_masks(&old) && old.sources.hold() => old,
            old => {
                let new = Shadow::cast(repository, config, view, masks, &latest.masked, sandbox, &state)?;
                sandbox.discard(old);
                Arc::new(new)
            }
        };
        Ok(latest.shadow.insert(shadow).clone())
    }

    /// Drops the shadows of a workspace's state, unless one is in use. Says whether it did.
    pub fn release(&self, state: &Path, sandbox: &Sandbox) -> bool {
        let mut all = self.0.lock();
        let is_free = |slot: &Mutex<Latest>| {
            slot.try_lock()
                .is_some_and(|latest| latest.shadow.as_ref().is_none_or(|shadow| Arc::strong_count(shadow) == 1))
        };
        if all.iter().any(|(folder, slot)| folder.starts_with(state) && !is_free(slot)) {
            return false;
        }
        sandbox.discard(all.extract_if(|folder, _| folder.starts_with(state)).collect::<Vec<_>>());
        true
    }
}

impl Shadow {
    fn cast(
        repository: Repository,
        config: Arc<Config>,
        view: &View,
        masks: &BTreeSet<PathBuf>,
        masked: &MaskedContents,
        sandbox: &Sandbox,
        state: &Path,
    ) -> Result<Self> {
        let sources = Stamps::before_reading(sources(&repository));
        let mut shadow = Self {
            repository,
            config,
            is_partial: masks.iter().any(|mask| !mask.ends_with(".git")),
            scratch: Scratch::new(state)?,
            objects: state.join("objects"),
            masks: masks.clone(),
            policy: view.policy.digest(),
            sources,
            tracked_folders: OnceLock::new(),
        };
        // The refs come first, so that the store has what they name even if one moves meanwhile.
        shadow.fill(view).or_fault(Code::Io, "cannot prepare git for the sandbox")?;
        shadow.is_partial |= update_store(&shadow.store(), view, &masked.ids, state, sandbox)?;
        if shadow.is_partial {
            shadow.skip_unseen(view)?;
        }
        Ok(shadow)
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("git")
    }

    /// All that the sandbox must be able to read. A job reads the repository's later shadows too.
    pub fn readable(&self, with_later: bool) -> [PathBuf; 2] {
        let all = self.scratch.path().parent().filter(|_| with_later);
        [all.map_or_else(|| self.folder(), Into::into), self.objects.clone()]
    }

    fn store(&self) -> Store<'_> {
        Store { repository: &self.repository, folder: &self.objects }
    }

    fn fill(&self, view: &View) -> io::Result<()> {
        let (Repository { folder: own, common, .. }, folder) = (&self.repository, self.folder());
        ["objects/info", "info", "refs", "logs/refs"]
            .iter()
            .try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
        let shared_indexes = fs::read_dir(own)?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| name.starts_with("sharedindex."));
        OWN_FILES
            .iter()
            .map(|name| name.to_string())
            .chain(shared_indexes)
            .try_for_each(|name| copy(&own.join(&name), &folder.join(&name)))?;
        COMMON_FILES.iter().try_for_each(|name| copy(&common.join(name), &folder.join(name)))?;
        for (holder, log) in [(own, "logs/HEAD"), (common, STASH_LOG)] {
            if let Ok(entries) = fs::read(holder.join(log)) {
                fs::write(folder.join(log), cleaned_log(&String::from_utf8_lossy(&entries)))?;
            }
        }
        fs::write(folder.join("config"), self.config.cleaned())?;
        fs::write(
            folder.join("info/exclude"),
            self.config.excludes()
                + "\n__pycache__/\n"
                + &fs::read_to_string(common.join("info/exclude")).unwrap_or_default()
                + "\n"
                + &self.mask_patterns(view),
        )?;
        fs::write(folder.join("objects/info/alternates"), lines([self.objects.display()]))
    }

    /// Ignore rules for the masked files, so that `git add` does not take what stands in for one.
    fn mask_patterns(&self, view: &View) -> String {
        let mut patterns = String::new();
        for mask in &self.masks {
            let path = view.path().join(mask);
            let Ok(path) = path.strip_prefix(&self.repository.top) else { continue };
            patterns.push('/');
            for character in path.to_string_lossy().chars() {
                match character {
                    '\n' | '\r' => patterns.push('?'),
                    '*' | '?' | '[' | '\\' | ' ' => patterns.extend(['\\', character]),
                    _ => patterns.push(character),
                }
            }
            patterns.push('\n');
        }
        patterns
    }

    /// Tracked files that the sandbox cannot see would pass for deleted.
    fn skip_unseen(&self, view: &View) -> Result<()> {
        let (folder, index) = (self.folder(), self.folder().join("index"));
        let Ok(modified) = index.metadata().and_then(|index| index.modified()) else {
            return Ok(());
        };
        // A hard link, and a folder that cannot be listed, are masked under a plain name.
        let masked_names: BTreeSet<_> = self.masks.iter().filter_map(|mask| mask.file_name()).collect();
        let mut is_plain = plain_paths(&self.repository, view);
        let is_unseen = |path: &&[u8]| {
            if str::from_utf8(path)
                .is_ok_and(|path| is_plain(path) && !Path::new(path).iter().any(|name| masked_names.contains(name)))
            {
                return false;
            }
            let path = self.repository.top.join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path));
            path.strip_prefix(view.path()).ok().is_none_or(|real| {
                real.ancestors().any(|folder| self.masks.contains(folder))
                    || !view.admits(&view.name(real, Access::Read))
            })
        };
        // A file in conflict cannot be skipped.
        let tracked = self.repository.git_in(&folder, ["ls-files", "-t", "-z"]).bytes()?;
        let unseen: Vec<u8> = tracked
            .split(|byte| *byte == 0)
            .filter_map(|line| line.strip_prefix(b"H "))
            .filter(is_unseen)
            .flat_map(|path| [path, b"\0"].concat())
            .collect();
        if unseen.is_empty() {
            return Ok(());
        }
        self.repository.git_in(&folder, ["update-index", "--skip-worktree", "-z", "--stdin"]).input(unseen).bytes()?;
        // Git distrusts entries as new as the index, so the index must not seem newer than it is.
        File::open(&index).and_then(|index| index.set_modified(modified)).or_fault(Code::Io, "the index")
    }

    /// Those of these blobs whose contents the sandbox was not given, and did not make in `pack`.
    pub fn unseen<'a>(
        &self,
        ids: impl Iterator<Item = &'a str>,
        pack: Vec<u8>,
        sandbox: &Sandbox,
    ) -> Result<BTreeSet<String>> {
        let mut ids: Vec<_> = ids.collect();
        if let Some(first) = ids.first().filter(|_| !pack.is_empty()) {
            let scratch = sandbox.scratch()?;
            let index_pack = self.repository.git(["-c", "core.fsync=none", "index-pack", "--stdin"]);
            index_pack.env("GIT_OBJECT_DIRECTORY", scratch.path()).input(pack).bytes()?;
            let made = Store { repository: &self.repository, folder: scratch.path() }.packed(first.len());
            ids.retain(|id| !made.contains(*id));
        }
        self.store().withheld(ids.into_iter())
    }

    /// The absolute path of each tracked file.
    pub fn tracked(&self) -> Vec<PathBuf> {
        let listing = self.repository.git_in(&self.folder(), ["ls-files", "-z"]).text().unwrap_or_default();
        listing.split_terminator('\0').map(|path| self.repository.top.join(path)).collect()
    }

    /// Whether git tracks a file below this absolute path. If git cannot say, it may.
    pub fn tracks_below(&self, folder: &Path, view: &View) -> bool {
        let list = || {
            let Ok(tracked) = self.repository.git_in(&self.folder(), ["ls-files", "-z"]).text() else {
                return [self.repository.top.clone()].into();
            };
            let folders = tracked
                .split('\0')
                .filter_map(|path| Path::new(path).parent())
                .filter(|folder| view.policy.has_build_name(folder));
            folders.map(|folder| self.repository.top.join(folder)).collect()
        };
        self.tracked_folders
            .get_or_init(list)
            .iter()
            .any(|tracked| tracked.starts_with(folder) || *tracked == self.repository.top)
    }
}

/// A message can quote the address that was cloned or pulled, token and all.
fn cleaned_log(log: &str) -> String {
    let entries: Vec<_> = log.lines().rev().take(LOGGED).collect();
    lines(entries.into_iter().rev().map(|entry| match entry.split_once('\t') {
        Some((change, message)) if message.contains("://") || secret::in_settings(message.as_bytes()) => change,
        _ => entry,
    }))
}

/// Git changes a ref by renaming a new file into place, which shows in the folder's time. The time of git's own
/// folder would not do: every `git status` of the person's editor takes a lock there.
fn sources(repository: &Repository) -> Vec<PathBuf> {
    let Repository { folder, common, .. } = repository;
    let own = OWN_FILES.iter().chain(&["logs/HEAD", "reftable"]).map(|name| folder.join(name));
    let shared = COMMON_FILES.iter().chain(&["HEAD", "info/exclude", STASH_LOG, "objects/pack", "worktrees"]);
    let mut sources: Vec<_> = own.chain(shared.map(|name| common.join(name))).collect();
    let mut ahead = vec![common.join("refs")];
    while let Some(folder) = ahead.pop() {
        ahead.extend(
            fs::read_dir(&folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
        sources.push(folder);
    }
    // A commit on a detached `HEAD` in another worktree moves no ref.
    sources.extend(repository.linked().flat_map(|other| ["HEAD", "reftable"].map(|name| other.join(name))));
    sources
}

/// Copies a file with its time, or a folder with its files, if it exists.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let Ok(source) = from.metadata() else { return Ok(()) };
    if source.is_dir() {
        fs::create_dir_all(to)?;
        return fs::read_dir(from)
            .into_iter()
            .flatten()
            .flatten()
            .try_for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
    }
    match fs::copy(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        copied => copied.and_then(|_| File::open(to)?.set_modified(source.modified()?)),
    }
}
