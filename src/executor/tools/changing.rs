//! The action of every tool that changes files: apply a change set through the journal.

use super::Action;
use crate::call::{Change, Facts, Preview, Result};
use crate::executor::workspace::{ChangeSet, View};
use crate::executor::{Done, Run};

/// A result lists this many changes. The receipt lists them all.
pub(super) const MAX_LISTED: usize = 200;

struct Changing {
    headline: String,
    view: View,
    set: ChangeSet,
}

pub(super) fn changing(headline: String, view: &View, set: ChangeSet, facts: &mut Facts) -> Result<Box<dyn Action>> {
    // A write that changes nothing is still judged by the path that it named.
    if !set.steps.is_empty() {
        set.add_facts(view, facts)?;
    }
    Ok(Box::new(Changing { headline, view: view.clone(), set }))
}

impl Action for Changing {
    fn changes(&self) -> Vec<Change> {
        self.set.summary(&self.view)
    }

    fn preview(&self) -> Preview {
        self.set.review(&self.view, Preview::new(&self.headline))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        let changes = run.executor.journal.apply(&run.token()?, &self.view, run.id, &self.set)?;
        let listed: Vec<_> = changes.iter().take(MAX_LISTED).collect();
        let done = Done::succeeded(&serde_json::json!({ "changes": listed, "changed": changes.len() }));
        Ok(Done { changes, ..done })
    }
}
