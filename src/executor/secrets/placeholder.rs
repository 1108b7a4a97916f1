//! Makes placeholders. Each has its secret's length and alphabet, is the same every time, and tells
//! nothing more to anyone without the home's key.
//!
//! A key's placeholder ends in a seal, so it can be told from a real key wherever it turns up.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use ring::hmac;

use crate::call::{Digest, Result, secret};
use crate::home::{self, Home};

/// How many letters and digits make the seal, and how many a placeholder needs to carry one.
const SEAL_LENGTH: usize = 12;
const MIN_SEALED_LENGTH: usize = 16;
const MAX_TOKEN_LENGTH: usize = 256;
/// A sealed character stays within its group, so that hex stays hex and base32 stays base32.
const GROUPS: [&[u8]; 7] =
    [b"01", b"234567", b"89", b"abcdef", b"ghijklmnopqrstuvwxyz", b"ABCDEF", b"GHIJKLMNOPQRSTUVWXYZ"];
/// In a private key's block, a shorter run of base64 is a word, unless it ends the key.
const MIN_LINE_LENGTH: usize = 16;

/// A run of base64, or an escape such as `\n`, whose letter belongs to no run.
static BASE64_RUN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)(?<run>[A-Za-z0-9/](?:[A-Za-z0-9+/]|\\/)*)|\\+[a-z]").ok());

pub struct Placeholders(hmac::Key);

/// A recognised key or token in a text.
pub struct Found {
    pub whole: Range<usize>,
    /// What is secret: a token's random part, or each line of a private key.
    pub parts: Vec<Range<usize>>,
}

/// What is remembered of a key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Of its body.
    pub digest: Digest,
    /// Its longest secret part, by which it can be searched for.
    pub sample: Vec<u8>,
}

impl Found {
    pub fn all_in(text: &[u8]) -> Vec<Self> {
        let mut all = Vec::new();
        for whole in secret::find_keys(text) {
            let key = text.get(whole.clone()).unwrap_or_default();
            let secret = secret::secret_part(key);
            let start = whole.start + secret.start;
            let mut parts = Vec::new();
            if is_block(key) {
                parts = lines_of_block(key.get(secret.clone()).unwrap_or_default());
            }
            if parts.is_empty() {
                parts.push(0..secret.len());
            }
            all.push(Self { whole, parts: parts.iter().map(|part| start + part.start..start + part.end).collect() });
        }
        all
    }

    /// Its secret parts, joined. A key keeps its body when it is indented or gets other line endings.
    pub fn body(&self, text: &[u8]) -> Vec<u8> {
        self.parts.iter().filter_map(|part| text.get(part.clone())).flatten().copied().collect()
    }

    pub fn key(&self, text: &[u8]) -> Key {
        let longest = self.parts.iter().max_by_key(|part| part.len()).and_then(|part| text.get(part.clone()));
        Key { digest: Digest::of(self.body(text)), sample: longest.unwrap_or_default().into() }
    }

    /// Overwrites its secret parts with a body of the same length.
    pub fn put(&self, body: &[u8], text: &mut [u8]) {
        for (at, byte) in self.parts.iter().cloned().flatten().zip(body) {
            if let Some(place) = text.get_mut(at) {
                *place = *byte;
            }
        }
    }
}

/// Whether a key has several lines, as opposed to a token.
pub fn is_block(key: &[u8]) -> bool {
    key.starts_with(b"----") || key.contains(&b'\n')
}

/// Whatever stands between a key's lines, such as quotes or code, is left as it is.
fn lines_of_block(block: &[u8]) -> Vec<Range<usize>> {
    let Some(pattern) = BASE64_RUN.as_ref() else { return std::iter::once(0..block.len()).collect() };
    let is_line_break = |gap: &[u8]| gap.iter().all(|byte| b" \t\r\n\\rn\"'`+,#>*".contains(byte));
    let mut lines: Vec<Range<usize>> = Vec::new();
    for run in pattern.captures_iter(block).filter_map(|found| found.name("run")) {
        let is_last_line = lines.last().is_some_and(|line| {
            line.len() >= MIN_LINE_LENGTH && block.get(line.end..run.start()).is_some_and(is_line_break)
        });
        if run.len() >= MIN_LINE_LENGTH || is_last_line {
            lines.push(run.range());
        }
    }
    lines
}

