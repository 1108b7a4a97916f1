//! JSON-RPC on raw values, so that no number or schema changes on its way through.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::call::{Code, Fault, Json, parse};
use crate::executor::net::Failure;

/// A server's result, or its error.
pub type Answer = Result<Box<RawValue>, Box<RawValue>>;

/// What a message from a server means to us.
pub enum Heard {
    Answer(u64, Answer),
    /// It asked for something, and this is our reply.
    Request(String),
    ToolsChanged,
    Notice,
    Stray,
}

#[derive(Deserialize)]
struct Message {
    id: Option<Json>,
    method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

/// Without an id, it is a notification.
pub fn message(id: Option<u64>, method: &str, params: &Json) -> String {
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    format!(r#"{{{id}"jsonrpc":"2.0","method":"{method}","params":{}}}"#, params.text())
}

pub fn hear(bytes: &[u8]) -> Heard {
    let Ok(Message { id, method, result, error }) = parse(bytes, Code::ServerFailed) else { return Heard::Stray };
    match (id, method.as_deref()) {
        (None, Some("notifications/tools/list_changed")) => Heard::ToolsChanged,
        (None, Some(_)) => Heard::Notice,
        (Some(id), Some(method)) => {
            // Sampling, roots and elicitation would reach the model or the person past the gate.
            let refusal = json!({ "code": -32601, "message": "grantgate takes no request from a server" });
            let (key, value) = if method == "ping" { ("result", json!({})) } else { ("error", refusal) };
            Heard::Request(format!(r#"{{"id":{},"jsonrpc":"2.0","{key}":{value}}}"#, id.text()))
        }
        (id, None) => {
            let (id, answer) = (id.and_then(|id| id.text().parse().ok()), error.map(Err).or(result.map(Ok)));
            id.zip(answer).map_or(Heard::Stray, |(id, answer)| Heard::Answer(id, answer))
        }
    }
}

/// `why` completes "the server ...".
pub fn failed(why: impl Into<String>) -> Fault {
    Fault::new(Code::ServerFailed, why)
}

/// A failure after the request has left.
pub fn unsure(fault: Fault) -> Failure {
    Failure { fault, may_have_arrived: true }
}

pub fn too_slow() -> Failure {
    unsure(failed("did not answer in time (its `timeout_s`)"))
}

pub const ENDED: &str = "ended: `grantgate server list` says why";
pub const TOO_LARGE: &str = "sent too large a message (the policy's limits.fetch_mib)";
