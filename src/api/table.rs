//! One declaration gives a route both its handler and its entry in the OpenAPI document.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Query, Request, State};
use axum::http::{Method, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connections::Busy;
use super::guard::Caller;
use super::openapi::Document;
use super::problem::Problem;
use crate::broker::{Broker, Principal};
use crate::call::{Cancel, Code, Context, Fault, Json, Probe, Result, SessionId, parse};

pub const MAX_BODY_BYTES: usize = 32 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Routes {
    router: Router<Arc<Broker>>,
    /// Each adds one route to the document, which is made only when it is asked for.
    entries: Vec<Entry>,
}

type Entry = Box<dyn Fn(&mut Document) + Send + Sync>;
type Handler = Arc<dyn Fn(&Broker, Input<Sent>) -> Result<Json> + Send + Sync>;

/// A request's arguments, not parsed yet.
enum Sent {
    Query(Uri),
    Body(Bytes),
}

/// What a handler gets.
pub(super) struct Input<Body> {
    pub principal: Principal,
    /// The `{id}` of the path.
    pub id: String,
    /// The JSON body of a POST, or else the query.
    pub body: Body,
    /// Notices when the client goes away.
    pub cancel: Cancel,
}

impl<Body> Input<Body> {
    pub fn executor(&self) -> Result<String> {
        match &self.principal {
            Principal::Executor(name) => Ok(name.clone()),
            _ => Err(Caller::Executor.refusal()),
        }
    }

    pub fn session(&self) -> Result<SessionId> {
        match self.principal {
            Principal::Agent(session) => Ok(session),
            _ => Err(Caller::Agent.refusal()),
        }
    }
}

impl Routes {
    /// `line` is a method and a path, as in `GET /v1/keys`.
    pub fn route<Body, Output>(
        &mut self,
        line: &'static str,
        caller: Caller,
        summary: &'static str,
        handle: fn(&Broker, Input<Body>) -> Result<Output>,
    ) where
        Body: DeserializeOwned + JsonSchema + 'static,
        Output: Serialize + JsonSchema + 'static,
    {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        self.entries.push(Box::new(move |document| document.add::<Body, Output>(method, path, caller, summary)));
        let handle = move |broker: &Broker, Input { principal, id, body, cancel }: Input<Sent>| {
            handle(broker, Input { principal, id, body: body.parse()?, cancel }).map(|output| Json::of(&output))
        };
        self.serve(method, path, caller, Arc::new(handle));
    }

    /// It is not generic, so that axum's code is in the program once.
    fn serve(&mut self, method: &str, path: &str, caller: Caller, handle: Handler) {
        let filter = match method {
            "POST" => MethodFilter::POST,
            "DELETE" => MethodFilter::DELETE,
            _ => MethodFilter::GET,
        };
        let handler = move |State(broker): State<Arc<Broker>>,
                            path: Result<Path<HashMap<String, String>>, _>,
                            request: Request| async move {
            let principal = caller.admit(&broker, request.headers())?;
            let _busy = Busy::begin(&request, &principal)?;
            let id = path.ok().and_then(|Path(mut parts)| parts.remove("id")).unwrap_or_default();
            let cancel = request.extensions().get::<Probe>().cloned().map(Cancel::watching).unwrap_or_default();
            let body = Sent::read(request).await?;
            // This blocks, which holds up its own connection alone.
            let output = handle(&broker, Input { principal, id, body, cancel })?;
            Ok::<_, Problem>(json_response(output.text().into()))
        };
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handler));
    }

    pub fn into_router(self) -> Router<Arc<Broker>> {
        let entries = Arc::new(self.entries);
        let describe = move |State(broker): State<Arc<Broker>>, request: Request| async move {
            Caller::Anyone.admit(&broker, request.headers())?;
            let mut document = Document::default();
            entries.iter().for_each(|entry| entry(&mut document));
            Ok::<_, Problem>(json_response(document.finish().to_string()))
        };
        self.router
            .route("/v1/openapi.json", get(describe))
            .route("/healthz", get(async || json_response(r#"{"status":"ok"}"#.into())))
            .fallback(async || Problem::from(Fault::new(Code::NotFound, "no such route: see /v1/openapi.json")))
            .method_not_allowed_fallback(async || {
                Problem::from(Fault::new(Code::MethodNotAllowed, "this route takes another method"))
            })
    }
}

pub(super) fn json_response(text: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], text).into_response()
}

pub(super) async fn read_body<Body: DeserializeOwned>(request: Request) -> Result<Body> {
    Sent::read(request).await?.parse()
}

impl Sent {
    async fn read(request: Request) -> Result<Self> {
        if request.method() != Method::POST {
            return Ok(Self::Query(request.uri().clone()));
        }
        let too_large = || Fault::new(Code::TooLarge, "the body is larger than 32 MiB, or was cut short");
        if axum::body::HttpBody::size_hint(request.body()).lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let bytes = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES)).await;
        let bytes = bytes.or_fault(Code::InvalidRequest, "the body did not arrive within 30 seconds")?;
        bytes.map(Self::Body).map_err(|_| too_large())
    }

    fn parse<Body: DeserializeOwned>(self) -> Result<Body> {
        match self {
            Self::Query(uri) => {
                Query::try_from_uri(&uri).map(|query| query.0).or_fault(Code::InvalidRequest, "the query")
            }
            Self::Body(bytes) => parse(if bytes.is_empty() { b"{}" } else { &bytes }, Code::InvalidRequest),
        }
    }
}
