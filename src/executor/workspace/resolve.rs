//! Finds where a path really leads. It follows links out of the workspace too, but only to name the
//! place: the gate needs to tell `~/.ssh` from any other outside path.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::Workspace;
use crate::call::{Code, Fault, Result};

/// The kernel's own limits.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Resolved {
    /// Relative inside the workspace, and absolute outside it. It need not exist.
    pub real: PathBuf,
    /// The links that were followed, in the same form.
    pub via: Vec<PathBuf>,
}

impl Resolved {
    pub fn is_inside(&self) -> bool {
        self.real.is_relative()
    }
}

impl Workspace {
    /// With `follow` false, a link in the last place is itself the result.
    pub fn resolve(&self, path: &Path, follow: bool) -> Result<Resolved> {
        self.resolve_with(path, follow, |absolute| match absolute.strip_prefix(self.path()) {
            Ok(inside) => self.read_link(inside).ok(),
            Err(_) => absolute.read_link().ok(),
        })
    }

    /// Resolves with `read_link` saying which absolute paths are links, and to what.
    pub(super) fn resolve_with(
        &self,
        path: &Path,
        follow: bool,
        read_link: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Result<Resolved> {
        let invalid = |why| Err(Fault::new(Code::InvalidArguments, format!("the path {why}")));
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.contains(&0) {
            return invalid("holds a NUL character");
        }
        if bytes.len() > MAX_PATH_BYTES {
            return invalid("is longer than 4,096 bytes");
        }
        let parts =
            |path: &Path| path.components().rev().map(|part| part.as_os_str().to_owned()).collect::<Vec<OsString>>();
        let relative = |path: &Path| path.strip_prefix(self.path()).unwrap_or(path).to_owned();
        let mut here = self.path().to_owned();
        let mut ahead = parts(path);
        let mut via = Vec::new();
        while let Some(part) = ahead.pop() {
            match Path::new(&part).components().next() {
                Some(Component::RootDir) => here = "/".into(),
                Some(Component::ParentDir) => drop(here.pop()),
                Some(Component::Normal(name)) => {
                    here.push(name);
                    if (follow || !ahead.is_empty())
                        && let Some(target) = read_link(&here)
                    {
                        via.push(relative(&here));
                        here.pop();
                        ahead.extend(parts(&target));
                    }
                }
                _ => {}
            }
            if via.len() > MAX_LINKS {
                return invalid("goes through a loop of links");
            }
        }
        Ok(Resolved { real: relative(&here), via })
    }
}
