//! A call that may run for long has a thread of its own, and outlives the connection that made it. If its
//! caller goes away, the call is asked to stop, and records its outcome with nobody waiting. A caller whose
//! command becomes a job is answered early, and the thread goes on.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Answer, Calls};
use crate::call::{Cancel, Code, Effect, Fault, ProposalId, Result};
use crate::executor::{Chain, built_in_effect};

/// How often a waiting connection looks whether its client is still there.
const POLL_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct RunningCalls {
    count: Mutex<usize>,
    ended: Condvar,
}

/// Counts as a running call until it is dropped.
struct Running(Arc<Calls>);

impl Drop for Running {
    fn drop(&mut self) {
        *self.0.running.count.lock() -= 1;
        self.0.running.ended.notify_all();
    }
}

/// What a call's thread tells its caller.
enum Event {
    /// Its command is about to start or, in the background, has started.
    Command(ProposalId),
    Ended(Box<Result<Answer>>),
}

impl Calls {
    /// Any call but a command stays on the caller's thread.
    pub(super) fn start(
        self: &Arc<Self>,
        tool: &str,
        caller: &Cancel,
        patience_s: Option<u32>,
        call: impl FnOnce(&Self, &Chain) -> Result<Answer> + Send + 'static,
    ) -> Result<Answer> {
        let answer_by = patience_s.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        if built_in_effect(tool) != Some(Effect::Command) {
            let mut chain = Chain::new(caller);
            chain.answer_by = answer_by;
            return call(self, &chain);
        }
        *self.running.count.lock() += 1;
        let running = Running(self.clone());
        let (sender, events) = mpsc::channel();
        let mut chain = Chain::default();
        let cancel = chain.cancel.clone();
        let its_sender = sender.clone();
        chain.on_command = Some(Arc::new(move |id| drop(its_sender.send(Event::Command(id)))));
        let work = move || drop(sender.send(Event::Ended(call(&running.0, &chain).into())));
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Fault::refused(Code::Io, format!("cannot start a thread: {error}")))?;
        self.await_answer(&events, caller, answer_by).unwrap_or_else(|| {
            cancel.set_because("its caller went away");
            Err(Fault::new(Code::Cancelled, "the caller went away, so the call was asked to stop"))
        })
    }

    /// Absent if the caller has gone away.
    fn await_answer(
        &self,
        events: &Receiver<Event>,
        caller: &Cancel,
        answer_by: Option<Instant>,
    ) -> Option<Result<Answer>> {
        let mut command = None;
        loop {
            match events.recv_timeout(POLL_TIME) {
                Ok(Event::Ended(answer)) => return Some(*answer),
                Ok(Event::Command(id)) => command = self.executor.jobs.get(id),
                Err(RecvTimeoutError::Timeout) if !caller.poll() => {}
                Err(_) => return None,
            }
            let is_overdue = answer_by.is_some_and(|time| Instant::now() >= time);
            if let Some(job) =
                command.as_ref().filter(|job| is_overdue || (job.spec.is_background && job.has_started()))
            {
                return Some(self.answer_early(job));
            }
        }
    }

    pub(in crate::broker) fn wait_for_running(&self, time: Duration) {
        self.running.ended.wait_while_for(&mut self.running.count.lock(), |count| *count > 0, time);
    }
}
