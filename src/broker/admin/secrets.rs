//! The operator's changes to the stored secrets, each of which goes on record.

use super::Admin;
use crate::call::Result;
use crate::executor::{NewSecret, SecretInfo};

impl Admin {
    pub fn secrets(&self) -> Vec<SecretInfo> {
        self.executor.vault.list()
    }

    pub fn set_secret(&self, person: &str, secret: NewSecret) -> Result<Vec<SecretInfo>> {
        let detail = format!("{} for [{}] by {person}", secret.name, secret.hosts.join(", "));
        let secrets = self.executor.vault.set(secret)?;
        self.executor.ports.follow_secrets();
        self.sessions.record(None, "secret_set", detail).map(|()| secrets)
    }

    pub fn remove_secret(&self, person: &str, name: &str) -> Result<Vec<SecretInfo>> {
        let secrets = self.executor.vault.remove(name)?;
        self.executor.jobs.cancel_users_of(name);
        self.sessions.record(None, "secret_removed", format!("{name} by {person}")).map(|()| secrets)
    }
}
