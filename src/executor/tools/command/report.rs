//! A command's result: its output, and what became of its changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::downloads::Downloads;
use super::hints;
use crate::call::{Code, Fault, Json, Result, Status, count};
use crate::executor::change::{Collected, Step, Transaction, Withheld};
use crate::executor::confined::Confined;
use crate::executor::sandbox::{Ending, Ran};
use crate::executor::tools::changing::MAX_LISTED;
use crate::executor::tools::{ApplyChanges, apply_changes};
use crate::executor::workspace::{View, shown};
use crate::executor::{Done, Run};
use crate::gate::Remedy;
use crate::ledger::{Proposal, Stage};

pub struct Report {
    pub done: Done,
    result: Map<String, Value>,
    pub notes: Vec<String>,
}

impl Report {
    pub fn new(ran: &Ran, confined: &Confined, downloads: Downloads) -> Self {
        let (stdout, stderr) = (ran.stdout.text(), ran.stderr.text());
        let (exit_code, error) = match &ran.ending {
            Ending::Exited(0) => (Some(0), None),
            Ending::Exited(code) => {
                (Some(*code), Some(Fault::new(Code::CommandFailed, format!("the command exited with status {code}"))))
            }
            Ending::Killed(fault) => {
                (None, Some(Fault::new(fault.code, format!("{fault}. No source file was changed"))))
            }
        };
        let output = if error.is_some() { [stdout.as_str(), &stderr].join("\n") } else { String::new() };
        let (hosts, mut notes) = downloads.close(&output);
        notes.extend(hints::for_failure(&output, ran.level, confined));
        if error.is_some() {
            notes.extend(hints::for_stand_ins(&output, &ran.stand_ins_read, &confined.stand_ins));
        }
        let mut result = Map::from_iter([
            ("exit_code".into(), json!(exit_code)),
            ("stdout".into(), stdout.into()),
            ("stderr".into(), stderr.into()),
        ]);
        result.extend((!hosts.is_empty()).then(|| ("remedies".into(), json!([Remedy::AllowHosts { hosts }]))));
        for (name, dropped) in [("stdout_dropped", ran.stdout.dropped), ("stderr_dropped", ran.stderr.dropped)] {
            result.extend((dropped > 0).then(|| (name.into(), dropped.into())));
        }
        Self { done: Done { error, sandbox: Some(ran.level), ..Done::succeeded(&()) }, result, notes }
    }

