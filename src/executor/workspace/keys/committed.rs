//! What a repository's commits show to every clone: keys in ordinary files, and example dotenv
//! files. Git is asked once for each question and commit. If git cannot say, nothing is committed.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::{dotenv, opaque};
use crate::call::{Access, Digest};
use crate::executor::secrets::{Found, Key};
use crate::executor::workspace::View;
use crate::executor::workspace::repository::{Repository, read_each, sizes_of};

/// With more changed paths than this, a whole commit is searched.
const MAX_PATHSPECS: usize = 500;
/// How many of a file's latest versions are searched.
const MAX_VERSIONS: &str = "--max-count=100";

#[derive(Default)]
pub struct Committed {
    /// By the top of each repository in a workspace.
    repositories: HashMap<PathBuf, Known>,
    /// By a dotenv file's path: the digest of its text, and the examples when that text was first seen.
    examples: HashMap<PathBuf, (Digest, Vec<Vec<u8>>)>,
}

#[derive(Default)]
struct Known {
    commit: String,
    /// The keys of each file that has been read in that commit, by its absolute path.
    keys: HashMap<PathBuf, Vec<Digest>>,
    /// For a key that was searched for, the last commit in which no file held it.
    absent_in: HashMap<Digest, String>,
    /// The keys that were searched for in that commit.
    searched: BTreeSet<Digest>,
}

impl Committed {
    /// The example files that were committed beside a dotenv file when its present text was first seen. An
    /// agent can commit too, and with a later example it could try one guess at a value after another.
    pub fn examples(&mut self, view: &View, dotenv: &Path, text: &[u8]) -> Vec<Vec<u8>> {
        let digest = Digest::of(text);
        if let Some((_, examples)) = self.examples.get(dotenv).filter(|(seen, _)| *seen == digest) {
            return examples.clone();
        }
        let absolute = view.path().join(dotenv);
        let mut examples = Vec::new();
        if let Some((repository, known)) = self.around(&absolute) {
            let paths = dotenv::example_names().map(|name| absolute.with_file_name(name));
            let paths = paths.filter(|path| path.exists() && is_ordinary(view, path));
            examples = paths.filter_map(|path| known.read(&repository, &path)).collect();
        }
        self.examples.insert(dotenv.into(), (digest, examples.clone()));
        examples
    }

    /// Those of a file's keys that are committed: in any ordinary file of the last commit, or in another
    /// commit's version of this file.
    pub fn among(&mut self, view: &View, path: &Path, keys: &[Key]) -> BTreeSet<Digest> {
        let absolute = view.path().join(path);
        let Some((repository, known)) = self.around(&absolute) else { return BTreeSet::new() };
        known.learn(&repository, &absolute);
        let own = known.keys.get(&absolute).cloned().unwrap_or_default();
        let (mut committed, others): (BTreeSet<_>, BTreeSet<_>) =
            keys.iter().map(|key| key.digest).partition(|key| own.contains(key));
        if !others.is_subset(&known.searched) {
            let samples = keys.iter().filter(|key| others.contains(&key.digest)).map(|key| key.sample.as_slice());
            known.search(&repository, &samples.collect::<Vec<_>>(), &others);
            known.search_history(&repository, &absolute, &others);
        }
        for key in others {
            if known.keys.iter().any(|(holder, keys)| keys.contains(&key) && is_ordinary(view, holder)) {
                committed.insert(key);
            }
        }
        committed
    }

    fn around(&mut self, absolute: &Path) -> Option<(Repository, &mut Known)> {
        let repository = Repository::around(absolute)?;
        let commit = repository.commit("HEAD").ok()?;
        let known = self.repositories.entry(repository.top.clone()).or_default();
        if known.commit != commit {
            *known = Known { commit, absent_in: std::mem::take(&mut known.absent_in), ..Known::default() };
        }
        Some((repository, known))
    }
}

/// Whether the session may read a committed file, whatever rule its contents would bring it under.
fn is_ordinary(view: &View, absolute: &Path) -> bool {
    absolute.strip_prefix(view.path()).is_ok_and(|real| {
        let mut touch = view.name(real, Access::Read);
        touch.holds_secret = true;
        view.admits(&touch)
    })
}

