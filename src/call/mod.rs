//! The vocabulary that every layer shares: the canonical call, its facts, its class and its faults.

mod cancel;
mod class;
mod digest;
mod facts;
mod fault;
mod id;
mod json;
mod label;
mod link;
mod outward;
pub mod pattern;
mod report;
pub mod secret;
mod text;
mod time;

pub use cancel::{Cancel, Probe};
pub use class::{Class, Grantable};
pub use digest::{Digest, Hasher, random};
pub use facts::{Access, Binding, Effect, Facts, Objection, Place, Port, Touch};
pub use fault::{Code, Context, Fault, Refusal, Result};
pub use id::{Batch, HomeId, MandateId, ProposalId, SessionId};
pub use json::{Json, MAX_DEPTH, parse};
pub use label::{Label, Secrecy, Trust};
pub use link::has_link;
pub use outward::{Destination, Outward, RequestKind, Vicinity};
pub use report::{Change, ChangeKind, Format, Level, Preview, Section, Status};
pub use text::{Piece, check_name, count, name_of, one_line, pieces, visible};
pub use time::{Deadline, Timestamp};

use serde::{Deserialize, Serialize};

/// A tool and its canonical arguments. Two calls that mean the same have the same digest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    pub args: Json,
}

impl Call {
    /// The SHA-256 of `{"args":ARGS,"tool":TOOL}` in canonical form.
    pub fn digest(&self) -> Digest {
        let tool = Json::of(&self.tool);
        Digest::of_parts(["{\"args\":", self.args.text(), ",\"tool\":", tool.text(), "}"])
    }
}
