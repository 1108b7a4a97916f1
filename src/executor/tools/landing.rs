//! Hands what a program changed to the gate, as a proposal of its own, and reports what became of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::apply_changes::{self, ApplyChanges};
use super::changing::MAX_LISTED;
use super::elsewhere::Elsewhere;
use super::progress::Progress;
use super::run::Run;
use crate::call::{Batch, Change, Code, Fault, ProposalId, Result, count};
use crate::executor::change::{Lock, Step, Transaction};
use crate::executor::view::{Collected, Confined, Keeper, Occasion, Outgoing, Standing, Withheld};
use crate::executor::workspace::{Layer, View, shown};
use crate::ledger::{Outcome, Proposal, Stage};

/// What became of a call's changes, over one landing or several.
#[derive(Default)]
pub struct ChangeReport {
    changes: Vec<Change>,
    follow_up: Option<ProposalId>,
    has_landed: bool,
    build_folders: BTreeSet<PathBuf>,
    withheld: Vec<Withheld>,
    clashes: Vec<String>,
    not_applied: Vec<String>,
    held: Option<Value>,
    pub notes: Vec<String>,
    /// Present unless all of them have landed, wait or are withheld.
    pub error: Option<Fault>,
    /// Changes stay in the view, since the gate could not take them now.
    pub is_postponed: bool,
    /// Present while it takes in what an upstream server wrote in one of its folders.
    pub server_folder: Option<Elsewhere>,
}

/// Which of a program's changes are proposed.
#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    All,
    /// No folder counts as built.
    AllAsSource,
    /// Only if it has changed no source, since what was built from sources that do not land would pass for a build
    /// of those that stand.
    OnlyBuilt,
}

pub enum Landing {
    Over(ChangeReport),
    Proposes(ChangeReport, Box<Proposing>),
}

/// Saved changes that the broker has yet to propose.
pub struct Proposing {
    changes: LockedChanges,
    part: u32,
    outgoing: Option<Outgoing>,
}

/// Other calls are kept from its paths until it is dropped.
struct LockedChanges {
    transaction: Transaction,
    clashes: Vec<String>,
    left_out: BTreeSet<PathBuf>,
    _lock: Lock,
}

/// A call, as the keeper of a standing view.
pub struct ViewKeeper<'a>(pub &'a View, pub &'a Run<'a>);

impl Keeper for ViewKeeper<'_> {
    fn view(&self) -> &View {
        self.0
    }

    fn confine(&self) -> Result<Confined> {
        self.1.confine(self.0)
    }

    fn is_waiting(&self, batch: Batch) -> bool {
        self.1.saved_changes().has(batch)
    }
}

impl Landing {
    /// For the layer of a program that has ended.
    pub fn of_layer(report: ChangeReport, confined: &Confined, layer: &Layer, take: Take, run: &Run) -> Self {
        Self::new(report, confined, layer, take, None, run)
    }

    /// For what the programs in a standing view of `view` have written so far.
    pub fn of_view(
        mut report: ChangeReport,
        standing: &Arc<Standing>,
        view: &View,
        occasion: Occasion,
        take: Take,
        run: &Run,
    ) -> Self {
        match standing.turn().take(&ViewKeeper(view, run), occasion, run.sandbox()) {
            Ok(Some((outgoing, confined, layer))) => {
                let landing = Self::new(report, &confined, &layer, take, Some(outgoing), run);
                run.sandbox().discard(layer);
                return landing;
            }
            Ok(None) => {}
            Err(fault) => {
                report.is_postponed |= fault.code == Code::Io;
                report.error = Some(fault);
            }
        }
        Self::Over(report)
    }

    fn new(
        mut report: ChangeReport,
        confined: &Confined,
        layer: &Layer,
        take: Take,
        outgoing: Option<Outgoing>,
        run: &Run,
    ) -> Self {
        let changes = match report.collect(confined, layer, take, run) {
            Ok(changes) => changes,
            Err(fault) => {
                if let Some(outgoing) = outgoing.filter(|_| !report.postpones(&fault, run)) {
                    outgoing.refuse();
                }
                report.error = (take != Take::OnlyBuilt).then_some(fault);
                return Self::Over(report);
            }
        };
        let Some(changes) = changes else { return Self::Over(report) };
        let mut proposing = Proposing { changes, part: 0, outgoing };
        if proposing.changes.transaction.is_empty() {
            return Self::Over(proposing.conclude(report, None, run));
        }
        proposing.part = run.next_part();
        match apply_changes::save(&proposing.changes.transaction, Some(layer), &confined.view, run, proposing.part) {
            Ok(()) => Self::Proposes(report, proposing.into()),
            Err(fault) => Self::Over(proposing.conclude(report, Some(Err(fault)), run)),
        }
    }

