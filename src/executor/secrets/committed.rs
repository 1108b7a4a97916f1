//! What a repository's commits show to every clone: keys in ordinary files, and example dotenv
//! files. Git is asked once for each question and commit. If git cannot say, nothing is committed.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::placeholder::Found;
use super::{dotenv, index};
use crate::call::{Access, Digest, Result};
use crate::executor::git::{Repository, lines};
use crate::executor::workspace::View;

/// With more changed paths than this, a whole commit is searched.
const MAX_PATHSPECS: usize = 500;
/// How many of a file's latest versions are searched.
const MAX_VERSIONS: &str = "--max-count=100";

/// By the top of each repository in a workspace.
#[derive(Default)]
pub struct Committed(HashMap<PathBuf, Known>);

#[derive(Default)]
struct Known {
    commit: String,
    /// The keys of each file that has been read in that commit, by its absolute path.
    keys: HashMap<PathBuf, Vec<Digest>>,
    /// For a key that was searched for, the last commit in which no file held it.
    absent_in: HashMap<Digest, String>,
    /// The keys that were searched for in that commit.
    searched: BTreeSet<Digest>,
    /// By the absolute path of their folder.
    examples: HashMap<PathBuf, Vec<Vec<u8>>>,
}

impl Committed {
    /// The example files that are committed beside a dotenv file.
    pub(super) fn examples(&mut self, view: &View, dotenv: &Path) -> Vec<Vec<u8>> {
        let folder = view.path().join(dotenv.parent().unwrap_or(dotenv));
        let Some((repository, known)) = self.around(&folder) else { return Vec::new() };
        if !known.examples.contains_key(&folder) {
            let mut paths: Vec<_> = dotenv::example_names().map(|name| folder.join(name)).collect();
            paths.retain(|path| path.exists() && is_ordinary(view, path));
            let texts = known.read(&repository, &paths).into_iter().flatten().collect();
            known.examples.insert(folder.clone(), texts);
        }
        known.examples.get(&folder).cloned().unwrap_or_default()
    }

    /// Those of a file's keys that are committed: in any ordinary file of the last commit, or in another
    /// commit's version of this file.
    pub(super) fn among(&mut self, view: &View, path: &Path, keys: &[Digest]) -> BTreeSet<Digest> {
        let absolute = view.path().join(path);
        let Some((repository, known)) = self.around(&absolute) else { return BTreeSet::new() };
        known.learn(&repository, vec![absolute.clone()]);
        let own = known.keys.get(&absolute).cloned().unwrap_or_default();
        let (mut committed, others): (BTreeSet<_>, BTreeSet<_>) = keys.iter().partition(|key| own.contains(key));
        if !others.is_subset(&known.searched) {
            known.search(&repository, &index::read_text(view.open_file(path)).unwrap_or_default(), &others);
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
        let known = self.0.entry(repository.top.clone()).or_default();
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

fn keys_in(text: &[u8]) -> Vec<Digest> {
    Found::all_in(text).iter().map(|key| Digest::of(key.body(text))).collect()
}

impl Known {
    fn read(&self, repository: &Repository, paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
        let name = |path: &PathBuf| format!("{}:{}", self.commit, path_in(repository, path).unwrap_or_default());
        read_blobs(repository, &paths.iter().map(name).collect::<Vec<_>>()).unwrap_or_default()
    }

    fn learn(&mut self, repository: &Repository, mut paths: Vec<PathBuf>) {
        paths.retain(|path| !self.keys.contains_key(path));
        let texts = self.read(repository, &paths);
        for (path, text) in paths.into_iter().zip(texts) {
            self.keys.insert(path, keys_in(&text.unwrap_or_default()));
        }
    }

    /// Finds the committed files that hold some of the keys of a text, as after a file was moved.
    fn search(&mut self, repository: &Repository, text: &[u8], keys: &BTreeSet<Digest>) {
        let mut patterns = Vec::new();
        for key in Found::all_in(text).iter().filter(|key| keys.contains(&Digest::of(key.body(text)))) {
            let longest = key.parts.iter().max_by_key(|part| part.len()).and_then(|part| text.get(part.clone()));
            patterns.extend([longest.unwrap_or_default(), b"\n"].concat());
        }
        let changed = self.changed_since_absent(repository, keys);
        if !patterns.is_empty() && changed.as_ref().is_none_or(|changed| !changed.is_empty()) {
            let grep = ["--literal-pathspecs", "grep", "-lIzF", "--no-color", "-f", "-", &self.commit, "--"];
            let grep = grep.into_iter().map(String::from).chain(changed.unwrap_or_default());
            // Git also fails when it finds nothing.
            let found = repository.git(grep).input(patterns).text().unwrap_or_default();
            let paths = found.split('\0').filter_map(|name| Some(repository.top.join(name.split_once(':')?.1)));
            self.learn(repository, paths.collect());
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
            read_blobs(repository, &names).into_iter().flatten().flatten().flat_map(|text| keys_in(&text)).collect()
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

/// The contents of each named object that is a blob.
pub fn read_blobs(repository: &Repository, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let output = repository.git(["cat-file", "--batch=%(objectsize) %(objecttype)"]).input(lines(names)).bytes()?;
    let (mut blobs, mut rest) = (Vec::new(), output.as_slice());
    while let Some(end) = memchr::memchr(b'\n', rest) {
        let header = String::from_utf8_lossy(rest.get(..end).unwrap_or_default());
        rest = rest.get(end + 1..).unwrap_or_default();
        // A name that leads nowhere is answered with itself and `missing`.
        let size = header.split_once(' ').and_then(|(size, _)| size.parse::<usize>().ok());
        blobs.push(size.filter(|_| header.ends_with(" blob")).and_then(|size| rest.get(..size)).map(Vec::from));
        if let Some(size) = size {
            rest = rest.get(size.saturating_add(1)..).unwrap_or_default();
        }
    }
    Ok(blobs)
}
