//! Errors on the wire, as `application/problem+json` (RFC 9457).

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Code, Fault, Json, Refusal};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub code: Code,
    pub detail: String,
    /// Present if `detail` says that nothing ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

fn status(code: Code) -> StatusCode {
    use Code::*;
    match code {
        InvalidRequest | InvalidArguments | InvalidWorkspace | InvalidPolicy | ConfirmationRequired => {
            StatusCode::BAD_REQUEST
        }
        Unauthenticated => StatusCode::UNAUTHORIZED,
        Forbidden | ForeignOrigin | GrantInvalid | GrantMismatch | GrantExpired | GrantSpent | GrantVoid
        | GrantSuperseded => StatusCode::FORBIDDEN,
        NotFound => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        TooManySessions | TooManyProposals => StatusCode::TOO_MANY_REQUESTS,
        StoreFailed | OutcomeUnknown | AuditMismatch | Unreachable | Io => StatusCode::SERVICE_UNAVAILABLE,
        Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::CONFLICT,
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        let status = status(fault.code);
        Self {
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            code: fault.code,
            detail: fault.message,
            refusal: fault.refusal,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        tracing::debug!(code = ?self.code, "request refused");
        let body = Json::of(&self).text().to_owned();
        let mut response =
            (status(self.code), [(header::CONTENT_TYPE, "application/problem+json")], body).into_response();
        if self.code == Code::Unauthenticated {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
