//! Who a key belongs to.

use ring::hmac;

use super::Broker;
use crate::call::{Code, Digest, Fault, Result, SessionId};
use crate::home::{Home, Key};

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
    pub fn load(home: &Home) -> Result<Self> {
        Ok(Self {
            page_host: format!(
                "grantgate-{:.12}.localhost",
                Digest::of_parts([b"page".as_slice(), &home.seed(Key::Audit)?])
            ),
            host: Digest::of(home.key(Key::Host)?),
            operator: Digest::of(home.key(Key::Operator)?),
            sessions: hmac::Key::new(hmac::HMAC_SHA256, &home.seed(Key::Session)?),
        })
    }

    /// Derived, so that no session key is stored.
    pub fn session_key(&self, id: SessionId) -> String {
        format!("ggs_{id}_{}", hex::encode(hmac::sign(&self.sessions, &id.0.to_be_bytes())))
    }
}

impl Broker {
    pub fn authenticate(&self, key: &str) -> Result<Principal> {
        let (credentials, digest) = (&self.credentials, Digest::of(key));
        match key.split('_').nth(1).and_then(|id| id.parse().ok()) {
            Some(id) if digest == Digest::of(credentials.session_key(id)) => Ok(Principal::Agent(id)),
            _ if digest == credentials.host => Ok(Principal::Host),
            _ if digest == credentials.operator => Ok(Principal::Operator),
            _ => self.executor_with(digest).map(Principal::Executor).ok_or_else(|| {
                Fault::new(Code::Unauthenticated, "send a key of this broker as `Authorization: Bearer KEY`")
            }),
        }
    }
}
