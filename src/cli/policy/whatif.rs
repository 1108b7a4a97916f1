//! `policy whatif`. It reads the ledger itself, so it works when the broker is down.

use std::path::PathBuf;

use super::check::compile;
use crate::broker::{Replay, Ruling, Shifts, replay};
use crate::call::{Code, Fault, Result, count};
use crate::cli::context::Context;
use crate::cli::output::{Exit, Lines, table};
use crate::policy::Source;

#[derive(clap::Args)]
pub struct Whatif {
    /// A folder of *.toml files, or one file.
    #[arg(value_name = "NEW")]
    path: PathBuf,
}

impl Whatif {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let Some(policy) = compile(context, &Source::read_path(&self.path)?) else { return Ok(Exit::Failure) };
        if !context.home.ledger().exists() {
            let home = context.home.path().display();
            return Err(Fault::new(
                Code::NotFound,
                format!("no broker has run on {home}, so there is no audit to replay"),
            ));
        }
        crate::cli::upkeep::mention_archive(context);
        if policy.reads_arguments() {
            context.out.remark(&[
                "The audit keeps no arguments, so changes to contracts, conditions and types do not show here.".into(),
            ]);
        }
        Ok(context.out.show(&replay(&context.home, &policy)?, describe))
    }
}

fn describe(replay: &Replay) -> Lines {
    let ruling =
        |Ruling { verdict, class }: &Ruling| class.map_or(verdict.clone(), |class| format!("{verdict} {class}"));
    let row = |Shifts { shift, count, first }: &Shifts| {
        let (rule, call) =
            (shift.rule.clone().unwrap_or_default(), format!("{} {}", shift.tool, shift.targets.join(", ")));
        [count.to_string(), first.to_string(), ruling(&shift.was), ruling(&shift.now), rule, call]
    };
    let head = (replay.changed > 0).then(|| ["CALLS", "FIRST", "WAS", "NOW", "RULE", "CALL"].map(String::from));
    let mut lines = table(head.into_iter().chain(replay.changes.iter().map(row)));
    let unlisted = replay.changed - replay.changes.iter().map(|shifts| shifts.count).sum::<usize>();
    if unlisted > 0 {
        lines.push(format!("Not listed: {}.", count(unlisted, "more call")));
    }
    lines.push(format!("{} of {} would change.", replay.changed, count(replay.calls, "verdict")));
    lines
}
