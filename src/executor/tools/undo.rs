//! Undo and rewind: the inverse of journalled transactions, judged and journalled like any other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changing::Changing;
use super::scope::{Names, Scope};
use super::{Action, Arguments};
use crate::call::{Code, Digest, Facts, Fault, ProposalId, Result};
use crate::executor::change::{Conflicts, GitChange, Rewound, TakenBack};

/// Takes back one transaction, if its files are still as it left them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    pub proposal: ProposalId,
    /// Present if that is the last part of a call's changes. The others go with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Parts>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Parts {
    pub of: ProposalId,
    /// Newest first.
    pub earlier: Vec<ProposalId>,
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

    /// What the person knows it by.
    fn name(&self) -> ProposalId {
        self.parts.as_ref().map_or(self.proposal, |parts| parts.of)
    }
}

impl Rewind {
    pub const TOOL: &str = "rewind";
}

impl Arguments for Undo {
    type Resolved = ();

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<()> {
        facts.targets = vec![self.name().to_string()];
        names.lock_workspace();
        Ok(())
    }

    fn inspect(self, (): (), scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let id = self.name();
        let earlier = self.parts.iter().flat_map(|parts| &parts.earlier);
        let entries: Vec<_> =
            [&self.proposal].into_iter().chain(earlier).map(|&entry| TakenBack { entry, call: entry }).collect();
        let rewound = scope.rewind(&entries, Conflicts::Refuse)?;
        if rewound.transaction.is_empty() {
            let mut why = rewound.notes.join(" ");
            if why.is_empty() {
                why = "all that the journal has of it is as it was before already".into();
            }
            return Err(Fault::new(Code::NotUndoable, format!("{id} cannot be undone: {}", why.trim_end_matches('.'))));
        }
        taking_back(format!("Undo {id}"), rewound, scope, facts)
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
        let mut rewound = scope.rewind(&self.entries, Conflicts::Merge)?;
        let transaction = &rewound.transaction;
        // What the person is shown. A build folder is not, and a build that the rewind stops may add to one.
        let git = transaction.git.as_ref().map(GitChange::digest);
        let shown = Digest::of_value(&(&self.to, transaction.source_steps().collect::<Vec<_>>(), git));
        if transaction.is_empty() {
            rewound.notes.push("No file, branch or index changes.".into());
        }
        let action = taking_back(format!("Rewind {}", self.to), rewound, scope, facts)?;
        facts.state = shown;
        Ok(action)
    }
}

fn taking_back(headline: String, rewound: Rewound, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
    let Rewound { transaction, notes } = rewound;
    let mut action = Changing::new(headline, scope, &scope.view, transaction, facts)?;
    action.is_undo = true;
    action.notes = notes;
    Ok(Box::new(action))
}
