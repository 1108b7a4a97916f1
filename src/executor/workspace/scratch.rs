//! A private folder that is removed when it is dropped.

use std::path::{Path, PathBuf};

use super::root::remove_tree;
use crate::call::{Code, Context, Result};

pub struct Scratch(PathBuf);

impl Scratch {
    /// Where the scratch folders of `parent` lie.
    pub fn holder(parent: &Path) -> PathBuf {
        parent.join("runs")
    }

    pub fn new(parent: &Path) -> Result<Self> {
        let path = Self::holder(parent).join(hex::encode(crate::call::random::<6>()?));
        crate::home::private_folder(&path).or_fault(Code::SandboxFailed, path.display())?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.0) {
            tracing::warn!(%error, "cannot remove a command's scratch folder");
        }
    }
}
