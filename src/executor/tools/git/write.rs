//! `git_commit`, `git_switch`, `git_merge` and `git_restore`: their arguments, and what each runs.

use schemars::JsonSchema;
use serde::Deserialize;

use super::check::Aim;
use super::operation::Operation;
use super::{invalid, pathspecs, raised_view, repository_of, revision, use_repository};
use crate::call::{Code, Digest, Facts, Fault, Result};
use crate::executor::git;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::View;

const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Naming the paths keeps out of the commit what the person staged beside them, or out of sight.
const COMMIT: &str = r#"message=$1; shift
if [ -e "$draft/git/MERGE_HEAD" ]; then
    marked=$(git diff --name-only --relative -z --diff-filter=U | xargs -0r grep -sl '^<<<<<<< ' --)
    [ -z "$marked" ] || { printf 'Conflict markers remain in:\n%s\n' "$marked"; exit 1; }
    git add --all -- "$@" && exec git commit --message "$message"
else
    git add --all -- "$@" || exit
    [ "$1" != . ] || [ -n "$partial" ] || set --
    exec git commit --message "$message" -- "$@"
fi"#;

const MERGE: &str = r#"exec git merge --commit --no-squash --no-edit --no-autostash "$@""#;

/// A merge that stops is given up, since nobody would conclude it in the person's checkout.
const PROMOTE: &str = r#"[ "$(git rev-parse HEAD)" = "$1" ] || { echo 'The checkout has moved on.'; exit 1; }
git merge --commit --no-squash --no-edit --no-autostash --no-overwrite-ignore --message "$2" "$3" && exit
[ -z "$(git ls-files --unmerged)" ] || echo "Call git_merge with $1, resolve the conflicts, and promote again."
rm -f "$draft/git/MERGE_HEAD"
exit 1"#;

/// Commit changes, with the user's identity, hooks and signature. New and deleted files count too.
/// It also concludes a merge whose conflicts you have resolved.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    message: String,
    /// Only these files and folders. All changes by default.
    paths: Option<Vec<String>>,
}

/// Switch to a branch, or create one. Changes that are not committed are kept.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    branch: String,
    /// Create the branch.
    create: Option<bool>,
    /// The revision at which a new branch starts. `HEAD` by default.
    from: Option<String>,
}

/// Merge a branch or commit, such as `origin/main`, into the current branch. On conflicts, edit the
/// marked files and call git_commit, or call this with `abort`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    revision: Option<String>,
    /// Give up the merge in progress.
    abort: Option<bool>,
}

/// Discard the changes to tracked files, or bring files back as they were at a revision.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// Files and folders. `.` is all of them.
    paths: Vec<String>,
    /// The revision to take them from. `HEAD` by default.
    from: Option<String>,
}

impl Arguments for Commit {
    /// The paths.
    type Resolved = Vec<String>;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        if self.paths.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid("`paths` is empty: leave it out to commit all changes"));
        }
        let paths = pathspecs(self.paths.as_deref().unwrap_or_default(), names, facts)?;
        if self.message.trim().is_empty() || self.message.contains('\0') || self.message.len() > MAX_MESSAGE_BYTES {
            return Err(invalid("`message` must have some text, no NUL, and at most 64 KiB"));
        }
        use_repository(names, facts)?;
        Ok(paths)
    }

    fn inspect(self, paths: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let title = format!("commit: {}", self.message.trim().lines().next().unwrap_or_default());
        let words = [vec![self.message], paths].concat();
        Ok(Box::new(Operation { view: raised_view(scope, facts), title, aim: Aim::Commit, script: COMMIT, words }))
    }
}

