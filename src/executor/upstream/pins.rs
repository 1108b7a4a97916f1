//! What is known of one server: the definitions that were accepted, and why it is suspended. It is
//! kept in a file, and nothing here waits for the server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Code, Context, Digest, Fault, Json, Result};
use crate::executor::secrets::Vault;
use crate::home::write_durably;
use crate::policy::Schema;

const MAX_NOTES: usize = 8;

/// A server's tools, by its own names for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Definitions {
    /// Its command, or its URL.
    pub launch: Vec<String>,
    pub tools: BTreeMap<String, Definition>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Definition {
    pub description: String,
    pub input_schema: Json,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    /// Absent until it is first seen.
    pub accepted: Option<Definitions>,
    /// The first that differed. It stays even if the server changes back.
    pub offered: Option<Definitions>,
    /// The undeclared hosts that it asked for.
    pub breaches: BTreeSet<String>,
    /// How often the operator has accepted, so that no grant outlives a suspension.
    acceptances: u64,
}

/// One accepted tool.
pub struct Pin {
    pub definition: Definition,
    pub digest: Digest,
    schema: OnceLock<Result<Schema, String>>,
}

pub struct Pins {
    pub name: String,
    file: PathBuf,
    vault: Arc<Vault>,
    known: Mutex<Known>,
    /// The server has said that its tools changed.
    is_doubted: AtomicBool,
}

#[derive(Default)]
struct Known {
    record: Record,
    tools: Arc<BTreeMap<String, Arc<Pin>>>,
    /// What went wrong lately, for the operator.
    notes: VecDeque<String>,
    /// For the audit, each with its detail.
    events: Vec<(&'static str, String)>,
}

impl Pin {
    pub fn schema(&self) -> Option<&Schema> {
        self.schema.get_or_init(|| Schema::new(self.definition.input_schema.clone())).as_ref().ok()
    }
}

impl Record {
    pub fn suspension(&self, launch: &[String]) -> Option<&'static str> {
        if !self.breaches.is_empty() {
            Some("it tried to reach a host that it did not declare")
        } else if self.accepted.as_ref().is_some_and(|accepted| accepted.launch != launch) {
            Some("its launch command changed")
        } else {
            self.offered.as_ref().map(|_| "its tools changed")
        }
    }

    /// What an acceptance would pin.
    pub fn proposed(&self, launch: &[String]) -> Option<Definitions> {
        let latest = self.offered.as_ref().or(self.accepted.as_ref())?;
        Some(Definitions { launch: launch.into(), tools: latest.tools.clone() })
    }
}

impl Known {
    fn set(&mut self, record: Record) {
        let pin = |(name, definition): (&String, &Definition)| {
            let launch = record.accepted.as_ref().map(|accepted| &accepted.launch);
            let digest = Digest::of_value(&(name, definition, launch, record.acceptances));
            (name.clone(), Pin { definition: definition.clone(), digest, schema: OnceLock::new() }.into())
        };
        self.tools = Arc::new(record.accepted.iter().flat_map(|accepted| &accepted.tools).map(pin).collect());
        self.record = record;
    }
}

impl Pins {
    pub fn load(folder: &Path, name: &str, vault: Arc<Vault>) -> Result<Self> {
        let file = folder.join(format!("{name}.json"));
        let mut known = Known::default();
        match std::fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            read => {
                let bytes = read.or_fault(Code::StoreFailed, file.display())?;
                known.set(serde_json::from_slice(&bytes).or_fault(Code::StoreFailed, file.display())?);
            }
        }
        Ok(Self { name: name.into(), file, vault, known: Mutex::new(known), is_doubted: false.into() })
    }

    pub fn record(&self) -> Record {
        self.known.lock().record.clone()
    }

    pub fn is_pinned(&self) -> bool {
        self.known.lock().record.accepted.is_some()
    }

    /// The accepted tools, unless the server is suspended.
    pub fn tools(&self, launch: &[String]) -> Result<Arc<BTreeMap<String, Arc<Pin>>>> {
        let known = self.known.lock();
        let name = &self.name;
        let Some(why) = known.record.suspension(launch) else { return Ok(known.tools.clone()) };
        let message = format!(
            "the server `{name}` is suspended, since {why}: the person can look with `grantgate server diff {name}`"
        );
        Err(Fault::new(Code::ServerSuspended, message))
    }

    /// Pins what a server offers at first sight, and suspends it if that differs later.
    pub fn observe(&self, found: &Definitions) -> Result<()> {
        let mut known = self.known.lock();
        let digest = Digest::of_value(found);
        let detail = format!("{}, definitions {digest}", self.name);
        let Some(accepted) = &known.record.accepted else {
            let record = Record { accepted: Some(found.clone()), ..known.record.clone() };
            return self.save(&record).map(|()| {
                known.set(record);
                known.events.push(("server_pinned", detail));
            });
        };
        let is_known = known.record.offered.as_ref().is_some_and(|offered| offered.launch == found.launch);
        if is_known || Digest::of_value(accepted) == digest {
            return Ok(());
        }
        // It holds from now, even if it cannot be saved.
        known.record.offered = Some(found.clone());
        known.events.push(("server_suspended", detail));
        self.save(&known.record)
    }

    pub fn breach(&self, hosts: impl Iterator<Item = String>) {
        let mut known = self.known.lock();
        known.record.breaches.extend(hosts.map(|host| self.scrubbed(&host)));
        known.events.push(("server_suspended", format!("{}, for an undeclared host", self.name)));
        if let Err(fault) = self.save(&known.record) {
            tracing::error!(server = self.name, %fault, "cannot save a suspension");
        }
    }

    /// Lifts a suspension. Gives the digest of what is pinned then.
    pub fn accept(&self, launch: &[String]) -> Result<Digest> {
        let mut known = self.known.lock();
        if known.record.suspension(launch).is_none() {
            return Err(Fault::new(Code::NotPending, format!("the server `{}` is not suspended", self.name)));
        }
        let accepted = known.record.proposed(launch);
        let acceptances = known.record.acceptances + 1;
        let record = Record { accepted, acceptances, ..Record::default() };
        self.save(&record)?;
        known.set(record);
        self.doubt();
        Ok(Digest::of_value(&known.record.accepted))
    }

    pub fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    pub fn take_doubt(&self) -> bool {
        self.is_doubted.swap(false, Ordering::Relaxed)
    }

    pub fn note(&self, text: &str) {
        let text = self.scrubbed(text.trim());
        let notes = &mut self.known.lock().notes;
        notes.retain(|note| *note != text);
        notes.push_front(text);
        notes.truncate(MAX_NOTES);
    }

    pub fn notes(&self) -> Vec<String> {
        self.known.lock().notes.clone().into()
    }

    pub fn take_events(&self) -> Vec<(&'static str, String)> {
        std::mem::take(&mut self.known.lock().events)
    }

    fn scrubbed(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.vault.scrub(text.as_bytes())).into_owned()
    }

    fn save(&self, record: &Record) -> Result<()> {
        write_durably(&self.file, Json::of(record).text().as_bytes())
    }
}
