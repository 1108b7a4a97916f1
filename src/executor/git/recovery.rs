//! Makes a repository whole after a crash cut a landing short. One that was decided is completed, and
//! any other is taken back. If the person has built on it since, it stays as they have it.

use super::intent::{Intent, Intents, Record};
use crate::call::{Code, Context, Fault, ProposalId, Result};

impl Intents {
    /// `roll_back` takes back the proposal's changes to files, and says whether it had any.
    pub fn recover(&self, id: ProposalId, roll_back: impl FnOnce() -> Result<bool>) -> Result<bool> {
        match self.resume(id)? {
            None => roll_back(),
            Some((intent, true)) => intent.complete().map(|()| false),
            Some((intent, false)) => intent.take_back().and_then(|()| roll_back()),
        }
    }
}

fn overtaken() -> Fault {
    Fault::new(Code::Clash, "someone has used git there since, so the repository is left as it is: see `git status`")
}

impl Intent {
    fn complete(&self) -> Result<()> {
        // Without the lock, either the landing ended or the person removed it.
        if self.has_lock()
            || (self.is_index_untouched() && self.is_after() && self.lock().is_ok() && self.is_index_untouched())
        {
            return self.finish().or_fault(Code::Io, "cannot write git's index");
        }
        if self.next_index().exists() { Err(overtaken()) } else { Ok(()) }
    }

    fn take_back(&self) -> Result<()> {
        let Record { landing, left, .. } = &self.record;
        if !self.is_at(left.as_deref(), landing.old.as_deref()) {
            if !(self.is_after() && self.moved_last("HEAD")) {
                return Err(overtaken());
            }
            self.move_head_back()?;
        }
        let (Some(switch), Some(new)) = (landing.switch.as_ref().filter(|switch| switch.creates), &landing.new) else {
            return Ok(());
        };
        let (repository, name) = (&self.record.repository, switch.name());
        let is_ours = repository.commit(&name).as_ref() == Ok(new) && self.moved_last(&name);
        if is_ours && !repository.is_checked_out_elsewhere(&switch.branch) { self.drop_new_branch() } else { Ok(()) }
    }

    fn is_after(&self) -> bool {
        let Record { landing, left, .. } = &self.record;
        let branch = landing.switch.as_ref().map(|switch| switch.name()).or(left.clone());
        self.is_at(branch.as_deref(), landing.new.as_deref())
    }

    fn is_at(&self, branch: Option<&str>, commit: Option<&str>) -> bool {
        let repository = &self.record.repository;
        repository.branch().as_deref() == branch && repository.commit("HEAD").ok().as_deref() == commit
    }

    /// The person may have made the very same move. The reflog tells, and without one the lock does.
    fn moved_last(&self, name: &str) -> bool {
        let log = ["log", "--walk-reflogs", "-1", "--no-show-signature", "--format=%gd %gs", name, "--"];
        let entry = self.record.repository.git(log).text().unwrap_or_default();
        match entry.is_empty() {
            true => self.has_lock(),
            false => entry.split_whitespace().skip(1).eq(self.record.landing.title.split_whitespace()),
        }
    }
}
