//! The operator's decisions: `pending`, `approve`, `deny`, `hold` and `resume`.

use std::io::IsTerminal;
use std::time::Duration;

use super::context::Context;
use super::output::{Exit, Lines, quote, sections};
use crate::broker::{Answer, Approval, Denial, Hold, Pulse, Review};
use crate::call::{Class, Code, Context as _, ProposalId, Result, SessionId, Status};
use crate::client::Client;
use crate::ledger::Stage;

#[derive(clap::Args)]
pub struct Approve {
    id: ProposalId,
    /// For R3: the target, typed back. At a terminal you are asked for it.
    #[arg(long, value_name = "TARGET")]
    confirm: Option<String>,
    /// Who you are, where several people are enrolled.
    #[arg(long = "as", value_name = "NAME")]
    person: Option<String>,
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
    /// Who you are, where several people are enrolled.
    #[arg(long = "as", value_name = "NAME")]
    person: Option<String>,
}

pub(super) fn pending(context: &Context) -> Result<Exit> {
    let reviews: Vec<Review> = context.operator()?.get("/v1/pending")?;
    Ok(context.out.show(&reviews, |reviews| match reviews.as_slice() {
        [] => vec!["Nothing waits for you.".into()],
        reviews => reviews.iter().flat_map(describe).collect(),
    }))
}

/// Shows each proposal as it arrives or changes, and rings the terminal's bell. It outlasts the broker.
pub(super) fn watch(context: &Context) -> Result<Exit> {
    context.operator()?;
    context.out.remark(&["Watching. Ctrl-C ends it.".into()]);
    loop {
        let _ = context.operator().and_then(|operator| follow(context, &operator));
        context.out.remark(&["SAFE HOLD: the broker cannot be reached. Waiting for it.".into()]);
        while context.home.running_at().is_none() {
            std::thread::sleep(Duration::from_millis(250));
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

fn follow(context: &Context, operator: &Client) -> Result<()> {
    let (mut shown, mut hold, mut query) = (Vec::new(), None, String::new());
    loop {
        let pulse: Pulse = operator.get(&format!("/v1/pulse{query}"))?;
        let gone = shown.iter().filter(|(id, _)| pulse.pending.iter().all(|(pending, _)| pending != id));
        let held = pulse.hold.as_ref().map_or_else(|| "The hold is lifted.".into(), |why| format!("On hold ({why})."));
        context.out.remark(
            &gone
                .map(|(id, _)| format!("{id} no longer waits."))
                .chain((hold != pulse.hold).then_some(held))
                .collect::<Lines>(),
        );
        for (id, _) in pulse.pending.iter().filter(|edition| !shown.contains(*edition)) {
            match operator.get(&format!("/v1/pending/{id}")) {
                Err(fault) if fault.code == Code::NotPending => {}
                review => {
                    context.out.show(&review?, describe);
                    context.out.ring();
                }
            }
        }
        shown = pulse.pending;
        hold = pulse.hold;
        query = format!("?seen={}", pulse.version);
    }
}

fn describe(review: &Review) -> Lines {
    let proposal = &review.proposal;
    let class = proposal.class.map(|class| class.to_string()).unwrap_or_default();
    let mut lines = vec![format!("{}  {class}  {}", proposal.id, review.preview.headline)];
    lines.extend(proposal.reasons.iter().map(|reason| format!("  ! {} ({})", reason.message, reason.rule)));
    lines.push(format!("  Session {} in {}", proposal.session, review.workspace));
    lines.extend(sections(&review.preview));
    lines.extend(review.background.iter().map(|note| format!("  {}: {}", note.about, note.text)));
    if let Some(reason) = &review.reason {
        lines.push("  The agent's own words, unverified:".into());
        lines.extend(quote(reason));
    }
    lines.extend(proposal.targets.iter().map(|target| format!("  Target: {target}")));
    lines.extend(proposal.approvers.iter().map(|person| format!("  {person} has approved it.")));
    if review.approvals_needed > 1 {
        lines.push("  Two people must approve it.".into());
    }
    lines.extend(review.hold.iter().map(|why| format!("  Nothing can be approved during a hold ({why}).")));
    lines.extend(review.confirm.iter().map(|target| format!("  The target to type back: {target}")));
    let confirm = if review.confirm.is_some() { " --confirm TARGET" } else { "" };
    let who = if review.approvals_needed + proposal.approvers.len() > 1 { " --as NAME" } else { "" };
    lines.extend([
        format!("  grantgate approve {0}{confirm}{who}   or   grantgate deny {0}", proposal.id),
        String::new(),
    ]);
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
            &Approval {
                confirm,
                digest: Some(review.digest),
                allow: self.lasting.extent(),
                person: self.person,
                assertion: None,
            },
        )?;
        let waits = (answer.stage == Stage::Pending).then(|| "It waits for a second person.".into());
        let outcome = answer.status.map(|_| answer.message.clone()).or(waits);
        context.out.show(&answer, |_| {
            [format!("Approved {id}: {}", review.preview.headline)].into_iter().chain(outcome).collect()
        });
        Ok(Exit::from_success(answer.status.is_none_or(|status| status == Status::Succeeded)))
    }
}

impl Deny {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let answer: Answer = context
            .operator()?
            .post(&format!("/v1/proposals/{}/deny", self.id), &Denial { note: self.note, person: self.person })?;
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
