//! Hands what an upstream server wrote to the gate: one proposal for each `write` path that it changed.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::done::Done;
use super::elsewhere::Elsewhere;
use super::landing::{ChangeReport, Landing, Take, ViewKeeper};
use super::progress::{FollowUp, Progress};
use super::run::Run;
use super::scope::{Names, Scope};
use super::{Action, Arguments};
use crate::call::{Call, Code, Facts, Fault, Json, Preview, Result};
use crate::executor::upstream::{LateWrites, PathView, Views};
use crate::executor::view::Occasion;
use crate::executor::workspace::View;
use crate::ledger::Origin;

/// The member of a result that tells of them.
const WRITES: &str = "writes";

/// The call that the broker makes for what a server wrote after it had answered.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApplyLateWrites {
    server: String,
}

struct LandingLate {
    server: String,
    views: Arc<Views>,
    session: View,
}

struct Landings<T> {
    done: Done,
    views: Arc<Views>,
    /// The calling session's view of its own workspace.
    session: View,
    _turn: T,
}

/// Lands them, and adds what became of them to `done`. `turn` is kept until then.
pub(super) fn land(
    done: Done,
    views: Arc<Views>,
    turn: impl Sized + 'static,
    session: View,
    run: &Run,
) -> Result<Progress> {
    // A secret that has shown in one view may have been copied to another, so all are looked at before any lands.
    for PathView { path, standing, .. } in &views.all {
        let _ = standing.turn().catch_up(&ViewKeeper(&path.view, run), true);
    }
    Landings { done, views, session, _turn: turn }.go_on(0, ChangeReport::default(), run)
}

impl<T: 'static> Landings<T> {
    fn go_on(self, next: usize, mut report: ChangeReport, run: &Run) -> Result<Progress> {
        let Some(PathView { path, standing, .. }) =
            self.views.all.get(next).filter(|_| self.views.exposure().is_none())
        else {
            return Ok(self.finish(report).into());
        };
        report.server_folder = Some(Elsewhere::new(path.view.path(), &self.session));
        // Whether a folder may count as built depends on those above it, which only a workspace's own view knows.
        let take = if path.view.path() == self.session.path() { Take::All } else { Take::AllAsSource };
        let landing = Landing::of_view(report, standing, &path.view, Occasion::Ended, take, run);
        landing.then(run, move |report, run| self.go_on(next + 1, report, run))
    }

    fn finish(self, report: ChangeReport) -> Done {
        self.views.check_paths();
        let mut done = match self.views.exposure() {
            Some(fault) => Fault::new(Code::OutcomeUnknown, format!("the server's answer is dropped: {fault}")).into(),
            None => self.done,
        };
        let has_news = !report.is_empty();
        let own_error = done.outcome.error.take();
        let mut writes = Map::new();
        let mut notes = report.add_to(&mut done.outcome, &mut writes);
        // The tool's own failure comes first. Its status stays too, since it may have done more than write.
        if own_error.is_some() {
            notes.extend(done.outcome.error.iter().map(|fault| format!("Besides, {fault}.")));
        }
        done.outcome.error = own_error.or(done.outcome.error);
        let mut members = done.result.members();
        members.remove(WRITES);
        if has_news {
            if !notes.is_empty() {
                writes.insert("notes".into(), json!(notes));
            }
            members.insert(WRITES.into(), Json::of(&writes));
        }
        if !members.is_empty() {
            done.result = Json::of(&members);
        }
        done
    }
}

impl ApplyLateWrites {
    pub const TOOL: &str = "apply_late_writes";

    pub fn follow_up(late: &LateWrites) -> FollowUp {
        let args = Json::of(&Self { server: late.server.pins.name.clone() });
        // A follow-up's end releases the saved changes of its part, and the call has none of this number.
        let part = Some(std::num::NonZeroU32::MAX);
        FollowUp { origin: Origin::Command(late.call), part, call: Call { tool: Self::TOOL.into(), args } }
    }
}

impl Arguments for ApplyLateWrites {
    type Resolved = Arc<Views>;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Arc<Views>> {
        facts.targets = vec![self.server.clone()];
        let views = names.server(&self.server)?.late.lock().clone();
        views.ok_or_else(|| Fault::new(Code::NotFound, "the server has written nothing that waits"))
    }

    fn inspect(self, views: Arc<Views>, scope: &Scope, _: &mut Facts) -> Result<Box<dyn Action>> {
        Ok(Box::new(LandingLate { server: self.server, views, session: scope.view.clone() }))
    }
}

impl Action for LandingLate {
    fn preview(&self) -> Preview {
        Preview::new(format!("Collect what the server {} wrote after its answer", self.server))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        land(Done::succeeded(&json!({})), self.views, (), self.session, run)
    }
}
