//! Tells each session of a family, once, that the person took some of its work back. A notice is stored
//! with the outcome of the undo or rewind, so no crash can come between the two.

use super::Family;
use super::record::Notice;
use crate::call::{Result, SessionId, count, one_line};
use crate::executor::Undo;
use crate::ledger::{Outcome, Proposal};

/// A session that has missed more is told of the latest.
const MAX_KEPT: usize = 4;
const MAX_PATHS: usize = 12;
const ADVICE: &str = "Read files again before you rely on them, and do not redo that work unless you are asked to.";

impl Family<'_> {
    /// For an undo or a rewind that has landed.
    pub fn add_notice(&mut self, proposal: &Proposal, outcome: &Outcome) -> Result<()> {
        let target = proposal.targets.join(", ");
        let what = if proposal.tool == Undo::TOOL {
            format!("The person undid {target}.")
        } else {
            format!("The person rewound the work from {target} on: its changes to files and to git are taken back.")
        };
        let top = self.session(proposal.session)?.place().clone();
        // A name that a higher session chose is a secret too.
        let paths = outcome.changes.iter().map(|change| &change.path);
        let open = paths.filter(|path| self.shared.marks.on(&top.join(path)).is_lowest());
        let named: Vec<_> = open.take(MAX_PATHS).map(|path| one_line(path)).collect();
        let paths = match outcome.changes.len() - named.len() {
            _ if named.is_empty() => None,
            0 => Some(format!("That changed {}.", named.join(", "))),
            more => Some(format!("That changed {} and {}.", named.join(", "), count(more, "other path"))),
        };
        let notices = &mut self.root()?.notices;
        notices.count += 1;
        notices.latest.push(Notice { what, paths });
        if notices.latest.len() > MAX_KEPT {
            notices.latest.remove(0);
        }
        self.save_root();
        Ok(())
    }

    /// What a session has not been told yet. From now on it counts as told.
    pub fn take_notices(&mut self, id: SessionId) -> Result<Option<String>> {
        let session = self.session(id)?;
        // A role may keep a session from a part of the workspace.
        let may_see_paths = session.parent.is_none() && session.role.is_none();
        let told = session.notices_told;
        let notices = &self.root()?.notices;
        let count = notices.count;
        if told >= count {
            return Ok(None);
        }
        let mut sentences = Vec::new();
        for notice in notices.latest.iter().skip(notices.latest.len().saturating_sub(count - told)) {
            sentences.push(notice.what.as_str());
            if may_see_paths {
                sentences.extend(notice.paths.as_deref());
            }
        }
        sentences.push(ADVICE);
        let text = sentences.join(" ");
        self.session(id)?.notices_told = count;
        self.save(id);
        Ok(Some(text))
    }
}
