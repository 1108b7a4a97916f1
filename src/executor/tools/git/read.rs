//! `git_status`, `git_diff` and `git_log`. They see the shadow, so they can show nothing that is masked.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{has_succeeded, invalid, pathspecs, raised_view, repository_of, revision, shadow_of, use_repository};
use crate::call::{Code, Facts, Fault, Preview, Result, Status as Outcome};
use crate::executor::git::Position;
use crate::executor::sandbox::Program;
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::View;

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
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        use_repository(names, facts)
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let options = ["status", "--short", "--branch", "--untracked-files=all"];
        reading(raised_view(scope, facts), &options, vec![".".into()], None)
    }
}

impl Arguments for Diff {
    /// The revisions, and the paths.
    type Resolved = (Vec<String>, Vec<String>);

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let paths = pathspecs(self.paths.as_deref().unwrap_or_default(), names, facts)?;
        let sides = [self.from.as_deref().unwrap_or("HEAD")].into_iter().chain(self.to.as_deref());
        let revisions = sides.map(revision).collect::<Result<_>>()?;
        use_repository(names, facts)?;
        Ok((revisions, paths))
    }

    fn inspect(self, (revisions, paths): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let if_unborn = (self.from.is_none() && self.to.is_none()).then_some("--cached");
        let form = if self.stat == Some(true) { "--stat=200" } else { "--patch" };
        let mut options = vec!["diff", "--no-ext-diff", "--relative", form];
        options.extend(revisions.iter().map(String::as_str));
        reading(raised_view(scope, facts), &options, paths, if_unborn)
    }
}

impl Arguments for Log {
    /// Where to start, and the paths.
    type Resolved = (String, Vec<String>);

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let paths = pathspecs(self.paths.as_deref().unwrap_or_default(), names, facts)?;
        let start = revision(self.revision.as_deref().unwrap_or("HEAD"))?;
        if self.limit.is_some_and(|limit| !(1..=MAX_COMMITS).contains(&limit)) {
            return Err(invalid(format!("`limit` must be from 1 to {MAX_COMMITS}")));
        }
        use_repository(names, facts)?;
        Ok((start, paths))
    }

    fn inspect(self, (start, mut paths): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = raised_view(scope, facts);
        // With any path, git leaves out merges and empty commits.
        if self.paths.is_none_or(|named| named.is_empty()) && repository_of(&view)?.top == view.path() {
            paths.clear();
        }
        let if_unborn = self.revision.is_none().then_some("--glob=refs/none");
        let form = if self.patch == Some(true) { "--patch" } else { "--format=%h %ad %an%d: %s" };
        let limit = format!("--max-count={}", self.limit.unwrap_or(20));
        reading(view, &["log", "--decorate", "--relative", "--date=short", form, &limit, &start], paths, if_unborn)
    }
}

impl Action for Reading {
    fn preview(&self) -> Preview {
        Preview::new(format!("git {}", self.words.join(" ")))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let confined = run.confine(&self.view)?;
        let shadow = shadow_of(&confined)?;
        let git = |words: &[String]| {
            let argv = ["git", "-c", "core.quotePath=false", "-c", "status.relativePaths=true"];
            run.execute(
                &confined,
                Program::new(&self.view.policy, argv.into_iter().chain(words.iter().map(String::as_str))),
            )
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
            let result = json!({ "output": ran.stderr.text(), "error": error });
            return Ok(Done::new(Outcome::Failed, Some(error), &result).in_sandbox(ran.level).into());
        }
        let mut result = serde_json::Map::from_iter([("output".into(), ran.stdout.text().into())]);
        result.insert("truncated".into(), (ran.stdout.dropped > 0).into());
        result.extend(Position::of(&shadow.folder()).merging().next().map(|commit| ("merging".into(), commit.into())));
        Ok(Done::succeeded(&result).in_sandbox(ran.level).into())
    }
}
