//! Looks for credentials in what is about to leave the machine.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT;
use parking_lot::Mutex;

use super::forms::Forms;
use super::vault::Vault;
use crate::call::{Digest, secret};

static ENCODED: LazyLock<Option<regex::bytes::Regex>> =
    LazyLock::new(|| regex::bytes::Regex::new(r"(?-u)(?:[A-Za-z0-9+/]\r?\n?){24,}").ok());

pub struct Detector {
    own: Forms,
    /// Absent if there were too many, and then nothing passes.
    masked: Option<Forms>,
    /// The file of each of those values.
    files: Vec<String>,
    /// The declared development values that look like keys.
    declared: Option<Forms>,
}

/// The matcher for a workspace's guarded values, by their digest. Building it takes longer than a short command.
#[derive(Default)]
pub struct LastMatcher(Mutex<Option<(Digest, Option<Forms>)>>);

impl LastMatcher {
    fn of(&self, values: &[String]) -> Option<Forms> {
        let digest = Digest::of_value(&values);
        let mut last = self.0.lock();
        last.take_if(|(known, _)| *known != digest);
        last.get_or_insert_with(|| (digest, Forms::of(values).ok())).1.clone()
    }
}

impl Detector {
    /// `guarded` has the values of credential files, each after the name of its file.
    pub fn new(vault: &Vault, guarded: Vec<(String, String)>, mut declared: Vec<String>, last: &LastMatcher) -> Self {
        let (files, guarded): (Vec<_>, Vec<_>) = guarded.into_iter().unzip();
        declared.retain(|value| secret::has_key(value.as_bytes()));
        let declared = if declared.is_empty() { None } else { Forms::of(declared).ok() };
        Self { own: vault.forms(), masked: last.of(&guarded), files, declared }
    }

    /// What kind of credential the bytes hold, if any.
    pub fn find(&self, bytes: &[u8]) -> Option<String> {
        Self::in_any_encoding(bytes, |bytes| {
            self.known_in(bytes).or_else(|| self.has_undeclared_key(bytes).then(|| "a key or a token".into()))
        })
    }

    fn has_undeclared_key(&self, bytes: &[u8]) -> bool {
        secret::has_key(bytes) && self.declared.as_ref().is_none_or(|declared| secret::has_key(&declared.scrub(bytes)))
    }

    /// The text with `[secret]` for each credential that can be located in it.
    pub fn scrub(&self, text: &str) -> String {
        let known = self.masked.iter().chain([&self.own]);
        let clean = known.fold(secret::without_keys(text.as_bytes()), |text, forms| forms.scrub(&text));
        String::from_utf8_lossy(&clean).into_owned()
    }

    /// For test fixtures, in which what only looks like a key is none.
    pub fn find_known(&self, bytes: &[u8]) -> Option<String> {
        Self::in_any_encoding(bytes, |bytes| self.known_in(bytes))
    }

    fn in_any_encoding(bytes: &[u8], kind_in: impl Fn(&[u8]) -> Option<String>) -> Option<String> {
        let unescaped: std::borrow::Cow<[u8]> = percent_encoding::percent_decode(bytes).into();
        let escaped = (unescaped.len() != bytes.len()).then_some(&*unescaped);
        let runs = ENCODED.iter().flat_map(|pattern| pattern.find_iter(&unescaped));
        let mut decoded = runs.flat_map(|run| {
            let run: Vec<_> = run.as_bytes().iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
            let whole = run.as_chunks::<4>().0.as_flattened();
            let base64 =
                STANDARD_NO_PAD_INDIFFERENT.decode(&run).or_else(|_| STANDARD_NO_PAD_INDIFFERENT.decode(whole));
            base64.ok().into_iter().chain(hex::decode(&run).ok())
        });
        let found = [bytes].into_iter().chain(escaped).find_map(&kind_in);
        found.or_else(|| decoded.find_map(|bytes| kind_in(&bytes)))
    }

    fn known_in(&self, bytes: &[u8]) -> Option<String> {
        match &self.masked {
            _ if self.own.find(bytes).is_some() => Some("a secret or a key of the broker's".into()),
            Some(masked) => Some(format!("a value from {}", self.files.get(masked.find(bytes)?)?)),
            None => Some("what may be a value from a credential file: they hold too many to look for".into()),
        }
    }
}
