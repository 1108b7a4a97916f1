//! The operator's dealings with upstream servers, each of which goes on record.

use super::Admin;
use crate::call::Result;
use crate::executor::{Definitions, Difference, ServerInfo};

impl Admin {
    pub fn servers(&self) -> Result<Vec<ServerInfo>> {
        self.executor.servers.list(&self.sessions.server_deps())
    }

    /// The tools that a server offers now, pinned or not.
    pub fn server_tools(&self, name: &str) -> Result<Definitions> {
        self.executor.servers.definitions(name, &self.sessions.server_deps())
    }

    pub fn server_difference(&self, person: &str, name: &str) -> Result<Difference> {
        let difference = self.executor.servers.difference(name, &self.sessions.server_deps())?;
        self.tend_servers();
        self.sessions.record(None, "server_reviewed", format!("{name} by {person}")).map(|()| difference)
    }

    pub fn accept_server(&self, person: &str, name: &str) -> Result<Vec<ServerInfo>> {
        self.tend_servers();
        let pinned = self.executor.servers.accept(name, &self.sessions.server_deps())?;
        self.sessions.record(None, "server_accepted", format!("{name}, definitions {pinned}, by {person}"))?;
        self.servers()
    }

    /// Has idle servers checked, and queues pins and suspensions for the audit.
    pub(super) fn tend_servers(&self) {
        for (event, detail) in self.executor.servers.keep_up(&self.sessions.policy()) {
            self.ledger.write().event(None, event, detail);
        }
    }
}
