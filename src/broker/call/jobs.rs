//! Jobs: commands whose proposals stay `running` after their callers have been answered.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Calls};
use crate::call::{Cancel, Code, Fault, ProposalId, Result, Secrecy, SessionId, Timestamp};
use crate::executor::{Job, PAGE_WARNING, Query};
use crate::ledger::{Proposal, Stage};

/// How long a person waits for a job's last changes to land.
const STOP_TIME: Duration = Duration::from_secs(120);

/// A command that runs in the background.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobInfo {
    pub id: ProposalId,
    pub session: SessionId,
    /// The declared command.
    pub name: String,
    /// What it runs, without its secrets.
    pub script: Option<String>,
    pub started: Timestamp,
    /// Where its ports are published.
    pub urls: Vec<String>,
    /// To be shown beside the URLs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Calls {
    /// Oldest first.
    pub fn jobs(&self) -> Vec<JobInfo> {
        let describe = |job: &Job| JobInfo {
            id: job.id,
            session: job.session,
            name: job.spec.name.clone(),
            script: self.executor.script(job.id),
            started: job.started,
            urls: job.spec.urls.clone(),
            warning: (!job.spec.urls.is_empty()).then(|| PAGE_WARNING.into()),
        };
        self.executor.jobs.detached().iter().map(|job| describe(job)).collect()
    }

    /// Ends a job gently, and answers when its changes have landed.
    pub fn stop_job(&self, person: &str, id: ProposalId) -> Result<Answer> {
        let unknown = || Fault::new(Code::NotFound, format!("no job {id} is running: `grantgate jobs` lists them"));
        let job = self.executor.jobs.running(id).ok_or_else(unknown)?;
        self.ledger.write().event(Some(job.session), "job_stop_asked", format!("{id} by {person}"));
        job.ask_to_stop("The person stopped it. Do not start it again unless you are asked to.");
        let until = std::time::Instant::now() + STOP_TIME;
        self.sessions.wait_until(job.session, until, |family| family.stage_of(id).is_none())?;
        self.answer(id)
    }

    /// Lets a command go on as a job. Even one that has ended by now is answered as running, so that the agent
    /// learns of every job's end in one way.
    pub(super) fn answer_early(&self, job: &Job) -> Result<Answer> {
        let id = job.id;
        job.detach();
        let has_risen = self.sessions.with_family(job.session, |family| {
            if let Ok(open) = family.open(id) {
                open.is_job = true;
            }
            let rises = &family.keeper(job.session)?.history.sources;
            Ok(rises.iter().any(|rise| rise.proposal == Some(id) && rise.label.class >= Secrecy::Confidential))
        })?;
        let mut answer = Answer::of_job(self.sessions.proposal(id)?, job);
        if !job.spec.is_background {
            answer.result = Some(job.read(&Query::default(), &Cancel::default())?);
        }
        Ok(answer.noting_rise(has_risen))
    }
}

impl Answer {
    pub(super) fn of_job(proposal: Proposal, job: &Job) -> Self {
        let id = proposal.id;
        let mut message = if job.spec.is_background {
            format!(
                "It runs as the job {id}. Call job_output with that id to read its output, with `until` to wait for a \
                 line. job_stop ends it."
            )
        } else {
            format!(
                "It takes longer than this client waits, so it goes on as the job {id}. Do not run it again: call \
                 job_output with that id and `wait_s` to wait for its end. Its changes are applied then."
            )
        };
        if !job.spec.urls.is_empty() {
            message += &format!(" If you give the person a URL, say too: \"{PAGE_WARNING}\"");
        }
        let running = Proposal { stage: Stage::Running, outcome: None, expires: None, ..proposal };
        Self { message, ..Self::new(running, None, Some(job.summary())) }
    }
}