    pub fn then(
        self,
        run: &Run,
        next: impl FnOnce(ChangeReport, &Run) -> Result<Progress> + 'static,
    ) -> Result<Progress> {
        let (report, proposing) = match self {
            Self::Over(report) => return next(report, run),
            Self::Proposes(report, proposing) => (report, proposing),
        };
        let part = proposing.part;
        let resume = move |proposed, run: &Run| next(proposing.conclude(report, Some(proposed), run), run);
        Ok(apply_changes::propose(ApplyChanges::call(run, part), run, part, resume))
    }
}

impl Proposing {
    /// `proposed` is absent if there was nothing to propose.
    fn conclude(self, mut report: ChangeReport, proposed: Option<Result<Proposal>>, run: &Run) -> ChangeReport {
        let Self { changes: LockedChanges { transaction, clashes, left_out, _lock }, outgoing, .. } = self;
        let fate = proposed.map_or(Ok(None), |proposed| report.follow(proposed?, &transaction));
        match (&fate, outgoing) {
            (Err(fault), Some(_)) if report.postpones(fault, run) => {}
            (_, Some(outgoing)) => {
                let waits_as = fate.as_ref().ok().copied().flatten();
                outgoing.settle(&transaction, left_out, fate.is_ok() && waits_as.is_none(), waits_as);
            }
            (_, None) => {}
        }
        let program = if report.server_folder.is_some() { "tool" } else { "command" };
        if let Err(fault) = fate {
            let paths = report.named(changed_paths(&transaction));
            report.not_applied.extend(paths);
            let code = if matches!(fault.code, Code::Io | Code::OutcomeUnknown) { fault.code } else { Code::Clash };
            let message =
                format!("the {program} ran, but none of its changes was applied (see `not_applied`): {fault}");
            report.error = Some(Fault::new(code, message));
        } else if !clashes.is_empty() {
            let message = format!(
                "the {program} changed {} that someone else changed too, or has open for writing. Their version is kept (see `clashes`), and the rest is applied. Its output is whole",
                count(clashes.len(), "file")
            );
            report.error = Some(Fault::new(Code::Clash, message));
            let paths = report.named(clashes);
            report.clashes.extend(paths);
        }
        report
    }
}

impl ChangeReport {
    pub fn is_empty(&self) -> bool {
        self.follow_up.is_none() && self.error.is_none() && self.notes.is_empty()
    }

    /// Paths as the session knows them.
    fn named(&self, mut paths: Vec<String>) -> Vec<String> {
        if let Some(folder) = &self.server_folder {
            paths.iter_mut().for_each(|path| folder.rename(path));
        }
        paths
    }

    /// A full disk or a hold says nothing against the changes themselves.
    fn postpones(&mut self, fault: &Fault, run: &Run) -> bool {
        self.is_postponed = fault.code == Code::Io || run.cancel.is_set();
        self.is_postponed
    }

    /// The changes that may be proposed, if any. It notes what is left out of them.
    fn collect(&mut self, confined: &Confined, layer: &Layer, take: Take, run: &Run) -> Result<Option<LockedChanges>> {
        let view = &confined.view;
        let (collected, _lock) = run.collect(confined, layer, |_| take == Take::AllAsSource)?;
        if take == Take::OnlyBuilt && !has_only_built(&collected) {
            return Ok(None);
        }
        let Collected { mut transaction, withheld, clashes, mut left_out, busy_folders, unapplied_modes } = collected;
        self.add_withheld(withheld, view);
        if let Some(first) = unapplied_modes.first() {
            let folders = count(unapplied_modes.len(), "folder");
            self.notes.push(format!("A command cannot change the owner's rights to a folder, so that is not applied to {folders}, such as {first}."));
        }
        self.note_dropped(&busy_folders, "someone else changed it meanwhile. Run the command again");
        // Build folders carry no marks, so a raised session leaves nothing in them.
        let raised = "this session's label is above the workspace's. Build and use it in one command, or have a new session install it";
        self.note_dropped(&transaction.drop_build_folders(|_| view.is_raised()), raised);
        let dropped = transaction.drop_build_folders(|_| !clashes.is_empty());
        self.note_dropped(&dropped, "some of its changes to source files clash");
        left_out.extend(busy_folders.into_iter().chain(dropped));
        Ok(Some(LockedChanges { transaction, clashes, left_out, _lock }))
    }

