//! Each session's standing view, and the commands that run in it. A view belongs to one session, and ends with
//! its last command.

use std::collections::HashMap;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::confined::Confined;
use super::standing::Standing;
use crate::call::{Code, Context, Result, SessionId};
use crate::executor::workspace::{Alarm, View};

/// How long a command waits for a job to land its changes. After that, they land with the command's.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Standings(Mutex<HashMap<SessionId, Arc<Mutex<Place>>>>);

#[derive(Default)]
struct Place {
    shared: Weak<Shared>,
    /// Keeps a view whose changes could not land, as during a hold, for the session's next command.
    kept: Option<(Arc<Shared>, Instant)>,
}

struct Shared {
    standing: Arc<Standing>,
    /// As it was opened.
    view: View,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    jobs: Vec<Alarm>,
    commands: usize,
    /// Commands that wait to start until a job has landed what was written so far.
    waiting: Vec<Sender<()>>,
}

/// One command's place in a view.
pub struct Member {
    shared: Arc<Shared>,
    place: Arc<Mutex<Place>>,
    is_job: bool,
    /// Rings when this member has something to do.
    pub alarm: Alarm,
}

impl Standings {
    /// A job opens the session's view if there is none. Any other command only joins one.
    pub fn join(&self, confined: &Confined, is_job: bool) -> Result<Option<Member>> {
        let session = confined.view.clearance.session;
        let mut all = self.0.lock();
        if !is_job && !all.contains_key(&session) {
            return Ok(None);
        }
        let place = all.entry(session).or_default().clone();
        drop(all);
        let mut known = place.lock();
        let shared = match known.shared.upgrade().filter(|shared| shared.serves(&confined.view)) {
            Some(shared) => shared,
            None if is_job => {
                let standing = Standing::open(confined, confined.sandbox.commons(confined.level()?)?.into())?.into();
                Arc::new(Shared { standing, view: confined.view.clone(), members: Mutex::default() })
            }
            None => return Ok(None),
        };
        *known = Place { shared: Arc::downgrade(&shared), kept: None };
        drop(known);
        let alarm = Alarm::new().or_fault(Code::Io, "cannot watch the command")?;
        let mut members = shared.members.lock();
        if is_job {
            members.jobs.push(alarm.clone());
        } else {
            members.commands += 1;
        }
        drop(members);
        Ok(Some(Member { shared, place, is_job, alarm }))
    }

    /// For when a proposal that a view may wait for has ended.
    pub fn wake(&self) {
        let places: Vec<_> = self.0.lock().values().cloned().collect();
        // A place is locked for long only while its view is made, and then nothing of that waits.
        for place in places {
            if let Some(alarm) = place.try_lock().and_then(|place| Some(place.shared.upgrade()?.standing.alarm.clone()))
            {
                alarm.ring();
            }
        }
    }

    pub fn end_session(&self, session: SessionId) {
        let place = self.0.lock().remove(&session);
        drop(place);
    }

    /// Most hosts never end a session, so a view is kept for it only so long.
    pub fn prune(&self, longest: Duration) {
        let is_unused = |place: &Arc<Mutex<Place>>| {
            Arc::strong_count(place) == 1
                && place.lock().kept.as_ref().is_none_or(|(_, since)| since.elapsed() > longest)
        };
        let unused: Vec<_> = self.0.lock().extract_if(|_, place| is_unused(place)).collect();
        drop(unused);
    }

    pub fn close(&self) {
        self.0.lock().clear();
    }
}

impl Shared {
    /// A view that was made under other rules shows other files. Its jobs are being ended.
    fn serves(&self, view: &View) -> bool {
        std::ptr::eq(&raw const **view, &raw const *self.view)
            && view.policy.digest() == self.view.policy.digest()
            && view.raised_to() == self.view.raised_to()
            && self.standing.exposure().is_none()
    }
}

impl Member {
    pub fn standing(&self) -> &Arc<Standing> {
        &self.shared.standing
    }

    /// A command's changes are judged whole, so no job lands any while one runs.
    pub fn lands_when_quiet(&self) -> bool {
        self.is_job && self.shared.members.lock().commands == 0
    }

    /// Returns when another member that is a job has landed what was written, unless a command is running.
    pub fn wait_for_landing(&self) {
        let mut members = self.shared.members.lock();
        let Some(job) = members.jobs.iter().find(|job| **job != self.alarm).cloned() else { return };
        if members.commands > usize::from(!self.is_job) {
            return;
        }
        let (waiting, landed) = mpsc::channel();
        members.waiting.push(waiting);
        drop(members);
        job.ring();
        let _ = landed.recv_timeout(PATIENCE);
    }

    /// The commands that wait for a landing. They go on when this is dropped.
    pub fn take_waiting(&self) -> Vec<Sender<()>> {
        if self.is_job { std::mem::take(&mut self.shared.members.lock().waiting) } else { Vec::new() }
    }

    pub fn keep_view(&self) {
        let mut place = self.place.lock();
        if place.shared.ptr_eq(&Arc::downgrade(&self.shared)) {
            place.kept = Some((self.shared.clone(), Instant::now()));
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut members = self.shared.members.lock();
        if self.is_job {
            members.jobs.retain(|job| *job != self.alarm);
            members.waiting.clear();
        } else {
            members.commands -= 1;
        }
        members.jobs.iter().for_each(Alarm::ring);
    }
}
