//! What a caller sends, and its limits.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Call, Code, Digest, Fault, Json, Result, SessionId};
use crate::executor::Prepared;
use crate::ledger::Origin;

const MAX_NAME_BYTES: usize = 256;
const MAX_REASON_BYTES: usize = 8 << 10;

/// A proposed call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub tool: String,
    #[serde(default)]
    pub args: Json,
    /// Shown to the person who decides, as the agent's own words. The gate never sees it.
    pub reason: Option<String>,
    /// A repeat with the same key and the same call gets the first answer.
    pub idempotency_key: Option<String>,
    /// How many seconds the caller will wait. A command that takes longer goes on as a job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patience_s: Option<u32>,
}

/// A grant, presented with the call that it was given for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Execution {
    pub grant: String,
    pub tool: String,
    #[serde(default)]
    pub args: Json,
    /// How many seconds the caller will wait. A command that takes longer goes on as a job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patience_s: Option<u32>,
}

/// A request that is within the limits, and who made it.
pub(super) struct Submission {
    pub session: SessionId,
    pub origin: Origin,
    pub part: Option<NonZeroU32>,
    pub call: Call,
    pub reason: Option<String>,
    pub idempotency: Option<Digest>,
    /// Where an undo or a rewind works, which may not be where the session does.
    pub workspace: Option<PathBuf>,
    /// The state that a person was shown. With any other, the call is not even proposed.
    pub shown: Option<Digest>,
}

impl Submission {
    pub fn check_shown(&self, prepared: &Prepared) -> Result<()> {
        if self.shown.is_none_or(|shown| prepared.has_state(shown)) {
            return Ok(());
        }
        let stale = "the workspace has changed since the plan was shown, so nothing was changed: look again";
        Err(prepared.facts.fault.clone().unwrap_or_else(|| Fault::new(Code::Clash, stale)))
    }

    pub fn internal(session: SessionId, origin: Origin, call: Call) -> Self {
        // A stored call is read back in canonical form, and must have the same digest then.
        let args = serde_json::from_str(call.args.text()).unwrap_or(call.args);
        Self {
            session,
            origin,
            part: None,
            call: Call { args, ..call },
            reason: None,
            idempotency: None,
            workspace: None,
            shown: None,
        }
    }
}

impl Request {
    pub(super) fn submit(self, session: SessionId) -> Result<Submission> {
        let fields = [
            ("tool", Some(&self.tool), MAX_NAME_BYTES),
            ("idempotency_key", self.idempotency_key.as_ref(), MAX_NAME_BYTES),
            ("reason", self.reason.as_ref(), MAX_REASON_BYTES),
        ];
        if let Some((name, _, limit)) =
            fields.iter().find(|(_, text, limit)| text.is_some_and(|text| text.len() > *limit))
        {
            return Err(Fault::new(Code::InvalidRequest, format!("`{name}` is longer than {limit} bytes")));
        }
        let idempotency = self.idempotency_key.map(|key| Digest::of_value(&(session, key)));
        Ok(Submission {
            session,
            origin: Origin::Agent,
            part: None,
            call: Call { tool: self.tool, args: self.args },
            reason: self.reason,
            idempotency,
            workspace: None,
            shown: None,
        })
    }
}
