//! The operator's decisions: `pending`, `approve`, `deny`, `hold` and `resume`.

use std::io::IsTerminal;

use super::output::{Lines, split};
use super::{Context, Exit};
use crate::broker::{Answer, Approval, Denial, Hold, Review};
use crate::call::{Class, Code, Context as _, ProposalId, Result, SessionId, Status};

#[derive(clap::Args)]
pub struct Approve {
    id: ProposalId,
    /// For R3: the target, typed back. At a terminal you are asked for it.
    #[arg(long, value_name = "TARGET")]
    confirm: Option<String>,
    /// For R2: any of these also gives a mandate for the same tool and targets.
    #[command(flatten)]
    lasting: super::mandate::Lasting,
}

#[derive(clap::Args)]
pub struct Deny {
    id: ProposalId,
    /// Passed on to the agent.
    #[arg(long)]
    note: Option<String>,
}

pub(super) fn pending(context: &Context) -> Result<Exit> {
    let reviews: Vec<Review> = context.operator()?.get("/v1/pending")?;
    Ok(context.out.show(&reviews, |reviews| match reviews.as_slice() {
        [] => vec!["Nothing waits for you.".into()],
        reviews => reviews.iter().flat_map(describe).collect(),
    }))
}

/// Whatever the agent wrote stands behind a bar, so that it cannot pass for our words.
fn describe(review: &Review) -> Lines {
    let proposal = &review.proposal;
    let class = proposal.class.map(|class| class.to_string()).unwrap_or_default();
    let quote = |text| split(text).into_iter().map(|line| format!("    | {line}"));
    let mut lines = vec![format!("{}  {class}  {}", proposal.id, review.preview.headline)];
    lines.extend(proposal.reasons.iter().map(|reason| format!("  ! {} ({})", reason.message, reason.rule)));
    lines.push(format!("  Session {} in {}", proposal.session, review.workspace));
    for section in &review.preview.sections {
        lines.push(format!("  {}:", section.title));
        lines.extend(quote(&section.body));
    }
    if let Some(reason) = &review.reason {
        lines.push("  The agent's own words, unverified:".into());
        lines.extend(quote(reason));
    }
    lines.extend(proposal.targets.iter().map(|target| format!("  Target: {target}")));
    let confirm = if proposal.class == Some(Class::R3) { " --confirm TARGET" } else { "" };
    lines.extend([format!("  grantgate approve {0}{confirm}   or   grantgate deny {0}", proposal.id), String::new()]);
    lines
}

impl Approve {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let (operator, id) = (context.operator()?, self.id);
        let review: Review = operator.get(&format!("/v1/pending/{id}"))?;
        let mut confirm = self.confirm;
        if confirm.is_none() && review.proposal.class == Some(Class::R3) {
            context.out.remark(&describe(&review));
            if std::io::stdin().is_terminal() {
                context.out.remark(&["Type the target to approve it:".into()]);
                confirm = std::io::stdin().lines().next().transpose().or_fault(Code::Io, "standard input")?;
            }
        }
        let answer: Answer = operator.post(
            &format!("/v1/proposals/{id}/approve"),
            &Approval { confirm, digest: Some(review.digest), allow: self.lasting.extent() },
        )?;
        let outcome = answer.status.map(|_| answer.message.clone());
        context.out.show(&answer, |_| {
            [format!("Approved {id}: {}", review.preview.headline)].into_iter().chain(outcome).collect()
        });
        Ok(Exit::from_success(answer.status.is_none_or(|status| status == Status::Succeeded)))
    }
}

impl Deny {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let answer: Answer =
            context.operator()?.post(&format!("/v1/proposals/{}/deny", self.id), &Denial { note: self.note })?;
        Ok(context.out.show(&answer, |answer| vec![format!("Denied {}.", answer.id)]))
    }
}

fn subject(session: Option<SessionId>) -> String {
    session.map_or_else(|| "The broker".into(), |id| format!("Session {id}"))
}

pub(super) fn hold(context: &Context, session: Option<SessionId>, reason: Option<String>) -> Result<Exit> {
    let hold: Hold = context.operator()?.post("/v1/hold", &Hold { session, reason })?;
    Ok(context.out.show(&hold, |_| {
        vec![format!("{} is on hold: only reading is allowed until `grantgate resume`.", subject(session))]
    }))
}

pub(super) fn resume(context: &Context, session: Option<SessionId>) -> Result<Exit> {
    let hold: Hold = context.operator()?.post("/v1/resume", &serde_json::json!({ "session": session }))?;
    Ok(context.out.show(&hold, |hold| match &hold.reason {
        Some(why) => vec![format!("{} is no longer on hold ({why}).", subject(session))],
        None => {
            vec![format!("{} was not on hold. `grantgate session list` shows the sessions that are.", subject(session))]
        }
    }))
}
