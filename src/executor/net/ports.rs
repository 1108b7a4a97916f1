//! The ports of this machine that are spoken for, and those that commands have published.
//!
//! No port is both. Whoever names a port first, and then calls [`LocalPorts::withdraw`], and whoever publishes
//! first, and then looks at [`LocalPorts::named`], cannot both miss the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::call::{Cancel, Code, Fault, MandateId, Result};
use crate::executor::secrets::Vault;
use crate::executor::workspace::View;
use crate::policy::{KnownEndpoints, Policy, loopback_ports};

/// Of a client's settings, this much is searched.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

const POLICY: &str = "the policy";
const MANDATE: &str = "a mandate";
const SECRET: &str = "a stored secret";
const MODEL: &str = "a model's endpoint";

/// Each port, with the words for what names it.
pub type NamedPorts = BTreeMap<u16, &'static str>;

pub struct LocalPorts {
    /// The file that has the broker's URL.
    endpoint: PathBuf,
    vault: Arc<Vault>,
    /// Only those that name a port.
    mandates: Mutex<BTreeMap<MandateId, Vec<u16>>>,
    published: Mutex<Vec<Weak<Publication>>>,
}

/// A command's ports count as published until this is dropped.
pub struct Publication {
    ports: Vec<u16>,
    command: Cancel,
}

impl LocalPorts {
    pub(in crate::executor) fn new(endpoint: PathBuf, vault: Arc<Vault>) -> Self {
        Self { endpoint, vault, mandates: Mutex::default(), published: Mutex::default() }
    }

    /// Those that no command may reach, on any host.
    pub(in crate::executor) fn forbidden(&self, view: &View) -> Result<NamedPorts> {
        let known = known_endpoints()?;
        let engines = known.engines.ports.iter().copied().chain(in_variables(known, &known.engines.variables, view));
        let mut ports: NamedPorts = engines.map(|port| (port, "a container engine")).collect();
        // A policy test has no broker that listens.
        let url = std::fs::read_to_string(&self.endpoint).unwrap_or_default();
        ports.extend(url.trim().rsplit(':').next().and_then(|port| port.parse().ok()).map(|port| (port, "the broker")));
        Ok(ports)
    }

    /// Those at which someone expects a server that is not a command's.
    pub(in crate::executor) fn named(&self, view: &View) -> Result<NamedPorts> {
        let mut ports: NamedPorts = of_models(known_endpoints()?, view).into_iter().map(|port| (port, MODEL)).collect();
        ports.extend(self.of_secrets().into_iter().map(|port| (port, SECRET)));
        ports.extend(self.mandates.lock().values().flatten().map(|port| (*port, MANDATE)));
        ports.extend(view.policy.named_ports().iter().map(|port| (*port, POLICY)));
        ports.extend(self.forbidden(view)?);
        Ok(ports)
    }

    fn of_secrets(&self) -> BTreeSet<u16> {
        self.vault.list().iter().flat_map(|secret| &secret.hosts).flat_map(|host| loopback_ports(host)).collect()
    }

    pub fn add_mandate(&self, id: MandateId, targets: &[String]) {
        let ports: Vec<_> = targets.iter().flat_map(|target| loopback_ports(target)).collect();
        if !ports.is_empty() {
            self.mandates.lock().insert(id, ports.clone());
            self.withdraw(|port| ports.contains(port), MANDATE);
        }
    }

    pub fn remove_mandate(&self, id: MandateId) {
        self.mandates.lock().remove(&id);
    }

    /// To be called once a secret has been stored.
    pub fn follow_secrets(&self) {
        let ports = self.of_secrets();
        self.withdraw(|port| ports.contains(port), SECRET);
    }

    /// To be called once a policy is in force.
    pub fn follow_policy(&self, policy: &Policy) {
        self.withdraw(|port| policy.named_ports().contains(port), POLICY);
    }

    /// Stops each command that publishes a port which has come to be named.
    fn withdraw(&self, is_named: impl Fn(&u16) -> bool, owner: &str) {
        for publication in self.publications() {
            if let Some(port) = publication.ports.iter().find(|port| is_named(port)) {
                let why = format!("{owner} now names port {port}, which it had published. Take another port");
                publication.command.set_because(&why);
            }
        }
    }

    pub(in crate::executor) fn publish(&self, ports: Vec<u16>, command: Cancel) -> Arc<Publication> {
        let publication = Arc::new(Publication { ports, command });
        let mut published = self.published.lock();
        published.retain(|other| other.strong_count() > 0);
        published.push(Arc::downgrade(&publication));
        publication
    }

    /// What is meant for the person's service must not reach a command that has its port, or has yet to end.
    pub(in crate::executor) fn refuse_published(&self, port: u16) -> Result<()> {
        if self.publications().iter().any(|publication| publication.ports.contains(&port)) {
            let message = format!(
                "port {port} is one that a job has published. Commands of the job's session reach it at \
                 localhost:{port} as it is, with no `connect` or `hosts`"
            );
            return Err(Fault::new(Code::AddressRefused, message));
        }
        Ok(())
    }

    fn publications(&self) -> Vec<Arc<Publication>> {
        self.published.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

fn known_endpoints() -> Result<&'static KnownEndpoints> {
    KnownEndpoints::built_in().ok_or_else(|| Fault::new(Code::Internal, "the built-in endpoints.toml is damaged"))
}

fn in_variables(known: &KnownEndpoints, names: &[String], view: &View) -> Vec<u16> {
    let mut ports = Vec::new();
    for name in names {
        let clients = view.clearance.env.as_ref().and_then(|env| env.get(name)).cloned();
        for value in clients.into_iter().chain(std::env::var(name)) {
            ports.extend(known.ports_in_variable(name, &value));
        }
    }
    ports
}

fn of_models(known: &KnownEndpoints, view: &View) -> Vec<u16> {
    let models = &known.models;
    let mut ports = [models.ports.clone(), in_variables(known, &models.variables, view)].concat();
    let clients_home = view.clearance.env.as_ref().and_then(|env| env.get("HOME")).map(PathBuf::from);
    let home = clients_home.or_else(std::env::home_dir).unwrap_or_default();
    for (folder, names) in [(home.as_path(), &models.home_files), (view.checkout(), &models.workspace_files)] {
        for text in names.iter().filter(|_| folder.is_absolute()).filter_map(|name| read_settings(&folder.join(name))) {
            ports.extend(known.ports_in_settings(&text));
        }
    }
    ports
}

fn read_settings(path: &Path) -> Option<String> {
    // A pipe in its place must not hold up every command.
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(|entry| entry.is_file())?;
    file.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
