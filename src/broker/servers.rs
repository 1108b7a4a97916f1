//! The operator's dealings with upstream servers, each of which goes on record.

use super::Broker;
use crate::call::Result;
use crate::executor::{Definitions, Difference, Means, ServerInfo};

impl Broker {
    pub(super) fn means(&self) -> Means {
        let state = self.state.lock();
        self.executor.means(state.policy.clone(), state.own.clone())
    }

    pub fn servers(&self) -> Result<Vec<ServerInfo>> {
        self.executor.servers.list(&self.means())
    }

    /// The tools that a server offers now, pinned or not.
    pub fn server_tools(&self, name: &str) -> Result<Definitions> {
        self.executor.servers.definitions(name, &self.means())
    }

    pub fn server_difference(&self, person: &str, name: &str) -> Result<Difference> {
        let difference = self.executor.servers.difference(name, &self.means())?;
        self.tend_servers();
        self.record("server_reviewed", format!("{name} by {person}")).map(|()| difference)
    }

    pub fn accept_server(&self, person: &str, name: &str) -> Result<Vec<ServerInfo>> {
        self.tend_servers();
        let pinned = self.executor.servers.accept(name, &self.means())?;
        self.record("server_accepted", format!("{name}, definitions {pinned}, by {person}"))?;
        self.servers()
    }

    /// Has idle servers checked, and queues pins and suspensions for the audit.
    pub(super) fn tend_servers(&self) {
        for (event, detail) in self.executor.servers.keep_up(&self.policy()) {
            self.ledger.write().event(None, event, detail);
        }
    }
}
