//! The key files. Each holds one line: a prefix that marks it as ours, and 32 random bytes in hex.

use std::fs;
use std::path::PathBuf;

use super::{Home, write_durably};
use crate::call::{Code, Context, Digest, Fault, Result, random};

#[derive(Clone, Copy, Debug, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// Opens sessions.
    Host,
    /// Decides proposals and manages the broker.
    Operator,
    /// Session keys are derived from it.
    Session,
    /// Signs grants.
    Grant,
    /// Signs checkpoints and receipts.
    Audit,
}

impl Key {
    pub const ALL: [Self; 5] = [Self::Host, Self::Operator, Self::Session, Self::Grant, Self::Audit];

    /// What its file holds.
    pub fn line(self, seed: &[u8; 32]) -> String {
        format!("{}{}\n", self.file_and_prefix().1, hex::encode(seed))
    }

    fn file_and_prefix(self) -> (&'static str, &'static str) {
        match self {
            Self::Host => ("host.key", "ggh_"),
            Self::Operator => ("operator.key", "ggo_"),
            Self::Session => ("session.key", "ggx_"),
            Self::Grant => ("grant.key", "ggx_"),
            Self::Audit => ("audit.key", "ggx_"),
        }
    }
}

impl Home {
    pub fn key_file(&self, key: Key) -> PathBuf {
        self.path().join(key.file_and_prefix().0)
    }

    /// Makes each key that is missing, but never a second audit key for a log that the first signed.
    pub fn make_keys(&self) -> Result<()> {
        for key in Key::ALL.into_iter().filter(|key| !self.key_file(*key).exists()) {
            let file = self.key_file(key);
            if matches!(key, Key::Audit) && self.ledger().exists() {
                let remedy = "restore it from a backup, or move the home aside to start a new log";
                return Err(Fault::new(Code::StoreFailed, format!("{} is missing: {remedy}", file.display())));
            }
            write_durably(&file, key.line(&random()?).as_bytes())?;
        }
        Ok(())
    }

    /// The key as it travels in an `Authorization` header.
    pub fn key(&self, key: Key) -> Result<String> {
        Ok(key.line(&self.seed(key)?).trim_end().into())
    }

    pub fn seed(&self, key: Key) -> Result<[u8; 32]> {
        let file = self.key_file(key);
        let line = fs::read_to_string(&file).or_fault(Code::StoreFailed, file.display())?;
        let seed = line.trim().strip_prefix(key.file_and_prefix().1).and_then(|hex| hex.parse::<Digest>().ok());
        let damaged = || Fault::new(Code::StoreFailed, format!("{} does not hold a key", file.display()));
        Ok(seed.ok_or_else(damaged)?.0)
    }
}
