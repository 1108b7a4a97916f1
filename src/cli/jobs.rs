//! `jobs`.

use std::time::Duration;

use super::context::Context;
use super::output::{Exit, first_line, table};
use crate::broker::{Answer, JobInfo};
use crate::call::{Json, ProposalId, Result, Timestamp};
use crate::ledger::Stage;

#[derive(clap::Args)]
pub struct Jobs {
    #[command(subcommand)]
    command: Option<JobsCommand>,
}

#[derive(clap::Subcommand)]
enum JobsCommand {
    /// End a job. What it changed is judged and applied.
    Stop { id: ProposalId },
}

impl Jobs {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match self.command {
            Some(JobsCommand::Stop { id }) => stop(context, id),
            None => list(context),
        }
    }
}

fn list(context: &Context) -> Result<Exit> {
    let jobs: Vec<JobInfo> = context.operator()?.get("/v1/jobs")?;
    let row = |job: &JobInfo| {
        let age = humantime::format_duration(Duration::from_secs(Timestamp::now().since(job.started).as_secs()));
        let command =
            job.script.as_ref().map_or(job.name.clone(), |script| format!("{}: {}", job.name, first_line(script)));
        [job.id.into(), job.session.into(), age.to_string(), command]
    };
    Ok(context.out.show(&jobs, |jobs| {
        if jobs.is_empty() {
            return vec!["No job is running.".into()];
        }
        let mut lines = Vec::new();
        for (job, line) in jobs.iter().zip(table(jobs.iter().map(row))) {
            lines.push(line);
            lines.extend(job.warning.iter().map(|warning| format!("    {}  {warning}", job.urls.join(" "))));
        }
        lines
    }))
}

fn stop(context: &Context, id: ProposalId) -> Result<Exit> {
    let answer: Answer = context.operator()?.post(&format!("/v1/jobs/{id}/stop"), &Json::default())?;
    let has_ended = answer.stage != Stage::Running;
    context.out.show(&answer, |answer| match has_ended {
        true => vec![format!("{id} has ended. {}", answer.message)],
        false => vec![format!("{id} was asked to stop, and its changes are still being applied.")],
    });
    Ok(Exit::from_success(has_ended))
}