impl Arguments for Switch {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let branch = revision(&self.branch)?;
        self.from.as_deref().map(revision).transpose()?;
        // Git would read these as something other than a name. It refuses other bad names itself.
        if branch.contains([' ', '~', '^', ':', '"']) || branch.contains("@{") || branch == "@" {
            return Err(invalid("`branch` is not a valid name for a branch"));
        } else if self.from.is_some() && self.create != Some(true) {
            return Err(invalid("`from` needs `create`"));
        } else if names.is_worktree() {
            return Err(invalid("a worktree session stays on its own branch: commit there, then use git_promote"));
        }
        facts.targets.push(branch);
        use_repository(names, facts)
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let Self { branch, create, from } = self;
        let view = raised_view(scope, facts);
        let repository = repository_of(&view)?;
        let (creates, commit) = if create == Some(true) {
            (true, from.map_or_else(|| Ok(repository.commit("HEAD").ok()), |from| repository.commit(&from).map(Some))?)
        } else if let Ok(commit) = repository.commit(&format!("refs/heads/{branch}")) {
            (false, Some(commit))
        } else {
            let missing =
                |_| Fault::new(Code::NotFound, "there is no such branch, here or at `origin`: set `create` to make it");
            (true, Some(repository.commit(&format!("refs/remotes/origin/{branch}")).map_err(missing)?))
        };
        facts.state = Digest::of_value(&commit);
        if repository.is_checked_out_elsewhere(&branch) {
            return Err(Fault::new(
                Code::Clash,
                "another worktree has that branch checked out: create a branch `from` it",
            ));
        }
        let words = if creates {
            ["--create".into(), branch.clone()].into_iter().chain(commit.clone()).collect()
        } else {
            vec![branch.clone()]
        };
        let title = format!("switch: to {branch}");
        let script = r#"exec git switch --no-guess "$@""#;
        Ok(Box::new(Operation {
            view,
            title,
            aim: Aim::Switch(git::Switch { branch, creates }, commit),
            script,
            words,
        }))
    }
}

impl Arguments for Merge {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let name = self.revision.as_deref().map(revision).transpose()?;
        if name.is_some() == (self.abort == Some(true)) {
            return Err(invalid("give either `revision` or `abort`"));
        }
        facts.targets.extend(name);
        use_repository(names, facts)
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = raised_view(scope, facts);
        let Some(name) = self.revision else {
            let script = "git update-index -q --unmerged --refresh; exec git merge --abort";
            return Ok(Box::new(Operation {
                view,
                title: "merge: abort".into(),
                aim: Aim::Abort,
                script,
                words: Vec::new(),
            }));
        };
        let commit = repository_of(&view)?.commit(&name)?;
        facts.state = Digest::of(&commit);
        let title = format!("merge {name}");
        let aim = Aim::Merge(commit);
        Ok(Box::new(Operation { view, title, aim, script: MERGE, words: vec![name] }))
    }
}

/// Merges a commit into the checkout that `view` shows, if that is at `onto` and nothing conflicts.
pub(in crate::executor::tools) fn merge_commit(
    view: &View,
    onto: &str,
    commit: &str,
    message: &str,
    run: &Run,
) -> Result<Progress> {
    run.lock([view.path().into()].into())?;
    let title = format!("merge {commit}");
    let words = [onto, message, commit].map(String::from).into();
    Box::new(Operation { view: view.clone(), title, aim: Aim::Merge(commit.into()), script: PROMOTE, words })
        .perform(run)
}

impl Arguments for Restore {
    /// The revision, and the paths.
    type Resolved = (String, Vec<String>);

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        if self.paths.is_empty() {
            return Err(invalid("`paths` is empty: `.` restores all files"));
        }
        let paths = pathspecs(&self.paths, names, facts)?;
        let from = revision(self.from.as_deref().unwrap_or("HEAD"))?;
        use_repository(names, facts)?;
        Ok((from, paths))
    }

    fn inspect(self, (from, paths): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let (title, script) = (
            format!("restore: from {from}"),
            r#"from=$1; shift; exec git restore --staged --worktree --source="$from" -- "$@""#,
        );
        let view = raised_view(scope, facts);
        let words = [vec![from], paths].concat();
        Ok(Box::new(Operation { view, title, aim: Aim::Restore, script, words }))
    }
}
