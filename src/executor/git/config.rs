//! A repository's configuration, and the part of it that a command may see.

use std::fmt::Write;
use std::path::PathBuf;

use super::Repository;
use crate::call::{Result, secret};

/// Sections that say how to treat the files and the history. All else, such as how to reach a
/// remote, stays outside.
const SECTIONS: &[&str] = &[
    "core",
    "extensions",
    "branch",
    "submodule",
    "filter",
    "diff",
    "merge",
    "init",
    "i18n",
    "index",
    "feature",
    "status",
    "author",
    "committer",
];
const KEYS: &[&str] = &["user.name", "user.email", "commit.cleanup"];
const LEFT_OUT: &[&str] = &[
    "core.bare",
    "core.worktree",
    "core.fsmonitor",
    "core.sshcommand",
    "core.askpass",
    "core.gitproxy",
    "core.pager",
    "core.editor",
    "core.excludesfile",
    "core.attributesfile",
    "core.splitindex",
    "extensions.worktreeconfig",
    "init.templatedir",
];

/// Every setting in force, the user's included, in git's order.
pub struct Config(Vec<(String, String)>);

impl Config {
    pub fn read(repository: &Repository) -> Result<Self> {
        let listing = repository.git(["config", "--list", "--null"]).text()?;
        let entry = |entry: &str| {
            entry
                .split_once('\n')
                .map_or_else(|| (entry.into(), "true".into()), |(key, value)| (key.into(), value.into()))
        };
        let mut entries: Vec<(String, String)> = listing.split_terminator('\0').map(entry).collect();
        // The last of these is the broker's own, with which it keeps hooks from running outside.
        entries.iter().rposition(|(key, _)| key == "core.hookspath").map(|own| entries.remove(own));
        Ok(Self(entries))
    }

    /// The files whose change outdates it.
    pub fn files(repository: &Repository) -> Vec<PathBuf> {
        let own = [repository.common.join("config"), repository.folder.join("config.worktree")];
        own.into_iter()
            .chain(
                std::env::home_dir()
                    .into_iter()
                    .flat_map(|home| [home.join(".gitconfig"), home.join(".config/git/config")]),
            )
            .collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Anything but a plain no counts as yes.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !["", "false", "no", "off", "0"].contains(&value.to_lowercase().as_str()))
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.get(key).map(from_home)
    }

    pub fn hooks(&self, repository: &Repository) -> PathBuf {
        self.path("core.hookspath").map_or_else(|| repository.common.join("hooks"), |path| repository.top.join(path))
    }

    /// The user's own ignore rules.
    pub fn excludes(&self) -> String {
        std::fs::read_to_string(from_home(self.get("core.excludesfile").unwrap_or("~/.config/git/ignore")))
            .unwrap_or_default()
    }

    /// The text of a configuration file with no credential in it.
    pub fn cleaned(&self) -> String {
        let mut text = String::new();
        for (key, value) in &self.0 {
            let (Some((section, _)), Some((scope, name))) = (key.split_once('.'), key.rsplit_once('.')) else {
                continue;
            };
            let is_wanted = SECTIONS.contains(&section)
                || KEYS.contains(&key.as_str())
                || (section == "remote" && matches!(name, "url" | "fetch" | "promisor"));
            let value = without_user(value);
            if is_wanted
                && !LEFT_OUT.contains(&key.as_str())
                && !secret::in_settings(format!("{key}={value}").as_bytes())
            {
                let subsection =
                    scope.split_once('.').map(|(_, subsection)| format!(" {}", quoted(subsection))).unwrap_or_default();
                let _ = writeln!(text, "[{section}{subsection}]\n\t{name} = {}", quoted(&value));
            }
        }
        text
    }
}

fn from_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| path.into(), |rest| std::env::home_dir().unwrap_or_default().join(rest))
}

/// A value as a configuration file spells it.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// A token often stands where a web address has its user, or in its query.
pub fn without_user(address: &str) -> String {
    match address.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) {
        Some((scheme, rest)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            format!(
                "{scheme}://{}{}",
                authority.rsplit('@').next().unwrap_or_default(),
                path.split('?').next().unwrap_or_default()
            )
        }
        None => address.into(),
    }
}
