//! Where a running program meets those who follow it from other threads: its start, its output so far, and
//! the wish that it should end.
//!
//! A reader gets only output that is *released*. Output is released when a check, made after it was printed,
//! finds that no secret has come into the program's sight. That check is costly, so it is made when someone asks.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Sandbox;
use super::log::Log;
use super::transcript::Transcript;
use crate::call::{Code, Context, Result};
use crate::executor::workspace::View;
use crate::policy::Limit;

/// After this long, a reader makes do with what was released before.
const CHECK_TIME: Duration = Duration::from_secs(10);

pub struct Monitor {
    /// It may idle for hours, and ends gently when its time is up.
    pub is_background: bool,
    on_start: Box<dyn Fn() + Send + Sync>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    transcript: Transcript,
    /// Wakes the thread that watches the program, while there is one.
    alarm: Option<PipeWriter>,
    is_woken: bool,
    has_started: bool,
    is_asked_to_stop: bool,
    is_asked_to_check: bool,
    /// How often it has printed, and how often it had at the last check.
    prints: u64,
    checked_prints: u64,
    /// The end of the released output, until all of it is.
    released: u64,
    is_released_whole: bool,
    /// Its call is over.
    is_closed: bool,
}

impl Sandbox {
    pub fn monitor(&self, view: &View, is_background: bool, on_start: Box<dyn Fn() + Send + Sync>) -> Arc<Monitor> {
        let log = Log::new(self.folder.clone(), view.policy.bytes(Limit::LogMib));
        let state = State {
            transcript: Transcript::new(log, view.placeholders.clone(), view.path().into()),
            alarm: None,
            is_woken: false,
            has_started: false,
            is_asked_to_stop: false,
            is_asked_to_check: false,
            prints: 0,
            checked_prints: 0,
            released: 0,
            is_released_whole: false,
            is_closed: false,
        };
        Arc::new(Monitor { is_background, on_start, state: state.into(), changed: Condvar::new() })
    }
}

impl State {
    /// At most one byte waits in the pipe, so this never blocks.
    fn wake(&mut self) {
        if !std::mem::replace(&mut self.is_woken, true) {
            let _ = self.alarm.as_ref().map(|mut alarm| alarm.write(&[0]));
        }
    }
}

/// The watcher then asks at once whether the program must be killed.
impl Wake for Monitor {
    fn wake(self: Arc<Self>) {
        self.state.lock().wake();
    }
}

/// For the thread that watches the program.
impl Monitor {
    /// Gives a pipe that is readable while there is something to see to. `tree` is the program's workspace.
    pub(super) fn attach(&self, tree: &Path) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        let mut state = self.state.lock();
        state.transcript.set_tree(tree)?;
        state.alarm = Some(writer);
        if std::mem::take(&mut state.is_woken) {
            state.wake();
        }
        Ok(reader)
    }

    /// No process of the program is left.
    pub(super) fn detach(&self) {
        let mut state = self.state.lock();
        state.alarm = None;
        state.transcript.flush_if_large();
        self.changed.notify_all();
    }

    pub(super) fn take_alarm(&self, mut alarm: &PipeReader) {
        let _ = alarm.read(&mut [0]);
        self.state.lock().is_woken = false;
    }

    pub(super) fn note_start(&self) {
        let mut state = self.state.lock();
        state.has_started = true;
        if state.is_asked_to_stop {
            state.wake();
        }
        drop(state);
        (self.on_start)();
    }

    pub(super) fn push(&self, stream: usize, bytes: &[u8]) {
        let mut state = self.state.lock();
        state.transcript.push(stream, bytes);
        state.prints += 1;
        self.changed.notify_all();
    }

    pub(super) fn is_asked_to_stop(&self) -> bool {
        self.state.lock().is_asked_to_stop
    }

    /// To be called from the program's interrupt. If a reader waits, and `check` finds no secret in the program's
    /// sight, the output so far is released.
    pub fn release_if(&self, check: impl FnOnce() -> Result<()>) -> Result<()> {
        if !std::mem::take(&mut self.state.lock().is_asked_to_check) {
            return Ok(());
        }
        // Only this thread adds output, so none can come between the check and the release.
        check()?;
        let mut state = self.state.lock();
        state.transcript.flush();
        state.released = state.transcript.log.kept().end;
        state.checked_prints = state.prints;
        self.changed.notify_all();
        Ok(())
    }

    /// For a program that has ended, and has passed the last check.
    pub fn release_all(&self) {
        self.state.lock().is_released_whole = true;
    }
}

/// For those who follow the program.
impl Monitor {
    pub fn has_started(&self) -> bool {
        self.state.lock().has_started
    }

    /// Its processes get SIGTERM, and a moment later SIGKILL.
    pub fn ask_to_stop(&self) {
        let mut state = self.state.lock();
        state.is_asked_to_stop = true;
        state.wake();
    }

    /// Grows whenever the program prints.
    pub fn prints(&self) -> u64 {
        self.state.lock().prints
    }

    /// Has what was printed so far released, and gives the offsets that can be read.
    pub fn readable(&self) -> Range<u64> {
        let mut state = self.state.lock();
        let wanted = state.prints;
        if state.checked_prints < wanted {
            state.is_asked_to_check = true;
            state.wake();
            let is_awaited = |state: &mut State| state.checked_prints < wanted && state.alarm.is_some();
            self.changed.wait_while_for(&mut state, is_awaited, CHECK_TIME);
        }
        if state.is_released_whole {
            state.transcript.finish();
            state.released = state.transcript.log.kept().end;
        }
        state.transcript.log.kept().start.min(state.released)..state.released
    }

    /// Up to `length` bytes of released output from `offset` on, or from the oldest that are kept. Gives their
    /// offset too.
    pub fn read(&self, offset: u64, length: usize) -> Result<(u64, Vec<u8>)> {
        let state = self.state.lock();
        let start = offset.max(state.transcript.log.kept().start);
        let end = start.saturating_add(length as u64).min(state.released);
        let bytes = state.transcript.log.read(start..end).or_fault(Code::Io, "cannot read the command's output")?;
        Ok((start, bytes))
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().transcript.bytes()
    }

    /// Waits until the call is over or, with `prints`, until the program has printed since.
    pub fn wait(&self, prints: Option<u64>, until: Instant) {
        let is_awaited = |state: &mut State| !state.is_closed && prints.is_none_or(|prints| prints == state.prints);
        self.changed.wait_while_until(&mut self.state.lock(), is_awaited, until);
    }

    /// Waits until none of its processes is left.
    pub fn wait_for_exit(&self, until: Instant) {
        self.changed.wait_while_until(&mut self.state.lock(), |state| state.alarm.is_some(), until);
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}
