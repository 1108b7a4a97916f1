//! Tells each session of a family, once, that the person took some of its work back. A notice is stored
//! with the outcome of the undo or rewind, so no crash can come between the two.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Broker, State, Verdict};
use crate::call::{Result, SessionId, count, one_line};
use crate::executor::Undo;
use crate::ledger::{Outcome, Proposal};

/// A session that has missed more is told of the latest.
const MAX_KEPT: usize = 4;
const MAX_PATHS: usize = 12;
const ADVICE: &str = "Read files again before you rely on them, and do not redo that work unless you are asked to.";

/// Kept in the root, for the whole family.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notices {
    /// How many there have been.
    pub(super) count: usize,
    latest: Vec<Notice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Notice {
    what: String,
    /// A sentence that names the changed files.
    paths: Option<String>,
}

impl Broker {
    /// For an undo or a rewind that has landed.
    pub(super) fn add_notice(&self, state: &mut State, proposal: &Proposal, outcome: &Outcome) -> Result<()> {
        let target = proposal.targets.join(", ");
        let what = if proposal.tool == Undo::TOOL {
            format!("The person undid {target}.")
        } else {
            format!("The person rewound the work from {target} on: its changes to files and to git are taken back.")
        };
        let top = self.session_mut(state, proposal.session)?.place().clone();
        // A name that a higher session chose is a secret too.
        let paths = outcome.changes.iter().map(|change| &change.path);
        let open = paths.filter(|path| self.marks.on(&top.join(path)).is_lowest());
        let named: Vec<_> = open.take(MAX_PATHS).map(|path| one_line(path)).collect();
        let paths = match outcome.changes.len() - named.len() {
            _ if named.is_empty() => None,
            0 => Some(format!("That changed {}.", named.join(", "))),
            more => Some(format!("That changed {} and {}.", named.join(", "), count(more, "other path"))),
        };
        let root = self.root_mut(state, proposal.session)?;
        root.notices.count += 1;
        root.notices.latest.push(Notice { what, paths });
        if root.notices.latest.len() > MAX_KEPT {
            root.notices.latest.remove(0);
        }
        self.save(root);
        Ok(())
    }

    /// Adds what a session has not been told yet. An answer that only leads to another is left alone, since
    /// a client may not show it to the model.
    pub(super) fn add_untold(&self, id: SessionId, mut answer: Answer) -> Result<Answer> {
        if answer.verdict != Verdict::Denied && answer.status.is_none() {
            return Ok(answer);
        }
        let mut state = self.state.lock();
        let session = self.session_mut(&mut state, id)?;
        // A role may keep a session from a part of the workspace.
        let may_see_paths = session.parent.is_none() && session.role.is_none();
        let told = session.notices_told;
        let Notices { count, latest } = &self.root_mut(&mut state, id)?.notices;
        let count = *count;
        if told >= count {
            return Ok(answer);
        }
        let mut sentences = Vec::new();
        for notice in latest.iter().skip(latest.len().saturating_sub(count - told)) {
            sentences.push(notice.what.as_str());
            if may_see_paths {
                sentences.extend(notice.paths.as_deref());
            }
        }
        sentences.push(ADVICE);
        let text = sentences.join(" ");
        let session = self.session_mut(&mut state, id)?;
        session.notices_told = count;
        self.save(session);
        drop(state);
        // The call itself is on record, so its answer leaves even if this write fails and sets a hold.
        let _ = self.commit();
        answer.message = format!("{} {text}", answer.message);
        answer.notice = Some(text);
        Ok(answer)
    }
}
