//! A server that speaks Streamable HTTP. Each message is one POST through the broker's client, which
//! checks the address and never retries or follows a redirect.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Request, Response};
use url::Url;

use super::ServerDeps;
use super::pins::Pins;
use super::rpc::{Answer, Failure, Heard, TOO_LARGE, failed, hear, too_slow, unsure};
use crate::call::{Cancel, Code, Context, Result};
use crate::executor::net::{Client, attach, causes, wait};
use crate::executor::secrets::Vault;
use crate::policy::Limit;

const SESSION: &str = "mcp-session-id";

#[derive(Clone)]
pub struct Distant {
    url: Url,
    client: Arc<Client>,
    vault: Arc<Vault>,
    pins: Arc<Pins>,
    /// Those of every request, which the handshake adds to.
    headers: Arc<Mutex<HeaderMap>>,
    limit: u64,
}

impl Distant {
    pub fn new(url: &str, pins: &Arc<Pins>, server_deps: &ServerDeps) -> Result<Self> {
        let headers = [(ACCEPT, "application/json, text/event-stream"), (CONTENT_TYPE, "application/json")];
        let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
        Ok(Self {
            url: Url::parse(url).or_fault(Code::InvalidPolicy, "its `url`")?,
            client: server_deps.client.clone(),
            vault: server_deps.vault.clone(),
            pins: pins.clone(),
            headers: Mutex::new(headers).into(),
            limit: server_deps.policy.bytes(Limit::FetchMib),
        })
    }

    pub fn agree_on(&self, version: &'static str) {
        self.headers.lock().insert("mcp-protocol-version", HeaderValue::from_static(version));
    }

    pub fn notify(&self, message: String, deadline: Instant) -> Result<(), Failure> {
        let this = self.clone();
        until(deadline, &Cancel::default(), async move { this.post(message).await.map(drop) })
    }

    pub fn request(&self, id: u64, message: String, deadline: Instant, cancel: &Cancel) -> Result<Answer, Failure> {
        let this = self.clone();
        until(deadline, cancel, async move { this.read(id, this.post(message).await?).await })
    }

    async fn post(&self, message: String) -> Result<Response, Failure> {
        let mut request = Request::new(Method::POST, self.url.clone());
        (*request.headers_mut(), *request.body_mut()) = (self.headers.lock().clone(), Some(message.into()));
        attach(&self.vault.for_url(&self.url), request.headers_mut())?;
        let response = self.client.send(request).await?;
        let status = response.status();
        if !status.is_success() {
            let fault = failed(format!("answered with the status {status}"));
            return Err(Failure { may_have_arrived: !status.is_client_error(), ..fault.into() });
        }
        if let Some(session) = response.headers().get(SESSION) {
            self.headers.lock().insert(SESSION, session.clone());
        }
        Ok(response)
    }

    /// The body is one message, or a stream of events that need not end with the answer.
    async fn read(&self, id: u64, mut response: Response) -> Result<Answer, Failure> {
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let mut unread = Vec::new();
        let mut data = Vec::new();
        let mut total = 0;
        let broke = |error| unsure(failed(format!("broke off its answer: {}", causes(error))));
        while let Some(chunk) = response.chunk().await.map_err(broke)? {
            total += chunk.len() as u64;
            if total > self.limit {
                return Err(unsure(failed(TOO_LARGE)));
            }
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                unread.extend_from_slice(piece);
                if !is_stream || !piece.ends_with(b"\n") {
                    continue;
                }
                let line = std::mem::take(&mut unread);
                data.extend_from_slice(line.strip_prefix(b"data:").unwrap_or_default());
                if line.trim_ascii().is_empty()
                    && let Some(answer) = self.take(id, &std::mem::take(&mut data)).await
                {
                    return Ok(answer);
                }
            }
        }
        self.take(id, &unread).await.ok_or_else(|| unsure(failed("gave no answer that is MCP")))
    }

    async fn take(&self, id: u64, message: &[u8]) -> Option<Answer> {
        match hear(message) {
            Heard::Answer(to, answer) if to == id => return Some(answer),
            Heard::Request(reply) => drop(self.post(reply).await),
            Heard::ToolsChanged => self.pins.doubt(),
            _ => {}
        }
        None
    }
}

fn until<T: Send + 'static>(
    deadline: Instant,
    cancel: &Cancel,
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    let timed = async move { tokio::time::timeout_at(deadline.into(), work).await.map_err(|_| too_slow())? };
    wait(timed, cancel).map_err(unsure)?
}
