//! MCP with one running server: the handshake, its list of tools, and a call. Its `instructions` and
//! its hints about safety are never read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::ServerDeps;
use super::distant::Distant;
use super::local::Local;
use super::pins::{Definition, Definitions, Pins};
use super::rpc::{Failure, failed, message, unsure};
use super::views::Views;
use crate::call::{Cancel, Code, Json, Result, parse};
use crate::executor::secrets::Vault;
use crate::policy::{Policy, ServerRule};

/// The newest first.
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_TOOLS: usize = 1000;
const MAX_PAGES: usize = 100;
const NOTICE_TIME: Duration = Duration::from_secs(5);

pub struct Link {
    transport: Transport,
    launch: Vec<String>,
    timeout: Duration,
    vault: Arc<Vault>,
    last_id: AtomicU64,
}

enum Transport {
    Local(Local),
    Distant(Distant),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Greeting {
    protocol_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Listed>,
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    description: Option<String>,
    #[serde(default)]
    input_schema: Json,
}

impl Link {
    pub fn open(
        rule: &ServerRule,
        secrets: Vec<(String, String)>,
        views: Option<&Views>,
        pins: &Arc<Pins>,
        server_deps: &ServerDeps,
    ) -> Result<Self, Failure> {
        let transport = match &rule.url {
            Some(url) => Transport::Distant(Distant::new(url, pins, server_deps)?),
            None => Transport::Local(Local::start(rule, secrets, views, pins, server_deps)?),
        };
        let launch = rule.launch();
        let timeout = rule.timeout();
        let vault = server_deps.vault.clone();
        let link = Self { transport, launch, timeout, vault, last_id: AtomicU64::new(0) };
        let client = json!({ "name": "grantgate", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": VERSIONS[0], "capabilities": {}, "clientInfo": client });
        let greeting: Greeting = link.ask("initialize", &hello, Instant::now() + timeout)?;
        let version = VERSIONS.into_iter().find(|version| *version == greeting.protocol_version);
        let version = version.ok_or_else(|| failed("speaks an unknown revision of MCP"))?;
        if let Transport::Distant(distant) = &link.transport {
            distant.agree_on(version);
        }
        link.notify("notifications/initialized", &Json::default())?;
        Ok(link)
    }

    pub fn is_alive(&self) -> bool {
        !matches!(&self.transport, Transport::Local(local) if !local.is_alive())
    }

    /// Returns when a local server has no process left. It has this long to end by itself.
    pub fn end(&self, patience: Duration) {
        if let Transport::Local(local) = &self.transport {
            local.end(patience);
        }
    }

    pub fn is_current(&self, policy: &Policy) -> bool {
        !matches!(&self.transport, Transport::Local(local) if !local.is_current(policy))
    }

    pub fn definitions(&self) -> Result<Definitions, Failure> {
        let mut found = Definitions { launch: self.launch.clone(), ..Definitions::default() };
        let mut params = json!({});
        let deadline = Instant::now() + self.timeout;
        for _ in 0..MAX_PAGES {
            let page: Page = self.ask("tools/list", &params, deadline)?;
            found.tools.extend(page.tools.into_iter().map(|Listed { name, description, input_schema }| {
                (name, Definition { description: description.unwrap_or_default(), input_schema })
            }));
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                _ if found.tools.len() > MAX_TOOLS => break,
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(found),
            }
        }
        Err(failed(format!("lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages")).into())
    }

    /// Gives a `CallToolResult`, into which a protocol error is turned too.
    pub fn call(&self, tool: &str, args: &Json, cancel: &Cancel) -> Result<Json, Failure> {
        let params = format!(r#"{{"arguments":{},"name":{}}}"#, args.text(), Json::of(tool).text());
        let params =
            serde_json::value::RawValue::from_string(params).map_err(|_| failed("cannot be sent this call"))?;
        let answer = self.request("tools/call", &Json::of(&params), Instant::now() + self.timeout, cancel)?;
        Ok(answer.unwrap_or_else(|error| {
            Json::of(&json!({ "content": [{ "type": "text", "text": error.text() }], "isError": true }))
        }))
    }

    fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: &serde_json::Value,
        deadline: Instant,
    ) -> Result<T, Failure> {
        let answer = self.request(method, &Json::of(params), deadline, &Cancel::default());
        let result = answer?.map_err(|_| failed(format!("refused `{method}`")))?;
        parse(&self.vault.scrub(result.text().as_bytes()), Code::ServerFailed)
            .map_err(|_| failed(format!("gave an answer to `{method}` that is not MCP")).into())
    }

    /// The answer is canonical, so that no escape hides a secret from the scrubbing.
    fn request(
        &self,
        method: &str,
        params: &Json,
        deadline: Instant,
        cancel: &Cancel,
    ) -> Result<Result<Json, Json>, Failure> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let request = message(Some(id), method, params);
        let answer = match &self.transport {
            Transport::Local(local) => local.request(id, request, deadline, cancel),
            Transport::Distant(distant) => distant.request(id, request, deadline, cancel),
        };
        if answer.as_ref().is_err_and(|failure| failure.fault.code == Code::Cancelled) {
            let _ = self.notify("notifications/cancelled", &Json::of(&json!({ "requestId": id })));
        }
        let read = |text: &str| {
            parse(text.as_bytes(), Code::ServerFailed).map_err(|_| unsure(failed("gave an answer that is not MCP")))
        };
        Ok(match answer? {
            Ok(result) => Ok(read(result.get())?),
            Err(error) => Err(read(error.get())?),
        })
    }

    fn notify(&self, method: &str, params: &Json) -> Result<(), Failure> {
        match &self.transport {
            Transport::Local(local) => local.notify(message(None, method, params)),
            Transport::Distant(distant) => distant.notify(message(None, method, params), Instant::now() + NOTICE_TIME),
        }
    }
}
