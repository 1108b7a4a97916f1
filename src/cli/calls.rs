//! `call` and `undo`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use super::context::Context;
use super::lending::Lending;
use super::output::{Exit, Lines, split, table};
use crate::broker::{Answer, NewSession, Request, Verdict};
use crate::call::{Code, Context as _, Json, ProposalId, Result, Status, parse};
use crate::client::{Client, Part, ShownImage, environment, parts};
use crate::home::Key;

/// The session in which the command line plays the agent.
#[derive(clap::Args)]
pub struct AsAgent {
    /// The workspace. By default, the current folder.
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// The session's name. Calls under one name in one workspace share their history.
    #[arg(long, value_name = "NAME", default_value = "cli")]
    session: String,
    /// Work in a git worktree of the workspace. git_promote brings the commits back.
    #[arg(long)]
    worktree: bool,
    #[command(flatten)]
    lending: Lending,
    /// One of the policy's roles.
    #[arg(long)]
    role: Option<String>,
    /// Your own words, in which destinations count as named.
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// How long to wait for a person. By default, until the proposal expires at a terminal, and
    /// not at all in a script.
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
}

#[derive(clap::Args)]
pub struct Call {
    /// Such as fs_read.
    tool: String,
    /// A JSON object, or - to read it from standard input.
    #[arg(value_name = "ARGS_JSON", default_value = "{}")]
    args: String,
    /// Shown to the person who decides.
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    agent: AsAgent,
}

impl AsAgent {
    pub(super) fn connect(&self, context: &Context) -> Result<Client> {
        let workspace = self.workspace.clone().unwrap_or_else(|| ".".into());
        let workspace = workspace.canonicalize().or_fault(Code::InvalidWorkspace, workspace.display())?;
        let session = NewSession {
            workspace: Some(workspace),
            name: Some(self.session.clone()),
            prompt: self.prompt.clone(),
            role: self.role.clone(),
            worktree: self.worktree,
            read: Some(self.lending.real_paths()?),
            env: Some(environment()),
            ..NewSession::default()
        };
        Ok(Client::connect(&context.home, Key::Host)?.open_session(&session)?.1)
    }

    pub(super) fn call(&self, context: &Context, agent: &Client, request: &Request) -> Result<Answer> {
        let answer = agent.call(request)?;
        let patience = self.wait.unwrap_or(if std::io::stderr().is_terminal() { u32::MAX } else { 0 });
        if answer.verdict != Verdict::Pending || patience == 0 {
            return Ok(answer);
        }
        context.out.remark(&[answer.message, format!("Waiting. In another terminal: grantgate approve {}", answer.id)]);
        agent.await_decision(answer.id, request, Duration::from_secs(patience.into()))
    }
}

impl Call {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let text = match self.args.as_str() {
            "-" => std::io::read_to_string(std::io::stdin()).or_fault(Code::InvalidArguments, "standard input")?,
            _ => self.args,
        };
        let args = parse(text.as_bytes(), Code::InvalidArguments).or_fault(Code::InvalidArguments, "ARGS_JSON")?;
        let request = Request { tool: self.tool, args, reason: self.reason, ..Request::default() };
        Ok(report(context, &self.agent.call(context, &self.agent.connect(context)?, &request)?))
    }
}

pub(super) fn undo(context: &Context, id: ProposalId) -> Result<Exit> {
    let request = crate::broker::UndoRequest { workspace: std::env::current_dir().ok() };
    Ok(report(context, &context.operator()?.post(&format!("/v1/proposals/{id}/undo"), &request)?))
}

/// The result goes to standard output, and the verdict to standard error.
pub(super) fn report(context: &Context, answer: &Answer) -> Exit {
    context.out.show(answer, |answer| answer.result.as_ref().map(describe).unwrap_or_default());
    if !context.out.json {
        let class = answer.class.map(|class| format!(" {class}")).unwrap_or_default();
        context.out.remark(&[format!("{}{class}: {}", answer.id, answer.message)]);
    }
    match answer.verdict {
        Verdict::Pending => Exit::Pending,
        _ if answer.held.is_some() => Exit::Pending,
        _ => Exit::from_success(answer.status == Some(Status::Succeeded) || answer.is_job()),
    }
}

fn describe(result: &Json) -> Lines {
    if let Ok(shown) = serde_json::from_str::<ShownImage>(result.text()) {
        return vec![shown.describe(), "With --json, result.image.data has it in base64.".into()];
    }
    let lines = |part| match part {
        Part::Text(_, text) => split(&text),
        Part::Rows(_, rows) => table(rows),
        Part::Remark(remark) => vec![remark],
    };
    parts(result.text()).into_iter().flat_map(lines).collect()
}
