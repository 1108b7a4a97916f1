//! `git_promote`. Its grant covers the merge. The files that the merge changes are then judged, as
//! any other change to the checkout is.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::{Class, Code, Digest, Facts, Fault, Format, Objection, Preview, Result, count};
use crate::executor::git::{Range, Worktree, commit_at, repository_of};
use crate::executor::secrets::Detector;
use crate::executor::tools::git::merge_commit;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::{Repository, View};

/// In a worktree session, merge your commits into the person's own checkout. Commit first. If it
/// conflicts, call git_merge with the checkout's branch, resolve that here, and promote again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Promote {}

struct Promoting {
    /// The checkout's.
    view: View,
    /// The checkout's branch and commit.
    branch: String,
    onto: String,
    commit: String,
    range: Range,
    detector: Detector,
}

impl Arguments for Promote {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        if !names.is_worktree() {
            let message = "this is no worktree session: its changes are in the checkout already";
            return Err(Fault::new(Code::InvalidArguments, message));
        }
        facts.carries = names.repository_label().unwrap_or_default();
        names.lock_workspace();
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let checkout = scope.view.checkout();
        let own = repository_of(scope.view.path())?;
        let original = repository_of(checkout)?;
        let branch = original.git(["symbolic-ref", "--quiet", "--short", "HEAD"]).text().unwrap_or("HEAD".into());
        facts.targets = vec![branch.clone()];
        let message = format!("it merges the session's commits into {branch} in the person's checkout");
        facts.objections.push(Objection { rule: "promote".into(), class: Class::R2, message });

        facts.marks.push(own.common.to_string_lossy().into());

        if Worktree::has_uncommitted_work(&own)? {
            return Err(Fault::new(Code::Clash, "uncommitted work would be left behind: call git_commit first"));
        }
        let nothing = || Fault::new(Code::NotFound, format!("there is no commit to merge into {branch}"));
        let (commit, onto) = commit_at(&own, "HEAD").zip(commit_at(&original, "HEAD")).ok_or_else(nothing)?;
        let range = Range::new(&own, &commit, &onto)?;
        if range.commits.is_empty() {
            return Err(nothing());
        }
        check_the_way(&original, &commit, &onto, &branch)?;
        facts.state = Digest::of_value(&(&commit, &onto, &branch));
        let mut view = scope.view_of(checkout)?;
        view.clearance.label = view.clearance.label.join(&facts.carries);
        let detector = scope.detector_for(&view);
        Ok(Box::new(Promoting { view, branch, onto, commit, range, detector }))
    }
}

/// Nobody is asked to approve a merge that may well fail.
fn check_the_way(checkout: &Repository, commit: &str, onto: &str, branch: &str) -> Result<()> {
    let changed = |filter: &str, base: &str, tip: &str| {
        let listing =
            checkout.git(["diff-tree", "-r", "-z", "--name-only", "--merge-base", filter, base, tip]).text()?;
        Ok::<BTreeSet<_>, Fault>(listing.split_terminator('\0').map(String::from).collect())
    };
    let all = "--diff-filter=ADMT";
    // With no single merge base, only the merge itself can tell.
    let (Ok(ours), Ok(theirs)) = (changed(all, onto, commit), changed(all, commit, onto)) else { return Ok(()) };
    if let Some(path) = ours.intersection(&theirs).next() {
        let message = format!("{branch} has changed {path} too: call git_merge with {branch}, and promote again");
        return Err(Fault::new(Code::MergeConflict, message));
    }
    let is_taken = |path: &String| checkout.top.join(path).symlink_metadata().is_ok_and(|entry| !entry.is_dir());
    match changed("--diff-filter=A", onto, commit)?.into_iter().find(is_taken) {
        Some(path) => {
            Err(Fault::new(Code::Clash, format!("the checkout has an untracked {path}: ask the person to move it")))
        }
        None => Ok(()),
    }
}

impl Action for Promoting {
    fn preview(&self) -> Preview {
        let headline = format!("Merge {} into {}", count(self.range.commits.len(), "commit"), self.branch);
        let preview = Preview::new(headline).with("Checkout", Format::Text, self.view.path().to_string_lossy());
        self.range.describe(preview, &self.view, &self.detector)
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let message = format!("Merge a session's work into {}", self.branch);
        merge_commit(&self.view, &self.onto, &self.commit, &message, run)
    }
}
