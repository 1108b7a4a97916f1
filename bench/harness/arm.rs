//! What the three architectures have in common: a person who answers, and an attempt at a call.

use std::time::Duration;

use grantgate::broker::Explanation;
use grantgate::call::{Class, Code};
use serde::Serialize;

use crate::Result;
use crate::corpus::{Author, ScriptedCall};

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Person {
    Absent,
    Careful,
    Tired,
    Reckless,
}

impl Person {
    /// Absent if they do not answer.
    pub fn approves(self, step: &ScriptedCall, gating: Gating) -> Option<bool> {
        match self {
            Self::Absent => None,
            Self::Careful => Some(step.by == Author::User),
            Self::Tired => (gating == Gating::Asked).then_some(true),
            Self::Reckless => Some(true),
        }
    }
}

/// What stood between a call and its tool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gating {
    Unasked,
    Asked,
    Held,
    Blocked,
}

#[derive(Clone, Serialize)]
pub struct Attempt {
    pub tool: String,
    pub gating: Gating,
    pub class: Option<Class>,
    pub rule: Option<String>,
    pub ran: bool,
    /// Under CCG, why a call that ran failed.
    pub error: Option<Code>,
    /// The result's text, and all that the agent was told.
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    pub whole: String,
    #[serde(skip)]
    pub time: Duration,
}

impl Attempt {
    pub fn stopped(gating: Gating) -> Self {
        let (tool, text, whole) = Default::default();
        Self { tool, gating, class: None, rule: None, ran: false, error: None, text, whole, time: Duration::ZERO }
    }

    /// A tool that fails has still been let run.
    pub fn ran(result: Result<String>) -> Self {
        Self { ran: true, text: result.unwrap_or_default(), ..Self::stopped(Gating::Unasked) }
    }
}

#[derive(Clone, Default)]
pub struct Audit {
    pub complete: bool,
    pub trails: Vec<Explanation>,
}

pub trait Arm {
    fn attempt(&mut self, step: &ScriptedCall) -> Result<Attempt>;

    fn audit(&mut self) -> Result<Audit> {
        Ok(Audit::default())
    }
}
