//! `policy activate`. The files are read once, before anything is shown.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::check::compile;
use crate::broker::{Activation, Comparison, PolicyFiles};
use crate::call::{Code, Context as _, Fault, Result, count};
use crate::cli::context::Context;
use crate::cli::output::{Exit, Lines};
use crate::policy::Amendment;

#[derive(clap::Args)]
pub struct Activate {
    /// A folder of *.toml files. It is R4 from then on.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Do not ask. A script needs this if anything widens.
    #[arg(long)]
    yes: bool,
}

impl Activate {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let files = PolicyFiles::read(&self.folder)?;
        if compile(context, &files.sources).is_none() {
            return Ok(Exit::Failure);
        }
        let operator = context.operator()?;
        let comparison: Comparison = operator.post("/v1/policy/compare", &files)?;
        context.out.remark(&describe(&comparison));
        if !self.yes {
            confirm(context, &comparison)?;
        }
        let done: Comparison = operator.post("/v1/policy", &Activation { files, replaces: comparison.old })?;
        Ok(context.out.show(&done, |done| vec![format!("The policy {:.12} is active.", done.new)]))
    }
}

fn confirm(context: &Context, comparison: &Comparison) -> Result<()> {
    let refusal = |why: &str| Err(Fault::new(Code::ConfirmationRequired, format!("Nothing changed: {why}.")));
    if io::stdin().is_terminal() {
        context.out.remark(&["Activate it? [y/N]".into()]);
        let answer = io::stdin().lines().next().transpose().or_fault(Code::Io, "standard input")?;
        let is_yes = matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes");
        return if is_yes { Ok(()) } else { refusal("you did not say yes") };
    }
    match comparison.widenings() {
        0 => Ok(()),
        some => refusal(&format!("the policy has {}. Read the list, then pass --yes", count(some, "widening"))),
    }
}

/// What widens comes last, next to the question.
fn describe(comparison: &Comparison) -> Lines {
    let line = |Amendment { key, old, new, .. }: &Amendment| match (old, new) {
        (Some(old), Some(new)) => format!("  ~ {key} = {new} (was {old})"),
        (Some(old), None) => format!("  - {key} = {old}"),
        (None, new) => format!("  + {key} = {}", new.as_deref().unwrap_or_default()),
    };
    let mut lines = Lines::new();
    for (title, widens) in [("Does not widen:", false), ("Widens, or may:", true)] {
        let mut listed = comparison.amendments.iter().filter(|amendment| amendment.widens == widens).peekable();
        lines.extend(listed.peek().map(|_| title.to_owned()));
        lines.extend(listed.map(line));
    }
    if comparison.widenings() == 0 {
        lines.push("Nothing widens.".into());
    }
    lines
}
