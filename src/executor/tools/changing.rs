//! The action of every tool that changes a workspace: land a transaction through the journal.

use serde_json::json;

use super::Action;
use super::done::Done;
use super::elsewhere::Elsewhere;
use super::progress::Progress;
use super::run::Run;
use super::scope::Scope;
use crate::call::{Change, Facts, Format, Preview, Result};
use crate::executor::change::Transaction;
use crate::executor::workspace::View;

/// A result lists this many changes. The receipt lists them all.
pub(super) const MAX_LISTED: usize = 200;

pub(super) struct Changing {
    headline: String,
    view: View,
    transaction: Transaction,
    pub notes: Vec<String>,
    /// The person takes changes back, so the agent has not seen what results.
    pub is_undo: bool,
    /// Present if it changes another folder than the session's workspace.
    pub elsewhere: Option<Elsewhere>,
}

pub(super) fn changing(
    headline: String,
    scope: &Scope,
    transaction: Transaction,
    facts: &mut Facts,
) -> Result<Box<dyn Action>> {
    Ok(Box::new(Changing::new(headline, scope, &scope.view, transaction, facts)?))
}

impl Changing {
    /// `view` is the scope's own, or that of the session's checkout.
    pub fn new(
        headline: String,
        scope: &Scope,
        view: &View,
        transaction: Transaction,
        facts: &mut Facts,
    ) -> Result<Self> {
        // A write that changes nothing is still judged by the path that it named.
        if !transaction.is_empty() {
            scope.add_facts(view, &transaction, facts)?;
        }
        Ok(Self { headline, view: view.clone(), transaction, notes: Vec::new(), is_undo: false, elsewhere: None })
    }
}

impl Action for Changing {
    fn changes(&self) -> Vec<Change> {
        self.transaction.summary(&self.view)
    }

    fn preview(&self) -> Preview {
        let notes: String = self.notes.iter().map(|note| format!("{note}\n")).collect();
        self.transaction.review(&self.view, Preview::new(&self.headline).with("Notes", Format::Text, notes))
    }

    fn takes_its_own_token(&self) -> bool {
        true
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        Ok(self.land(run)?.into())
    }
}

impl Changing {
    pub fn land(&self, run: &Run) -> Result<Done> {
        let mut changes = if self.is_undo {
            run.land_undo(&self.view, &self.transaction)?
        } else {
            run.land(&self.view, &self.transaction)?
        };
        if let Some(elsewhere) = &self.elsewhere {
            elsewhere.rename_changes(&mut changes);
        }
        let listed: Vec<_> = changes.iter().take(MAX_LISTED).collect();
        let mut result =
            std::collections::BTreeMap::from([("changes", json!(listed)), ("changed", json!(changes.len()))]);
        if !self.notes.is_empty() {
            result.insert("notes", json!(self.notes));
        }
        let mut done = Done::succeeded(&result);
        done.outcome.changes = changes;
        Ok(done)
    }
}
