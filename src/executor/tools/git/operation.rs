//! The course of every git tool that writes: run git on a draft in the sandbox, check what it claims
//! to have done, and land that together with the working files.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::apply::{ApplyGit, conflicts};
use super::check::Check;
use super::{has_succeeded, repository_of, shadow_of};
use crate::call::{Code, Fault, Json, Preview, Result, Status};
use crate::executor::change::{Collected, GitChange, Transaction};
use crate::executor::confined::{Confined, Program};
use crate::executor::git::{Claim, Config, Draft, Repository, Switch, side_by_side};
use crate::executor::sandbox::Ran;
use crate::executor::tools::changing::MAX_LISTED;
use crate::executor::tools::{Action, ApplyChanges, apply_changes};
use crate::executor::workspace::View;
use crate::executor::{Done, Run};
use crate::ledger::{Proposal, Stage};

const IDENTITY: [&str; 5] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];

pub enum Aim {
    Commit,
    Merge(String),
    Abort,
    /// With the commit that the branch has.
    Switch(Switch, Option<String>),
    Restore,
}

pub struct Operation {
    pub view: View,
    pub title: String,
    pub aim: Aim,
    pub script: &'static str,
    pub words: Vec<String>,
}

/// Git's and the hooks' words can quote files, so they go in the result and never in a fault.
struct Report {
    done: Done,
    result: Map<String, Value>,
}

impl Action for Operation {
    fn preview(&self) -> Preview {
        Preview::new(format!("git {}", self.title))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        // The shadow's copy does not notice a change to an included file, which may demand signing.
        let repository = repository_of(&self.view)?;
        let (config, confined) = side_by_side(|| Config::read(&repository), || Confined::new(run, &self.view));
        let mut confined = confined?;
        let shadow = shadow_of(&confined)?;
        if shadow.repository.is_amid_an_operation() {
            return Err(Fault::new(
                Code::Clash,
                "a rebase, cherry-pick or revert is in progress: ask the person to finish it",
            ));
        }
        let config = config?;
        let draft = Draft::new(&shadow, &config, &confined.view, run.executor.sandbox.scratch()?)?;
        confined.draft = Some(draft.folder());
        let script = format!("partial={}\n{}", if shadow.is_partial { "yes" } else { "" }, self.script);
        let program = Program {
            env: IDENTITY.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect(),
            writable: vec![draft.path().into()],
            ..Program::new(&self.view, draft.argv(&script, self.words.clone()))
        };
        let ran = confined.run(program, run.cancel)?;

        let output = ran.stdout.text() + &ran.stderr.text();
        let result =
            Map::from_iter([("output".into(), output.into()), ("truncated".into(), (ran.stdout.dropped > 0).into())]);
        let mut report = Report { done: Done { sandbox: Some(ran.level), ..Done::succeeded(&()) }, result };
        let view = confined.view.refreshed();
        let check = Check {
            view: &view,
            masks: &confined.masks,
            stand_ins: &confined.stand_ins,
            shadow: &shadow,
            config: &config,
            run,
        };
        let error = self.conclude(&check, &confined, &draft, &ran, &mut report).err();
        run.executor.sandbox.discard(draft);
        if error.as_ref().is_some_and(|fault| matches!(fault.code, Code::Forbidden | Code::Clash)) {
            report.drop_output();
        }
        Ok(report.finish(error))
    }
}

