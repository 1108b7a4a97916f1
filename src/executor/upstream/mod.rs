//! Upstream MCP servers, whose tools go through the gate as declared tools do. An agent sees and calls
//! only what is pinned, and a server that departs from its pins is suspended.

mod distant;
mod link;
mod local;
mod pins;
mod review;
mod rpc;
mod server;
mod views;
mod write_path;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use pins::Pins;
pub use pins::{Definitions, Pin};
pub use review::{Difference, ServerInfo};
pub use server::{Called, Caller, LateWrites, Server};
pub use views::{PathView, Views};

use super::change::SavedChanges;
use super::git::Shadows;
use super::net::Client;
use super::sandbox::Sandbox;
use super::secrets::{Placeholders, Vault};
use super::workspace::{Marks, Workspaces};
use crate::call::{Code, Fault, Result};
use crate::policy::{Policy, ServerRule};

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
pub struct ServerDeps {
    pub policy: Arc<Policy>,
    pub own: Arc<[PathBuf]>,
    pub sandbox: Arc<Sandbox>,
    pub vault: Arc<Vault>,
    pub client: Arc<Client>,
    pub workspaces: Arc<Workspaces>,
    pub placeholders: Arc<Placeholders>,
    pub marks: Marks,
    pub shadows: Arc<Shadows>,
    pub saved_changes: SavedChanges,
}

pub fn rule_of<'a>(policy: &'a Policy, name: &str) -> Result<&'a ServerRule> {
    policy.servers().get(name).ok_or_else(|| Fault::new(Code::NotFound, "the policy declares no such server"))
}

impl ServerDeps {
    fn rule(&self, name: &str) -> Result<&ServerRule> {
        rule_of(&self.policy, name)
    }
}

impl Servers {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, known: Mutex::default() }
    }

    pub fn get(&self, name: &str, policy: &Policy, vault: &Arc<Vault>) -> Result<Arc<Server>> {
        rule_of(policy, name)?;
        let mut known = self.known.lock();
        if let Some(server) = known.get(name) {
            return Ok(server.clone());
        }
        let server = Server::new(Pins::load(&self.folder, name, vault.clone())?);
        Ok(known.entry(name.into()).or_insert(server.into()).clone())
    }

    fn declared(&self, server_deps: &ServerDeps) -> Vec<Arc<Server>> {
        server_deps
            .policy
            .servers()
            .keys()
            .filter_map(|name| self.get(name, &server_deps.policy, &server_deps.vault).ok())
            .collect()
    }

    /// Starts the servers that have no pins yet, to learn their tools.
    pub fn discover(&self, server_deps: &ServerDeps) {
        seek(&self.declared(server_deps), server_deps);
    }

    /// The pinned tools of the servers that are not suspended, by the names that an agent calls.
    pub fn pinned(&self, server_deps: &ServerDeps) -> Vec<(String, Arc<Pin>)> {
        let mut tools = Vec::new();
        for server in self.declared(server_deps) {
            let Ok(pins) = server.rule(server_deps).and_then(|rule| server.pins.tools(&rule.launch())) else {
                continue;
            };
            for (tool, pin) in pins.iter() {
                tools.push((format!("{}_{tool}", server.pins.name), pin.clone()));
            }
        }
        tools
    }

    /// What servers have written since they last answered. `is_stopping` ends those that have views, first.
    pub fn late_writes(&self, policy: &Policy, is_stopping: bool) -> Vec<LateWrites> {
        let servers: Vec<_> = self.known.lock().values().cloned().collect();
        servers.iter().filter_map(|server| server.late_writes(policy, is_stopping)).collect()
    }

    /// Ends the servers that the policy has lost. Gives what is new for the audit.
    pub fn keep_up(&self, policy: &Policy) -> Vec<(&'static str, String)> {
        let mut known = self.known.lock();
        let events = known.values().flat_map(|server| server.pins.take_events()).collect();
        known.retain(|name, _| policy.servers().contains_key(name));

        events
    }
}

fn seek(servers: &[Arc<Server>], server_deps: &ServerDeps) {
    let ((seeking, all_done), started) = (mpsc::channel::<()>(), Instant::now());
    for server in servers.iter().filter(|server| !server.pins.is_pinned() && !server.is_running()) {
        let mut sought = server.sought.lock();
        if sought.is_none_or(|then| then.elapsed() > RETRY) && server.pins.record().breaches.is_empty() {
            let awaited = sought.replace(started).is_none().then(|| seeking.clone());
            let server = server.clone();
            let server_deps = server_deps.clone();
            let _ = std::thread::Builder::new().spawn(move || drop((server.fetch_definitions(&server_deps), awaited)));
        }
    }
    drop(seeking);
    let _ = all_done.recv_timeout(FIRST_SIGHT);
}
