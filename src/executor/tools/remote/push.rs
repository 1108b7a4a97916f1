//! `git_push`. What is judged and what is sent is one object id, to one address.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{conclude, pre_push};
use crate::call::{
    Class, Code, Destination, Digest, Facts, Fault, Format, Label, Objection, Outward, Preview, Result, count,
};
use crate::executor::git::{ALIAS, Direction, Exchange, Outgoing, Range, Remote, check_name, commit_at};
use crate::executor::secrets::Detector;
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::View;

/// Push a local branch to the branch of the same name on a remote, with the person's credentials.
/// Commit first: an approval covers the commit that the branch has now.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Push {
    /// The name of a configured remote, such as `origin`.
    remote: String,
    branch: String,
    /// Replace the remote's branch, if it is still as last fetched. A person must review this.
    #[serde(default)]
    force: bool,
    /// Delete the remote's branch, if it is still as last fetched. A person must review this.
    #[serde(default)]
    delete: bool,
}

struct Pushing {
    remote: Remote,
    branch: String,
    /// The commit and what it brings along. Absent for a deletion.
    sent: Option<(String, Range)>,
    /// Where the remote's branch was last seen.
    seen: Option<String>,
    /// It may drop commits, and so happens only if the branch is still as seen.
    is_leased: bool,
    /// The gate knew whether this is the default branch.
    knows_default: bool,
    view: View,
    detector: Detector,
}

impl Arguments for Push {
    type Resolved = Outward;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        check_name("branch", &self.branch)?;
        check_name("remote", &self.remote)?;
        let outward = Outward {
            destinations: vec![Destination::remote(&format!("{}/{}", self.remote, self.branch), Vec::new())],
            credential: names.detector().find(self.branch.as_bytes()),
            ..Outward::default()
        };
        facts.set_outward(outward.clone());
        facts.carries = names.repository_label().unwrap_or_default();
        facts.gives = Label::untrusted();
        Ok(outward)
    }

    fn inspect(self, mut outward: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = &scope.view;
        let branch = self.branch;
        let remote = Remote::resolve(view, &self.remote, Direction::Push)?;
        let repository = &remote.repository;
        let target = format!("{}/{branch}", remote.name);
        let detector = scope.detector_for(view);
        let default = remote.default_branch();
        let is_default = matches!(branch.as_str(), "main" | "master") || default.as_ref() == Some(&branch);
        let objections = [
            (is_default, "default-branch", format!("{target} is a default branch")),
            (self.force && !self.delete, "forced-push", format!("a forced push can drop commits from {target}")),
            (self.delete, "branch-deletion", format!("it deletes {target}")),
        ];
        let raised = objections.into_iter().filter(|(applies, ..)| *applies);
        facts.objections.extend(raised.map(|(_, rule, message)| Objection {
            rule: rule.into(),
            class: Class::R3,
            message,
        }));

        let seen = commit_at(repository, &remote.tracking(&branch));
        let missing = |why| Fault::new(Code::NotFound, why);
        let sent = if self.delete {
            seen.as_ref().ok_or_else(|| missing(format!("{target} is not known here: call git_fetch first")))?;
            None
        } else {
            let commit = commit_at(repository, &format!("refs/heads/{branch}")).ok_or_else(|| {
                missing(format!("there is no local branch {branch}: make it with git_switch, and commit"))
            })?;
            let range = Range::new(repository, &commit, &format!("--remotes={}/*", remote.name))?;
            let Outgoing { bytes, touches, carries, credential } = Outgoing::scan(&range, view, &detector)?;
            let tree = repository.git(["rev-parse", &format!("{commit}^{{tree}}")]).text()?;
            outward = Outward { bytes, credential, commit: Some(commit.clone()), tree: Some(tree), ..outward };
            (facts.touches, facts.carries) = (touches, facts.carries.join(&carries));
            Some((commit, range))
        };
        let is_leased = self.force || self.delete;
        facts.state = Digest::of_value(&(remote.address(), &outward.commit, seen.as_ref().filter(|_| is_leased)));
        facts.set_outward(outward);
        let knows_default = is_default || default.is_some();
        Ok(Box::new(Pushing { remote, branch, sent, seen, is_leased, knows_default, view: view.clone(), detector }))
    }
}

