//! `call` and `undo`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::output::{Lines, split, table};
use super::{Context, Exit};
use crate::broker::{Answer, NewSession, Request, Verdict};
use crate::call::{Code, Context as _, Json, ProposalId, Result, Status, parse};
use crate::client::Client;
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
        let request = Request { tool: self.tool, args, reason: self.reason, idempotency_key: None };
        Ok(report(context, &self.agent.call(context, &self.agent.connect(context)?, &request)?))
    }
}

pub(super) fn undo(context: &Context, id: ProposalId) -> Result<Exit> {
    Ok(report(context, &context.operator()?.post(&format!("/v1/proposals/{id}/undo"), &Json::default())?))
}

/// The result goes to standard output, and the verdict to standard error.
fn report(context: &Context, answer: &Answer) -> Exit {
    context.out.show(answer, |answer| answer.result.as_ref().map(describe).unwrap_or_default());
    if !context.out.json {
        let class = answer.class.map(|class| format!(" {class}")).unwrap_or_default();
        context.out.remark(&[format!("{}{class}: {}", answer.id, answer.message)]);
    }
    match answer.verdict {
        Verdict::Pending => Exit::Pending,
        _ => Exit::from_success(answer.status == Some(Status::Succeeded)),
    }
}

/// A result for a person: its text as text, its lists as tables, and the rest as `key: value`.
fn describe(result: &Json) -> Lines {
    let Ok(Value::Object(members)) = serde_json::from_str(result.text()) else {
        return vec![result.text().into()];
    };
    let cell = |item: &Value, key| match item.get(key) {
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    };
    let mut lines = Lines::new();
    for (key, value) in &members {
        match (key.as_str(), value) {
            ("content" | "messages" | "stdout" | "stderr", Value::String(text)) => lines.extend(split(text)),
            ("matches", Value::Array(items)) => {
                lines.extend(items.iter().map(|item| ["path", "line", "text"].map(|key| cell(item, key)).join(":")))
            }
            ("entries", Value::Array(items)) => {
                lines.extend(table(items.iter().map(|item| ["kind", "size", "path"].map(|key| cell(item, key)))))
            }
            ("changes", Value::Array(items)) => {
                lines.extend(table(items.iter().map(|item| ["kind", "path"].map(|key| cell(item, key)))))
            }
            ("notes", Value::Array(notes)) => {
                lines.extend(notes.iter().filter_map(Value::as_str).map(|note| format!("note: {note}")))
            }
            ("error" | "path" | "size" | "changed" | "exit_code", _) | (_, Value::Bool(false)) => {}
            _ => lines.push(format!("{key}: {value}")),
        }
    }
    lines
}
