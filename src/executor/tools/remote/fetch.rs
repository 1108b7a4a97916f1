//! `git_fetch`. It writes objects and tracking refs, and never a branch or a file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::conclude;
use crate::call::{Destination, Digest, Facts, Format, Label, Outward, Preview, RequestKind, Result};
use crate::executor::git::{ALIAS, Direction, Remote, check_name};
use crate::executor::tools::changing::MAX_LISTED;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::View;

/// Download a remote's new commits, as `REMOTE/BRANCH`. No file changes: git_merge does that.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    /// The name of a configured remote, such as `origin`.
    remote: String,
    /// All of its branches by default.
    branch: Option<String>,
}

struct Fetching {
    remote: Remote,
    branch: Option<String>,
    view: View,
}

impl Arguments for Fetch {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        check_name("remote", &self.remote)?;
        self.branch.iter().try_for_each(|branch| check_name("branch", branch))?;
        facts.set_outward(Outward {
            destinations: vec![Destination::remote(&self.remote, Vec::new())],
            request_kind: RequestKind::Download,
            // The remote is told the branch's name.
            credential: self.branch.as_ref().and_then(|name| names.detector().find(name.as_bytes())),
            bytes: self.branch.as_ref().map_or(0, |name| name.len() as u64),
            ..Outward::default()
        });
        facts.gives = Label::untrusted();
        Ok(())
    }

    fn inspect(self, (): Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = &scope.view;
        let branch = self.branch;
        let remote = Remote::resolve(view, &self.remote, Direction::Fetch)?;
        if let Some(outward) = &mut facts.outward {
            outward.destinations = vec![Destination::remote(&remote.name, vec![remote.address()])];
        }
        facts.state = Digest::of_value(&remote.address());
        Ok(Box::new(Fetching { remote, branch, view: view.clone() }))
    }
}

impl Fetching {
    /// The commit of each tracking ref.
    fn tips(&self) -> Result<BTreeMap<String, String>> {
        let format = "--format=%(if)%(symref)%(then)%(else)%(refname:lstrip=2) %(objectname)%(end)";
        let listing = self.remote.repository.git(["for-each-ref", format, &self.remote.tracking("")]).text()?;
        Ok(listing.lines().filter_map(|line| line.split_once(' ')).map(|(name, id)| (name.into(), id.into())).collect())
    }
}

impl Action for Fetching {
    fn preview(&self) -> Preview {
        let what = self.branch.as_deref().unwrap_or("every branch");
        Preview::new(format!("Fetch {what} from {}", self.remote.name)).with(
            "Address",
            Format::Text,
            self.remote.address(),
        )
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let before = self.tips()?;
        let branch = self.branch.as_deref().unwrap_or("*");
        let refspec = format!("+refs/heads/{branch}:{}", self.remote.tracking(branch));
        let options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head"];
        let exchange =
            run.exchange(&self.remote, &[&["fetch"], options.as_slice(), &[ALIAS, &refspec]].concat(), &self.view)?;
        let outcome = exchange.ending.and_then(|()| self.tips()).map(|after| {
            let moved = after.iter().filter(|(name, id)| before.get(*name) != Some(id));
            let updated: Vec<_> =
                moved.map(|(name, id)| json!({ "name": name, "from": before.get(name), "to": id })).collect();
            json!({ "updated": updated.iter().take(MAX_LISTED).collect::<Vec<_>>(), "count": updated.len() })
        });
        Ok(conclude(outcome, &exchange.messages).into())
    }
}
