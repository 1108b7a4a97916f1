//! The course of every git tool that writes: run git on a draft in the sandbox, check what it claims
//! to have done, and land that together with the working files.

use crate::call::{Call, Code, Fault, Json, Preview, Result};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::apply::{ApplyGit, conflicts};
use super::check::{Aim, Check};
use super::{has_succeeded, repository_of, shadow_of};
use crate::executor::change::{GitChange, Transaction};
use crate::executor::git::{Claim, Draft, Shadow, side_by_side};
use crate::executor::sandbox::{Program, Ran};
use crate::executor::tools::changing::MAX_LISTED;
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::{Action, ApplyChanges, apply_changes};
use crate::executor::view::{Collected, Confined};
use crate::executor::workspace::{Config, Repository, View};
use crate::ledger::{Proposal, Stage};

const IDENTITY: [&str; 5] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];

pub struct Operation {
    pub view: View,
    pub title: String,
    pub aim: Aim,
    pub script: &'static str,
    pub words: Vec<String>,
}

/// Git's and the hooks' words can quote files, so they go in the result and never in a fault.
struct GitReport {
    done: Done,
    result: Map<String, Value>,
}

/// Git has run on the draft, and what it did has yet to be checked and landed.
struct Conclusion {
    operation: Operation,
    report: GitReport,
    /// The workspace after git ran.
    view: View,
    ran: Ran,
    draft: Draft,
    config: Config,
    shadow: Arc<Shadow>,
    confined: Confined,
}

/// What a stage of the conclusion leads to.
enum Next {
    End,
    /// The transaction has been saved. The next stage gets the proposal.
    Propose(Call, NextStage),
}

type NextStage = Box<dyn FnOnce(&mut Conclusion, Proposal, &Run) -> Result<Next>>;

impl Action for Operation {
    fn preview(&self) -> Preview {
        Preview::new(format!("git {}", self.title))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        // The shadow's copy does not notice a change to an included file, which may demand signing.
        let repository = repository_of(&self.view)?;
        let (config, confined) = side_by_side(|| Config::read(&repository), || run.confine(&self.view));
        let mut confined = confined?;
        let shadow = shadow_of(&confined)?;
        if shadow.repository.is_amid_an_operation() {
            return Err(Fault::new(
                Code::Clash,
                "a rebase, cherry-pick or revert is in progress: ask the person to finish it",
            ));
        }
        let config = config?;
        let draft = Draft::new(&shadow, &config, &confined.view, run.sandbox().scratch()?)?;
        confined.draft = Some(draft.folder());
        let script = format!("partial={}\n{}", if shadow.is_partial { "yes" } else { "" }, self.script);
        let program = Program {
            env: IDENTITY.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect(),
            writable: vec![draft.path().into()],
            ..Program::new(&self.view.policy, draft.argv(&script, self.words.clone()))
        };
        let ran = run.execute(&confined, program)?;

        let output = ran.stdout.text() + &ran.stderr.text();
        let result =
            Map::from_iter([("output".into(), output.into()), ("truncated".into(), (ran.stdout.dropped > 0).into())]);
        let report = GitReport { done: Done::succeeded(&()).in_sandbox(ran.level), result };
        let view = confined.view.refreshed();
        let mut conclusion = Conclusion { operation: *self, report, view, ran, draft, config, shadow, confined };
        let next = conclusion.begin(run);
        Ok(conclusion.proceed(next, run))
    }
}

fn failed(what: &str) -> Fault {
    Fault::new(Code::GitFailed, format!("git or one of its hooks failed, so {what}: see `output`"))
}

impl Conclusion {
    fn proceed(mut self, next: Result<Next>, run: &Run) -> Progress {
        let error = match next {
            Ok(Next::Propose(call, stage)) => {
                return apply_changes::propose(call, run, 0, move |proposed, run| {
                    let next = proposed.and_then(|proposal| stage(&mut self, proposal, run));
                    Ok(self.proceed(next, run))
                });
            }
            Ok(Next::End) => None,
            Err(fault) => Some(fault),
        };
        run.sandbox().discard(self.draft);
        if error.as_ref().is_some_and(|fault| matches!(fault.code, Code::Forbidden | Code::Clash)) {
            self.report.drop_output();
        }
        self.report.finish(error).into()
    }

