//! Where a command runs, and what it finds there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::LentFolder;
use super::toolchains::Variables;
use crate::executor::secrets::StandIn;
use crate::executor::workspace::View;
use crate::policy::Policy;

pub struct Site<'a> {
    pub policy: &'a Policy,
    pub workspace: &'a Path,
    /// For a workspace that is watched. A copy of any other is walked.
    pub view: Option<&'a View>,
    /// Where its caches persist.
    pub state: PathBuf,
    /// Folders to hide even if they lie in a readable part of the system.
    pub private: Vec<PathBuf>,
    /// Workspace paths that do not exist for the command.
    pub masks: BTreeSet<PathBuf>,
    /// Absolute paths at which the command finds a link instead, and where each leads.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub readable: Vec<PathBuf>,
    pub lent: Vec<LentFolder>,
    pub hoisted: Vec<Hoisted>,
    /// The environment of the session's client. Without it, the broker's counts.
    pub variables: Option<&'a Variables>,
}

impl<'a> Site<'a> {
    /// A folder of the broker's, with nothing hidden in it and nothing around it.
    pub fn bare(policy: &'a Policy, workspace: &'a Path, state: PathBuf, private: &[PathBuf]) -> Self {
        Self {
            policy,
            workspace,
            view: None,
            state,
            private: private.into(),
            masks: BTreeSet::new(),
            links: Vec::new(),
            readable: Vec::new(),
            lent: Vec::new(),
            hoisted: Vec::new(),
            variables: None,
        }
    }

    /// The links that lie in the workspace, by their paths there.
    pub(super) fn inner_links(&self) -> impl Iterator<Item = (&Path, &PathBuf)> {
        self.links.iter().filter_map(|(path, target)| Some((path.strip_prefix(self.workspace).ok()?, target)))
    }
}

/// A `node_modules` above the workspace, and what is hidden in it.
pub struct Hoisted {
    pub folder: PathBuf,
    pub holes: Vec<PathBuf>,
}

/// Workspace paths at which a command finds other contents than the real ones.
pub type StandInFiles = BTreeMap<PathBuf, StandIn>;
