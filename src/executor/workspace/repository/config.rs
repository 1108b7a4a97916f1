//! A repository's configuration, and the parts of it that git gets inside and outside the sandbox.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Repository;
use super::allowed::{is_allowed_setting, is_command};
use super::run::Git;
use super::scripts::{files_named_by, from_home};
use crate::call::{Code, Fault, Result, secret};

/// What the sandbox gets: sections that say how to treat the files and the history. All else, such as
/// how to reach a remote, stays outside.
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

const LIST: [&str; 5] = ["--list", "--includes", "--null", "--show-scope", "--show-origin"];

/// Every setting in force, the user's included, in git's order.
#[derive(Clone, PartialEq)]
pub struct Config(Vec<ConfigEntry>);

#[derive(Clone, PartialEq)]
struct ConfigEntry {
    /// `system`, `global`, `local`, `worktree` or `command`.
    scope: String,
    file: Option<PathBuf>,
    key: String,
    value: Vec<u8>,
}

impl Config {
    /// The repository's own file alone.
    pub(super) fn of_file(repository: &Repository) -> Self {
        let listing = Git::config_file(&repository.common.join("config"), &LIST).bytes().unwrap_or_default();
        Self::parse(repository, &listing)
    }

    pub fn list(repository: &Repository) -> Result<Self> {
        let listing = Git::discovering(&repository.top, &[&["config"], LIST.as_slice()].concat()).bytes()?;
        let config = Self::parse(repository, &listing);
        // Git says nothing here about a repository that it refuses. It only leaves out its settings.
        if !config.0.iter().any(|setting| setting.scope == "local") {
            check_accepted(&repository.top)?;
        }
        config.check_extensions()?;
        Ok(config)
    }

    fn parse(repository: &Repository, listing: &[u8]) -> Self {
        let mut fields = listing.split(|byte| *byte == 0);
        let mut settings = Vec::new();
        while let (Some(scope), Some(origin), Some(entry)) = (fields.next(), fields.next(), fields.next()) {
            let mut parts = entry.splitn(2, |byte| *byte == b'\n');
            settings.push(ConfigEntry {
                scope: String::from_utf8_lossy(scope).into(),
                file: origin.strip_prefix(b"file:").map(|file| repository.top.join(OsStr::from_bytes(file))),
                key: String::from_utf8_lossy(parts.next().unwrap_or_default()).into(),
                value: parts.next().unwrap_or(b"true").into(),
            });
        }
        Self(settings)
    }

    fn check_extensions(&self) -> Result<()> {
        if self.get("core.repositoryformatversion") != Some("1") {
            return Ok(());
        }
        for ConfigEntry { scope, key, .. } in &self.0 {
            let is_known = key == "extensions.worktreeconfig" || is_allowed_setting(key);
            if scope == "local" && key.starts_with("extensions.") && !is_known {
                let message = format!("the repository uses {key}, which this version of grantgate does not support");
                return Err(Fault::new(Code::GitFailed, message));
            }
        }
        Ok(())
    }

