//! What happened: `log`, `explain`, `diff` and `session`.

use std::path::PathBuf;

use super::context::Context;
use super::output::{Exit, first_line, quote, split, table};
use crate::broker::{Diff, Explanation, LogEntry, Removal, Session, SessionHistory, SessionSummary};
use crate::call::{Code, Context as _, Json, ProposalId, Result, SessionId, name_of};
use crate::client::{Client, segment};
use crate::home::Key;

#[derive(clap::Args)]
pub struct Log {
    #[arg(long)]
    session: Option<SessionId>,
    #[arg(long)]
    tool: Option<String>,
    /// R0 to R4.
    #[arg(long)]
    class: Option<String>,
    /// Such as pending, succeeded, denied or unknown.
    #[arg(long)]
    stage: Option<String>,
    /// Only calls that changed this file, or something in this folder.
    #[arg(long)]
    path: Option<PathBuf>,
    /// Only proposals older than this one.
    #[arg(long, value_name = "ID")]
    before: Option<ProposalId>,
    #[arg(long, short = 'n', default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

#[derive(clap::Subcommand)]
pub enum SessionCommand {
    /// Every session, with its workspace, its label and its hold.
    List,
    /// Give a session its budgets afresh.
    Renew { id: SessionId },
    /// End a session. The next one under its name starts with a new label, so start a new chat too.
    End { id: SessionId },
    /// Delete a session's worktree, and its branch if that is merged.
    RemoveWorktree {
        id: SessionId,
        /// Drop uncommitted work too.
        #[arg(long)]
        force: bool,
    },
}

impl Log {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let path = self.path.map(std::path::absolute).transpose().or_fault(Code::InvalidRequest, "--path")?;
        let filters = [
            ("path", path.map(|path| path.to_string_lossy().into_owned())),
            ("session", self.session.map(String::from)),
            ("tool", self.tool),
            ("class", self.class.map(|class| class.to_uppercase())),
            ("stage", self.stage),
            ("before", self.before.map(String::from)),
        ];
        let pair = |(name, value): (&str, Option<String>)| Some(format!("&{name}={}", segment(&value?)));
        let query: String = filters.into_iter().filter_map(pair).collect();
        let mut proposals: Vec<LogEntry> = context.operator()?.get(&format!("/v1/log?limit={}{query}", self.limit))?;
        proposals.reverse();
        if proposals.len() < self.limit as usize {
            super::upkeep::mention_archive(context);
        }
        let row = |entry: &LogEntry| {
            let proposal = &entry.proposal;
            let class = proposal.class.map_or_else(|| "-".into(), |class| class.to_string());
            let (id, time, session) = (proposal.id.into(), proposal.time.into(), proposal.session.into());
            [id, time, session, class, name_of(&proposal.stage), proposal.tool.clone(), subject(entry)]
        };
        Ok(context.out.show(&proposals, |proposals| table(proposals.iter().map(row))))
    }
}

/// A call's targets, and the start of a command's script.
fn subject(entry: &LogEntry) -> String {
    let targets = entry.proposal.targets.join(", ");
    match (&entry.script, entry.proposal.batch()) {
        (Some(script), _) => format!("{targets}: {}", first_line(script)),
        (None, Some(batch)) if batch.part > 0 => format!("{targets} (by {})", batch.of),
        (None, _) => targets,
    }
}

pub(super) fn explain(context: &Context, id: ProposalId) -> Result<Exit> {
    let explanation: Explanation = context.operator()?.get(&format!("/v1/log/{id}"))?;
    Ok(context.out.show(&explanation, |explanation| {
        let mut lines = vec![format!("{id}: {}", explanation.summary), String::new()];
        for step in &explanation.steps {
            let names = std::iter::once(step.step.as_str()).chain(std::iter::repeat(""));
            lines.extend(names.zip(&step.lines).map(|(name, line)| format!("  {name:12}{line}")));
        }
        if let Some(script) = &explanation.script {
            lines.push("  script".into());
            lines.extend(quote(script));
        }
        lines
    }))
}

pub(super) fn diff(context: &Context, name: &str) -> Result<Exit> {
    let kind = if name.starts_with('s') { "sessions" } else { "proposals" };
    let diff: Diff = context.operator()?.get(&format!("/v1/{kind}/{}/diff", segment(name)))?;
    let pruned: Vec<_> = diff.pruned.iter().map(|id| format!("{id} has left the journal, and is not shown.")).collect();
    context.out.remark(&pruned);
    if diff.archived {
        context.out.remark(&["Calls that have gone to an archive are not shown.".into()]);
    }
    Ok(context.out.show(&diff, |diff| split(&diff.diff)))
}

impl SessionCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        if let Self::End { id } = self {
            let ending: SessionSummary =
                Client::connect(&context.home, Key::Host)?.post(&format!("/v1/sessions/{id}/end"), &Json::default())?;
            return Ok(context.out.show(&ending, |_| vec![format!("{id} has ended.")]));
        }
        if let Self::Renew { id } = self {
            let history: SessionHistory =
                context.operator()?.post(&format!("/v1/sessions/{id}/renew"), &Json::default())?;
            return Ok(context.out.show(&history, |_| vec![format!("The budgets of {id} start again.")]));
        }
        if let Self::RemoveWorktree { id, force } = self {
            let session: Session =
                context.operator()?.post(&format!("/v1/sessions/{id}/remove-worktree"), &Removal { force })?;
            return Ok(context.out.show(&session, |_| vec![format!("The worktree of {id} is removed.")]));
        }
        let sessions: Vec<Session> = context.operator()?.get("/v1/sessions")?;
        let row = |session: &Session| {
            let hold = session.hold.as_ref().map(|why| format!("ON HOLD ({why})")).unwrap_or_default();
            let mut folders = session.workspace.display().to_string();
            for lent in &session.read {
                folders += &format!(", reads {}", lent.display());
            }
            [
                session.id.into(),
                session.opened.into(),
                session.name.clone().unwrap_or_default(),
                session.role.clone().unwrap_or_default(),
                folders,
                session.parent.map_or_else(|| session.history.label.to_string(), |parent| format!("child of {parent}")),
                hold,
            ]
        };
        Ok(context.out.show(&sessions, |sessions| table(sessions.iter().map(row))))
    }
}
