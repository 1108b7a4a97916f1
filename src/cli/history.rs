//! What happened: `log`, `explain`, `diff` and `session`.

use super::output::{split, table};
use super::{Context, Exit};
use crate::broker::{Course, Diff, Ending, Explanation, Removal, Session};
use crate::call::{Json, ProposalId, Result, SessionId, name_of};
use crate::client::{Client, segment};
use crate::home::Key;
use crate::ledger::Proposal;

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
        let filters = [
            ("session", self.session.map(String::from)),
            ("tool", self.tool),
            ("class", self.class.map(|class| class.to_uppercase())),
            ("stage", self.stage),
            ("before", self.before.map(String::from)),
        ];
        let pair = |(name, value): (&str, Option<String>)| Some(format!("&{name}={}", segment(&value?)));
        let query: String = filters.into_iter().filter_map(pair).collect();
        let mut proposals: Vec<Proposal> = context.operator()?.get(&format!("/v1/log?limit={}{query}", self.limit))?;
        proposals.reverse();
        if proposals.len() < self.limit as usize {
            super::upkeep::mention_archive(context);
        }
        let row = |proposal: &Proposal| {
            let class = proposal.class.map_or_else(|| "-".into(), |class| class.to_string());
            let (id, time, session) = (proposal.id.into(), proposal.time.into(), proposal.session.into());
            [id, time, session, class, name_of(&proposal.stage), proposal.tool.clone(), proposal.targets.join(", ")]
        };
        Ok(context.out.show(&proposals, |proposals| table(proposals.iter().map(row))))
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
        lines
    }))
}

pub(super) fn diff(context: &Context, id: SessionId) -> Result<Exit> {
    let diff: Diff = context.operator()?.get(&format!("/v1/sessions/{id}/diff"))?;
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
            let ending: Ending =
                Client::connect(&context.home, Key::Host)?.post(&format!("/v1/sessions/{id}/end"), &Json::default())?;
            return Ok(context.out.show(&ending, |_| vec![format!("{id} has ended.")]));
        }
        if let Self::Renew { id } = self {
            let course: Course = context.operator()?.post(&format!("/v1/sessions/{id}/renew"), &Json::default())?;
            return Ok(context.out.show(&course, |_| vec![format!("The budgets of {id} start again.")]));
        }
        if let Self::RemoveWorktree { id, force } = self {
            let session: Session =
                context.operator()?.post(&format!("/v1/sessions/{id}/remove-worktree"), &Removal { force })?;
            return Ok(context.out.show(&session, |_| vec![format!("The worktree of {id} is removed.")]));
        }
        let sessions: Vec<Session> = context.operator()?.get("/v1/sessions")?;
        let row = |session: &Session| {
            let hold = session.hold.as_ref().map(|why| format!("ON HOLD ({why})")).unwrap_or_default();
            [
                session.id.into(),
                session.opened.into(),
                session.name.clone().unwrap_or_default(),
                session.role.clone().unwrap_or_default(),
                session.workspace.display().to_string(),
                session.parent.map_or_else(|| session.course.label.to_string(), |parent| format!("child of {parent}")),
                hold,
            ]
        };
        Ok(context.out.show(&sessions, |sessions| table(sessions.iter().map(row))))
    }
}
