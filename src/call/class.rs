//! Risk classes. [`Grantable`] is [`Class`] without R4, and grants are minted from it alone.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Class {
    /// Reading in the workspace.
    R0,
    /// A sandboxed command, or a local change that can be undone.
    R1,
    /// An effect outside the machine.
    R2,
    /// Production, irreversible, wide, or files that run by themselves.
    R3,
    /// Credentials, the broker, git metadata, an agent's permissions. Never granted.
    R4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grantable {
    R0,
    R1,
    R2,
    R3,
}

impl Class {
    pub fn grantable(self) -> Option<Grantable> {
        match self {
            Self::R0 => Some(Grantable::R0),
            Self::R1 => Some(Grantable::R1),
            Self::R2 => Some(Grantable::R2),
            Self::R3 => Some(Grantable::R3),
            Self::R4 => None,
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
