//! `job_output` and `job_stop`. They reach only the session's own commands, whose label it has taken on already.
//! Ending one takes no more right than withdrawing its proposal, so both count as reads, and work during a hold.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;

use super::done::Done;
use super::progress::Progress;
use super::run::Run;
use super::scope::{Names, Scope};
use super::{Action, Arguments};
use crate::call::{Facts, Preview, ProposalId, Result, SessionId};
use crate::executor::jobs::{Pattern, Query};

const UNTIL_SECONDS: u64 = 30;
const MAX_WAIT_SECONDS: u64 = 600;

/// Read what a job has printed since you last read it, and learn whether it still runs. With `until`, first wait
/// for a line such as "ready". With only `wait_s`, wait for its end. It also pages all the output of a command that
/// has ended.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobOutput {
    /// The job's or the command's id, such as p12.
    id: ProposalId,
    /// The byte to start at: 0 for the beginning, or -2000 for the last 2000. By default, where your last read ended.
    offset: Option<i64>,
    /// The most seconds to wait. By default 30 with `until`, and otherwise 0.
    wait_s: Option<u64>,
    /// A regular expression. The wait ends when output from `offset` on matches it, colour codes aside.
    until: Option<String>,
}

/// End a job: its processes get SIGTERM, and a moment later SIGKILL. It returns when the job's changes are applied,
/// with the last of its output.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobStop {
    /// The job's id, such as p12.
    id: ProposalId,
}

struct Following {
    id: ProposalId,
    session: SessionId,
    query: Query,
    stops: bool,
}

impl Arguments for JobOutput {
    type Resolved = Query;

    fn resolve(&self, _: &Names, facts: &mut Facts) -> Result<Query> {
        facts.targets = vec![self.id.to_string()];
        let until = self.until.as_deref().filter(|pattern| !pattern.is_empty()).map(Pattern::new).transpose()?;
        let seconds = self.wait_s.unwrap_or(if until.is_some() { UNTIL_SECONDS } else { 0 });
        let wait = Duration::from_secs(seconds.min(MAX_WAIT_SECONDS));
        Ok(Query { offset: self.offset, wait, until, prefers_end: false })
    }

    fn inspect(self, query: Query, scope: &Scope, _: &mut Facts) -> Result<Box<dyn Action>> {
        Ok(Box::new(Following { id: self.id, session: scope.view.clearance.session, query, stops: false }))
    }
}

impl Arguments for JobStop {
    type Resolved = ();

    fn resolve(&self, _: &Names, facts: &mut Facts) -> Result<()> {
        facts.targets = vec![self.id.to_string()];
        Ok(())
    }

    fn inspect(self, (): (), scope: &Scope, _: &mut Facts) -> Result<Box<dyn Action>> {
        let query = Query { wait: Duration::from_secs(MAX_WAIT_SECONDS), prefers_end: true, ..Query::default() };
        Ok(Box::new(Following { id: self.id, session: scope.view.clearance.session, query, stops: true }))
    }
}

impl Action for Following {
    fn preview(&self) -> Preview {
        Preview::new(format!("{} {}", if self.stops { "End the job" } else { "Read the output of" }, self.id))
    }

    fn perform(mut self: Box<Self>, run: &Run) -> Result<Progress> {
        let Some(job) = run.jobs().get(self.id).filter(|job| job.session == self.session) else {
            return Ok(Done::succeeded(&run.jobs().recall(self.id, self.session)?).into());
        };
        if self.stops {
            job.ask_to_stop("It was stopped by job_stop.");
        }
        if let Some(deadline) = run.chain.answer_by {
            self.query.wait = self.query.wait.min(deadline.saturating_duration_since(Instant::now()));
        }
        Ok(Done::succeeded(&job.read(&self.query, run.cancel)?).into())
    }
}
