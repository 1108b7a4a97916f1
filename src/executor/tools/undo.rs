//! Undo and rewind: the inverse of journalled transactions, judged and journalled like any other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::Changing;
use super::{Action, Arguments};
use crate::call::{Code, Facts, Fault, ProposalId, Result};
use crate::executor::change::{Conflicts, Rewound, TakenBack};
use crate::executor::{Names, Scope};

/// Takes back one transaction, if its files are still as it left them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    pub proposal: ProposalId,
}

/// Takes back a series of them, and keeps what others have edited since.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rewind {
    /// What the person named: a call or a session.
    pub to: String,
    /// Newest first.
    pub entries: Vec<TakenBack>,
}

impl Undo {
    pub const TOOL: &str = "undo";
}

impl Rewind {
    pub const TOOL: &str = "rewind";
}

impl Arguments for Undo {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<()> {
        facts.targets = vec![self.proposal.to_string()];
        names.lock_workspace();
        Ok(())
    }

    fn inspect(self, (): (), scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let id = self.proposal;
        let rewound = scope.rewind(&[TakenBack { entry: id, call: id }], Conflicts::Refuse)?;
        taking_back(format!("Undo {id}"), &id.to_string(), rewound, scope, facts)
    }
}

impl Arguments for Rewind {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<()> {
        facts.targets = vec![self.to.clone()];
        names.lock_workspace();
        Ok(())
    }

    fn inspect(self, (): (), scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let rewound = scope.rewind(&self.entries, Conflicts::Merge)?;
        taking_back(format!("Rewind {}", self.to), &self.to, rewound, scope, facts)
    }
}

fn taking_back(
    headline: String,
    target: &str,
    rewound: Rewound,
    scope: &Scope,
    facts: &mut Facts,
) -> Result<Box<dyn Action>> {
    let Rewound { transaction, notes } = rewound;
    if transaction.is_empty() {
        let why = if notes.is_empty() {
            "all that the journal has of it is as it was before already".into()
        } else {
            notes.join(" ")
        };
        return Err(Fault::new(Code::NotUndoable, format!("{target} cannot be undone: {}", why.trim_end_matches('.'))));
    }
    let mut action = Changing::new(headline, scope, &scope.view, transaction, facts)?;
    action.notes = notes;
    Ok(Box::new(action))
}