impl Action for Pushing {
    fn preview(&self) -> Preview {
        let target = self.target();
        let headline = match &self.sent {
            None => format!("Delete {target}"),
            Some((_, range)) => match (self.is_leased, range.commits.len()) {
                (true, 0) => format!("Force {target} back to an earlier commit"),
                (false, 0) => format!("Push to {target}, with no new commit"),
                (true, commits) => format!("Force-push {} to {target}", count(commits, "commit")),
                (false, commits) => format!("Push {} to {target}", count(commits, "commit")),
            },
        };
        let old = self.seen.as_deref().unwrap_or("nothing");
        let new = self.commit().unwrap_or("nothing");
        let mut preview = Preview::new(headline).with("Address", Format::Text, self.remote.address());
        preview = preview.with("Branch", Format::Text, format!("{}: {old} → {new}", self.branch));
        if let Some(seen) = self.seen.as_ref().filter(|_| self.is_leased) {
            let dropped = Range::new(&self.remote.repository, seen, self.commit().unwrap_or("--branches"));
            let title = if self.sent.is_some() { "Commits that it drops" } else { "Commits that no local branch has" };
            preview =
                preview.with(title, Format::Text, dropped.map_or_else(|fault| fault.message, |range| range.list()));
        }
        match &self.sent {
            Some((_, range)) => range.describe(preview, &self.view, &self.detector),
            None => preview,
        }
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let name = format!("refs/heads/{}", self.branch);
        let commit = self.commit();
        let nothing = "0".repeat(commit.or(self.seen.as_deref()).unwrap_or_default().len());
        let old = self.seen.as_deref().unwrap_or(&nothing);
        let new = commit.unwrap_or(&nothing);
        let update = format!("{} {new} {name} {old}", if commit.is_some() { &name } else { "(delete)" });
        if let Some(refusal) = pre_push::objection(&self.remote, &update, &self.view, run)? {
            return Ok(refusal.into());
        }
        if let Some(refusal) = self.check_default(run)? {
            return Ok(refusal.into());
        }

        let lease = format!("--force-with-lease={name}:{}", self.seen.as_deref().unwrap_or_default());
        let refspec = format!("{}:{name}", commit.unwrap_or_default());
        let mut arguments = vec!["push", "--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"];
        arguments.extend(self.is_leased.then_some(lease.as_str()).into_iter().chain([ALIAS, &refspec]));
        let exchange = run.exchange(&self.remote, &arguments, &self.view)?;
        let outcome = self.outcome(&exchange, &name, new).map(|changed| {
            self.track();
            json!({ "remote": self.remote.name, "branch": self.branch, "commit": commit, "url": self.remote.address(), "up_to_date": !changed })
        });
        // The remote's reason stands in the report alone.
        let reason = exchange.stdout.lines().filter_map(|line| Some(line.split_once("\t[remote rejected] ")?.1));
        let reason = self.remote.without_credentials(reason.collect::<String>().as_bytes(), run.vault());
        Ok(conclude(outcome, format!("{reason}\n{}", exchange.messages).trim()).into())
    }
}

impl Pushing {
    fn target(&self) -> String {
        format!("{}/{}", self.remote.name, self.branch)
    }

    fn commit(&self) -> Option<&str> {
        self.sent.as_ref().map(|(commit, _)| commit.as_str())
    }

    /// Only a clone knows its remote's default branch. Any other repository has to ask, which it
    /// may not do before the grant.
    fn check_default(&self, run: &Run) -> Result<Option<Done>> {
        if self.knows_default {
            return Ok(None);
        }
        let remote = &self.remote;
        let target = self.target();
        let exchange = run.exchange(remote, &["ls-remote", "--symref", ALIAS, "HEAD"], &self.view)?;
        if let Err(fault) = &exchange.ending {
            return Ok(Some(conclude(Err(not_sent(fault)), &exchange.messages)));
        }
        let named =
            exchange.stdout.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"));
        let Some(default) = named else { return Ok(None) };
        if default == self.branch || commit_at(&remote.repository, &remote.tracking(default)).is_some() {
            remote.repository.git(["symbolic-ref", &remote.tracking("HEAD"), &remote.tracking(default)]).bytes()?;
        }
        let message = format!(
            "nothing was pushed: {target} turns out to be the default branch. Call again to have it reviewed, or push another branch"
        );
        Ok((default == self.branch).then(|| Fault::new(Code::Clash, message).into()))
    }

    /// Whether the remote's branch changed. Git reports a flag, the refspec and a summary.
    fn outcome(&self, exchange: &Exchange, name: &str, new: &str) -> Result<bool> {
        let target = self.target();
        let report = exchange.stdout.lines().find_map(|line| {
            let (flag, rest) = line.split_once('\t')?;
            Some((flag, rest.split_once('\t')?.1))
        });
        let rejected = |why: String| Err(Fault::new(Code::GitFailed, format!("nothing was pushed: {why}")));
        match (report, &exchange.ending) {
            (Some((flag @ (" " | "+" | "-" | "*" | "="), _)), _) => Ok(flag != "="),
            (Some((_, summary)), _) if summary.starts_with("[rejected]") && self.is_leased => rejected(format!(
                "{target} has moved since it was last fetched. Call git_fetch, and look at what is new"
            )),
            (Some((_, summary)), _) if summary.starts_with("[rejected]") => rejected(format!(
                "{target} has commits that the branch lacks. Call git_fetch, then git_merge with {target}, and push again"
            )),
            (Some((_, summary)), _) if summary.starts_with("[remote rejected]") => {
                rejected(format!("{} declined it: see `messages`", self.remote.name))
            }
            (_, Err(fault)) if !exchange.may_have_sent(&format!("{new} {name}")) => Err(not_sent(fault)),
            _ => Err(Fault::new(
                Code::OutcomeUnknown,
                format!("the push was sent, but no answer came: call git_fetch to see where {target} stands"),
            )),
        }
    }

    /// If this fails, the next push only judges more commits than it needs to.
    fn track(&self) {
        let tracking = self.remote.tracking(&self.branch);
        let change = self.commit().map_or(["-d", &tracking], |commit| [&tracking, commit]);
        if let Err(fault) = self
            .remote
            .repository
            .git(["update-ref", "--no-deref", "-m", "update by push"].iter().chain(&change))
            .bytes()
        {
            tracing::warn!(code = ?fault.code, "cannot update a tracking ref after a push");
        }
    }
}

fn not_sent(fault: &Fault) -> Fault {
    Fault::new(fault.code, format!("nothing was pushed: {fault}"))
}
