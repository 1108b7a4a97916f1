//! What a family of sessions has read and done. It is kept up call by call, so that no decision
//! looks at the log, and it changes in the transaction that spends a grant.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sessions;
use crate::call::{Digest, Label, ProposalId, Result, SessionId};

const MAX_TESTED: usize = 64;
const MAX_SOURCES: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Course")]
pub struct SessionHistory {
    pub label: Label,
    /// What raised the label.
    pub sources: Vec<LabelSource>,
    /// What has been taken from each budget, in millionths.
    pub spent: BTreeMap<String, u64>,
    pub effects: BTreeSet<String>,
    /// The highest label of each result that has not come yet. It counts until that does.
    pub(super) awaited: BTreeMap<ProposalId, Label>,
    /// The latest git trees on which the tests passed.
    pub(super) tested: Vec<String>,
    /// The destinations that a person approved.
    pub(super) approved: BTreeSet<Digest>,
    /// The typed URLs that have had their one GET.
    pub(super) fetched: BTreeSet<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Rise")]
pub struct LabelSource {
    /// Absent for the label that it started with.
    pub proposal: Option<ProposalId>,
    pub what: String,
    pub label: Label,
}

impl SessionHistory {
    /// Says whether the label rose.
    pub(super) fn raise(&mut self, label: &Label, proposal: Option<ProposalId>, what: impl FnOnce() -> String) -> bool {
        if label.flows_to(&self.label) {
            return false;
        }
        self.label = self.label.join(label);
        self.sources.truncate(MAX_SOURCES - 1);
        self.sources.push(LabelSource { proposal, what: what(), label: self.label.clone() });
        true
    }

    pub(super) fn add_tested(&mut self, tree: String) {
        self.tested.drain(..self.tested.len().saturating_sub(MAX_TESTED - 1));
        self.tested.push(tree);
    }
}

impl Sessions {
    /// Gives a family its budgets afresh.
    pub fn renew(&self, person: &str, id: SessionId) -> Result<SessionHistory> {
        let history = self.with_family(id, |family| {
            family.root()?.history.spent.clear();
            family.save_root();
            Ok(family.root()?.history.clone())
        })?;
        self.record(Some(id), "budgets_renewed", format!("by {person}")).map(|()| history)
    }
}