impl Placeholders {
    pub fn new(home: &Home) -> Result<Self> {
        let seed = hmac::Key::new(hmac::HMAC_SHA256, &home.seed(home::Key::Session)?);
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&seed, b"placeholders").as_ref())))
    }

    /// The text with a placeholder for each recognised key. Its length and its lines stay the same.
    pub fn stand_in<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut shown = Cow::Borrowed(text);
        for key in self.secrets_in(text) {
            key.put(&self.of_key(&key.body(text)), shown.to_mut());
        }
        shown
    }

    /// For a person, who must not take a placeholder for the key. Different keys get different marks.
    pub fn redact(&self, text: &[u8]) -> Vec<u8> {
        let mut redacted = Vec::with_capacity(text.len());
        let mut done = 0;
        for key in self.secrets_in(text) {
            let mark = format!("[secret {:.6}]", Digest::of(self.of_key(&key.body(text))));
            for part in key.parts {
                redacted.extend_from_slice(text.get(done..part.start).unwrap_or_default());
                redacted.extend_from_slice(mark.as_bytes());
                done = part.end;
            }
        }
        redacted.extend_from_slice(text.get(done..).unwrap_or_default());
        redacted
    }

    /// The recognised keys that are not placeholders.
    pub fn secrets_in(&self, text: &[u8]) -> Vec<Found> {
        Found::all_in(text).into_iter().filter(|key| !self.is_sealed(&key.body(text))).collect()
    }

    pub fn keys_in(&self, text: &[u8]) -> Vec<Key> {
        self.secrets_in(text).iter().map(|found| found.key(text)).collect()
    }

    /// The bodies of the keys that are placeholders.
    pub fn placeholders_in(&self, text: &[u8]) -> Vec<Vec<u8>> {
        Found::all_in(text).iter().map(|key| key.body(text)).filter(|body| self.is_sealed(body)).collect()
    }

    pub fn of_key(&self, body: &[u8]) -> Vec<u8> {
        let placeholder = self.scramble("key", body, b"-_.=:");
        self.sealed(&placeholder).unwrap_or(placeholder)
    }

    /// For a dotenv file's value, which may be easy to guess. An agent can have any text treated as a
    /// key, so the two purposes must give different placeholders.
    pub fn of_value(&self, value: &[u8]) -> Vec<u8> {
        let has_structure = value.iter().any(u8::is_ascii_alphanumeric);
        self.scramble("value", value, if has_structure { b"-_.=:/@,?&\"'[]{} \t\r\n" } else { b"" })
    }

    /// Replaces all but `punctuation` and escapes, each word within its own alphabet.
    fn scramble(&self, purpose: &str, secret: &[u8], punctuation: &[u8]) -> Vec<u8> {
        let mut random = self.stream(purpose, secret);
        let mut placeholder = Vec::with_capacity(secret.len());
        let is_kept = |byte: &u8| *byte == b'\\' || punctuation.contains(byte);
        for word in secret.chunk_by(|one, next| !is_kept(one) && !is_kept(next)) {
            let alphabet = alphabet_of(word);
            for byte in word {
                let is_escape = placeholder.last() == Some(&b'\\') && b"nrt/".contains(byte);
                placeholder.push(if is_escape || is_kept(byte) { *byte } else { pick(&alphabet, &mut random) });
            }
        }
        placeholder
    }

    /// In a compiled file, a placeholder may run on into the next string.
    pub fn starts_with_placeholder(&self, token: &[u8]) -> bool {
        (MIN_SEALED_LENGTH..token.len().min(MAX_TOKEN_LENGTH))
            .filter_map(|end| token.get(..end))
            .any(|start| self.is_sealed(start))
    }

    fn is_sealed(&self, body: &[u8]) -> bool {
        self.sealed(body).is_some_and(|sealed| sealed == body)
    }

    /// Draws the last letters and digits anew, from the rest of the body. Doing so twice changes nothing.
    fn sealed(&self, body: &[u8]) -> Option<Vec<u8>> {
        if body.iter().filter(|byte| byte.is_ascii_alphanumeric()).count() < MIN_SEALED_LENGTH {
            return None;
        }
        let group_of = |byte: &u8| GROUPS.into_iter().find(|group| group.contains(byte)).unwrap_or_default();
        let draw = |random: &mut dyn Iterator<Item = u8>| {
            let mut drawn = body.to_vec();
            for byte in drawn.iter_mut().rev().filter(|byte| byte.is_ascii_alphanumeric()).take(SEAL_LENGTH) {
                *byte = pick(group_of(byte), random);
            }
            drawn
        };
        let without_seal = draw(&mut std::iter::repeat(0));
        Some(draw(&mut self.stream("seal", &without_seal)))
    }

    /// Endless bytes that depend on the key, the purpose and the input.
    fn stream(&self, purpose: &str, input: &[u8]) -> impl Iterator<Item = u8> + use<> {
        let seed = hmac::sign(&self.0, &Digest::of_parts([purpose.as_bytes(), input]).0);
        let key = hmac::Key::new(hmac::HMAC_SHA256, seed.as_ref());
        (0u64..).flat_map(move |block| hmac::sign(&key, &block.to_be_bytes()).as_ref().to_vec())
    }
}

fn pick(alphabet: &[u8], random: &mut dyn Iterator<Item = u8>) -> u8 {
    let number = usize::from(random.next().unwrap_or_default());
    alphabet.get(number % alphabet.len().max(1)).copied().unwrap_or(b'x')
}

fn alphabet_of(word: &[u8]) -> Vec<u8> {
    for narrow in [b"0123456789".as_slice(), b"0123456789abcdef", b"0123456789ABCDEF"] {
        if word.iter().all(|byte| narrow.contains(byte)) {
            return narrow.into();
        }
    }
    let mut alphabet = Vec::new();
    if word.iter().any(u8::is_ascii_uppercase) {
        alphabet.extend(b'A'..=b'Z');
    }
    if alphabet.is_empty() || word.iter().any(u8::is_ascii_lowercase) {
        alphabet.extend(b'a'..=b'z');
    }
    if word.iter().any(u8::is_ascii_digit) {
        alphabet.extend(b'2'..=b'7');
    }
    alphabet
}
