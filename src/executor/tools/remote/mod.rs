//! The git tools that reach beyond the workspace.

mod fetch;
mod pre_push;
mod promote;
mod push;

use serde_json::{Value, json};

pub use fetch::Fetch;
pub use promote::Promote;
pub use push::Push;

use super::done::Done;
use crate::call::{Fault, Json};

/// A fault goes into the audit, so what a remote or a hook said stands beside it, in the result.
fn conclude(outcome: Result<Value, Fault>, messages: &str) -> Done {
    let (done, mut result) = match outcome {
        Ok(result) => (Done::succeeded(&()), result),
        Err(fault) => (fault.clone().into(), json!({ "error": fault })),
    };
    if let Some(members) = result.as_object_mut().filter(|_| !messages.is_empty()) {
        members.insert("messages".into(), messages.into());
    }
    Done { result: Json::of(&result), ..done }
}
