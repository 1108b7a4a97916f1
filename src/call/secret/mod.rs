//! Recognises credentials by their form: keys and tokens in any text, and passwords in settings.
//! The same bytes always give the same answer.

mod blocks;
mod formats;
mod random;
mod settings;
mod tokens;

use std::ops::Range;

use formats::FORMATS;
pub use random::looks_random;
pub use settings::{in_settings, without_credentials};

const REDACTED: &str = "[secret]";

/// Where a key stands in a text, and which part of it is secret.
struct Key {
    whole: Range<usize>,
    secret: Range<usize>,
}

/// In order, and not overlapping.
fn keys_in(text: &[u8]) -> Vec<Key> {
    if text.len() < tokens::MIN_BYTES {
        return Vec::new();
    }
    let Some(formats) = FORMATS.as_ref() else {
        return vec![Key { whole: 0..text.len(), secret: 0..text.len() }];
    };
    let mut found = blocks::find(formats, text);
    found.extend(tokens::find(formats, text));
    found.sort_by_key(|key| (key.whole.start, std::cmp::Reverse(key.whole.end)));

    let mut keys: Vec<Key> = Vec::new();
    for key in found {
        match keys.last_mut() {
            Some(last) if key.whole.end <= last.whole.end => {}
            Some(last) if key.whole.start < last.whole.end => {
                last.whole.end = key.whole.end;
                last.secret.end = key.secret.end;
            }
            _ => keys.push(key),
        }
    }
    keys
}

/// Whether any text holds a key or a token of a format in `risk-classes/tokens.toml`. Code that
/// handles keys names their first line, and documentation has examples; neither is one.
pub fn has_key(bytes: &[u8]) -> bool {
    !keys_in(bytes).is_empty()
}

/// Where each such key stands, whole. The ranges are in order, and do not overlap.
pub fn find_keys(text: &[u8]) -> Vec<Range<usize>> {
    keys_in(text).into_iter().map(|key| key.whole).collect()
}

/// How much of a text that will go on can be searched for keys already. The rest may be the start of one.
pub fn settled_length(text: &[u8]) -> usize {
    let block = FORMATS.as_ref().and_then(|formats| blocks::unfinished(formats, text));
    tokens::unfinished(text).into_iter().chain(block).min().unwrap_or(text.len())
}

/// The random part of a key that [`find_keys`] found: no issuer's prefix, and no armour line.
///
/// The key is still recognised if each letter and digit there is replaced by a random one of its
/// kind: `0-9`, `a-f`, `g-z`, `A-F` or `G-Z`. A letter after a backslash is an escape, and must stay.
pub fn secret_part(key: &[u8]) -> Range<usize> {
    match keys_in(key).into_iter().next() {
        Some(found) if found.whole == (0..key.len()) => found.secret,
        _ => 0..key.len(),
    }
}

/// The text with `[secret]` for each such key.
pub fn without_keys(text: &[u8]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(text.len());
    let mut done = 0;
    for key in find_keys(text) {
        clean.extend_from_slice(part(text, done..key.start));
        clean.extend_from_slice(REDACTED.as_bytes());
        done = key.end;
    }
    clean.extend_from_slice(part(text, done..text.len()));
    clean
}

/// As much of a range as the text has.
fn part(text: &[u8], range: Range<usize>) -> &[u8] {
    text.get(range.start..range.end.min(text.len())).unwrap_or_default()
}
