//! The keys of outside executors. Only their digests are kept.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Identity;
use crate::call::{Code, Digest, Fault, Result, check_name, random};
use crate::ledger::Table;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Name {
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecutorKey {
    pub name: String,
    /// Shown this once.
    pub key: String,
}

impl Identity {
    /// Adding a name again replaces its key.
    pub fn add_executor(&self, person: &str, name: String) -> Result<ExecutorKey> {
        check_name(&name).map_err(|why| Fault::new(Code::InvalidRequest, why))?;
        let key = format!("gge_{}", hex::encode(random::<32>()?));
        self.set_executor(&name, Some(Digest::of(&key)));
        self.ledger.record(None, "executor_added", format!("{name} by {person}")).map(|()| ExecutorKey { name, key })
    }

    pub fn remove_executor(&self, person: &str, name: &str) -> Result<Vec<String>> {
        if self.set_executor(name, None).is_none() {
            return Err(Fault::new(Code::NotFound, "there is no such executor"));
        }
        self.ledger.record(None, "executor_removed", format!("{name} by {person}")).map(|()| self.executors())
    }

    pub fn executors(&self) -> Vec<String> {
        self.executors.lock().keys().cloned().collect()
    }

    pub(super) fn executor_with(&self, key: Digest) -> Option<String> {
        self.executors.lock().iter().find(|(_, kept)| **kept == key).map(|(name, _)| name.clone())
    }

    fn set_executor(&self, name: &str, key: Option<Digest>) -> Option<Digest> {
        let mut executors = self.executors.lock();
        let old = executors.remove(name);
        if let Some(key) = key {
            executors.insert(name.into(), key);
        }
        self.ledger.write().put(Table::Setting, "executors", &*executors);
        old
    }
}
