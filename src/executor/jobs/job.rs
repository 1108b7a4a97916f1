//! One command, from just before its start until its output is no longer kept.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::call::{Cancel, Code, Fault, Json, ProposalId, SessionId, Timestamp};
use crate::executor::change::Chain;
use crate::executor::sandbox::{Exit, Monitor, Ran, Sandbox};
use crate::executor::workspace::View;
use crate::policy::Limit;

/// Belongs beside the URL of a published port.
pub const PAGE_WARNING: &str = "Opening such a page runs the agent's code in your browser.";
/// Under Codex's 10,000 tokens, at which it cuts a result.
const MAX_PAGE_BYTES: u64 = 32 << 10;
/// A job that is never asked can land changes all day.
const MAX_NOTES: usize = 32;
/// What a page gives in another form.
const STREAMS: [&str; 4] = ["stdout", "stderr", "stdout_dropped", "stderr_dropped"];

/// Gives notes on a page of a running job's output.
type Adviser = Box<dyn Fn(&str) -> Vec<String> + Send + Sync>;

/// What is known of a command before it starts.
pub struct JobSpec {
    /// The declared command's.
    pub name: String,
    pub is_background: bool,
    /// Where its ports are published.
    pub urls: Vec<String>,
    /// The stored secrets that the proxy adds for it, each as `NAME for PLACE`.
    pub secrets: Vec<String>,
}

pub struct Job {
    pub id: ProposalId,
    pub session: SessionId,
    pub spec: JobSpec,
    pub started: Timestamp,
    pub(super) cancel: Cancel,
    pub(super) monitor: Arc<Monitor>,
    pub(super) page_bytes: usize,
    pub(super) state: Mutex<State>,
    adviser: OnceLock<Adviser>,
}

#[derive(Default)]
pub(super) struct State {
    is_detached: bool,
    /// Where the last page ended.
    pub cursor: u64,
    /// How many calls wait for a page.
    pub readers: usize,
    /// What the agent has yet to be told, and how many older notes were dropped.
    pub notes: Vec<String>,
    pub dropped_notes: usize,
    /// A server repeats its complaint with each request, and the agent is advised once.
    advice_given: BTreeSet<String>,
    /// The call's result, without its output.
    pub ending: Option<Map<String, Value>>,
    pub is_end_told: bool,
}

impl Job {
    pub(super) fn new(id: ProposalId, spec: JobSpec, view: &View, sandbox: &Sandbox, chain: &Chain) -> Self {
        let tell = chain.on_command.clone().filter(|_| spec.is_background);
        let monitor =
            sandbox.monitor(view, spec.is_background, Box::new(move || tell.iter().for_each(|tell| tell(id))));
        chain.cancel.on_set(Waker::from(monitor.clone()));
        Self {
            id,
            session: view.clearance.session,
            started: Timestamp::now(),
            cancel: chain.cancel.clone(),
            monitor,
            page_bytes: (view.policy.limit(Limit::OutputKib) << 10).min(MAX_PAGE_BYTES) as usize,
            state: State { is_detached: spec.is_background, ..State::default() }.into(),
            spec,
            adviser: OnceLock::new(),
        }
    }

    /// For its program.
    pub(in crate::executor) fn monitor(&self) -> Arc<Monitor> {
        self.monitor.clone()
    }

    pub fn has_started(&self) -> bool {
        self.monitor.has_started()
    }

    /// Lets it run on with no caller waiting.
    pub fn detach(&self) {
        self.state.lock().is_detached = true;
    }

    pub fn is_detached(&self) -> bool {
        self.state.lock().is_detached
    }

    pub(super) fn is_awaited(&self) -> bool {
        let state = self.state.lock();
        !state.is_detached || state.readers > 0
    }

    pub(super) fn is_end_untold(&self) -> bool {
        let state = self.state.lock();
        state.is_detached && !state.is_end_told
    }

    pub(super) fn uses(&self, secret: &str) -> bool {
        self.spec.secrets.iter().any(|used| used.split(' ').next() == Some(secret))
    }

    /// Tells the agent something once, with the next page.
    pub fn note(&self, note: String) {
        let mut state = self.state.lock();
        if state.notes.contains(&note) {
            return;
        }
        if state.notes.len() == MAX_NOTES {
            state.notes.remove(0);
            state.dropped_notes += 1;
        }
        state.notes.push(note);
    }

    /// A server that is refused a connection runs on, so the remedy cannot wait for its end.
    pub(in crate::executor) fn set_adviser(&self, adviser: impl Fn(&str) -> Vec<String> + Send + Sync + 'static) {
        self.adviser.get_or_init(|| Box::new(adviser));
    }

    pub(super) fn advice_on(&self, output: &str) -> Vec<String> {
        let mut advice = self.adviser.get().map_or_default(|adviser| adviser(output));
        let given = &mut self.state.lock().advice_given;
        advice.retain(|note| given.len() < MAX_NOTES && given.insert(note.clone()));
        advice
    }

    /// Ends it gently, so that its changes land. `note` tells the agent who did.
    pub fn ask_to_stop(&self, note: &str) {
        if self.state.lock().ending.is_none() {
            self.note(note.into());
            self.monitor.ask_to_stop();
        }
    }

    /// For a run that has passed the last exposure check. Gives a note for a result that will lack some output.
    pub(in crate::executor) fn ran(&self, ran: &mut Ran) -> Option<String> {
        self.monitor.release_all();
        if let (Exit::Killed(Fault { code: Code::Cancelled, message, .. }), Some(why)) =
            (&mut ran.exit, self.cancel.why())
        {
            *message = format!("the command was cancelled, since {why}");
        }
        (ran.stdout.dropped + ran.stderr.dropped > 0).then(|| self.paging_note())
    }

    fn paging_note(&self) -> String {
        format!("The middle of its output is left out here. To read it, call job_output with id {}.", self.id)
    }

    pub(super) fn end(&self, result: Result<Option<&Json>, &Fault>) {
        let mut ending = match result {
            Ok(result) => result.and_then(|result| serde_json::from_str(result.text()).ok()).unwrap_or_default(),
            Err(fault) => Map::from_iter([("error".into(), json!(fault))]),
        };
        ending.retain(|name, _| !STREAMS.contains(&name.as_str()));
        if let Some(Value::Array(notes)) = ending.get_mut("notes") {
            notes.retain(|note| *note != self.paging_note());
        }
        self.state.lock().ending = Some(ending);
    }

    /// The result of its call, while it runs.
    pub fn summary(&self) -> Json {
        let mut summary = Map::from_iter([("id".into(), json!(self.id)), ("running".into(), true.into())]);
        summary.insert("urls".into(), json!(self.spec.urls));
        Json::of(&summary)
    }
}