    /// Reads what git claims to have done, and collects the working files.
    fn begin(&mut self, run: &Run) -> Result<Next> {
        let succeeded = has_succeeded(&self.ran)?;
        let claim = self.draft.claim()?.ok_or_else(|| failed("nothing was changed"))?;
        let has_stopped = matches!(self.operation.aim, Aim::Merge(_))
            && claim.merge_message.is_some()
            && !self.shadow.folder().join("MERGE_HEAD").exists();
        if !succeeded && !has_stopped && !matches!(self.operation.aim, Aim::Commit) {
            return Err(failed("nothing was changed"));
        }
        if self.draft.has_stashed(&self.shadow)? {
            return Err(Fault::new(
                Code::GitFailed,
                "a hook left a stash, which would be lost, so nothing was changed: see `output`",
            ));
        }
        let files = self.collect(&claim, run)?;
        if !succeeded && !has_stopped {
            if files.is_empty() {
                return Err(failed("no commit was made"));
            }
            // A hook that fails has often mended the files, and passes the next time.
            apply_changes::save(&files, Some(&self.ran.layer), &self.view, run, 0)?;
            let stage: NextStage = Box::new(|this, proposal, _| {
                this.report.follow(proposal)?;
                Err(failed("no commit was made"))
            });
            return Ok(Next::Propose(ApplyChanges::call(run, 0), stage));
        }

        if matches!(self.operation.aim, Aim::Commit) && self.draft.holds_large_files(&self.shadow.repository) {
            return Err(Fault::new(
                Code::GitFailed,
                "a file kept in Git LFS changed, so no commit was made: ask the person to commit it",
            ));
        }
        // The check imports the new objects, and a command can read those that no ref reaches.
        let leaves_a_trace = !claim.pack.is_empty();
        self.after_marking(leaves_a_trace, run, move |this, run| this.land(claim, files, has_stopped, run))
    }

    /// If a raised session leaves a trace in the repository, its label sticks there before `stage` runs.
    fn after_marking(
        &mut self,
        leaves_a_trace: bool,
        run: &Run,
        stage: impl FnOnce(&mut Self, &Run) -> Result<Next> + 'static,
    ) -> Result<Next> {
        if !leaves_a_trace || ApplyGit::is_marked(&self.view)? {
            return stage(self, run);
        }
        apply_changes::save(&Transaction::default(), None, &self.view, run, 0)?;
        let stage: NextStage = Box::new(|this, proposal, run| {
            if proposal.stage != Stage::Succeeded {
                let message = "the repository could not take on the session's label, so nothing was changed";
                return Err(Fault::new(Code::Clash, message));
            }
            stage(this, run)
        });
        Ok(Next::Propose(ApplyGit::call(None, &self.view, run), stage))
    }

    /// Checks the claim. It lands at once if no working file changed, and otherwise goes to the gate.
    fn land(&mut self, claim: Claim, mut files: Transaction, has_stopped: bool, run: &Run) -> Result<Next> {
        let check = Check {
            view: &self.view,
            masks: &self.confined.masks,
            stand_ins: &self.confined.stand_ins,
            shadow: &self.shadow,
            config: &self.config,
            run,
        };
        let unsigned = claim.new.clone();
        let update = check.landing(&self.operation.aim, &self.operation.title, claim, &files)?;
        if let Some((unsigned, signed)) = unsigned.zip(update.new.as_ref()) {
            self.report.rename_commit(&unsigned, signed);
        }
        let commit = update.new.clone();
        let conflicts = conflicts(&update, &self.shadow.repository, &self.view);
        if files.is_empty() {
            return self.after_marking(update.leaves_a_trace(), run, move |this, run| {
                files.git = Some(GitChange::new(&this.shadow.repository, &update)?);
                run.land(&this.view, &files)?;
                this.end(commit, conflicts, has_stopped)
            });
        }
        apply_changes::save(&files, Some(&self.ran.layer), &self.view, run, 0)?;
        let stage: NextStage = Box::new(move |this, proposal, _| {
            if this.report.follow(proposal)? {
                return this.end(commit, conflicts, has_stopped);
            }
            if !conflicts.is_empty() {
                let note = "Once that is approved, the merge will have the conflicts in `conflicts` to resolve.";
                this.report.note(note.into());
                this.report.result.insert("conflicts".into(), json!(conflicts));
            }
            Ok(Next::End)
        });
        Ok(Next::Propose(ApplyGit::call(Some(update), &self.view, run), stage))
    }

