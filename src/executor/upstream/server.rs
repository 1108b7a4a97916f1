//! One server's life. It is started when it is needed, checked against its pins before it is used,
//! and let go when it fails, so that a later call starts it afresh.
//!
//! Writes in a view cannot be told apart, so a server that has views serves one call at a time, until its writes have landed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{ArcMutexGuard, Mutex, MutexGuard, RawMutex};

use super::ServerDeps;
use super::link::Link;
use super::pins::{Definitions, Pin, Pins};
use super::rpc::Failure;
use super::views::Views;
use crate::call::{Cancel, Code, Digest, Fault, Json, Label, ProposalId, Result, SessionId, Status};
use crate::ledger::EffectToken;
use crate::policy::{Policy, ServerRule};

/// No call goes to an idle server that was checked longer ago.
const FRESH: Duration = Duration::from_secs(3);
/// Nor to a busy one, which may not answer until it is done.
const FRESH_IF_BUSY: Duration = Duration::from_secs(60);
/// How long a server that has views gets to save its work when it is asked to end.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often a call that waits for its turn looks whether it has been cancelled.
const POLL_TIME: Duration = Duration::from_millis(20);
/// How long a start waits for what the server wrote in its former views.
const LANDING_TIME: Duration = Duration::from_secs(60);

type Turn = ArcMutexGuard<RawMutex, ()>;

pub struct Server {
    pub pins: Arc<Pins>,
    /// Locked while the server is started or checked, and not during a call.
    state: Mutex<State>,
    turn: Arc<Mutex<()>>,
    /// The views whose late writes the broker is proposing.
    pub late: Mutex<Option<Arc<Views>>>,
    /// When a listing last had it started to learn its tools.
    pub sought: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct State {
    running: Option<Running>,
    views: Option<Arc<Views>>,
    /// Views that the server has left. What it last wrote there has yet to land.
    retired: Vec<Arc<Views>>,
}

/// Whose call it is.
pub struct Caller<'a> {
    pub session: SessionId,
    pub id: ProposalId,
    /// The server may see files up to this label.
    pub label: Label,
    pub cancel: &'a Cancel,
}

/// A call that was sent. The next one waits until this is dropped, if the server has views.
pub struct Called {
    pub answer: Result<(Status, Json)>,
    pub views: Option<(Arc<Views>, Turn)>,
}

/// What a server wrote after it had answered `call`. No call is sent until this is dropped.
pub struct LateWrites {
    pub session: SessionId,
    pub call: ProposalId,
    pub server: Arc<Server>,
    _turn: Turn,
}

impl Drop for LateWrites {
    fn drop(&mut self) {
        self.server.late.lock().take();
    }
}

impl State {
    /// A process that is in a call ends with that call.
    fn end_process(&mut self, patience: Duration) {
        if let Some(running) = self.running.take().filter(|running| self.views.is_some() && running.is_idle()) {
            running.link.end(patience);
        }
    }

    fn retire_views(&mut self) {
        if let Some(views) = self.views.clone() {
            self.end_process(if views.exposure().is_some() { Duration::ZERO } else { PATIENCE });
            self.retired.extend(self.views.take());
        }
    }
}

struct Running {
    link: Arc<Link>,
    /// The policy and the secrets that it was started with.
    given: Digest,
    checked: Instant,
}

impl Running {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.link) == 1
    }
}

impl Server {
    pub fn new(pins: Pins) -> Self {
        Self {
            pins: pins.into(),
            state: Mutex::default(),
            turn: Arc::default(),
            late: Mutex::default(),
            sought: Mutex::default(),
        }
    }

