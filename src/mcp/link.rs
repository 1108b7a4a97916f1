//! The adapter's connections to the broker. Unlike those of [`crate::client::Client`], a request can be dropped
//! midway, which is how a call is cancelled.
//!
//! The home is asked for the broker's address before every request. So a restart is followed to any
//! port, and no key goes to a port that the broker has left.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, redirect, retry};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, SetOnce};

use crate::broker::{NewSession, SessionKey, Ticket};
use crate::call::{Code, Context, Fault, Json, Result};
use crate::client::{ensure_running, read_reply, request};
use crate::home::{Home, Key};

/// Well short of the time after which the broker closes an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(15);
const DOWN: &str = "the grantgate broker is not running. Ask the person to start it with `grantgate serve`, \
    then repeat the call.";

pub(super) struct Link {
    home: Home,
    http: reqwest::Client,
    /// Set once the broker has started, or has failed to.
    started: SetOnce<Option<Fault>>,
    shared: NewSession,
    shared_key: Mutex<Option<String>>,
}

impl Link {
    /// Starts a broker if none runs, without waiting for it. One that stops later stays stopped.
    pub fn start(home: Home, shared: NewSession) -> Result<Arc<Self>> {
        let http = http_client().or_fault(Code::Internal, "cannot set up the HTTP client")?;
        let link = Arc::new(Self { home, http, started: SetOnce::new(), shared, shared_key: Mutex::default() });
        let starter = link.clone();
        tokio::task::spawn_blocking(move || starter.started.set(ensure_running(&starter.home).err()));
        Ok(link)
    }

    /// The session is opened by its name, so it is the same one after any restart.
    pub async fn shared_key(&self) -> Result<String> {
        let mut known = self.shared_key.lock().await;
        match &*known {
            Some(key) => Ok(key.clone()),
            None => Ok(known.insert(self.session_key("/v1/sessions", &self.shared).await?).clone()),
        }
    }

    pub async fn redeem(&self, ticket: String) -> Result<String> {
        let read = self.shared.read.clone().unwrap_or_default();
        self.session_key("/v1/tickets", &Ticket { ticket, read }).await
    }

    async fn session_key(&self, path: &str, body: &impl Serialize) -> Result<String> {
        self.url().await?;
        let (host, body) = (self.home.key(Key::Host)?, Json::of(body));
        let session: Option<SessionKey> = self.send(Method::POST, &host, path, body.text()).await?;
        session.map(|session| session.key).ok_or_else(|| self.down())
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str, path: &str) -> Result<T> {
        self.send(Method::GET, key, path, "").await?.ok_or_else(|| self.down())
    }

    /// Posts a request that may have an effect.
    pub async fn act<T: DeserializeOwned>(&self, key: &str, path: &str, body: &impl Serialize) -> Result<T> {
        let lost = || Fault::new(Code::OutcomeUnknown, "the broker stopped before it answered");
        self.send(Method::POST, key, path, Json::of(body).text()).await?.ok_or_else(lost)
    }

    /// Gives nothing if the request may have arrived, but its reply did not.
    async fn send<T: DeserializeOwned>(&self, method: Method, key: &str, path: &str, body: &str) -> Result<Option<T>> {
        let url = self.url().await? + path;
        let request = request(method, &url, key, body.to_owned())?;
        let request = request.try_into().or_fault(Code::InvalidRequest, "cannot make the request")?;
        let response = match self.http.execute(request).await {
            Ok(response) => response,
            Err(error) if error.is_connect() => return Err(self.down()),
            Err(_) => return Ok(None),
        };
        let status = response.status();
        let Ok(bytes) = response.bytes().await else { return Ok(None) };
        match read_reply(status, &bytes) {
            Err(fault) if fault.code == Code::Unreachable => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn url(&self) -> Result<String> {
        self.started.wait().await;
        self.home.running_at().ok_or_else(|| self.down())
    }

    fn down(&self) -> Fault {
        let mut fault = Fault::refused(Code::Unreachable, DOWN);
        if let Some(Some(cause)) = self.started.get() {
            fault.message += &format!(" At start-up, {cause}");
        }
        fault
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and this client makes no TLS connection")]
fn http_client() -> reqwest::Result<reqwest::Client> {
    // reqwest needs a provider even for plain HTTP. This fails only if one is installed already.
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        // The broker has no TLS, and reading the system's certificates would slow the start.
        .tls_certs_only([])
        // A proxy from the environment would be sent our keys.
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .pool_idle_timeout(IDLE_TIME)
        .build()
}
