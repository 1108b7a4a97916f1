//! How far a tool got. One that needs another call first returns that call, and the way to go on after it.

use std::num::NonZeroU32;

use super::done::Done;
use super::run::Run;
use crate::call::{Call, Json, Result};
use crate::ledger::{Origin, Proposal};

pub enum Progress {
    Done(Box<Done>),
    Waits(FollowUp, Resume),
}

/// A call that follows from another: a transaction to propose, or a redirect.
pub struct FollowUp {
    pub origin: Origin,
    /// Which of a job's changes it carries.
    pub part: Option<NonZeroU32>,
    pub call: Call,
}

/// A follow-up as it was judged and perhaps run, and its result.
pub type Sequel = (Proposal, Option<Json>);

pub(super) type Resume = Box<dyn FnOnce(Result<Sequel>, &Run) -> Result<Progress>>;

impl Progress {
    pub fn after(
        origin: Origin,
        call: Call,
        resume: impl FnOnce(Result<Sequel>, &Run) -> Result<Self> + 'static,
    ) -> Self {
        Self::Waits(FollowUp { origin, part: None, call }, Box::new(resume))
    }
}

impl From<Done> for Progress {
    fn from(done: Done) -> Self {
        Self::Done(Box::new(done))
    }
}
