//! Protected names that lead elsewhere. If `CLAUDE.md` is a link to `docs/agents.md`, a write to
//! `docs/agents.md` is a write to `CLAUDE.md`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::survey::below;
use super::{Workspace, joined};
use crate::executor::git::Git;
use crate::policy::Policy;

/// For each real path, the protected names that lead to it or through it.
#[derive(Default)]
pub struct Aliases(BTreeMap<PathBuf, BTreeSet<PathBuf>>);

impl Aliases {
    pub(super) fn find(
        workspace: &Workspace,
        policy: &Policy,
        links: &BTreeSet<PathBuf>,
        guarded: &BTreeSet<PathBuf>,
    ) -> Self {
        let mut aliases = Self::default();
        // Each entry is a name, and the path that it stands for.
        let mut queue: Vec<(PathBuf, PathBuf)> = links.iter().map(|link| (link.clone(), link.clone())).collect();
        queue.extend(guarded.iter().flat_map(|path| named_by_git(workspace, path)));
        // A workspace can itself lie on a protected path, as `.github` or `~/.kube` does. Agents keep
        // whole checkouts in a `worktrees` folder among their settings, and those are not settings.
        if !workspace.path().iter().any(|part| part == "worktrees") {
            queue.push((workspace.path().to_owned(), PathBuf::new()));
        }
        let mut followed = HashSet::new();
        while let Some((name, path)) = queue.pop() {
            let text = name.to_string_lossy();
            let rules = [policy.paths().matching(&text), policy.paths().passing_through(&text)].concat();
            // A link is followed once for each set of rules, which ends every cycle.
            if rules.is_empty()
                || !followed.insert((path.clone(), rules.iter().map(|rule| rule.name.to_string()).collect::<Vec<_>>()))
            {
                continue;
            }
            let Ok(end) = workspace.resolve(&path, true) else { continue };
            for link in below(links, &end.real) {
                queue.extend(link.strip_prefix(&end.real).map(|rest| (joined(&name, rest), link.clone())));
            }
            // Of the links on the way, only the link itself redirects the name, not what is below it.
            for real in end.via.into_iter().chain([end.real]).filter(|real| real.is_relative() && *real != name) {
                aliases.0.entry(real).or_default().insert(name.clone());
            }
        }
        aliases
    }

    /// The other names of a real path.
    pub fn of(&self, real: &Path) -> Vec<PathBuf> {
        let mut names = Vec::new();
        for folder in real.ancestors() {
            if let (Some(found), Ok(rest)) = (self.0.get(folder), real.strip_prefix(folder)) {
                names.extend(found.iter().map(|name| joined(name, rest)));
            }
        }
        names
    }

    /// The names that lead to something below a path, which a link at that path would redirect.
    pub fn through(&self, real: &Path) -> impl Iterator<Item = &PathBuf> {
        self.0.range(real.to_owned()..).take_while(move |(path, _)| path.starts_with(real)).flat_map(|(_, names)| names)
    }

    /// Every real path that has another name.
    pub fn targets(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }
}

/// Git has links of its own: a `.git` file names the real folder, and the configuration can name a
/// folder of hooks and more configuration.
fn named_by_git(workspace: &Workspace, path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (absolute, folder) = (workspace.path().join(path), path.parent().unwrap_or(path));
    if !absolute.is_file() {
        return Vec::new();
    }
    if path.ends_with(".git") {
        let pointer = fs::read_to_string(absolute).unwrap_or_default();
        return pointer.strip_prefix("gitdir: ").map(|to| (path.into(), folder.join(to.trim()))).into_iter().collect();
    }
    if !path.ends_with(".git/config") {
        return Vec::new();
    }
    let text = fs::read(&absolute).unwrap_or_default().to_ascii_lowercase();
    if memchr::memmem::find(&text, b"path").is_none() {
        return Vec::new();
    }
    let query = ["--null", "--get-regexp", r"^(core\.hookspath|include(if\..*)?\.path)$"];
    let listing = Git::config_file(&absolute, &query).bytes().unwrap_or_default();
    let top = folder.parent().unwrap_or(folder);
    let alias = |(key, value): (&str, &str)| match key {
        "core.hookspath" => (top.join(".githooks"), top.join(value)),
        _ => (top.join(".gitconfig"), folder.join(value)),
    };
    String::from_utf8_lossy(&listing).split('\0').filter_map(|entry| entry.split_once('\n')).map(alias).collect()
}
