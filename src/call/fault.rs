//! The one error type. Programs match on the code and the refusal; people read the message, which
//! never holds a payload or a key.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
    /// Present if the message says that nothing ran. It travels in the API's errors, and is not stored.
    #[serde(skip)]
    pub refusal: Option<Refusal>,
}

/// Why nothing ran, where a client has advice of its own to add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    SessionEnded,
    /// One of a delegation's actions names no tool, or is outside the role.
    BadAction,
    /// The code tells the cause.
    #[serde(other)]
    Other,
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
        Self { code, message: message.into(), refusal: None }
    }

    /// A fault whose message is "Nothing ran: " and then `why`.
    pub fn refused(code: Code, why: impl Display) -> Self {
        Self::refused_as(Refusal::Other, code, why)
    }

    pub fn refused_as(refusal: Refusal, code: Code, why: impl Display) -> Self {
        Self { code, message: format!("Nothing ran: {why}"), refusal: Some(refusal) }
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
