//! Who may call. Loopback proves nothing: any local program, and any page in a browser, can reach it.

use std::net::SocketAddr;

use axum::http::{HeaderMap, header};

use crate::broker::{Broker, Principal};
use crate::call::{Code, Fault, Result};

/// Whose key a route takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Caller {
    Agent,
    Host,
    Executor,
    Operator,
    Anyone,
}

impl Caller {
    pub fn admit(self, broker: &Broker, headers: &HeaderMap) -> Result<Principal> {
        let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let key = value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, key)| key.trim());
        match (self, broker.identity.authenticate(key)?) {
            (Self::Anyone, principal)
            | (Self::Agent, principal @ Principal::Agent(_))
            | (Self::Host, principal @ Principal::Host)
            | (Self::Executor, principal @ Principal::Executor(_))
            | (Self::Operator, principal @ Principal::Operator) => Ok(principal),
            _ => Err(self.refusal()),
        }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Agent => "a session's key",
            Self::Host => "host.key",
            Self::Executor => "an outside executor's key",
            Self::Operator => "operator.key",
            Self::Anyone => "any key",
        }
    }

    pub fn refusal(self) -> Fault {
        Fault::new(Code::Forbidden, format!("this route takes {}", self.key()))
    }
}

/// Refuses a request that was meant for another name, as after DNS rebinding, or that another
/// site's page sent.
pub(super) fn check_origin(address: SocketAddr, page_host: &str, path: &str, headers: &HeaderMap) -> Result<()> {
    // The page and the API share no host name, so neither takes the other's credentials.
    let is_page = path == "/" || path.starts_with("/page/");
    let is_ours = |authority: &str| {
        let name = if is_page { page_host } else { "localhost" };
        !is_page && authority.parse() == Ok(address)
            || authority.rsplit_once(':').is_some_and(|(host, port)| host == name && port.parse() == Ok(address.port()))
    };
    let values = |name| headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or_default());
    if !headers.contains_key(header::HOST) || !values(header::HOST).all(is_ours) {
        let why = if is_page {
            "run `grantgate open` for a link to the page".into()
        } else {
            format!("the Host header must be {address}")
        };
        return Err(Fault::new(Code::ForeignOrigin, why));
    }
    if !values(header::ORIGIN).all(|origin| origin.strip_prefix("http://").is_some_and(is_ours)) {
        return Err(Fault::new(Code::ForeignOrigin, "requests from other origins are refused"));
    }
    Ok(())
}
