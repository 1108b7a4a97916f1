//! Finds tokens, in time linear in the text. A token lies within one long run of characters without
//! blanks, quotes or brackets. Only such runs are searched for marks, and only a mark runs a pattern.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;

use super::formats::{Formats, TokenFormat};
use super::random::{is_made_up, looks_random, says_example};
use super::{Key, part};

/// No token is shorter.
pub(super) const MIN_BYTES: usize = 16;
/// The lengths of a key that is known only by the name it is assigned to.
const NAMED_BYTES: Range<usize> = 24..129;
/// How far before such a key its name is looked for.
const MAX_ASSIGNMENT_BYTES: usize = 96;

/// For each byte, whether a token may hold it. The search spends most of its time asking this.
static TOKEN_BYTES: LazyLock<[bool; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric() || b"_-./:@+=~!$%".contains(&(byte as u8)))
});

pub(super) fn find(formats: &Formats, text: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    let mut candidates = Vec::new();
    let mut from = 0;
    while let Some(run) = next_run(text, from) {
        from = run.end;
        // Most long runs are names and paths in lower case, which no random text is.
        if !part(text, run.clone()).iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase()) {
            continue;
        }
        candidates.clear();
        for mark in formats.marks.find_overlapping_iter(part(text, run.clone())) {
            let Some(owner) = formats.owners.get(mark.pattern().as_usize()) else { continue };
            let Some(format) = formats.tokens.get(*owner) else { continue };
            let start = run.start + mark.start();
            let may_be_token = !format.starts_with_mark || run.end - start >= MIN_BYTES && starts_word(text, start);
            if may_be_token && !candidates.contains(owner) {
                candidates.push(*owner);
            }
        }
        let known = keys.len();
        for format in candidates.iter().filter_map(|owner| formats.tokens.get(*owner)) {
            keys.extend(tokens_of(format, text, run.clone()));
        }
        if keys.len() == known {
            keys.extend(named_key(formats, text, run));
        }
    }
    keys
}

/// The start of a run at the end of a text, if that may be the first part of a token. A word, or a run too short to
/// give much of a token away, does not count: a prompt must not wait for the output after it.
pub(super) fn unfinished(text: &[u8]) -> Option<usize> {
    let start = trim_end(text, |byte| TOKEN_BYTES.get(usize::from(byte)) == Some(&true)).len();
    let run = part(text, start..text.len());
    let is_mixed = run.iter().any(u8::is_ascii_digit) || run.iter().skip(1).any(u8::is_ascii_uppercase);
    (run.len() >= MIN_BYTES / 2 && is_mixed).then_some(start)
}

/// The next run that is long enough. Each window is read from its end, so that most bytes are skipped.
fn next_run(text: &[u8], mut start: usize) -> Option<Range<usize>> {
    let table = &*TOKEN_BYTES;
    let is_token_byte = |byte: &u8| table.get(usize::from(*byte)) == Some(&true);
    loop {
        let end = start + MIN_BYTES;
        match text.get(start..end)?.iter().rposition(|byte| !is_token_byte(byte)) {
            Some(last_other) => start += last_other + 1,
            None => return Some(start..end + text.get(end..)?.iter().take_while(|byte| is_token_byte(byte)).count()),
        }
    }
}

/// An escape before a token ends in a letter or digit too: `\n`, `%3D`, `\u003d`, or a colour.
fn starts_word(text: &[u8], start: usize) -> bool {
    match part(text, 0..start) {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., b'[' | b';', b'0'..=b'9', b'm'] | [.., b'[' | b';', b'0'..=b'9', b'0'..=b'9', b'm'] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

fn tokens_of(format: &TokenFormat, text: &[u8], run: Range<usize>) -> Vec<Key> {
    let Some(pattern) = format.pattern.regex() else { return Vec::new() };
    let in_text = |found: regex::bytes::Match| run.start + found.start()..run.start + found.end();
    let mut keys = Vec::new();
    for found in pattern.captures_iter(part(text, run.clone())) {
        let Some(secret) = found.iter().flatten().last() else { continue };
        let key = Key { whole: in_text(found.get_match()), secret: in_text(secret) };
        let token = found.get_match().as_bytes();
        let is_example = says_example(token) || is_made_up(secret.as_bytes());
        if stands_alone(text, &key.whole) && !is_example && has_claims(format, token) {
            keys.push(key);
        }
    }
    keys
}

/// Whether a match is no piece of a longer word, or of data in base64.
fn stands_alone(text: &[u8], token: &Range<usize>) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    if !starts_word(text, token.start) || text.get(token.end).is_some_and(u8::is_ascii_alphanumeric) {
        return false;
    }
    // Where only `+` or `/` sets it off, a short stretch before it is a URL's path, and a long one is data.
    let before = part(text, 0..token.start).iter().rev().take(64).take_while(|byte| is_base64(byte)).count();
    let after = part(text, token.end..token.end + 64).iter().take_while(|byte| is_base64(byte)).count();
    before + after < 32 || !part(text, token.clone()).iter().all(is_base64)
}

fn has_claims(format: &TokenFormat, token: &[u8]) -> bool {
    let Some(claims) = &format.claims else { return true };
    let payload = token.split(|byte| *byte == b'.').nth(1).unwrap_or_default();
    URL_SAFE_NO_PAD_INDIFFERENT.decode(payload).is_ok_and(|decoded| claims.is_match(&decoded))
}

/// The random value at the end of a run, if it is assigned to a name such as `AWS_SECRET_ACCESS_KEY`.
fn named_key(formats: &Formats, text: &[u8], run: Range<usize>) -> Option<Key> {
    if run.len() < NAMED_BYTES.start {
        return None;
    }
    let end = run.start + trim_end(part(text, run.clone()), |byte| byte == b'=').len();
    let start = run.start
        + trim_end(part(text, run.start..end), |byte| byte.is_ascii_alphanumeric() || b"+/_-".contains(&byte)).len();
    let value = part(text, start..end);
    if !NAMED_BYTES.contains(&value.len()) || !value.iter().any(u8::is_ascii_digit) && !looks_random(value) {
        return None;
    }
    let name = assigned_name(part(text, start.saturating_sub(MAX_ASSIGNMENT_BYTES)..start))?.to_ascii_lowercase();
    let is_secret_name = ["key", "token", "secret"].iter().any(|word| name.ends_with(word.as_bytes()))
        && formats.issuer_name.is_match(&name)
        && !formats.public_name.is_match(&name);
    // Without quotes, what follows may make it a call or an index.
    let is_code = text.get(run.end).is_some_and(|byte| b"([".contains(byte));
    if !is_secret_name || is_code || is_made_up(value) || says_example(value) {
        return None;
    }
    Some(Key { whole: start..end, secret: start..end })
}

/// The name in a text that ends as `name = "`, `"name": "` or `env["name"] = "` do.
fn assigned_name(before: &[u8]) -> Option<&[u8]> {
    let up_to_name = trim_end(before, |byte| b" \t\"'`]=:>".contains(&byte));
    let operator = before.get(up_to_name.len()..)?;
    if !operator.contains(&b'=') && !operator.contains(&b':') {
        return None;
    }
    up_to_name.rsplit(|byte| !byte.is_ascii_alphanumeric() && !b"_.-".contains(byte)).next()
}

fn trim_end(text: &[u8], is_trimmed: impl Fn(u8) -> bool) -> &[u8] {
    part(text, 0..text.iter().rposition(|byte| !is_trimmed(*byte)).map_or(0, |last| last + 1))
}
