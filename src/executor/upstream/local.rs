//! A server in the sandbox, which speaks in lines on its standard streams. One thread reads them, and
//! another watches its processes and its proxy.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::ServerDeps;
use super::pins::Pins;
use super::rpc::{Answer, Failure, Heard, TOO_LARGE, ended, failed, hear, too_slow, unsure};
use super::views::Views;
use crate::call::{Cancel, Code, Context, Fault, Result};
use crate::executor::net::{Endpoint, Outlet, Relay};
use crate::executor::sandbox::{Declared, Exit, ServiceSpec};
use crate::policy::{Limit, Policy, ServerRule};

const TICK: Duration = Duration::from_millis(20);

/// Dropping it ends the server.
pub struct Local(Arc<Shared>);

struct Shared {
    stream: UnixStream,
    /// Held while a line is written.
    turn: Mutex<()>,
    /// Absent once no answer can come.
    waiting: Mutex<Option<HashMap<u64, Sender<Answer>>>>,
    /// Tells of that.
    ended: Condvar,
    /// It was asked to end, so its end is no news.
    is_dismissed: AtomicBool,
    is_stopped: AtomicBool,
    outlet: Outlet,
    pins: Arc<Pins>,
    declared: Vec<Declared>,
}

impl Local {
    pub fn start(
        rule: &ServerRule,
        secrets: Vec<(String, String)>,
        views: Option<&Views>,
        pins: &Arc<Pins>,
        server_deps: &ServerDeps,
    ) -> Result<Self> {
        let hosts = rule.hosts.iter().filter_map(|host| Endpoint::parse(host)).collect();
        let relay = Relay::for_server(hosts, server_deps.client.clone(), server_deps.vault.clone());
        let (outlet, gateway) = Outlet::open(relay, &server_deps.sandbox)?;
        let env = rule.env.clone().into_iter().chain(secrets).collect();
        let spec = ServiceSpec {
            name: &pins.name,
            home_label: views.and_then(Views::home_label),
            rule,
            policy: &server_deps.policy,
            own: &server_deps.own,
            env,
            gateway,
            commons: views.map(|views| &*views.commons),
            views: views.map_or_default(Views::for_service),
        };
        let (service, stream, declared) = server_deps.sandbox.start_service(spec)?;
        stream.set_write_timeout(Some(rule.timeout())).or_fault(Code::Io, "cannot set a time limit")?;
        let waiting = Mutex::new(Some(HashMap::new()));
        let pins = pins.clone();
        let local = Self(
            Shared {
                stream,
                turn: Mutex::new(()),
                waiting,
                ended: Condvar::new(),
                is_dismissed: false.into(),
                is_stopped: false.into(),
                outlet,
                pins,
                declared,
            }
            .into(),
        );
        let reader = local.0.clone();
        let watcher = local.0.clone();
        let limit = server_deps.policy.bytes(Limit::FetchMib);
        let watch = move || {
            let stop = || watcher.is_breached() || watcher.is_stopped.load(Ordering::Relaxed);
            let stopped = || Fault::new(Code::Cancelled, "stopped");
            match service.watch(&|| stop().then(stopped)) {
                _ if stop() || watcher.is_dismissed.load(Ordering::Relaxed) => {}
                Ok((Exit::Exited(code), said)) => {
                    let hint = "It sees only the system and the paths in its `read` and `write`.";
                    watcher.pins.note(&format!("ended with code {code}. {}\n{hint}", said.text().trim_end()))
                }
                Ok((Exit::Stopped(_), _)) => {}
                Ok((Exit::Killed(fault), _)) | Err(fault) => watcher.pins.note(&format!("ended: {fault}")),
            }
            // Only now, so that whoever finds it dead can also find out why.
            watcher.waiting.lock().take();
            watcher.ended.notify_all();
        };
        let thread = std::thread::Builder::new;
        let started = thread().spawn(watch).and_then(|_| thread().spawn(move || reader.read(limit)));
        started.or_fault(Code::Io, "cannot start a thread").map(|_| local)
    }

    pub fn is_alive(&self) -> bool {
        self.0.waiting.lock().is_some() && !self.0.is_stopped.load(Ordering::Relaxed)
    }

    /// MCP asks a server to end by closing its input.
    pub fn end(&self, patience: Duration) {
        let Shared { stream, waiting, ended, is_dismissed, .. } = &*self.0;
        is_dismissed.store(true, Ordering::Relaxed);
        let _ = stream.shutdown(Shutdown::Write);
        ended.wait_while_for(&mut waiting.lock(), |waiting| waiting.is_some(), patience);
        self.0.stop();
        ended.wait_while(&mut waiting.lock(), |waiting| waiting.is_some());
    }

    /// Whether its sandbox still hides and seals all that it should.
    pub fn is_current(&self, policy: &Policy) -> bool {
        self.0.declared.iter().all(|declared| declared.is_current(policy))
    }

    pub fn notify(&self, message: String) -> Result<(), Failure> {
        self.0.write(message).map_err(|_| unsure(failed("stopped reading")))
    }

    pub fn request(&self, id: u64, message: String, deadline: Instant, cancel: &Cancel) -> Result<Answer, Failure> {
        let (sender, answers) = mpsc::channel();
        self.0.waiting.lock().as_mut().ok_or_else(ended)?.insert(id, sender);
        // If this fails, its end or the deadline follows.
        let _ = self.0.write(message);
        let answer = loop {
            match answers.recv_timeout(TICK) {
                Ok(answer) => break Ok(answer),
                Err(RecvTimeoutError::Disconnected) => break Err(Failure { may_have_arrived: true, ..ended() }),
                Err(_) if Instant::now() >= deadline => break Err(too_slow()),
                Err(_) if cancel.poll() => break Err(unsure(Fault::new(Code::Cancelled, "was told to stop"))),
                Err(_) => {}
            }
        };
        self.0.waiting.lock().as_mut().map(|waiting| waiting.remove(&id));
        if self.0.is_breached() {
            return Err(unsure(failed("tried to reach a host that it did not declare, and is suspended")));
        }
        answer
    }
}

impl Shared {
    fn write(&self, message: String) -> std::io::Result<()> {
        let _turn = self.turn.lock();
        (&self.stream).write_all((message + "\n").as_bytes())
    }

    /// Suspends the server, if the proxy has refused it a host.
    fn is_breached(&self) -> bool {
        let refused = self.outlet.relay().refused();
        if !refused.is_empty() {
            // Once, so that a breach which the operator has accepted does not come back.
            let _turn = self.waiting.lock();
            if !self.is_stopped.swap(true, Ordering::Relaxed) {
                self.pins.breach(refused.iter().map(Endpoint::to_string));
            }
        }
        !refused.is_empty()
    }

    fn read(&self, limit: u64) {
        let mut lines = BufReader::with_capacity(64 << 10, &self.stream);
        let mut line = Vec::new();
        while lines.by_ref().take(limit).read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            match hear(&line) {
                Heard::Answer(id, answer) => {
                    let sender = self.waiting.lock().as_mut().and_then(|waiting| waiting.remove(&id));
                    drop(sender.map(|sender| sender.send(answer)));
                }
                Heard::Request(reply) => drop(self.write(reply)),
                Heard::ToolsChanged => self.pins.doubt(),
                Heard::Notice => {}
                Heard::Stray => self.pins.note("printed a line that is not MCP"),
            }
            line.clear();
        }
        if line.len() as u64 >= limit {
            self.pins.note(TOO_LARGE);
            self.stop();
        }
    }

    fn stop(&self) {
        self.is_breached();
        self.is_stopped.store(true, Ordering::Relaxed);
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.0.stop();
    }
}