    /// All has landed. A merge that `has_stopped` is still in progress.
    fn end(&mut self, commit: Option<String>, conflicts: Vec<String>, has_stopped: bool) -> Result<Next> {
        self.report.result.insert("commit".into(), json!(commit));
        if !has_stopped {
            return Ok(Next::End);
        }
        self.report.result.insert("conflicts".into(), json!(conflicts));
        let advice = "edit the files in `conflicts` or mend what `output` tells of, and call git_commit; or call git_merge with `abort`";
        Err(Fault::new(Code::MergeConflict, format!("the merge is not concluded: {advice}")))
    }

    /// The changes to the working files. The index would not match if git's own were left out.
    fn collect(&mut self, claim: &Claim, run: &Run) -> Result<Transaction> {
        let Self { view, shadow, confined, ran, report, .. } = self;
        let top = &shadow.repository.top;
        let is_staged = |folder: &Path| {
            claim.entries.iter().any(|entry| top.join(entry.path()).starts_with(folder))
                || Repository::around(folder).is_some_and(|nested| nested.top != *top)
        };
        // The call has locked the whole workspace already.
        let (Collected { mut transaction, mut withheld, clashes, .. }, _) =
            run.collect(confined, &ran.layer, is_staged)?;
        // Build folders carry no marks, so a raised session leaves nothing in them.
        transaction.drop_build_folders(|_| view.is_raised());
        if let Some(path) = clashes.first() {
            return Err(Fault::new(
                Code::Clash,
                format!(
                    "someone else changed {path} meanwhile, or has it open for writing, so nothing was changed: try again"
                ),
            ));
        }
        // Git removes a folder that seems empty, and the masked file in it simply stays.
        withheld.retain(|change| {
            !confined.masks.contains(Path::new(&change.path)) && !transaction.is_built(Path::new(&change.path))
        });
        match withheld.first() {
            Some(change) if !matches!(self.operation.aim, Aim::Commit) => {
                return Err(super::check::refusal(&change.path, &change.reason));
            }
            Some(_) => {
                withheld.truncate(MAX_LISTED);
                report.result.insert("withheld".into(), json!(withheld));
            }
            None => {}
        }
        Ok(transaction)
    }
}

impl GitReport {
    fn note(&mut self, note: String) {
        if let Value::Array(notes) = self.result.entry("notes").or_insert(json!([])) {
            notes.push(note.into());
        }
    }

    /// Git's words would tell of a switch or a merge that has not happened.
    fn drop_output(&mut self) {
        self.result.insert("output".into(), "".into());
    }

    /// Signing gives a commit another id than the one that git printed, as `[main 1b43dc7]`.
    fn rename_commit(&mut self, old: &str, new: &str) {
        let Some(Value::String(output)) = self.result.get_mut("output") else { return };
        for (old, new) in (4..=16).filter_map(|length| old.get(..length).zip(new.get(..length))) {
            *output = output.replace(&format!(" {old}]"), &format!(" {new}]"));
        }
    }

    /// Says whether the proposal was applied. Otherwise it waits for a person.
    fn follow(&mut self, proposal: Proposal) -> Result<bool> {
        self.done.outcome.follow_up = Some(proposal.id);
        match (proposal.stage, proposal.outcome) {
            (Stage::Succeeded, Some(outcome)) => {
                self.done.outcome.changes = outcome.changes;
                self.done.outcome.has_landed = true;
            }
            (Stage::Pending, _) => {
                let cause = proposal.reasons.first().map_or("", |reason| &reason.message);
                self.note(format!(
                    "Nothing has changed yet: it waits as {} until a person reviews it, because {cause}.",
                    proposal.id
                ));
                let held = json!({ "id": proposal.id, "class": proposal.class, "paths": proposal.targets, "reasons": proposal.reasons });
                self.result.insert("held".into(), held);
                self.drop_output();
                return Ok(false);
            }
            (_, outcome) => {
                let refused =
                    || Fault::new(Code::Clash, format!("nothing was changed: {}", proposal.why.unwrap_or_default()));
                return Err(outcome.and_then(|outcome| outcome.error).unwrap_or_else(refused));
            }
        }
        Ok(true)
    }

    fn finish(self, error: Option<Fault>) -> Done {
        let Self { mut done, mut result } = self;
        result.insert("changes".into(), json!(done.outcome.changes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        result.insert("changed".into(), done.outcome.changes.len().into());
        if let Some(fault) = error {
            result.insert("error".into(), json!(fault));
            done.set_error(fault);
        }
        Done { result: Json::of(&result), ..done }
    }
}
