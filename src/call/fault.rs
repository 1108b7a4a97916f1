//! The one error type. Programs match on the code; people read the message, which never holds a
//! payload or a key.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

/// The stable name of a fault's cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    InvalidArguments,
    InvalidWorkspace,
    InvalidPolicy,
    TooLarge,
    TooManySessions,
    TooManyProposals,
    Unauthenticated,
    Forbidden,
    ForeignOrigin,
    NotFound,
    MethodNotAllowed,
    IdempotencyConflict,
    NotPending,
    ConfirmationRequired,
    OnHold,
    GrantInvalid,
    GrantMismatch,
    GrantExpired,
    GrantSpent,
    GrantVoid,
    GrantSuperseded,
    AlreadyExists,
    NotAFile,
    NotAFolder,
    FolderNotEmpty,
    BinaryFile,
    NoMatch,
    AmbiguousMatch,
    Clash,
    NotUndoable,
    Cancelled,
    SandboxUnavailable,
    SandboxFailed,
    CommandFailed,
    TimedOut,
    LimitReached,
    GitFailed,
    MergeConflict,
    NetworkFailed,
    AddressRefused,
    MailFailed,
    ToolFailed,
    ServerFailed,
    ServerSuspended,
    Io,
    OutcomeUnknown,
    StoreFailed,
    AuditMismatch,
    Unreachable,
    Internal,
}

impl Fault {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// Turns a library's error into a fault that says what was being done.
pub trait Context<T> {
    fn or_fault(self, code: Code, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_fault(self, code: Code, doing: impl Display) -> Result<T> {
        self.map_err(|error| Fault::new(code, format!("{doing}: {error}")))
    }
}
