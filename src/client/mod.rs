//! A blocking client of the API, through which every way in reaches the broker.

mod image;
mod parts;
mod socket;
mod start;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{self, Method};

pub use image::ShownImage;
pub use parts::{Part, parts};
pub use start::ensure_running;

use crate::api::Problem;
use crate::broker::{Answer, Execution, NewSession, Request, SessionKey};
use crate::call::{Code, Context, Fault, Json, ProposalId, Result};
use crate::home::{Home, Key};
use crate::ledger::Stage;

/// A value as it stands in a path or a query.
pub fn segment(value: &str) -> String {
    percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// This process's environment, for a session that it opens. JSON cannot carry what is not UTF-8.
pub fn environment() -> BTreeMap<String, String> {
    let as_text = |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
    std::env::vars_os().filter_map(as_text).collect()
}

pub fn request<Body: AsRef<str>>(method: Method, url: &str, key: &str, body: Body) -> Result<http::Request<Body>> {
    // The broker would close the connection before all was sent, and its answer would be lost.
    if body.as_ref().len() > crate::api::MAX_BODY_BYTES {
        return Err(Fault::refused(Code::TooLarge, "the request is larger than 32 MiB."));
    }
    http::Request::builder()
        .method(method)
        .uri(url)
        .header(http::header::AUTHORIZATION, format!("Bearer {key}"))
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(body)
        .or_fault(Code::InvalidRequest, "cannot make the request")
}

/// What the broker answered, or the fault that it gave.
pub fn read_reply<T: DeserializeOwned>(status: http::StatusCode, bytes: &[u8]) -> Result<T> {
    let strange = "the broker's answer cannot be read";
    if status.is_success() {
        return serde_json::from_slice(bytes).or_fault(Code::Unreachable, strange);
    }
    let problem: Problem = serde_json::from_slice(bytes).or_fault(Code::Unreachable, strange)?;
    Err(Fault { code: problem.code, message: problem.detail, refusal: problem.refusal })
}

/// One principal's connection to the broker.
#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    url: String,
    key: String,
}

impl Client {
    /// Connects as the host or the operator.
    pub fn connect(home: &Home, key: Key) -> Result<Self> {
        let Some(url) = home.running_at() else {
            let why = format!("no broker is running on {}. Start one with `grantgate serve`.", home.path().display());
            return Err(Fault::refused(Code::Unreachable, why));
        };
        // A proxy from the environment would be sent our keys.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false).build();
        let agent = if matches!(key, Key::Operator) { socket::agent(config, home) } else { config.into() };
        Ok(Self { agent, url, key: home.key(key)? })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The same broker, with another key.
    pub fn with_key(&self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    /// Opens a session as the host, and connects as its agent.
    pub fn open_session(&self, request: &NewSession) -> Result<(SessionKey, Self)> {
        let session: SessionKey = self.post("/v1/sessions", request)?;
        let agent = self.with_key(&session.key);
        Ok((session, agent))
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::GET, path, "")
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(Method::DELETE, path, "")
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(Method::POST, path, Json::of(body).text())
    }

    fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: &str) -> Result<T> {
        let request = request(method, &format!("{}{path}", self.url), &self.key, body)?;
        let lost = "the broker did not answer, so check `grantgate log` before you try again";
        let mut response = self.agent.run(request).or_fault(Code::Unreachable, lost)?;
        let bytes =
            response.body_mut().with_config().limit(u64::MAX).read_to_vec().or_fault(Code::Unreachable, lost)?;
        read_reply(response.status(), &bytes)
    }

    pub fn call(&self, request: &Request) -> Result<Answer> {
        self.post("/v1/calls", request)
    }

    /// Waits up to `patience` for a person to decide on a call, and executes it if they approve.
    pub fn await_decision(&self, id: ProposalId, request: &Request, patience: Duration) -> Result<Answer> {
        let started = Instant::now();
        loop {
            let left = patience.saturating_sub(started.elapsed()).as_secs_f64().ceil().min(60.0);
            let answer: Answer = self.get(&format!("/v1/proposals/{id}?wait={left}"))?;
            if let Some(grant) = answer.grant {
                return self.post(
                    "/v1/executions",
                    &Execution {
                        grant,
                        tool: request.tool.clone(),
                        args: request.args.clone(),
                        patience_s: request.patience_s,
                    },
                );
            }
            if !matches!(answer.stage, Stage::Pending | Stage::Running) || started.elapsed() >= patience {
                return Ok(answer);
            }
        }
    }
}
