//! Upstream MCP servers, whose tools go through the gate as declared tools do. An agent sees and calls
//! only what is pinned, and a server that departs from its pins is suspended.

mod distant;
mod link;
mod local;
mod pins;
mod review;
mod rpc;
mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use pins::Definitions;
use pins::Pins;
pub use review::{Difference, ServerInfo};
use server::Server;

use super::net::Client;
use super::sandbox::Sandbox;
use super::tools::{Action, declared};
use super::{Done, Executor, Run, Scope, ToolInfo, Vault};
use crate::call::{Call, Code, Digest, Facts, Fault, Preview, Result, check_name};
use crate::policy::{Policy, ServerRule, ToolRule};

/// How long the very first listing waits for servers that were never seen.
const FIRST_SIGHT: Duration = Duration::from_secs(3);
/// How soon a listing tries such a server again, without waiting.
const RETRY: Duration = Duration::from_secs(30);

pub struct Servers {
    /// Holds the pins.
    folder: PathBuf,
    known: Mutex<BTreeMap<String, Arc<Server>>>,
}

/// All that it takes to start a server, on any thread.
#[derive(Clone)]
pub struct Means {
    policy: Arc<Policy>,
    own: Arc<[PathBuf]>,
    sandbox: Arc<Sandbox>,
    vault: Arc<Vault>,
    client: Arc<Client>,
}

impl Executor {
    pub fn means(&self, policy: Arc<Policy>, own: Arc<[PathBuf]>) -> Means {
        Means {
            client: self.clients.under(&policy),
            sandbox: self.sandbox.clone(),
            vault: self.vault.clone(),
            policy,
            own,
        }
    }
}

impl Means {
    fn rule(&self, name: &str) -> Result<&ServerRule> {
        self.policy.servers().get(name).ok_or_else(|| Fault::new(Code::NotFound, "the policy declares no such server"))
    }
}

impl Servers {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, known: Mutex::default() }
    }

    fn get(&self, name: &str, means: &Means) -> Result<Arc<Server>> {
        means.rule(name)?;
        let mut known = self.known.lock();
        if let Some(server) = known.get(name) {
            return Ok(server.clone());
        }
        let server = Server::new(Pins::load(&self.folder, name, means.vault.clone())?);
        Ok(known.entry(name.into()).or_insert(server.into()).clone())
    }

    /// The pinned tools of the servers that are not suspended.
    pub fn tools(&self, means: &Means) -> Vec<ToolInfo> {
        let servers: Vec<_> = means.policy.servers().keys().filter_map(|name| self.get(name, means).ok()).collect();
        seek(&servers, means);
        let mut tools = Vec::new();
        for server in servers {
            let Ok(pins) = server.rule(means).and_then(|rule| server.pins.tools(&rule.launch())) else { continue };
            for (tool, pin) in pins.iter() {
                let name = format!("{}_{tool}", server.pins.name);
                let rule = means.policy.tool(&name).filter(|rule| rule.server.is_some() && !rule.deny);
                let Some(rule) = rule.filter(|_| check_name(&name).is_ok()) else { continue };
                let mut info = declared::info(&means.policy, &name, rule);
                if rule.description.is_none() {
                    info.description.clone_from(&pin.definition.description);
                }
                if rule.schema.is_none() {
                    info.input_schema = pin.definition.input_schema.clone();
                }
                tools.push(info);
            }
        }
        tools
    }

    /// Checks idle servers, and ends those that the policy has lost. Gives what is new for the audit.
    pub fn keep_up(&self, policy: &Policy) -> Vec<(&'static str, String)> {
        let mut known = self.known.lock();
        let events = known.values().flat_map(|server| server.pins.take_events()).collect();
        known.retain(|name, _| policy.servers().contains_key(name));
        known.values().cloned().for_each(Server::poll);
        events
    }
}

/// Starts the servers that have no pins yet.
fn seek(servers: &[Arc<Server>], means: &Means) {
    let ((seeking, all_done), started) = (mpsc::channel::<()>(), Instant::now());
    for server in servers.iter().filter(|server| !server.pins.is_pinned() && !server.is_running()) {
        let mut sought = server.sought.lock();
        if sought.is_none_or(|then| then.elapsed() > RETRY) && server.pins.record().breaches.is_empty() {
            let awaited = sought.replace(started).is_none().then(|| seeking.clone());
            let (server, means) = (server.clone(), means.clone());
            let _ = std::thread::Builder::new().spawn(move || drop((server.survey(&means), awaited)));
        }
    }
    drop(seeking);
    let _ = all_done.recv_timeout(FIRST_SIGHT);
}

struct Forward {
    declared: Box<dyn Action>,
    call: Call,
    /// The server's own name for the tool.
    tool: String,
    pin: Digest,
    server: Arc<Server>,
    means: Means,
}

/// The server is started and checked first, so that nobody is asked about a tool that has changed.
pub(super) fn prepare(rule: &ToolRule, call: &Call, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
    let (policy, (name, tool)) = (&scope.view.policy, call.tool.split_once('_').unwrap_or_default());
    let means = scope.executor.means(policy.clone(), scope.view.own().into());
    // What the contract alone says comes first, so that a credential is refused as one whatever the server does.
    let declared = declared::prepare(rule, call, scope, facts)?;
    if rule.deny {
        return Ok(declared);
    }
    let server = scope.executor.servers.get(name, &means)?;
    let Some(pin) = server.ready(tool, &means)?.1.filter(|_| check_name(&call.tool).is_ok()) else {
        facts.effect = None;
        return Err(Fault::new(Code::NotFound, "no such tool"));
    };
    facts.state = pin.digest;
    if let Some(meant) = misspelt_contract(&call.tool, &server, &means) {
        let message = format!(
            "the policy has `[tool.{meant}]`, which the server lacks: the person must mend that name, or give `{}` a contract",
            call.tool
        );
        return Err(Fault::new(Code::ServerSuspended, message));
    }
    if rule.schema.is_none() {
        let unfit = |why| {
            Fault::new(
                Code::InvalidArguments,
                format!("{why}: the person can mend `[tool.{}]` in the policy", call.tool),
            )
        };
        let schema =
            pin.schema().ok_or_else(|| unfit("the server's schema is not valid, so it needs a `schema`".into()))?;
        if let Some(argument) = rule.arguments_missing_from(schema).next() {
            return Err(unfit(format!("the server's schema has no `{argument}`, which the contract names")));
        }
        schema.check(&call.args)?;
    }
    Ok(Box::new(Forward { declared, call: call.clone(), tool: tool.into(), pin: pin.digest, server, means }))
}

/// A contract that may be meant for a tool which has none. The default could be the lower class.
fn misspelt_contract<'a>(tool: &str, server: &Server, means: &'a Means) -> Option<&'a String> {
    let contracts = || means.policy.contracts().filter(|(_, rule)| rule.server.as_ref() == Some(&server.pins.name));
    let pinned = server
        .pins
        .tools(&server.rule(means).ok()?.launch())
        .ok()
        .filter(|_| contracts().all(|(name, _)| name != tool))?;
    let is_unused = |name: &str| name.split_once('_').is_some_and(|(_, own)| !pinned.contains_key(own));
    contracts().map(|(name, _)| name).find(|name| is_unused(name) && strsim::damerau_levenshtein(name, tool) == 1)
}

impl Action for Forward {
    fn preview(&self) -> Preview {
        self.declared.preview()
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        self.server.call(&self.tool, self.pin, &self.call.args, &self.means, run.cancel)
    }
}