    /// The files whose change outdates it, whether or not they exist yet.
    pub fn files(&self, repository: &Repository) -> BTreeSet<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let mut files = BTreeSet::from([
            repository.common.join("config"),
            repository.folder.join("config.worktree"),
            variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into()),
            variable("GIT_CONFIG_GLOBAL").unwrap_or_else(|| from_home(b"~/.gitconfig")),
            variable("XDG_CONFIG_HOME").unwrap_or_else(|| from_home(b"~/.config")).join("git/config"),
        ]);
        for ConfigEntry { file, key, value, .. } in &self.0 {
            files.extend(file.clone());
            if key == "include.path" || key.starts_with("includeif.") {
                let folder = file.as_deref().and_then(Path::parent).unwrap_or(&repository.top);
                files.insert(folder.join(from_home(value)));
            }
            if key.starts_with("includeif.onbranch:") {
                files.extend(["HEAD", "reftable"].map(|name| repository.folder.join(name)));
            }
        }
        files
    }

    fn value(&self, key: &str) -> Option<&[u8]> {
        self.0.iter().rev().find(|setting| setting.key == key).map(|setting| setting.value.as_slice())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.value(key)?).ok()
    }

    /// Anything but a plain no counts as yes.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !["", "false", "no", "off", "0"].contains(&value.to_lowercase().as_str()))
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.value(key).map(from_home)
    }

    pub fn hooks(&self, repository: &Repository) -> PathBuf {
        self.path("core.hookspath").map_or_else(|| repository.common.join("hooks"), |path| repository.top.join(path))
    }

    /// The files that its commands may run, whether or not they exist yet. Git starts them at the top.
    pub fn scripts(&self, repository: &Repository) -> BTreeSet<PathBuf> {
        let commands = self.0.iter().filter(|setting| is_command(&setting.key));
        commands.flat_map(|setting| files_named_by(&String::from_utf8_lossy(&setting.value), &repository.top)).collect()
    }

    /// Whether the configuration itself names a hook for this event, as git 2.54 allows.
    pub fn has_hook_for(&self, event: &str) -> bool {
        self.hook_settings().any(|(key, value)| key.ends_with(".event") && value == event.as_bytes())
    }

    pub fn hook_settings(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let hooks = self.0.iter().filter(|setting| setting.key.starts_with("hook."));
        hooks.map(|setting| (setting.key.as_str(), setting.value.as_slice()))
    }

    /// The user's own ignore rules.
    pub fn excludes(&self) -> String {
        let file = from_home(self.value("core.excludesfile").unwrap_or(b"~/.config/git/ignore"));
        std::fs::read_to_string(file).unwrap_or_default()
    }

    /// For git outside the sandbox: the text of its global configuration, and of the repository's.
    pub fn allowed(&self) -> (Vec<u8>, Vec<u8>) {
        let mut global = Vec::new();
        let mut local = Vec::new();
        for ConfigEntry { scope, key, value, .. } in self.0.iter().filter(|setting| is_allowed_setting(&setting.key)) {
            let text = if matches!(scope.as_str(), "system" | "global") { &mut global } else { &mut local };
            text.extend(spelled(key, value));
        }
        (global, local)
    }

    /// For git in the sandbox: the text of a configuration file with no credential in it.
    pub fn cleaned(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for ConfigEntry { key, value, .. } in &self.0 {
            let (Some((section, _)), Some((_, name))) = (key.split_once('.'), key.rsplit_once('.')) else {
                continue;
            };
            let is_wanted = SECTIONS.contains(&section)
                || KEYS.contains(&key.as_str())
                || (section == "remote" && matches!(name, "url" | "fetch" | "promisor"));
            let value = without_user(&String::from_utf8_lossy(value));
            if is_wanted
                && !LEFT_OUT.contains(&key.as_str())
                && !secret::in_settings(format!("{key}={value}").as_bytes())
            {
                text.extend(spelled(key, value.as_bytes()));
            }
        }
        text
    }
}

fn check_accepted(top: &Path) -> Result<()> {
    match Git::discovering(top, &["rev-parse", "--git-dir"]).bytes() {
        // Git's own words differ between versions, but each names the setting.
        Err(fault) if fault.message.contains("safe.directory") => {
            let top = top.display();
            let message = format!(
                "git refuses the repository at {top}, because another user owns it. If the person trusts that \
                 user, they can run `git config --global --add safe.directory '{top}'`"
            );
            Err(Fault::new(Code::GitFailed, message))
        }
        answer => answer.map(drop),
    }
}

/// One setting as a configuration file spells it.
pub fn spelled(key: &str, value: &[u8]) -> Vec<u8> {
    let Some((scope, name)) = key.rsplit_once('.') else { return Vec::new() };
    let header = match scope.split_once('.') {
        Some((section, subsection)) => [section.as_bytes(), b" ", &quoted(subsection.as_bytes())].concat(),
        None => scope.into(),
    };
    [b"[", header.as_slice(), b"]\n\t", name.as_bytes(), b" = ", &quoted(value), b"\n"].concat()
}

fn quoted(text: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for byte in text {
        match byte {
            b'\\' | b'"' => quoted.extend([b'\\', *byte]),
            b'\n' => quoted.extend(b"\\n"),
            _ => quoted.push(*byte),
        }
    }
    quoted.push(b'"');
    quoted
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
