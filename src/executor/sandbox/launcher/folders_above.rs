//! At the copy level, the folders above a copy are real ones, and the person's home is mostly among them.
//! Programs look for settings in each. Landlock lets them find a file that they then cannot read, and Yarn takes
//! that for fatal. So `access` says that such a file is absent. This protects nothing: Landlock does.

use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::sys::{Answer, Request};
use crate::executor::sandbox::protocol::{Launch, Stage};

pub struct FoldersAbove<'a> {
    copy: &'a Path,
    readable: Vec<&'a PathBuf>,
}

impl<'a> FoldersAbove<'a> {
    pub fn new(stage: &'a Stage, launch: &'a Launch) -> Self {
        let places = [&stage.readable, &stage.writable, &launch.readable, &launch.writable];
        let lent = launch.lent.iter().map(|lent| &lent.top);
        Self { copy: &launch.tree, readable: places.into_iter().flatten().chain(lent).chain([&launch.tree]).collect() }
    }

    pub fn access(&self, request: &Request, path: u64) -> Result<Answer, Errno> {
        let path = request.read_path(path).unwrap_or_default();
        let is_above = path.is_absolute() && path.parent().is_some_and(|folder| self.copy.starts_with(folder));
        let is_readable =
            |real: PathBuf| self.readable.iter().any(|top| path.starts_with(top) || real.starts_with(top));
        if is_above && path.is_file() && !path.canonicalize().is_ok_and(is_readable) {
            Err(Errno::ENOENT)
        } else {
            Ok(Answer::Proceed)
        }
    }
}
