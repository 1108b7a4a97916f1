//! Makes a repository whole after a crash cut a transaction short. If the person has built on it since,
//! it stays as they have it.

use super::{GitLanding, Head, index_stamp, short};
use crate::call::{Code, Context, Fault, Result};

fn overtaken() -> Fault {
    Fault::new(Code::Clash, "someone has used git there since, so the repository is left as it is: see `git status`")
}

impl GitLanding<'_> {
    /// For a transaction that was decided.
    pub fn complete(&self) -> Result<()> {
        let is_index_untouched = || index_stamp(&self.repository) == self.change.index_stamp;
        // Without the lock, either the landing ended or the person removed it.
        if self.has_lock() || (is_index_untouched() && self.is_after() && self.lock().is_ok() && is_index_untouched()) {
            return self.finish().or_fault(Code::Io, "cannot write git's index");
        }
        if self.next_index().exists() { Err(overtaken()) } else { Ok(()) }
    }

    /// For one that was not.
    pub fn take_back(&self) -> Result<()> {
        let head = Head::of(&self.repository)?;
        let has_moved_head = head != self.change.head.before;
        if has_moved_head && !(head == self.change.head.after && self.moved_last("HEAD")) {
            return Err(overtaken());
        }
        let mut moved = Vec::new();
        for (name, ids) in &self.change.refs {
            let now = self.repository.commit(name).ok();
            if now == ids.before {
                continue;
            }
            if now == ids.after && self.moved_last(name) && !self.repository.is_checked_out_elsewhere(short(name)) {
                moved.push(name.as_str());
            } else if head == Head::Branch(name.clone()) {
                return Err(overtaken());
            }
        }
        if has_moved_head {
            self.set_head(&self.change.head.before)?;
        }
        self.move_branches_back(|name| moved.contains(&name))
    }

    fn is_after(&self) -> bool {
        Head::of(&self.repository).is_ok_and(|head| head == self.change.head.after)
            && self.change.refs.iter().all(|(name, ids)| self.repository.commit(name).ok() == ids.after)
    }

    /// The person may have made the very same move. The reflog tells, and without one the lock does.
    fn moved_last(&self, name: &str) -> bool {
        let log = ["log", "--walk-reflogs", "-1", "--no-show-signature", "--format=%gd %gs", name, "--"];
        let entry = self.repository.git(log).text().unwrap_or_default();
        if entry.is_empty() {
            return self.has_lock();
        }
        entry.split_whitespace().skip(1).eq(self.change.title.split_whitespace())
    }
}