/// A file's path from the top of its repository, if it can be given to git on one line.
fn path_in<'a>(repository: &Repository, absolute: &'a Path) -> Option<&'a str> {
    absolute.strip_prefix(&repository.top).ok()?.to_str().filter(|path| !path.contains('\n'))
}

fn keys_in(contents: &[u8]) -> Vec<Digest> {
    let mut text = contents.to_vec();
    if opaque::is_utf16(contents) {
        text.retain(|byte| *byte != 0);
    }
    Found::all_in(&text).iter().map(|found| found.key(&text).digest).collect()
}

impl Known {
    fn read(&self, repository: &Repository, path: &Path) -> Option<Vec<u8>> {
        let name = format!("{}:{}", self.commit, path_in(repository, path)?);
        repository.git(["cat-file", "blob", &name]).bytes().ok()
    }

    fn learn(&mut self, repository: &Repository, path: &Path) {
        if !self.keys.contains_key(path) {
            let keys = keys_in(&self.read(repository, path).unwrap_or_default());
            self.keys.insert(path.into(), keys);
        }
    }

    /// Finds the committed files that hold some of these keys, as after a file was moved.
    fn search(&mut self, repository: &Repository, samples: &[&[u8]], keys: &BTreeSet<Digest>) {
        let patterns = samples.join(&b'\n');
        let changed = self.changed_since_absent(repository, keys);
        if !patterns.is_empty() && changed.as_ref().is_none_or(|changed| !changed.is_empty()) {
            let grep = ["--literal-pathspecs", "grep", "-lIzF", "--no-color", "-f", "-", &self.commit, "--"];
            let grep = grep.into_iter().map(String::from).chain(changed.unwrap_or_default());
            // Git also fails when it finds nothing.
            let found = repository.git(grep).input(patterns).text().unwrap_or_default();
            for (_, path) in found.split('\0').filter_map(|name| name.split_once(':')) {
                self.learn(repository, &repository.top.join(path));
            }
        }
        for key in keys {
            self.searched.insert(*key);
            if !self.keys.values().any(|held| held.contains(key)) {
                self.absent_in.insert(*key, self.commit.clone());
            }
        }
    }

    /// A merge or a restore stages keys that only other commits hold. Walking the history takes long, so
    /// that is done only for a key that is staged.
    fn search_history(&mut self, repository: &Repository, file: &Path, keys: &BTreeSet<Digest>) {
        let Some(path) = path_in(repository, file) else { return };
        let keys_at = |revisions: Vec<&str>| -> Vec<Digest> {
            let names: Vec<_> = revisions.iter().map(|revision| format!("{revision}:{path}")).collect();
            let sizes = sizes_of(repository, names.iter().map(String::as_str)).unwrap_or_default();
            let mut keys = Vec::new();
            let read = read_each(repository, sizes.iter().map(|(id, size)| (id, *size)).collect(), |_, contents| {
                keys.extend(keys_in(contents));
                Ok(())
            });
            read.map(|()| keys).unwrap_or_default()
        };
        if !keys_at(vec![":0", ":3"]).iter().any(|staged| keys.contains(staged)) {
            return;
        }
        let options = ["--literal-pathspecs", "rev-list", "--full-history", MAX_VERSIONS];
        let tips = ["--branches", "--remotes", "--tags", "HEAD", "--", path];
        let commits = repository.git(options.iter().chain(&tips)).text().unwrap_or_default();
        self.keys.entry(file.into()).or_default().extend(keys_at(commits.lines().collect()));
    }

    /// The only paths that can have gained one of these keys, if they are known and few.
    fn changed_since_absent(&self, repository: &Repository, keys: &BTreeSet<Digest>) -> Option<Vec<String>> {
        let earlier = self.absent_in.get(keys.first()?)?;
        if !keys.iter().all(|key| self.absent_in.get(key) == Some(earlier)) {
            return None;
        }
        let changed = repository.git(["diff-tree", "-r", "-z", "--name-only", earlier, &self.commit]).text().ok()?;
        let changed: Vec<_> = changed.split_terminator('\0').map(String::from).collect();
        (changed.len() <= MAX_PATHSPECS).then_some(changed)
    }
}
