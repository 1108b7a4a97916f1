//! The stages of a proposal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::Status;

/// How far a proposal has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Waits for a person.
    Pending,
    /// Waits for the agent to collect its grant.
    Approved,
    Granted,
    Running,
    Succeeded,
    Failed,
    Unknown,
    #[default]
    Denied,
    Expired,
    Cancelled,
    /// What it would touch changed after it was judged.
    Superseded,
    /// A hold, a new policy or a restart ended it.
    Void,
}

impl Stage {
    pub const OPEN: [Self; 4] = [Self::Pending, Self::Approved, Self::Granted, Self::Running];

    pub fn is_open(self) -> bool {
        Self::OPEN.contains(&self)
    }
}

impl From<Status> for Stage {
    fn from(status: Status) -> Self {
        match status {
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
            Status::Unknown => Self::Unknown,
        }
    }
}
