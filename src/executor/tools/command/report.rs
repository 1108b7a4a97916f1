//! A command's result: its output, and what became of its changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::hints;
use super::network::OpenNetwork;
use crate::call::{Code, Fault, Json, Result, Status, count};
use crate::executor::change::{Lock, Step, Transaction};
use crate::executor::sandbox::{Exit, Ran};
use crate::executor::tools::changing::MAX_LISTED;
use crate::executor::tools::done::Done;
use crate::executor::tools::run::Run;
use crate::executor::view::{Collected, Confined, Withheld};
use crate::executor::workspace::{View, shown};
use crate::ledger::{Proposal, Stage};

pub struct CommandReport {
    pub done: Done,
    result: Map<String, Value>,
    pub notes: Vec<String>,
}

/// What a command changed. Other calls are kept from those paths until it is dropped.
pub struct LockedChanges {
    pub transaction: Transaction,
    clashes: Vec<String>,
    _lock: Lock,
}

impl CommandReport {
    pub fn new(ran: &Ran, confined: &Confined, network: OpenNetwork) -> Self {
        let stdout = ran.stdout.text();
        let stderr = ran.stderr.text();
        let (exit_code, error) = match &ran.exit {
            Exit::Exited(0) => (Some(0), None),
            Exit::Exited(code) => {
                (Some(*code), Some(Fault::new(Code::CommandFailed, format!("the command exited with status {code}"))))
            }
            Exit::Stopped(fault) => (None, fault.clone()),
            Exit::Killed(fault) => (None, Some(Fault::new(fault.code, format!("{fault}. No source file was changed")))),
        };
        let output = if error.is_some() { [stdout.as_str(), &stderr].join("\n") } else { String::new() };
        let mut result = Map::from_iter([
            ("exit_code".into(), json!(exit_code)),
            ("stdout".into(), stdout.into()),
            ("stderr".into(), stderr.into()),
        ]);
        let mut notes = network.close(ran, &output, &mut result);
        notes.extend(hints::for_failure(&output, ran.level, confined));
        if error.is_some() {
            notes.extend(hints::for_stand_ins(&output, &ran.stand_ins_read, &confined.stand_ins));
        }
        if !ran.left_behind.is_empty() {
            let names = ran.left_behind.join(", ");
            notes.push(format!("The command left processes running ({names}), and they were ended with it. To keep a program running, start it with `background`, and without `&`."));
        }
        for (name, dropped) in [("stdout_dropped", ran.stdout.dropped), ("stderr_dropped", ran.stderr.dropped)] {
            if dropped > 0 {
                result.insert(name.into(), dropped.into());
            }
        }
        let status = if error.is_some() { Status::Failed } else { Status::Succeeded };
        Self { done: Done::new(status, error, &()).in_sandbox(ran.level), result, notes }
    }

    /// The changes that may be proposed, if any. It notes what is left out of them.
    pub fn collect(&mut self, confined: &Confined, ran: &Ran, run: &Run) -> Result<Option<LockedChanges>> {
        let is_over_limit = matches!(&ran.exit, Exit::Killed(fault) if fault.code == Code::LimitReached);
        if is_over_limit || (ran.layer.present.is_empty() && ran.layer.removed.is_empty()) {
            return Ok(None);
        }
        let view = &confined.view;
        let collected = run.collect(confined, ran, |_| false);
        // What was built from sources that do not land would pass for a build of those that stand.
        if matches!(ran.exit, Exit::Killed(_))
            && !collected.as_ref().is_ok_and(|(collected, _)| has_only_built(collected))
        {
            return Ok(None);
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
        Ok(Some(LockedChanges { transaction, clashes, _lock }))
    }

    /// Says what became of the changes. An error means that not all of them landed or wait.
    pub fn add_proposal(&mut self, proposed: Result<Proposal>, changes: LockedChanges) -> Result<()> {
        if let Err(fault) = proposed.and_then(|proposal| self.follow(proposal, &changes.transaction)) {
            self.result.insert("not_applied".into(), json!(changed_paths(&changes.transaction)));
            let code = if matches!(fault.code, Code::Io | Code::OutcomeUnknown) { fault.code } else { Code::Clash };
            let message = format!("the command ran, but none of its changes was applied (see `not_applied`): {fault}");
            return Err(Fault::new(code, message));
        }
        self.add_clashes(changes)
    }

    pub fn add_clashes(&mut self, changes: LockedChanges) -> Result<()> {
        let clashes = &changes.clashes;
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
        self.done.outcome.follow_up = Some(proposal.id);
        match (proposal.stage, proposal.outcome) {
            (Stage::Succeeded, Some(outcome)) => {
                self.done.outcome.changes = outcome.changes;
                self.done.outcome.has_landed = true;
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
        let Self { mut done, mut result, notes } = self;
        result.insert("changes".into(), json!(done.outcome.changes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        result.insert("changed".into(), done.outcome.changes.len().into());
        if !notes.is_empty() {
            result.insert("notes".into(), notes.into());
        }
        result.extend(done.outcome.tested.iter().map(|tree| ("tests_passed".into(), tree.as_str().into())));
        result.extend(done.outcome.error.iter().map(|fault| ("error".into(), json!(fault))));
        if done.outcome.error.is_some() {
            done.outcome.status = Status::Failed;
        }
        Done { result: Json::of(&result), ..done }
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
