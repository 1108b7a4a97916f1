//! One server's life. It is started when it is needed, checked against its pins before it is used,
//! and let go when it fails, so that a later call starts it afresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ServerDeps;
use super::link::Link;
use super::pins::{Definitions, Pin, Pins};
use super::rpc::Failure;
use crate::call::{Cancel, Code, Digest, Fault, Json, Result, Status};
use crate::ledger::EffectToken;
use crate::policy::ServerRule;

/// No call goes to an idle server that was checked longer ago.
const FRESH: Duration = Duration::from_secs(3);
/// Nor to a busy one, which may not answer until it is done.
const FRESH_IF_BUSY: Duration = Duration::from_secs(60);

pub struct Server {
    pub pins: Arc<Pins>,
    /// Locked while the server is started or checked, and not during a call.
    running: Mutex<Option<Running>>,
    /// When a listing last had it started to learn its tools.
    pub sought: Mutex<Option<Instant>>,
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
        Self { pins: pins.into(), running: Mutex::default(), sought: Mutex::default() }
    }

    pub fn rule<'a>(&self, server_deps: &'a ServerDeps) -> Result<&'a ServerRule> {
        server_deps.rule(&self.pins.name)
    }

    pub fn is_running(&self) -> bool {
        self.running.try_lock().is_none_or(|running| running.as_ref().is_some_and(|running| running.link.is_alive()))
    }

    /// Asks the server for its tools now, even if it is suspended.
    pub fn fetch_definitions(&self, server_deps: &ServerDeps) -> Result<Definitions> {
        let mut running = self.running.lock();
        self.start(&mut running, server_deps)?;
        self.check(&mut running)
    }

    /// A server that matches its pins, and one of its tools, if it has it.
    pub fn ready(&self, tool: &str, server_deps: &ServerDeps) -> Result<(Arc<Link>, Option<Arc<Pin>>)> {
        let launch = self.rule(server_deps)?.launch();
        let mut slot = self.running.lock();
        self.pins.tools(&launch)?;
        let is_new = self.start(&mut slot, server_deps)?;
        let is_stale =
            |running: &Running| running.checked.elapsed() > if running.is_idle() { FRESH } else { FRESH_IF_BUSY };
        if self.pins.take_doubt() || is_new || slot.as_ref().is_some_and(is_stale) {
            match self.check(&mut slot) {
                // It may only have forgotten our session.
                Err(_) if !is_new && self.pins.tools(&launch).is_ok() => {
                    self.start(&mut slot, server_deps)?;
                    self.check(&mut slot)?
                }
                checked => checked?,
            };
        }
        let pin = self.pins.tools(&launch)?.get(tool).cloned();
        Ok((slot.as_ref().ok_or_else(|| self.gone())?.link.clone(), pin))
    }

    /// Sends a call once, if the tool is still the one that was granted.
    pub fn call(
        &self,
        _: &EffectToken,
        tool: &str,
        granted: Digest,
        args: &Json,
        server_deps: &ServerDeps,
        cancel: &Cancel,
    ) -> Result<(Status, Json)> {
        let (link, pin) = self.ready(tool, server_deps)?;
        if pin.is_none_or(|pin| pin.digest != granted) {
            return Err(Fault::new(
                Code::GrantSuperseded,
                "nothing was sent, since the tool changed: propose it again",
            ));
        }
        let result = link.call(tool, args, cancel).map_err(|failure| {
            if failure.fault.code != Code::Cancelled {
                self.running.lock().take_if(|running| Arc::ptr_eq(&running.link, &link));
            }
            let may_have_arrived = failure.may_have_arrived;
            let fault = self.named(failure);
            Fault { code: if may_have_arrived { Code::OutcomeUnknown } else { fault.code }, ..fault }
        })?;
        let has_failed = result.select("isError").iter().any(|flag| flag.text() == "true");
        Ok((if has_failed { Status::Failed } else { Status::Succeeded }, result))
    }

    /// Says whether it had to be started.
    fn start(&self, slot: &mut Option<Running>, server_deps: &ServerDeps) -> Result<bool> {
        let rule = self.rule(server_deps)?;
        let secret = |(variable, name): (&String, &String)| Ok((variable.clone(), server_deps.vault.value(name)?));
        let secrets: Vec<_> =
            rule.secrets.iter().map(secret).collect::<Result<_>>().map_err(|fault| self.named(fault.into()))?;
        let given = Digest::of_value(&(server_deps.policy.digest(), &secrets));
        slot.take_if(|running| {
            running.given != given || !running.link.is_alive() || !running.link.is_current(&server_deps.policy)
        });
        if slot.is_some() {
            return Ok(false);
        }
        let link = Link::open(rule, secrets, &self.pins, server_deps).map_err(|failure| self.named(failure))?;
        *slot = Some(Running { link: link.into(), given, checked: Instant::now() });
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
