//! Payloads that must outlast a request. They live in files, since a deleted row stays in SQLite's log.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Call, Code, Context, Json, Preview, ProposalId, Result};
use crate::home::{Home, write_durably};

/// How long the result of a call with an idempotency key is kept.
const RESULT_AGE: Duration = Duration::from_secs(24 * 3600);

pub(in crate::broker) struct Payloads {
    waiting: PathBuf,
    results: PathBuf,
}

/// A call that waits for a person, with what that person is shown.
#[derive(Serialize, Deserialize)]
pub(in crate::broker) struct Waiting {
    pub call: Call,
    pub reason: Option<String>,
    pub preview: Preview,
    pub background: Vec<Note>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    pub about: String,
    pub text: String,
}

impl Payloads {
    pub fn new(home: &Home) -> Result<Self> {
        Ok(Self { waiting: home.folder("pending")?, results: home.folder("results")? })
    }

    pub fn keep_waiting(&self, id: ProposalId, waiting: &Waiting) -> Result<()> {
        write_durably(&self.waiting.join(id.to_string()), Json::of(waiting).text().as_bytes())
    }

    pub fn waiting(&self, id: ProposalId) -> Result<Waiting> {
        let bytes = fs::read(self.waiting.join(id.to_string()))
            .or_fault(Code::NotPending, format_args!("{id} no longer waits"))?;
        serde_json::from_slice(&bytes).or_fault(Code::StoreFailed, format_args!("the stored call of {id} is damaged"))
    }

    /// Most proposals have no such file, and `prune` gets one that cannot be removed now.
    pub fn drop_waiting(&self, id: ProposalId) {
        let _ = fs::remove_file(self.waiting.join(id.to_string()));
    }

    pub fn keep_result(&self, id: ProposalId, result: &Json) -> Result<()> {
        write_durably(&self.results.join(id.to_string()), result.text().as_bytes())
    }

    pub fn result(&self, id: ProposalId) -> Option<Json> {
        serde_json::from_slice(&fs::read(self.results.join(id.to_string())).ok()?).ok()
    }

    /// Removes old results, and waiting calls that a crash left behind.
    pub fn prune(&self, is_open: impl Fn(ProposalId) -> bool) {
        for (folder, oldest) in [(&self.results, RESULT_AGE), (&self.waiting, Duration::from_secs(60))] {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let age =
                    entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
                if age > Some(oldest) && !entry.file_name().to_string_lossy().parse().is_ok_and(&is_open) {
                    let _ = fs::remove_file(entry.path());
                }
            }
        }
    }
}
