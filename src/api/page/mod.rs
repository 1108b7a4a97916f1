//! The approval page. The shell holds no data; each view is rendered here and fetched by `page.js`.
//!
//! A login has two halves. One is an `HttpOnly` cookie, which no script can read. The other is a token
//! in the origin's own storage, which names the cookie's path and must come in a header too. Cookies
//! ignore ports, but another port knows neither that path nor the token, and nor does another site.

mod actions;
mod card;
mod history;
mod rights;
pub mod text;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use maud::Markup;
use serde::Deserialize;
use serde_json::json;

pub use history::steps;

use super::connections::Busy;
use super::problem::Problem;
use super::table::{json_response, read_body};
use crate::broker::{Broker, Login, Principal};
use crate::call::{Code, Digest, Fault, Result};

pub const STYLE: &str = include_str!("page.css");
const COOKIE: &str = "grantgate";
const TOKEN_HEADER: &str = "x-grantgate-page";
/// The page takes a longer silence for a broker that is gone.
const PULSE_TIME: Duration = Duration::from_secs(3);

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

type Shared = State<Arc<Broker>>;

pub(super) fn router() -> Router<Arc<Broker>> {
    let file = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page/page.css", file("text/css", STYLE))
        .route("/page/page.js", file("text/javascript", include_str!("page.js")))
        .route("/page/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
        .route("/page/login", post(log_in))
        .route("/page/{token}/act", post(act))
        .route("/page/{token}/{view}", get(view))
        .layer(map_response(guarded))
}

/// Adds the headers that keep a page to itself.
pub async fn guarded(mut response: Response) -> Response {
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))));
    response
}

#[derive(Deserialize)]
struct OneTime {
    code: String,
}

async fn log_in(State(broker): Shared, request: Request) -> Result<Response, Problem> {
    let Login { cookie, token } = broker.identity.log_in(&read_body::<OneTime>(request).await?.code)?;
    let cookie = format!("{COOKIE}={cookie}; Path=/page/{token}/; HttpOnly; SameSite=Strict; Max-Age=2592000");
    Ok(([(header::SET_COOKIE, cookie)], json_response(json!({ "token": token }).to_string())).into_response())
}

fn login(headers: &HeaderMap) -> Login {
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let cookie = value("cookie").split("; ").find_map(|pair| pair.strip_prefix(COOKIE)?.strip_prefix('='));
    Login { cookie: cookie.unwrap_or_default().into(), token: value(TOKEN_HEADER).into() }
}

async fn act(State(broker): Shared, request: Request) -> Result<Response, Problem> {
    let login = login(request.headers());
    let person = broker.identity.logged_in(&login)?;
    let _busy = Busy::begin(&request, &Principal::Operator)?;
    let message = read_body::<actions::Action>(request).await?.perform(&broker, &person, &login)?;
    Ok(json_response(json!({ "message": crate::call::visible(&message) }).to_string()))
}

#[derive(Deserialize)]
struct Seen {
    seen: Option<Digest>,
}

async fn view(
    State(broker): Shared,
    Path((_, view)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Problem> {
    let person = broker.identity.logged_in(&login(request.headers()))?;
    let _busy = Busy::begin(&request, &Principal::Operator)?;
    let markup: Markup = match view.as_str() {
        "pulse" => {
            let pulse = broker.approvals.pulse(read_body::<Seen>(request).await?.seen, PULSE_TIME);
            let hold = pulse.hold.as_deref().map(crate::call::visible);
            return Ok(json_response(json!({ "version": pulse.version, "pending": pulse.pending, "activity": pulse.activity, "hold": hold, "person": person }).to_string()));
        }
        "inbox" => card::inbox(&broker)?,
        "card" => card::card(&broker, &person, read_body(request).await?)?,
        "more" => card::more(&broker, read_body(request).await?)?,
        "history" => history::list(&broker, read_body(request).await?)?,
        "call" => history::call(&broker, read_body(request).await?)?,
        "sessions" => history::sessions(&broker, read_body(request).await?)?,
        "mandates" => rights::mandates(&broker),
        "account" => rights::account(&broker, &person),
        _ => return Err(Fault::new(Code::NotFound, "there is no such view").into()),
    };
    Ok(Html(markup.into_string()).into_response())
}
