//! `rewind`: shows the plan, asks, and runs that plan.

use std::io::IsTerminal;

use super::calls;
use super::context::Context;
use super::output::{Exit, Lines, sections, table};
use crate::broker::{Answer, CallInBrief, RewindPlan, RewindRequest};
use crate::call::{Code, Context as _, Fault, Result, count, name_of};
use crate::client::segment;

#[derive(clap::Args)]
pub struct Rewind {
    /// The first call to take back, such as p12, or a whole session, such as s3.
    #[arg(value_name = "ID|SESSION")]
    name: String,
    /// Do not ask. A script needs this.
    #[arg(long, short)]
    yes: bool,
}

impl Rewind {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let operator = context.operator()?;
        let route = format!("/v1/rewinds/{}", segment(&self.name));
        let workspace = std::env::current_dir().ok().filter(|folder| folder.to_str().is_some());
        let query = workspace.as_ref().map(|folder| format!("?workspace={}", segment(&folder.to_string_lossy())));
        let plan: RewindPlan = operator.get(&format!("{route}{}", query.unwrap_or_default()))?;
        if !self.yes && !std::io::stdin().is_terminal() {
            context.out.show(&plan, describe);
            context.out.remark(&["Nothing was changed: add --yes to rewind.".into()]);
            return Ok(Exit::Failure);
        }
        if context.out.json {
            context.out.remark(&describe(&plan));
        } else {
            context.out.show(&plan, describe);
        }
        if !self.yes {
            ask(context)?;
        }
        let answer: Answer = operator.post(&route, &RewindRequest { digest: plan.digest, workspace })?;
        if context.out.json || answer.status != Some(crate::call::Status::Succeeded) {
            return Ok(calls::report(context, &answer));
        }
        let id = answer.id;
        let line = if plan.calls.is_empty() {
            format!("{id}: Done. No call had changed the workspace.")
        } else {
            format!("{id}: Rewound {}. `grantgate undo {id}` brings that work back.", count(plan.calls.len(), "call"))
        };
        context.out.remark(&[line]);
        Ok(Exit::Success)
    }
}

fn ask(context: &Context) -> Result<()> {
    context.out.remark(&["Rewind? [y/N]".into()]);
    let typed = std::io::stdin().lines().next().transpose().or_fault(Code::Io, "standard input")?;
    if typed.is_some_and(|typed| ["y", "yes"].contains(&typed.trim().to_lowercase().as_str())) {
        return Ok(());
    }
    Err(Fault::new(Code::Cancelled, "nothing was changed"))
}

fn describe(plan: &RewindPlan) -> Lines {
    let mut lines = vec![format!("{}: the changes of {}", plan.preview.headline, count(plan.calls.len(), "call"))];
    lines.extend(sections(&plan.preview));
    for (title, calls) in [("Ended before they can go on", &plan.ended), ("Cannot be recalled", &plan.not_recalled)] {
        if !calls.is_empty() {
            lines.push(format!("  {title}:"));
            lines.extend(table(calls.iter().map(row)));
        }
    }
    if let Some(why) = &plan.irreversible {
        lines.push(format!("  ! This rewind cannot be undone: {why}."));
    }
    lines
}

fn row(call: &CallInBrief) -> [String; 4] {
    [format!("    {}", call.id), name_of(&call.stage), call.tool.clone(), call.targets.join(", ")]
}