    /// Hands the command's changes to the gate as a proposal of their own.
    pub fn apply(&mut self, confined: &Confined, ran: &Ran, run: &Run) -> Result<()> {
        let is_over_limit = matches!(&ran.ending, Ending::Killed(fault) if fault.code == Code::LimitReached);
        if is_over_limit || (ran.layer.present.is_empty() && ran.layer.removed.is_empty()) {
            return Ok(());
        }
        let view = &confined.view;
        let collected = confined.collect(ran, |_| false);
        // What was built from sources that do not land would pass for a build of those that stand.
        if matches!(ran.ending, Ending::Killed(_))
            && !collected.as_ref().is_ok_and(|(collected, _)| has_only_built(collected))
        {
            return Ok(());
        }
        let (Collected { mut transaction, withheld, clashes, busy_folders, unapplied_modes }, _lock) = collected?;
        self.add_withheld(withheld, view);
        if let Some(first) = unapplied_modes.first() {
            let folders = count(unapplied_modes.len(), "folder");
            self.notes.push(format!("A command cannot change the owner's rights to a folder, so that is not applied to {folders}, such as {first}."));
        }
        self.note_dropped(&busy_folders, "someone else changed it meanwhile. Run the command again");
        // Build folders carry no marks, so a raised session leaves nothing in them.
        let raised = "this session's label is above the workspace's. Build and use it in one command, or have a new session install it";
        self.note_dropped(&transaction.drop_build_folders(|_| view.is_raised()), raised);
        self.note_dropped(
            &transaction.drop_build_folders(|_| !clashes.is_empty()),
            "some of its changes to source files clash",
        );
        if !transaction.is_empty() {
            let proposed = apply_changes::propose(ApplyChanges::call(run), &transaction, Some(&ran.layer), view, run);
            if let Err(fault) = proposed.and_then(|proposal| self.follow(proposal, &transaction)) {
                self.result.insert("not_applied".into(), json!(changed_paths(&transaction)));
                let code = if matches!(fault.code, Code::Io | Code::OutcomeUnknown) { fault.code } else { Code::Clash };
                return Err(Fault::new(
                    code,
                    format!("the command ran, but none of its changes was applied (see `not_applied`): {fault}"),
                ));
            }
        }
        if clashes.is_empty() {
            return Ok(());
        }
        self.result.insert("clashes".into(), json!(clashes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        let message = format!(
            "the command changed {} that someone else changed too, or has open for writing. Their version is kept (see `clashes`), and the rest is applied. Its output is whole",
            count(clashes.len(), "file")
        );
        Err(Fault::new(Code::Clash, message))
    }

    fn follow(&mut self, proposal: Proposal, transaction: &Transaction) -> Result<()> {
        self.done.follow_up = Some(proposal.id);
        match (proposal.stage, proposal.outcome) {
            (Stage::Succeeded, Some(outcome)) => {
                self.done.changes = outcome.changes;
                self.done.has_landed = true;
                if !transaction.build_folders.is_empty() {
                    self.result.insert("build_folders".into(), json!(listed(&transaction.build_folders)));
                }
            }
            (Stage::Pending, _) => {
                let cause = proposal.reasons.first().map_or("", |reason| &reason.message);
                self.notes.push(format!("None of its changes is applied yet: they wait as {} until a person reviews them, because {cause}. To go on meanwhile, run it again on the other files alone.", proposal.id));
                let paths = changed_paths(transaction);
                self.result.insert(
                    "held".into(),
                    json!({ "id": proposal.id, "class": proposal.class, "paths": paths, "reasons": proposal.reasons }),
                );
            }
            (_, outcome) => {
                let refused = || Fault::new(Code::Clash, proposal.why.unwrap_or_default());
                return Err(outcome.and_then(|outcome| outcome.error).unwrap_or_else(refused));
            }
        }
        Ok(())
    }

    fn note_dropped(&mut self, folders: &BTreeSet<PathBuf>, why: &str) {
        if !folders.is_empty() {
            self.notes.push(format!("What it did in {} is not kept, since {why}.", listed(folders).join(", ")));
        }
    }

    fn add_withheld(&mut self, mut withheld: Vec<Withheld>, view: &View) {
        if withheld.is_empty() {
            return;
        }
        self.notes
            .push(format!("{} withheld: see `withheld`. Do not try another way.", count(withheld.len(), "change")));
        withheld.truncate(MAX_LISTED);
        for change in &mut withheld {
            // A name that a higher session chose is a secret too.
            let path = PathBuf::from(&change.path);
            if let Some(folder) = path.ancestors().find(|path| !view.hides_name(path)).filter(|open| *open != path) {
                change.path = shown(&folder.join("(a labelled name)"));
            }
        }
        self.result.insert("withheld".into(), json!(withheld));
    }

    pub fn finish(self) -> Done {
        let Self { done, mut result, notes } = self;
        result.insert("changes".into(), json!(done.changes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        result.insert("changed".into(), done.changes.len().into());
        result.extend((!notes.is_empty()).then(|| ("notes".into(), notes.into())));
        result.extend(done.tested.iter().map(|tree| ("tests_passed".into(), tree.as_str().into())));
        result.extend(done.error.iter().map(|fault| ("error".into(), json!(fault))));
        let status = if done.error.is_some() { Status::Failed } else { Status::Succeeded };
        Done { status, result: Json::of(&result), ..done }
    }
}

/// New folders may be needed to hold what was built.
fn has_only_built(collected: &Collected) -> bool {
    collected.clashes.is_empty()
        && collected.withheld.is_empty()
        && collected.transaction.source_steps().all(Step::makes_folder)
}

fn listed(folders: &BTreeSet<PathBuf>) -> Vec<String> {
    folders.iter().take(MAX_LISTED).map(|folder| shown(folder)).collect()
}

/// The source files and the build folders. A folder is named only if nothing in it is.
fn changed_paths(transaction: &Transaction) -> Vec<String> {
    let mut paths: BTreeSet<_> = transaction.source_steps().map(|step| step.path().to_owned()).collect();
    paths.extend(transaction.build_folders.iter().cloned());
    let folders: BTreeSet<_> = paths.iter().filter_map(|path| path.parent()).map(Path::to_owned).collect();
    listed(&(&paths - &folders))
}