impl Operation {
    fn conclude(
        &self,
        check: &Check,
        confined: &Confined,
        draft: &Draft,
        ran: &Ran,
        report: &mut Report,
    ) -> Result<()> {
        let (Check { view, run, shadow, .. }, succeeded) = (check, has_succeeded(ran)?);
        let failed = |what: &str| {
            Fault::new(Code::GitFailed, format!("git or one of its hooks failed, so {what}: see `output`"))
        };
        let claim = draft.claim()?.ok_or_else(|| failed("nothing was changed"))?;
        let has_stopped = matches!(self.aim, Aim::Merge(_))
            && claim.merge_message.is_some()
            && !shadow.folder().join("MERGE_HEAD").exists();
        if !succeeded && !has_stopped && !matches!(self.aim, Aim::Commit) {
            return Err(failed("nothing was changed"));
        }
        if draft.has_stashed(shadow)? {
            return Err(Fault::new(
                Code::GitFailed,
                "a hook left a stash, which would be lost, so nothing was changed: see `output`",
            ));
        }
        let mut files = self.collect(check, confined, &claim, ran, report)?;
        if !succeeded && !has_stopped {
            // A hook that fails has often mended the files, and passes the next time.
            if !files.is_empty() {
                report.follow(apply_changes::propose(ApplyChanges::call(run), &files, Some(&ran.layer), view, run)?)?;
            }
            return Err(failed("no commit was made"));
        }

        if matches!(self.aim, Aim::Commit) && draft.holds_large_files(&shadow.repository) {
            return Err(Fault::new(
                Code::GitFailed,
                "a file kept in Git LFS changed, so no commit was made: ask the person to commit it",
            ));
        }
        // The check imports the new objects, and a command can read those that no ref reaches.
        if !claim.pack.is_empty() {
            ApplyGit::mark(view, run)?;
        }
        let unsigned = claim.new.clone();
        let landing = check.landing(self, claim, &files)?;
        if let Some((unsigned, signed)) = unsigned.zip(landing.new.as_ref()) {
            report.rename_commit(&unsigned, signed);
        }
        let commit = landing.new.clone();
        let conflicts = conflicts(&landing, &shadow.repository, view);
        if files.is_empty() {
            if landing.leaves_a_trace() {
                ApplyGit::mark(view, run)?;
            }
            files.git = Some(GitChange::new(&shadow.repository, &landing)?);
            run.land(view, &files)?;
        } else if !report.follow(apply_changes::propose(
            ApplyGit::call(Some(landing), view, run),
            &files,
            Some(&ran.layer),
            view,
            run,
        )?)? {
            if !conflicts.is_empty() {
                report
                    .note("Once that is approved, the merge will have the conflicts in `conflicts` to resolve.".into());
                report.result.insert("conflicts".into(), json!(conflicts));
            }
            return Ok(());
        }
        report.result.insert("commit".into(), json!(commit));
        if !has_stopped {
            return Ok(());
        }
        report.result.insert("conflicts".into(), json!(conflicts));
        let advice = "edit the files in `conflicts` or mend what `output` tells of, and call git_commit; or call git_merge with `abort`";
        Err(Fault::new(Code::MergeConflict, format!("the merge is not concluded: {advice}")))
    }

    /// The changes to the working files. The index would not match if git's own were left out.
    fn collect(
        &self,
        check: &Check,
        confined: &Confined,
        claim: &Claim,
        ran: &Ran,
        report: &mut Report,
    ) -> Result<Transaction> {
        let Check { view, masks, shadow, .. } = check;
        let top = &shadow.repository.top;
        let is_staged = |folder: &Path| {
            claim.entries.iter().any(|entry| top.join(entry.path()).starts_with(folder))
                || Repository::around(folder).is_some_and(|nested| nested.top != *top)
        };
        // The call has locked the whole workspace already.
        let (Collected { mut transaction, mut withheld, clashes, .. }, _) = confined.collect(ran, is_staged)?;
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
            !masks.contains(Path::new(&change.path)) && !transaction.is_built(Path::new(&change.path))
        });
        match withheld.first() {
            Some(change) if !matches!(self.aim, Aim::Commit) => {
                return Err(super::check::refusal(&change.path, &change.reason));
            }
            Some(_) => drop(
                report.result.insert("withheld".into(), json!(withheld.iter().take(MAX_LISTED).collect::<Vec<_>>())),
            ),
            None => {}
        }
        Ok(transaction)
    }
}

impl Report {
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
        self.done.follow_up = Some(proposal.id);
        match (proposal.stage, proposal.outcome) {
            (Stage::Succeeded, Some(outcome)) => {
                self.done.changes = outcome.changes;
                self.done.has_landed = true;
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
        let Self { done, mut result } = self;
        result.insert("changes".into(), json!(done.changes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        result.insert("changed".into(), done.changes.len().into());
        result.extend(error.iter().map(|fault| ("error".into(), json!(fault))));
        let status = error.clone().map_or(Status::Succeeded, |fault| Done::from(fault).status);
        Done { status, error, result: Json::of(&result), ..done }
    }
}
