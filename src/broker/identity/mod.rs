//! Who is who: the keys of hosts, agents and outside executors, and the people who decide.

mod executors;
mod passkey;
mod people;
mod principal;
mod signatures;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use executors::{ExecutorKey, Name};
pub use passkey::{Assertion, Passkey};
use people::People;
pub use people::{Link, Login, OPERATOR, Person, Who};
use principal::Credentials;
pub use principal::Principal;

use crate::broker::signal::Signal;
use crate::call::{Digest, Result};
use crate::home::Home;
use crate::ledger::{Ledger, Table};

pub struct Identity {
    home: Home,
    ledger: Arc<Ledger>,
    credentials: Credentials,
    people: Mutex<People>,
    /// The digest of each outside executor's key.
    executors: Mutex<BTreeMap<String, Digest>>,
    /// A review says how many people must approve, so it changes with them.
    inbox: Arc<Signal>,
}

impl Identity {
    pub(super) fn load(home: Home, ledger: Arc<Ledger>, inbox: Arc<Signal>) -> Result<Self> {
        let credentials = Credentials::load(&home, &ledger)?;
        let people = People::new(ledger.read().all(Table::Person)?);
        let executors = ledger.read().get(Table::Setting, "executors")?.unwrap_or_default();
        Ok(Self { home, ledger, credentials, people: Mutex::new(people), executors: Mutex::new(executors), inbox })
    }
}
