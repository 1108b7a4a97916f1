//! Putting a policy in force. The operator sends the text itself, so what was compared is what is
//! activated, whatever happens to the files meanwhile.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Admin;
use crate::call::{Code, Context, Digest, Fault, Result, count};
use crate::home::Home;
use crate::ledger::{Queue, Reader, Table};
use crate::policy::{Amendment, Policy, Source};

/// The operator's part of a policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyFiles {
    /// The absolute path of their folder, which is R4 while they are active.
    pub folder: Option<PathBuf>,
    pub sources: Vec<Source>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Activation {
    pub files: PolicyFiles,
    /// The digest of the policy that they were compared with. It must still be active.
    pub replaces: Digest,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub old: Digest,
    pub new: Digest,
    pub amendments: Vec<Amendment>,
}

impl Comparison {
    fn new(old: &Policy, new: &Policy) -> Self {
        Self { old: old.digest(), new: new.digest(), amendments: new.amendments_to(old) }
    }

    pub fn widenings(&self) -> usize {
        self.amendments.iter().filter(|amendment| amendment.widens).count()
    }
}

impl PolicyFiles {
    pub fn read(folder: &Path) -> Result<Self> {
        let sources = Source::read_folder(folder)?;
        Ok(Self { folder: Some(real_folder(folder)?), sources })
    }

    /// Those that were activated last.
    pub fn active(ledger: &Reader) -> Result<Self> {
        Ok(ledger.get(Table::Setting, "policy")?.unwrap_or_default())
    }

    /// The folders that no tool may touch while these are active.
    pub(super) fn own_folders(&self, home: &Home) -> Arc<[PathBuf]> {
        std::iter::once(home.path().into()).chain(self.folder.clone()).collect()
    }

    /// A file's name depends on how its folder was spelled, and is no part of the policy.
    pub(super) fn are_same(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&Source, &Source)| ours.text == theirs.text;
        (&self.folder, self.sources.len()) == (&other.folder, other.sources.len())
            && self.sources.iter().zip(&other.sources).all(is_same)
    }

    pub(super) fn keep(&self, queue: &mut Queue, digest: Digest) {
        queue.put(Table::Policy, digest, self);
        queue.put(Table::Setting, "policy", self);
    }
}

fn real_folder(folder: &Path) -> Result<PathBuf> {
    folder.canonicalize().or_fault(Code::InvalidPolicy, folder.display())
}

impl Admin {
    pub fn compare_policy(&self, files: &PolicyFiles) -> Result<Comparison> {
        Ok(Comparison::new(&self.sessions.policy(), &Policy::compile(&files.sources)?))
    }

    pub fn activate(&self, person: &str, activation: Activation) -> Result<Comparison> {
        let Activation { mut files, replaces } = activation;
        if files.folder.as_ref().is_some_and(|folder| folder.is_relative()) {
            return Err(Fault::new(Code::InvalidRequest, "`folder` must be an absolute path"));
        }
        files.folder = files.folder.as_deref().map(real_folder).transpose()?;
        let policy = Arc::new(Policy::compile(&files.sources)?);
        let comparison = Comparison::new(&self.sessions.policy(), &policy);
        let widenings = count(comparison.widenings(), "widening");
        let record = |queue: &mut Queue| {
            queue.event(
                None,
                "policy_activated",
                format!("{} for {replaces}, {widenings}, by {person}", comparison.new),
            );
            files.keep(queue, comparison.new);
        };
        if comparison.old != replaces
            || !self.sessions.replace_policy(replaces, policy.clone(), files.own_folders(&self.home), record)
        {
            let message = "Nothing changed: another policy was activated meanwhile. Compare yours with it again.";
            return Err(Fault::new(Code::Clash, message));
        }
        self.executor.ports.follow_policy(&policy);
        self.sessions.checkpoint().map(|_| comparison)
    }
}
