//! JSON-RPC on raw values, so that no number or schema changes on its way through.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::call::{Code, Fault, Json, Result, parse};
use crate::executor::net;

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
            let id = id.and_then(|id| id.text().parse().ok());
            let answer = error.map(Err).or(result.map(Ok));
            id.zip(answer).map_or(Heard::Stray, |(id, answer)| Heard::Answer(id, answer))
        }
    }
}

/// Why a request got no answer.
pub struct Failure {
    pub fault: Fault,
    pub may_have_arrived: bool,
    /// The server's process is gone, and its notes say why already.
    pub has_ended: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, may_have_arrived: false, has_ended: false }
    }
}

impl From<net::Failure> for Failure {
    fn from(failure: net::Failure) -> Self {
        Self { may_have_arrived: failure.may_have_arrived, ..failure.fault.into() }
    }
}

pub fn ended() -> Failure {
    Failure { has_ended: true, ..failed("ended: `grantgate server list` says why").into() }
}

/// `why` completes "the server ...".
pub fn failed(why: impl Into<String>) -> Fault {
    Fault::new(Code::ServerFailed, why)
}

/// A failure after the request has left.
pub fn unsure(fault: Fault) -> Failure {
    Failure { may_have_arrived: true, ..fault.into() }
}

pub fn too_slow() -> Failure {
    unsure(failed("did not answer in time (its `timeout_s`)"))
}

pub const TOO_LARGE: &str = "sent too large a message (the policy's limits.fetch_mib)";
