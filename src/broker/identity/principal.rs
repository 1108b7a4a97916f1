//! Who a key belongs to.

use ring::hmac;

use super::Identity;
use crate::call::{Code, Digest, Fault, Result, SessionId, random};
use crate::home::{Home, Key};
use crate::ledger::{Ledger, Table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    Agent(SessionId),
    Host,
    Executor(String),
    Operator,
}

/// Keys are compared by digest, so the time that a comparison takes tells nothing about them.
pub(super) struct Credentials {
    host: Digest,
    operator: Digest,
    sessions: hmac::Key,
    pub page_host: String,
}

impl Credentials {
    pub fn load(home: &Home, ledger: &Ledger) -> Result<Self> {
        // Passkeys belong to this name, so it outlasts every key.
        let kept = ledger.read().get(Table::Setting, "page_host")?;
        let page_host = kept.unwrap_or(format!("grantgate-{}.localhost", hex::encode(random::<6>()?)));
        ledger.write().put(Table::Setting, "page_host", &page_host);
        Ok(Self {
            page_host,
            host: Digest::of(home.key(Key::Host)?),
            operator: Digest::of(home.key(Key::Operator)?),
            sessions: hmac::Key::new(hmac::HMAC_SHA256, &home.seed(Key::Session)?),
        })
    }
}

impl Identity {
    pub fn authenticate(&self, key: &str) -> Result<Principal> {
        let digest = Digest::of(key);
        match key.split('_').nth(1).and_then(|id| id.parse().ok()) {
            Some(id) if digest == Digest::of(self.session_key(id)) => Ok(Principal::Agent(id)),
            _ if digest == self.credentials.host => Ok(Principal::Host),
            _ if digest == self.credentials.operator => Ok(Principal::Operator),
            _ => self.executor_with(digest).map(Principal::Executor).ok_or_else(|| {
                Fault::new(Code::Unauthenticated, "send a key of this broker as `Authorization: Bearer KEY`")
            }),
        }
    }

    /// Derived, so that no session key is stored.
    pub(in crate::broker) fn session_key(&self, id: SessionId) -> String {
        format!("ggs_{id}_{}", hex::encode(hmac::sign(&self.credentials.sessions, &id.0.to_be_bytes())))
    }
}