    /// Gives the saved changes that wait for a person, unless they have landed.
    fn follow(&mut self, proposal: Proposal, transaction: &Transaction) -> Result<Option<Batch>> {
        self.follow_up = Some(proposal.id);
        let batch = proposal.batch();
        match (proposal.stage, proposal.outcome) {
            (Stage::Succeeded, Some(outcome)) => {
                self.changes.extend(outcome.changes);
                self.has_landed = true;
                self.build_folders.extend(transaction.build_folders.iter().cloned());
                Ok(None)
            }
            (Stage::Pending, _) => {
                let cause = proposal.reasons.first().map_or("", |reason| &reason.message);
                self.notes.push(format!("None of its changes is applied yet: they wait as {} until a person reviews them, because {cause}. To go on meanwhile, run it again on the other files alone.", proposal.id));
                let paths = self.named(changed_paths(transaction));
                self.held = Some(
                    json!({ "id": proposal.id, "class": proposal.class, "paths": paths, "reasons": proposal.reasons }),
                );
                Ok(batch)
            }
            (_, outcome) => {
                let refused = || Fault::new(Code::Clash, proposal.why.unwrap_or_default());
                Err(outcome.and_then(|outcome| outcome.error).unwrap_or_else(refused))
            }
        }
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
            self.server_folder.iter().for_each(|folder| folder.rename(&mut change.path));
        }
        self.withheld.extend(withheld);
    }

    /// For a job that goes on: takes out all that did not simply land, as sentences.
    pub fn take_news(&mut self) -> Vec<String> {
        let mut news = Vec::new();
        for Withheld { path, reason } in self.withheld.drain(..) {
            news.push(format!("A change to {path} was withheld, and has left the view: {reason}."));
        }
        if !self.clashes.is_empty() {
            let paths = std::mem::take(&mut self.clashes).into_iter().take(MAX_LISTED).collect::<Vec<_>>().join(", ");
            news.push(format!("Someone else changed {paths} too. Their version is kept."));
        } else if let Some(fault) = &self.error {
            let paths = std::mem::take(&mut self.not_applied).join(", ");
            news.push(format!("Changes were not applied ({paths}): {fault}."));
        }
        news.extend(self.notes.drain(..).filter(|note| !note.contains("see `withheld`")));
        self.error = None;
        self.held = None;
        // Each landing has its own receipt, so the job's lists only the latest change to a path.
        let mut seen = BTreeSet::new();
        self.changes.reverse();
        self.changes.retain(|change| seen.insert(change.path.clone()));
        self.changes.reverse();
        news
    }

    /// Puts it into a call's outcome and result. Gives the notes.
    pub fn add_to(self, outcome: &mut Outcome, result: &mut Map<String, Value>) -> Vec<String> {
        let mut list = |name: &str, items: Vec<Value>| {
            if !items.is_empty() {
                result.insert(name.into(), items.into_iter().take(MAX_LISTED).collect());
            }
        };
        list("withheld", self.withheld.iter().map(|change| json!(change)).collect());
        for (name, paths) in [
            ("clashes", self.clashes),
            ("not_applied", self.not_applied),
            ("build_folders", listed(&self.build_folders)),
        ] {
            list(name, paths.into_iter().map(Value::from).collect());
        }
        result.extend(self.held.map(|held| ("held".into(), held)));
        result.insert("changes".into(), json!(self.changes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        result.insert("changed".into(), self.changes.len().into());
        outcome.changes = self.changes;
        outcome.follow_up = self.follow_up;
        outcome.has_landed = self.has_landed;
        outcome.error = self.error.or(outcome.error.take());
        self.notes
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
