//! The person's own words, as the host passed them on, and the destinations that stand in them.
//! They are payloads, so they live in a file and not in the ledger.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use linkify::{LinkFinder, LinkKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Sessions;
use crate::call::{Code, Context, Destination, Digest, Fault, Result, SessionId};
use crate::policy::Policy;

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_KEPT_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    /// What the person typed.
    pub text: String,
}

/// The destinations that a message named.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    pub named: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct UserMessages {
    /// The keys of the destinations in them, and the digests of whole URLs.
    found: HashSet<Digest>,
    /// The latest of them, for values of the types that the policy declares.
    text: String,
}

impl UserMessages {
    fn add(&mut self, text: &str) -> Vec<Destination> {
        let destinations = destinations_in(text);
        self.found.extend(destinations.iter().flat_map(|found| found.whole.into_iter().chain([found.key()])));
        self.text.extend([text, "\n"]);
        self.text.drain(..self.text.ceil_char_boundary(self.text.len().saturating_sub(MAX_KEPT_BYTES)));
        destinations
    }

    pub fn name(&self, destination: &Destination, policy: &Policy) -> bool {
        self.found.contains(&destination.key()) || policy.outward().written(destination).any(|form| self.contain(&form))
    }

    /// Whether an object's name stands in quotes in them. Anyone can call a file "the".
    pub fn quote(&self, name: &str) -> bool {
        [('\'', '\''), ('"', '"'), ('`', '`'), ('“', '”'), ('‘', '’')]
            .iter()
            .any(|(open, close)| self.contain(&format!("{open}{name}{close}")))
    }

    /// Whether a phrase stands in them whole, not as a part of a longer word.
    fn contain(&self, phrase: &str) -> bool {
        let is_inner = |c: char| c.is_alphanumeric() || "_-@/".contains(c);
        self.text.match_indices(phrase).any(|(at, _)| {
            let (before, rest) = self.text.split_at(at);
            let after = rest.get(phrase.len()..).unwrap_or_default().trim_start_matches('.');
            !before.ends_with(is_inner) && !after.starts_with(is_inner)
        })
    }

    pub fn have_typed(&self, url: Digest) -> bool {
        self.found.contains(&url)
    }
}

/// The addresses, URLs and hosts in a text.
fn destinations_in(text: &str) -> Vec<Destination> {
    let mut found = Vec::new();
    for link in LinkFinder::new().url_must_have_scheme(false).links(text) {
        let written = link.as_str().trim_matches(['\'', '`', '*']);
        let urls = match link.kind() {
            LinkKind::Email => {
                found.push(Destination::email(written));
                continue;
            }
            _ if written.contains("://") => vec![written.into()],
            // `main.rs` has the form of a host, and is a file.
            _ if written.starts_with("www.") || written.contains('/') => {
                vec![format!("https://{written}"), format!("http://{written}")]
            }
            _ => continue,
        };
        for url in urls.iter().flat_map(|url| Url::parse(url)).map(|url| Destination::url(&url)) {
            found.extend(url.aliases.iter().map(|host| Destination::host(host)));
            found.push(url);
        }
    }
    found
}

impl Sessions {
    pub(super) fn messages_folder(&self) -> Result<PathBuf> {
        self.home.folder("words")
    }

    pub(super) fn load_messages(&self, root: SessionId) -> Result<UserMessages> {
        let stored = std::fs::read(self.messages_folder()?.join(root.to_string())).unwrap_or_default();
        let mut messages = UserMessages::default();
        messages.add(&String::from_utf8_lossy(&stored));
        Ok(messages)
    }

    /// A child's prompt is a model's words, so it names nothing.
    pub fn record_message(&self, id: SessionId, message: &Message) -> Result<Named> {
        if message.text.len() > MAX_MESSAGE_BYTES {
            return Err(Fault::new(Code::TooLarge, "a message is at most 1 MiB"));
        }
        if self.with_family(id, |family| Ok(family.session(id)?.parent.is_some()))? {
            return Ok(Named::default());
        }
        let path = self.messages_folder()?.join(id.to_string());
        let kept = std::fs::File::options().create(true).append(true).mode(0o600).open(path).and_then(|mut file| {
            file.write_all(format!("\n{}\n", message.text).as_bytes())?;
            file.sync_data()
        });
        kept.or_fault(Code::StoreFailed, "cannot keep the message")?;
        let named = self.with_family(id, |family| Ok(family.session(id)?.messages.add(&message.text)))?;
        self.record(Some(id), "message", Digest::of(&message.text).to_string())?;
        Ok(Named { named: named.into_iter().map(|destination| destination.value).collect() })
    }
}
