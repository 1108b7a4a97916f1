//! Facts about a call that leaves the machine: where it goes, and by what kind of request.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::Digest;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outward {
    pub destinations: Vec<Destination>,
    /// A service can be sent anything, whatever this says.
    #[serde(rename = "manner")]
    pub request_kind: RequestKind,
    /// Its HTTP method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// It is a GET with no body or header of the agent's.
    #[serde(skip_serializing_if = "Not::not")]
    pub plain: bool,
    /// What kind of credential it holds, if it holds one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    /// Its text holds a link.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_link: bool,
    /// How much it sends.
    pub bytes: u64,
    /// The commit that it pushes, and that commit's tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    /// It changes something at its destination.
    #[default]
    Send,
    /// It only asks, but has room to carry data.
    Get,
    ShortGet,
    /// A program's GET and HEAD requests, or a git fetch.
    Download,
}

impl RequestKind {
    /// A GET is short if a person can read all that it carries at a glance. A long run of letters and
    /// digits is encoded data, unless it is an id in the path, such as a commit's.
    pub fn of_get(url: &str, headers: &str) -> Self {
        let longest_run =
            |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::len).max().unwrap_or(0);
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let is_legible = longest_run(path) <= 40 && longest_run(query).max(longest_run(headers)) <= 24;
        if url.len() <= 256 && headers.len() <= 256 && is_legible { Self::ShortGet } else { Self::Get }
    }
}

/// A value of some type. Two of different types never stand for each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Destination {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: String,
    /// Other names that the operator's patterns may match, such as a URL's host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// The operator configured it outside the policy, as with a git remote.
    #[serde(skip_serializing_if = "Not::not")]
    pub configured: bool,
    /// The digest of a URL with its query, which may be a payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<Digest>,
    /// Present for a service that a command reaches by plain TCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Vicinity>,
}

/// Where a service lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Vicinity {
    /// On this machine's loopback, or listed under the policy's `network.private`.
    Near,
    Far,
}

impl Destination {
    pub const EMAIL: &str = "email";
    pub const URL: &str = "url";
    pub const HOST: &str = "host";

    pub fn new(kind: &str, value: impl Into<String>) -> Self {
        Self { kind: kind.into(), value: value.into(), ..Self::default() }
    }

    pub fn email(address: &str) -> Self {
        Self::new(Self::EMAIL, address.to_lowercase())
    }

    /// `name` or `name:port`.
    pub fn host(host: &str) -> Self {
        Self::new(Self::HOST, host.to_lowercase())
    }

    /// `host:port`. It has a type of its own, since a yes to downloads from there is no yes to this.
    pub fn service(endpoint: &str, vicinity: Vicinity) -> Self {
        Self { service: Some(vicinity), ..Self::new("tcp", endpoint) }
    }

    pub fn url(url: &Url) -> Self {
        let part = |range: std::ops::Range<Position>| std::ops::Index::index(url, range);
        Self {
            aliases: vec![part(Position::BeforeHost..Position::AfterPort).into()],
            whole: Some(Digest::of(part(Position::BeforeScheme..Position::AfterQuery))),
            ..Self::new(Self::URL, format!("{}://{}", url.scheme(), part(Position::BeforeHost..Position::AfterPath)))
        }
    }

    /// A value as it stands in an argument. Absent unless it is exactly one value of its type.
    pub fn parse(kind: &str, text: &str) -> Option<Self> {
        let url = |text: &str| {
            Url::parse(text).ok().filter(|url| url.has_host() && url.username().is_empty() && url.password().is_none())
        };
        match kind {
            _ if text.is_empty() || text.len() > 8192 || text.contains(char::is_control) => None,
            Self::EMAIL => {
                // A relay may read a quoted part, `%` or `!` as the way to another host.
                let address: lettre::Address = text.parse().ok()?;
                (!address.user().contains(['"', '%', '!', '@'])).then(|| Self::email(text))
            }
            // Parsers disagree on where the host of such a URL ends.
            Self::URL | Self::HOST if text.contains(['\\', ' ']) => None,
            Self::URL if text.contains("://") => url(text).as_ref().map(Self::url),
            Self::URL => url(&format!("https://{text}")).as_ref().map(Self::url),
            Self::HOST => {
                (!text.contains(['/', '?', '#']) && url(&format!("https://{text}")).is_some()).then(|| Self::host(text))
            }
            _ => Some(Self::new(kind, text)),
        }
    }

    /// A git remote, or a branch of one.
    pub fn remote(name: &str, aliases: Vec<String>) -> Self {
        Self { aliases, configured: true, ..Self::new("remote", name) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.value).chain(&self.aliases).map(String::as_str)
    }

    /// How it stands among a label's readers, so that a channel is not taken for the user of that name.
    pub fn as_reader(&self) -> String {
        if self.kind == Self::EMAIL { self.value.clone() } else { format!("{}:{}", self.kind, self.value) }
    }

    /// Stands for it in a session's memory.
    pub fn key(&self) -> Digest {
        Digest::of_parts([&self.kind, "\0", &self.value])
    }
}
