//! A call that may run for long has a thread of its own, and outlives the connection that made it. If its
//! caller goes away, the call is asked to stop, and records its outcome with nobody waiting.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Answer, Calls};
use crate::call::{Cancel, Code, Effect, Fault, Result};
use crate::executor::built_in_effect;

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

impl Calls {
    /// Any call but a command is over so soon that it stays on the caller's thread.
    pub(super) fn start(
        self: &Arc<Self>,
        tool: &str,
        caller: &Cancel,
        call: impl FnOnce(&Self, &Cancel) -> Result<Answer> + Send + 'static,
    ) -> Result<Answer> {
        if built_in_effect(tool) != Some(Effect::Command) {
            return call(self, caller);
        }
        *self.running.count.lock() += 1;
        let running = Running(self.clone());
        let cancel = Cancel::default();
        let its_cancel = cancel.clone();
        let (sender, answer) = mpsc::channel();
        let work = move || drop(sender.send(call(&running.0, &its_cancel)));
        std::thread::Builder::new()
            .spawn(work)
            .map_err(|error| Fault::refused(Code::Io, format!("cannot start a thread: {error}")))?;
        loop {
            match answer.recv_timeout(POLL_TIME) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) if !caller.poll() => {}
                Err(_) => {
                    cancel.set();
                    return Err(Fault::new(Code::Cancelled, "the caller went away, so the call was asked to stop"));
                }
            }
        }
    }

    pub(in crate::broker) fn wait_for_running(&self, time: Duration) {
        self.running.ended.wait_while_for(&mut self.running.count.lock(), |count| *count > 0, time);
    }
}