    pub fn rule<'a>(&self, server_deps: &'a ServerDeps) -> Result<&'a ServerRule> {
        server_deps.rule(&self.pins.name)
    }

    pub fn is_running(&self) -> bool {
        self.state.try_lock().is_none_or(|state| state.running.as_ref().is_some_and(|running| running.link.is_alive()))
    }

    /// Asks the server for its tools now, even if it is suspended.
    pub fn fetch_definitions(&self, server_deps: &ServerDeps) -> Result<Definitions> {
        let (mut state, _) = self.enter(None, server_deps)?;
        self.start(&mut state, None, server_deps)?;
        self.check(&mut state.running)
    }

    /// Has a server run that matches its pins. Gives one of its tools, if it has it.
    pub fn ready(&self, tool: &str, server_deps: &ServerDeps) -> Result<Option<Arc<Pin>>> {
        let (mut state, _) = self.enter(None, server_deps)?;
        self.make_ready(&mut state, tool, None, server_deps)
    }

    fn make_ready(
        &self,
        state: &mut State,
        tool: &str,
        label: Option<&Label>,
        server_deps: &ServerDeps,
    ) -> Result<Option<Arc<Pin>>> {
        let launch = self.rule(server_deps)?.launch();
        self.pins.tools(&launch)?;
        let is_new = self.start(state, label, server_deps)?;
        let is_stale =
            |running: &Running| running.checked.elapsed() > if running.is_idle() { FRESH } else { FRESH_IF_BUSY };
        if self.pins.take_doubt() || is_new || state.running.as_ref().is_some_and(is_stale) {
            match self.check(&mut state.running) {
                // It may only have forgotten our session.
                Err(_) if !is_new && self.pins.tools(&launch).is_ok() => {
                    self.start(state, label, server_deps)?;
                    self.check(&mut state.running)?
                }
                checked => checked?,
            };
        }
        Ok(self.pins.tools(&launch)?.get(tool).cloned())
    }

    /// Sends a call once, if the tool is still the one that was granted. An error means that nothing was sent.
    pub fn call(
        &self,
        _: &EffectToken,
        (tool, granted): (&str, Digest),
        args: &Json,
        caller: &Caller,
        server_deps: &ServerDeps,
    ) -> Result<Called> {
        let (mut state, turn) = self.enter(Some(caller), server_deps)?;
        let pin = self.make_ready(&mut state, tool, Some(&caller.label), server_deps)?;
        let link = state.running.as_ref().ok_or_else(|| self.gone())?.link.clone();
        let views = state.views.clone();
        drop(state);
        if pin.is_none_or(|pin| pin.digest != granted) {
            return Err(Fault::new(
                Code::GrantSuperseded,
                "nothing was sent, since the tool changed: propose it again",
            ));
        }
        let answer = link.call(tool, args, caller.cancel);
        let is_broken = answer.as_ref().is_err_and(|failure| failure.fault.code != Code::Cancelled);
        // Files that land while a database is open would be rewritten by whoever opened them next.
        if is_broken || views.as_ref().is_some_and(|views| views.has_open_database()) {
            self.state.lock().running.take_if(|running| Arc::ptr_eq(&running.link, &link));
            if views.is_some() {
                link.end(if is_broken { Duration::ZERO } else { PATIENCE });
            }
        }
        if let Some(views) = &views {
            views.note_call(caller.session, caller.id);
        }
        let answer = answer.map(|result| (status_of(&result), result)).map_err(|failure| {
            let may_have_arrived = failure.may_have_arrived;
            let fault = self.named(failure);
            Fault { code: if may_have_arrived { Code::OutcomeUnknown } else { fault.code }, ..fault }
        });
        Ok(Called { answer, views: views.zip(turn) })
    }

    /// Locks the state, with no process or views in it that are unfit for the caller, and gives a call its turn.
    /// New views wait until the former ones' writes have landed, or the server would work on files that lack them.
    fn enter(
        &self,
        caller: Option<&Caller>,
        server_deps: &ServerDeps,
    ) -> Result<(MutexGuard<'_, State>, Option<Turn>)> {
        let has_views = !self.rule(server_deps)?.write.is_empty();
        let mut waits_since = None;
        loop {
            let turn = caller.filter(|_| has_views).map(|caller| self.take_turn(caller.cancel)).transpose()?;
            let mut state = self.state.lock();
            self.leave_unfit(&mut state, caller.map(|caller| &caller.label), server_deps)?;
            let is_landing = self.late.lock().is_some();
            let is_due = |views: &Arc<Views>| views.late_writer(true).is_some();
            if state.views.is_some() || !(is_landing || state.retired.iter().any(is_due)) {
                return Ok((state, turn));
            }
            drop((state, turn));
            if caller.is_some_and(|caller| caller.cancel.poll()) {
                return Err(Fault::new(Code::Cancelled, "the call was cancelled while it waited for earlier writes"));
            }
            if waits_since.get_or_insert_with(Instant::now).elapsed() > LANDING_TIME {
                let fault = Fault::new(Code::ServerFailed, "cannot start until its earlier writes have landed");
                return Err(self.named(fault.into()));
            }
            std::thread::sleep(POLL_TIME);
        }
    }

    fn take_turn(&self, cancel: &Cancel) -> Result<Turn> {
        loop {
            if let Some(turn) = self.turn.try_lock_arc_for(POLL_TIME) {
                return Ok(turn);
            }
            if cancel.poll() {
                return Err(Fault::new(Code::Cancelled, "the call was cancelled while it waited for another"));
            }
        }
    }

    /// One view's late writes that are due to land, if the server is idle. Views that are outdated are left first.
    pub fn late_writes(self: &Arc<Self>, policy: &Policy, is_stopping: bool) -> Option<LateWrites> {
        let wait = if is_stopping { PATIENCE } else { Duration::ZERO };
        let declared = &policy.servers().get(&self.pins.name)?.write;
        let _turn = self.turn.try_lock_arc_for(wait)?;
        let mut state = self.state.try_lock_for(wait)?;
        if state.views.as_ref().is_some_and(|views| is_stopping || !views.is_under(policy.digest())) {
            state.retire_views();
        }
        // Nothing lands in a path that the operator has taken away.
        state.retired.retain(|views| views.declared.iter().all(|path| declared.contains(path)));
        let with_writer = |views: Arc<Views>, is_last_chance| Some((views.late_writer(is_last_chance)?, views));
        let retired = std::iter::from_fn(|| state.retired.pop()).find_map(|views| with_writer(views, true));
        let ((session, call), views) = retired.or_else(|| with_writer(state.views.clone()?, false))?;
        *self.late.lock() = Some(views);
        Some(LateWrites { session, call, server: self.clone(), _turn })
    }

    /// Its variables that hold secrets, and the digest of all that it is given.
    fn secrets(&self, server_deps: &ServerDeps) -> Result<(Vec<(String, String)>, Digest)> {
        let rule = self.rule(server_deps)?;
        let secret = |(variable, name): (&String, &String)| Ok((variable.clone(), server_deps.vault.value(name)?));
        let secrets: Vec<_> =
            rule.secrets.iter().map(secret).collect::<Result<_>>().map_err(|fault| self.named(fault.into()))?;
        let given = Digest::of_value(&(server_deps.policy.digest(), &secrets));
        Ok((secrets, given))
    }

    /// A call gives its `label`, and has the turn. Else any views will do.
    fn leave_unfit(&self, state: &mut State, label: Option<&Label>, server_deps: &ServerDeps) -> Result<()> {
        let policy = &server_deps.policy;
        let (_, given) = self.secrets(server_deps)?;
        let is_fit =
            |running: &Running| running.given == given && running.link.is_alive() && running.link.is_current(policy);
        if !state.running.as_ref().is_some_and(is_fit) {
            state.end_process(PATIENCE);
        }
        let can_stay = |views: &Arc<Views>| {
            views.is_under(policy.digest())
                && label.is_none_or(|label| views.has_label(label))
                && ((label.is_none() && state.running.is_some()) || views.catch_up(server_deps))
        };
        if !state.views.as_ref().is_none_or(can_stay) {
            state.retire_views();
        }
        Ok(())
    }

    /// Says whether it had to be started. New views get the `label`, or else the workspace's.
    fn start(&self, state: &mut State, label: Option<&Label>, server_deps: &ServerDeps) -> Result<bool> {
        if state.running.is_some() {
            return Ok(false);
        }
        let rule = self.rule(server_deps)?;
        let policy = &server_deps.policy;
        let (secrets, given) = self.secrets(server_deps)?;
        if state.views.is_none() && !rule.write.is_empty() {
            let views = Views::open(&self.pins.name, label.unwrap_or(policy.workspace_label()), server_deps);
            state.views = Some(views.map_err(|fault| self.named(fault.into()))?.into());
        }
        let link = Link::open(rule, secrets, state.views.as_deref(), &self.pins, server_deps);
        let link = link.map_err(|failure| self.named(failure))?;
        state.running = Some(Running { link: link.into(), given, checked: Instant::now() });
        Ok(true)
    }

    /// It goes on running only if it answers, and matches its pins.
    fn check(&self, slot: &mut Option<Running>) -> Result<Definitions> {
        let running = slot.take().ok_or_else(|| self.gone())?;
        let found = running.link.definitions().map_err(|failure| self.named(failure))?;
        self.pins.observe(&found)?;
        *slot = self.pins.tools(&found.launch).is_ok().then(|| Running { checked: Instant::now(), ..running });
        Ok(found)
    }

    fn gone(&self) -> Fault {
        Fault::new(Code::ServerFailed, format!("the server `{}` is not running", self.pins.name))
    }

    /// Tells the operator of a fault, and gives it with the server's name.
    fn named(&self, Failure { fault, has_ended, .. }: Failure) -> Fault {
        if !has_ended {
            self.pins.note(&fault.message);
        }
        let joint = if fault.code == Code::ServerFailed { "" } else { ":" };
        Fault { message: format!("the server `{}`{joint} {fault}", self.pins.name), ..fault }
    }
}

fn status_of(result: &Json) -> Status {
    if result.select("isError").iter().any(|flag| flag.text() == "true") { Status::Failed } else { Status::Succeeded }
}
