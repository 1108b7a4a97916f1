//! Protected names that lead elsewhere. If `CLAUDE.md` is a link to `docs/agents.md`, a write to
//! `docs/agents.md` is a write to `CLAUDE.md`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::repository::{Config, Repository};
use super::{Workspace, below, joined};
use crate::policy::Policy;

/// For each real path, the protected names that lead to it or through it.
#[derive(Default)]
pub struct Aliases {
    inside: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// By absolute path. Such a path can be read if it lies in a lent folder.
    outside: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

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
        for path in guarded.iter().filter(|path| path.ends_with(".git")) {
            let top = path.parent().unwrap_or(path);
            queue.extend(git_folder_named_by(workspace, path).map(|folder| (path.clone(), top.join(folder))));
            if let Some(repository) = Repository::at(&joined(workspace.path(), top)) {
                queue.extend(named_by_git(&repository, top));
            }
        }
        if let Some(above) = Repository::around(workspace.path()).filter(|found| found.top != workspace.path()) {
            queue.extend(named_by_git(&above, Path::new("")));
        }
        // A workspace can itself lie on a protected path, as `.github` or `~/.kube` does. Agents keep
        // whole checkouts in a `worktrees` folder among their settings, and those are not settings.
        if !workspace.path().iter().any(|part| part == "worktrees") {
            queue.push((workspace.path().to_owned(), PathBuf::new()));
        }
        queue.extend(named_by_servers(workspace, policy));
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
            for real in end.via.into_iter().chain([end.real]).filter(|real| *real != name) {
                let found = if real.is_relative() { &mut aliases.inside } else { &mut aliases.outside };
                found.entry(real).or_default().insert(name.clone());
            }
        }
        aliases
    }

    /// The other names of a real path.
    pub fn of(&self, real: &Path) -> Vec<PathBuf> {
        let known = if real.is_relative() { &self.inside } else { &self.outside };
        let mut names = Vec::new();
        for folder in real.ancestors() {
            if let (Some(found), Ok(rest)) = (known.get(folder), real.strip_prefix(folder)) {
                names.extend(found.iter().map(|name| joined(name, rest)));
            }
        }
        names
    }

    /// The names that lead to something below a path, which a link at that path would redirect.
    pub fn through(&self, real: &Path) -> impl Iterator<Item = &PathBuf> {
        self.inside
            .range(real.to_owned()..)
            .take_while(move |(path, _)| path.starts_with(real))
            .flat_map(|(_, names)| names)
    }

    /// Every real path that has another name.
    pub fn targets(&self) -> impl Iterator<Item = &PathBuf> {
        self.inside.keys()
    }

    /// The same, outside the workspace.
    pub fn outside_targets(&self) -> impl Iterator<Item = &PathBuf> {
        self.outside.keys()
    }
}

/// A server's `write` path can be a link into the workspace, as `~/.claude` is into a folder of dotfiles.
fn named_by_servers(workspace: &Workspace, policy: &Policy) -> Vec<(PathBuf, PathBuf)> {
    let named = |written: &String| {
        let name = match Path::new(written).strip_prefix("~") {
            Ok(rest) => std::env::home_dir()?.join(rest),
            Err(_) => written.into(),
        };
        let real = name.canonicalize().ok().filter(|real| *real != name)?;
        Some((name, real.strip_prefix(workspace.path()).ok()?.to_owned()))
    };
    policy.servers().values().flat_map(|server| &server.write).filter_map(named).collect()
}

/// A `.git` that is a file names the real folder.
fn git_folder_named_by(workspace: &Workspace, path: &Path) -> Option<PathBuf> {
    let file = Some(workspace.path().join(path)).filter(|file| file.is_file())?;
    Some(fs::read_to_string(file).ok()?.strip_prefix("gitdir: ")?.trim().into())
}

/// Git's configuration can name a folder of hooks, scripts to run, and more configuration. Each gets the
/// name that such a thing usually has in the folder `top`.
fn named_by_git(repository: &Repository, top: &Path) -> Vec<(PathBuf, PathBuf)> {
    let config = Config::of_person(repository);
    let mut named = vec![(top.join(".githooks"), config.hooks(repository))];
    for script in config.scripts(repository) {
        named.push((top.join(".githooks/script"), script));
    }
    for file in config.files(repository) {
        named.push((top.join(".gitconfig"), file));
    }
    // Git's own folder has a stricter rule.
    named.retain(|(_, path)| {
        path.iter().any(|part| part == "..")
            || !(path.starts_with(&repository.common) || path.starts_with(&repository.folder))
    });
    named
}
