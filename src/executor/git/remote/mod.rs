//! Git beyond the workspace: the user's remotes, and the worktrees that sessions get.
//!
//! All of it runs outside the sandbox, so none of it runs a repository's hooks or filters.

mod outgoing;
mod review;
mod transport;
mod worktree;

use std::path::{Path, PathBuf};

use url::Url;

pub use outgoing::Outgoing;
pub use review::Range;
pub use transport::{ALIAS, Exchange};
pub use worktree::Worktree;

use crate::call::{Code, Fault, Result};
use crate::executor::workspace::{Config, Repository, View, without_user};

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Fetch,
    Push,
}

/// A remote that the user configured, with the address that git would really use.
pub struct Remote {
    pub repository: Repository,
    pub name: String,
    /// It may hold a password, so it goes to git and nowhere else.
    url: String,
    pub config: Config,
}

impl Remote {
    pub fn resolve(view: &View, name: &str, direction: Direction) -> Result<Self> {
        check_name("remote", name)?;
        let original = repository_of(view.checkout())?.top;
        let (repository, invalid) = (repository_of(view.path())?, |why| Fault::new(Code::InvalidArguments, why));
        let config = Config::read(&repository)?;
        let push = (direction == Direction::Push).then_some(["--push", "--all"]).into_iter().flatten();
        let Ok(url) = repository.git(["remote", "get-url"].into_iter().chain(push).chain([name])).text() else {
            let names = repository.git(["remote"]).text()?.replace('\n', ", ");
            return Err(invalid(format!(
                "no such remote is configured, and only the person can add one; there are: [{names}]"
            )));
        };
        if url.contains('\n') {
            return Err(invalid(format!(
                "{name} has several push addresses, and a grant covers one: ask the person to push"
            )));
        }
        let url = match local_path(&url) {
            None => url,
            Some(path) => {
                // Git runs the hooks and obeys the configuration of a repository on this machine.
                let end = view.resolve(&original.join(path), true)?;
                let is_writable = |path: &PathBuf| path.is_relative() || path.starts_with(&original);
                if end.via.iter().chain([&end.real]).any(is_writable) {
                    return Err(invalid(format!(
                        "{name} lies in the working tree, where an agent can write its hooks: ask the person to move it"
                    )));
                }
                if url.starts_with("file://") { url } else { end.real.to_string_lossy().into() }
            }
        };
        Ok(Self { config, repository, name: name.into(), url })
    }

    /// The address without its credentials.
    pub fn address(&self) -> String {
        let address = without_user(&self.url);
        match Url::parse(&address) {
            Ok(mut url) if url.password().is_some() => url.set_password(None).map(|()| url.into()).unwrap_or_default(),
            _ => address,
        }
    }

    /// The ref that says where one of its branches was last seen.
    pub fn tracking(&self, branch: &str) -> String {
        format!("refs/remotes/{}/{branch}", self.name)
    }

    /// As far as this repository has heard.
    pub fn default_branch(&self) -> Option<String> {
        let target = self.repository.git(["symbolic-ref", "--quiet", &self.tracking("HEAD")]).text().ok()?;
        target.strip_prefix(&self.tracking("")).map(String::from)
    }
}

/// As git reads an address: it is a path unless a colon comes before the first slash.
fn local_path(url: &str) -> Option<PathBuf> {
    if let Some(rest) = url.strip_prefix("file://") {
        let path = rest.get(rest.find('/')?..)?;
        return Some(percent_encoding::percent_decode_str(path).decode_utf8_lossy().as_ref().into());
    }
    match (url.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => Some(home.join(rest)),
        _ => (!url.split('/').next()?.contains(':')).then(|| url.into()),
    }
}

pub fn repository_of(folder: &Path) -> Result<Repository> {
    let found = folder.is_absolute().then(|| Repository::around(folder)).flatten();
    found.ok_or_else(|| Fault::new(Code::InvalidArguments, "the workspace is not in a git repository"))
}

/// The commit that a full ref names, if there is one.
pub fn commit_at(repository: &Repository, name: &str) -> Option<String> {
    repository.git(["show-ref", "--verify", "--hash", name]).text().ok()
}

/// Git's rules for a ref's name, and nothing that git could take for an option or a refspec.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let is_bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    let is_bad = name.len() > MAX_NAME_BYTES
        || name.starts_with(['-', '+'])
        || name.starts_with("refs/")
        || name.ends_with('.')
        || matches!(name, "HEAD" | "@")
        || name.contains("..")
        || name.contains("@{")
        || name.contains(|c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c))
        || name.split('/').any(is_bad_part);
    if is_bad {
        let message = format!(
            "`{what}` must be a plain name of at most {MAX_NAME_BYTES} bytes: no option, address, refspec or revision"
        );
        return Err(Fault::new(Code::InvalidArguments, message));
    }
    Ok(())
}
