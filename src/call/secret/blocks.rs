//! Finds private keys of several lines, however a file quotes, escapes or indents those lines.

use std::ops::Range;

use memchr::memmem;

use super::formats::{BlockFormat, Formats};
use super::random::{is_words, says_example};
use super::{Key, part};

/// Headers may stand between the opening and the first line of the key.
const MAX_HEADER_BYTES: usize = 400;
const MIN_LINE_BYTES: usize = 32;
/// Between two lines there may be indentation, quotes, or a log's time stamp.
const MAX_GAP_BYTES: usize = 200;

pub(super) fn find(formats: &Formats, text: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    for format in &formats.blocks {
        if memmem::find(text, format.mark.as_bytes()).is_none() {
            continue;
        }
        let Some(opening) = format.opening.regex() else { continue };
        keys.extend(opening.find_iter(text).filter_map(|found| key_after(format, text, found.range())));
    }
    keys.retain(|key| !says_example(part(text, key.secret.clone())));
    keys
}

/// The start of a key at the end of a text, if more of its lines may follow.
pub(super) fn unfinished(formats: &Formats, text: &[u8]) -> Option<usize> {
    let may_go_on = |key: &Key| key.whole.end == key.secret.end && text.len() - key.whole.end <= 2 * MAX_GAP_BYTES;
    find(formats, text).into_iter().filter(may_go_on).map(|key| key.whole.start).min()
}

/// A key that was cut short ends with its last line.
fn key_after(format: &BlockFormat, text: &[u8], opening: Range<usize>) -> Option<Key> {
    let mut secret = next_line(format, text, opening.end, MAX_HEADER_BYTES)?;
    while let Some(line) = next_line(format, text, secret.end, MAX_GAP_BYTES) {
        secret.end = line.end;
    }
    let after = part(text, secret.end..secret.end + 2 * MAX_GAP_BYTES);
    let next_opening = format.opening.regex()?.find(after).map_or(after.len(), |found| found.start());
    let Some(closing) = format.closing.regex()?.find(part(after, 0..next_opening)) else {
        return Some(Key { whole: opening.start..secret.end, secret });
    };
    let whole = opening.start..secret.end + closing.end();
    // The last line may be short.
    secret.end += closing.start();
    Some(Key { whole, secret })
}

/// The next line of base64 that starts within `reach` bytes, and before any opening or closing.
fn next_line(format: &BlockFormat, text: &[u8], from: usize, reach: usize) -> Option<Range<usize>> {
    let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let mut start = from;
    while start < text.len().min(from + reach) {
        if text.get(start) == Some(&b'\\') {
            start += 2;
            continue;
        }
        let end = start + part(text, start..text.len()).iter().take_while(is_base64).count();
        let line = part(text, start..end);
        let has_both_cases = line.iter().any(u8::is_ascii_lowercase) && line.iter().any(u8::is_ascii_uppercase);
        if line.len() >= MIN_LINE_BYTES && has_both_cases && !is_words(line) {
            let gap = part(text, from..start);
            let is_outside = format.opening.is_match(gap) || format.closing.is_match(gap);
            return if is_outside { None } else { Some(start..end) };
        }
        start = end.max(start + 1);
    }
    None
}
