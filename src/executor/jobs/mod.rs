//! Commands as the agent follows them after the call that started them: by their output, and by their end.
//!
//! Every command is entered here, since any may outlast its caller, and any result may lack its middle. Only its
//! own session can find it. Those that have ended are kept in memory, within limits.

mod job;
mod reading;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

pub use job::{Job, JobSpec, PAGE_WARNING};
pub use reading::Query;
pub use search::Pattern;

use super::change::Chain;
use super::sandbox::Sandbox;
use super::workspace::View;
use crate::call::{Code, Fault, Json, ProposalId, Result, SessionId, name_of};
use crate::home::Home;
use crate::ledger::Reader;
use crate::policy::{COMMAND_TOOL, Limit, Policy};

/// What is kept of commands that have ended. A large log holds a file open.
const MAX_ENDED: usize = 128;
const MAX_ENDED_PER_SESSION: usize = 32;
const MAX_ENDED_BYTES: u64 = 256 << 20;
/// How long a new command waits for the processes of its session that are being killed.
const KILL_TIME: Duration = Duration::from_secs(10);

pub struct Jobs {
    home: Home,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    running: BTreeMap<ProposalId, Arc<Job>>,
    /// The one that ended first comes first, each with the size of its output.
    ended: Vec<(Arc<Job>, u64)>,
}

impl Jobs {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), table: Mutex::default() }
    }

    /// Enters a command that is about to start.
    pub(super) fn begin(
        &self,
        id: ProposalId,
        spec: JobSpec,
        view: &View,
        sandbox: &Sandbox,
        chain: &Chain,
    ) -> Result<Arc<Job>> {
        let job = Arc::new(Job::new(id, spec, view, sandbox, chain));
        // They share the session's home, and may have lost the right to what this one will put there.
        let until = Instant::now() + KILL_TIME;
        for other in self.of_session(job.session).iter().filter(|other| other.cancel.is_set()) {
            other.monitor.wait_for_exit(until);
        }
        let mut table = self.table.lock();
        if job.is_detached() {
            table.check_room(job.session, &view.policy)?;
        }
        table.running.insert(id, job.clone());
        drop(table);
        chain.on_command.iter().for_each(|tell| tell(id));
        Ok(job)
    }

    /// Says that a call's outcome is on record, or cannot be. Most calls are no command.
    pub fn end(&self, id: ProposalId, result: Result<Option<&Json>, &Fault>) {
        let Some(job) = self.running(id) else { return };
        let bytes = job.monitor.bytes();
        job.end(result);
        let mut table = self.table.lock();
        table.running.remove(&id);
        table.ended.push((job.clone(), bytes));
        table.trim(job.session);
        drop(table);
        job.monitor.close();
    }

    pub fn running(&self, id: ProposalId) -> Option<Arc<Job>> {
        self.table.lock().running.get(&id).cloned()
    }

    /// Running, or among those that are kept.
    pub fn get(&self, id: ProposalId) -> Option<Arc<Job>> {
        let table = self.table.lock();
        table.running.get(&id).or_else(|| table.ended.iter().map(|(job, _)| job).find(|job| job.id == id)).cloned()
    }

    /// The commands that run with no caller waiting, oldest first.
    pub fn detached(&self) -> Vec<Arc<Job>> {
        self.table.lock().detached().cloned().collect()
    }

    fn of_session(&self, session: SessionId) -> Vec<Arc<Job>> {
        self.table.lock().running.values().filter(|job| job.session == session).cloned().collect()
    }

    /// The last line of the newest command that a session is waiting for.
    pub fn last_line(&self, session: SessionId) -> Option<String> {
        self.of_session(session).iter().rfind(|job| job.is_awaited())?.last_line()
    }

    pub fn cancel_users_of(&self, secret: &str) {
        for job in self.detached().iter().filter(|job| job.uses(secret)) {
            job.cancel.set_because(&format!("the stored secret `{secret}` was removed"));
        }
    }

    /// What the ledger knows of a session's command whose output is not kept, in the form of a page.
    pub(super) fn recall(&self, id: ProposalId, session: SessionId) -> Result<Json> {
        let unknown = || Fault::new(Code::NotFound, format!("{id} is no command of this session"));
        let proposal = match Reader::open(&self.home)?.proposal(id) {
            Ok(proposal) if proposal.session == session && proposal.tool == COMMAND_TOOL => proposal,
            Err(fault) if fault.code != Code::NotFound => return Err(fault),
            _ => return Err(unknown()),
        };
        let Some(outcome) = proposal.outcome else {
            return Err(Fault::new(
                Code::NotFound,
                format!("{id} has not started: it is {}", name_of(&proposal.stage)),
            ));
        };
        let end = outcome.error.as_ref().map_or("It has ended.".into(), |fault| format!("It has ended: {fault}."));
        let lost = "Its output is no longer kept, since many commands came after it, or the broker was restarted.";
        let mut page = json!({ "id": id, "output": "", "running": false, "exit_code": null, "notes": [end, lost] });
        if let Some((page, fault)) = page.as_object_mut().zip(outcome.error) {
            page.insert("error".into(), json!(fault));
        }
        Ok(Json::of(&page))
    }
}

impl Table {
    fn detached(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.running.values().filter(|job| job.is_detached())
    }

    fn check_room(&self, session: SessionId, policy: &Policy) -> Result<()> {
        let own: Vec<_> = self.detached().filter(|job| job.session == session).map(|job| job.id.to_string()).collect();
        let message = if own.len() as u64 >= policy.limit(Limit::JobsPerSession) {
            format!(
                "this session has as many jobs as the policy's limits.jobs_per_session allows: end one of {} with job_stop",
                own.join(", ")
            )
        } else if self.detached().count() as u64 >= policy.limit(Limit::Jobs) {
            "as many jobs run as the policy's limits.jobs allows: the person can end one with `grantgate jobs`".into()
        } else {
            return Ok(());
        };
        Err(Fault::new(Code::LimitReached, message))
    }

    /// A job that nobody has asked about since its end goes last: the agent has not seen its result.
    fn trim(&mut self, session: SessionId) {
        if self.ended.iter().filter(|(job, _)| job.session == session).count() > MAX_ENDED_PER_SESSION {
            self.drop_one(|job| job.session == session);
        }
        while self.ended.len() > MAX_ENDED
            || (self.ended.len() > 1 && self.ended.iter().map(|(_, bytes)| bytes).sum::<u64>() > MAX_ENDED_BYTES)
        {
            self.drop_one(|_| true);
        }
    }

    /// Never the newest.
    fn drop_one(&mut self, fits: impl Fn(&Job) -> bool) {
        let older = self.ended.iter().take(self.ended.len().saturating_sub(1)).enumerate();
        let least_needed = older.filter(|(_, (job, _))| fits(job)).min_by_key(|(_, (job, _))| job.is_end_untold());
        if let Some((place, _)) = least_needed {
            self.ended.remove(place);
        }
    }
}
