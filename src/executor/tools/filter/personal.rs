//! Finds personal data by its form. A name or a street address has none, and is not found.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::policy::Builtin;

/// The parts of a match that are what they seem to be.
type Confirm = fn(&str) -> Vec<Range<usize>>;

/// An IBAN, the longest number with a checksum.
const MAX_CHARACTERS: usize = 34;

/// E-mail addresses come first.
const KINDS: [(&str, &str, Confirm); 7] = [
    ("[email]", r"[\w.%+'-]+(?:@|%40|\\u0040)[\w-]+(?:\.[\w-]+)+", whole),
    ("[iban]", r"[A-Za-z]{2}[0-9]{2}(?:[ \u{a0}-]?[A-Za-z0-9]){11,}", |text| in_groups(text, is_iban)),
    ("[card]", r"[0-9](?:[ \u{a0}.-]?[0-9]){12,}", |text| in_groups(text, is_card)),
    ("[id]", r"[0-9]{3}[ -][0-9]{2}[ -][0-9]{4}|[A-Z]{2} ?[0-9]{2} ?[0-9]{2} ?[0-9]{2} ?[A-D](?-u:\b)", whole),
    ("[ip]", r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}", address),
    (
        "[ip]",
        r"(?i)(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*::(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*)?",
        address,
    ),
    (
        "[phone]",
        r"(?x) \+[0-9](?:[\x20\u{a0}()./-]{0,2}[0-9]){7,14}
        | (?:\([0-9]{3}\)\x20?|[0-9]{3}[\x20.-])[0-9]{3}[\x20.-][0-9]{4}
        | (?-u:\b)0[1-9](?:[\x20/]?[0-9]){8,10}(?-u:\b)",
        whole,
    ),
];

static PATTERNS: LazyLock<Option<Vec<Regex>>> =
    LazyLock::new(|| KINDS.iter().map(|(_, pattern, _)| Regex::new(pattern).ok()).collect());

/// Every kind is sought in the text as it came, so that no replacement hides the rest of another value.
pub fn redact(text: &str, builtin: Builtin) -> Option<String> {
    let kinds = if builtin == Builtin::Emails { 1 } else { KINDS.len() };
    let mut found = Vec::new();
    for ((mark, _, confirm), pattern) in KINDS.iter().zip(PATTERNS.as_ref()?).take(kinds) {
        for candidate in pattern.find_iter(text) {
            let at = candidate.start();
            found.extend(confirm(candidate.as_str()).into_iter().map(|part| (at + part.start, at + part.end, *mark)));
        }
    }
    found.sort_by_key(|(start, ..)| *start);
    let mut clean = String::new();
    let mut done = 0;
    for (start, end, mark) in found {
        clean.extend(text.get(done..start).into_iter().flat_map(|between| [between, mark]));
        done = done.max(end);
    }
    Some(clean + text.get(done..)?)
}

fn whole(text: &str) -> Vec<Range<usize>> {
    std::iter::once(0..text.len()).collect()
}

/// Without a digit it is more likely code, as in `std::fs`.
fn address(text: &str) -> Vec<Range<usize>> {
    let is_address = text.parse::<IpAddr>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
    if is_address { whole(text) } else { Vec::new() }
}

/// Tries each series of neighbouring groups, since a date or a word may stand right beside the number.
fn in_groups(text: &str, is_valid: fn(&[u32]) -> bool) -> Vec<Range<usize>> {
    let is_edge = |at: Option<usize>| !at.and_then(|at| text.as_bytes().get(at)).is_some_and(u8::is_ascii_alphanumeric);
    let characters = |start: usize| {
        let rest = text.get(start..).unwrap_or_default().char_indices();
        rest.filter_map(move |(at, c)| Some((start + at, c.to_digit(36)?)))
    };
    let mut found = Vec::new();
    for (start, _) in characters(0).filter(|(at, _)| is_edge(at.checked_sub(1))) {
        let mut values = Vec::new();
        for (at, value) in characters(start).take(MAX_CHARACTERS) {
            values.push(value);
            if is_edge(Some(at + 1)) && is_valid(&values) {
                found.push(start..at + 1);
            }
        }
    }
    found
}

/// The Luhn check.
fn is_card(digits: &[u32]) -> bool {
    let weigh = |(index, digit): (usize, &u32)| if index % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    (13..=19).contains(&digits.len()) && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}

/// The check of ISO 13616, in which letters count from 10.
fn is_iban(values: &[u32]) -> bool {
    let Some((head @ [10..36, 10..36, 0..10, 0..10], rest)) = values.split_first_chunk::<4>() else { return false };
    let append = |sum: u32, value: &u32| (sum * if *value < 10 { 10 } else { 100 } + value) % 97;
    values.len() >= 15 && rest.iter().chain(head).fold(0, append) == 1
}
