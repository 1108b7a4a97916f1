//! `git_status`, `git_diff` and `git_log`. They see the shadow, so they can show nothing that is masked.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{has_succeeded, invalid, open, pathspecs, revision, shadow_of};
use crate::call::{Code, Facts, Fault, Json, Preview, Result, Status as Outcome};
use crate::executor::confined::{Confined, Program};
use crate::executor::git::Position;
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::View;
use crate::executor::{Done, Run, Scope};

const MAX_COMMITS: u32 = 1000;

/// Show the current branch, and the changed and untracked files, as `git status --short` does.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Status {}

/// Show changes as a unified diff: by default, all that is not committed in tracked files.
/// Untracked files are listed by git_status.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// The old side: a revision, or a range such as `main...HEAD`. `HEAD` by default.
    from: Option<String>,
    /// The new side: a revision. The working files by default.
    to: Option<String>,
    /// Only these files and folders.
    paths: Option<Vec<String>>,
    /// Only count the changed lines of each file.
    stat: Option<bool>,
}

/// List commits, the newest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Log {
    /// Where to start, or a range such as `main..HEAD`. `HEAD` by default.
    revision: Option<String>,
    /// Only commits that change these files and folders.
    paths: Option<Vec<String>>,
    /// How many commits. 20 by default.
    limit: Option<u32>,
    /// Show each commit's whole message and its diff.
    patch: Option<bool>,
}

struct Reading {
    view: View,
    words: Vec<String>,
    /// What stands for `HEAD` in the words while the branch has no commit.
    if_unborn: Option<&'static str>,
}

fn reading(
    view: View,
    options: &[&str],
    paths: Vec<String>,
    if_unborn: Option<&'static str>,
) -> Result<Box<dyn Action>> {
    let words = options.iter().chain(&["--"]).map(|word| word.to_string()).chain(paths).collect();
    Ok(Box::new(Reading { view, words, if_unborn }))
}

impl Arguments for Status {
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        reading(
            open(scope, facts)?.1,
            &["status", "--short", "--branch", "--untracked-files=all"],
            vec![".".into()],
            None,
        )
    }
}

impl Arguments for Diff {
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let paths = pathspecs(&self.paths.unwrap_or_default(), &scope.view, facts)?;
        let if_unborn = (self.from.is_none() && self.to.is_none()).then_some("--cached");
        let (from, to) = (revision(self.from.unwrap_or("HEAD".into()))?, self.to.map(revision).transpose()?);
        let form = if self.stat == Some(true) { "--stat=200" } else { "--patch" };
        let options: Vec<_> =
            ["diff", "--no-ext-diff", "--relative", form, &from].into_iter().chain(to.as_deref()).collect();
        reading(open(scope, facts)?.1, &options, paths, if_unborn)
    }
}

impl Arguments for Log {
    fn prepare(self, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let named = self.paths.unwrap_or_default();
        let mut paths = pathspecs(&named, &scope.view, facts)?;
        let if_unborn = self.revision.is_none().then_some("--glob=refs/none");
        let (start, limit) = (revision(self.revision.unwrap_or("HEAD".into()))?, self.limit.unwrap_or(20));
        if !(1..=MAX_COMMITS).contains(&limit) {
            return Err(invalid(format!("`limit` must be from 1 to {MAX_COMMITS}")));
        }
        let (repository, view) = open(scope, facts)?;
        // With any path, git leaves out merges and empty commits.
        if named.is_empty() && repository.top == view.path() {
            paths.clear();
        }
        let form = if self.patch == Some(true) { "--patch" } else { "--format=%h %ad %an%d: %s" };
        let options =
            ["log", "--decorate", "--relative", "--date=short", form, &format!("--max-count={limit}"), &start];
        reading(view, &options, paths, if_unborn)
    }
}

impl Action for Reading {
    fn preview(&self) -> Preview {
        Preview::new(format!("git {}", self.words.join(" ")))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        let confined = Confined::new(run.executor, &self.view)?;
        let shadow = shadow_of(&confined)?;
        let git = |words: &[String]| {
            let argv = ["git", "-c", "core.quotePath=false", "-c", "status.relativePaths=true"];
            confined.run(Program::new(&self.view, argv.into_iter().chain(words.iter().map(String::as_str))), run.cancel)
        };
        let mut ran = git(&self.words)?;
        if let Some(instead) = self.if_unborn
            && !has_succeeded(&ran)?
            && shadow.repository.commit("HEAD").is_err()
        {
            let mut words = self.words.clone();
            words.iter_mut().filter(|word| *word == "HEAD").for_each(|word| *word = instead.into());
            drop(ran);
            ran = git(&words)?;
        }
        if !has_succeeded(&ran)? {
            // Git's words can quote a file, so they go in the result alone.
            let error = Fault::new(Code::GitFailed, "git failed: see `output`");
            let result = Json::of(&json!({ "output": ran.stderr.text(), "error": error }));
            return Ok(Done { status: Outcome::Failed, result, sandbox: Some(ran.level), ..error.into() });
        }
        let mut result = serde_json::Map::from_iter([("output".into(), ran.stdout.text().into())]);
        result.insert("truncated".into(), (ran.stdout.dropped > 0).into());
        result.extend(Position::of(&shadow.folder()).merging().next().map(|commit| ("merging".into(), commit.into())));
        Ok(Done { sandbox: Some(ran.level), ..Done::succeeded(&result) })
    }
}
