//! What a performed call gave.

use serde::Serialize;
use serde_json::json;

use crate::call::{Code, Digest, Fault, Json, Level, Status, Timestamp};
use crate::executor::secrets::Vault;
use crate::ledger::Outcome;

/// What a performed call gave.
pub struct Done {
    /// The broker adds the time, the result's digest, the home and the signature as it records it.
    pub outcome: Outcome,
    /// As the agent may have it.
    pub result: Json,
    /// The result before it went through a sanitizer, if it did. Labels are taken from this.
    pub unsanitized: Option<Json>,
}

impl Done {
    /// What someone else's program reports of a call.
    pub fn reported(vault: &Vault, status: Status, result: &Json) -> Self {
        let scrubbed = serde_json::from_slice(&vault.scrub(result.text().as_bytes()));
        let error = match status {
            Status::Succeeded => None,
            Status::Failed => Some(Fault::new(Code::ToolFailed, "the tool reported a failure")),
            Status::Unknown => {
                Some(Fault::new(Code::OutcomeUnknown, "the tool could not tell whether it had an effect"))
            }
        };
        Self::new(status, error, &scrubbed.unwrap_or_else(|_| Json::of("[secret]")))
    }

    pub(super) fn new(status: Status, error: Option<Fault>, result: &impl Serialize) -> Self {
        let outcome = Outcome {
            status,
            finished: Timestamp::now(),
            result: Digest::default(),
            error,
            changes: Vec::new(),
            sandbox: None,
            follow_up: None,
            has_landed: false,
            is_journalled: false,
            tested: None,
            home: None,
            signature: String::new(),
        };
        Self { outcome, result: Json::of(result), unsanitized: None }
    }

    pub(super) fn succeeded(result: &impl Serialize) -> Self {
        Self::new(Status::Succeeded, None, result)
    }

    /// For a call that ran a program.
    pub(super) fn in_sandbox(mut self, level: Level) -> Self {
        self.outcome.sandbox = Some(level);
        self
    }

    pub(super) fn set_error(&mut self, fault: Fault) {
        self.outcome.status = if fault.code == Code::OutcomeUnknown { Status::Unknown } else { Status::Failed };
        self.outcome.error = Some(fault);
    }
}

impl From<Fault> for Done {
    fn from(fault: Fault) -> Self {
        let mut done = Self::succeeded(&json!({ "error": fault }));
        done.set_error(fault);
        done
    }
}
