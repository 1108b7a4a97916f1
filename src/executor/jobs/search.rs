//! Looks for a pattern in output that is still growing, as a person would read it: without colour codes.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::call::{Code, Context, Result};
use crate::executor::sandbox::Monitor;

const MAX_PATTERN_BYTES: usize = 1 << 20;
/// How much is searched at a time, and how far a match may reach back into what was searched before.
const WINDOW_BYTES: usize = 256 << 10;
const OVERLAP_BYTES: u64 = 8 << 10;

/// A terminal's control sequences: colours and cursor moves, titles and links, and the short ones.
static ESCAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?-u)\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z^-~])").ok()
});

pub(super) fn without_escapes(text: &[u8]) -> Cow<'_, [u8]> {
    ESCAPE.as_ref().map_or(text.into(), |escape| escape.replace_all(text, b""))
}

pub struct Pattern(Regex);

impl Pattern {
    /// `^` and `$` match at each line, whichever ending it has.
    pub fn new(pattern: &str) -> Result<Self> {
        let built = RegexBuilder::new(pattern).multi_line(true).crlf(true).size_limit(MAX_PATTERN_BYTES).build();
        built.map(Self).or_fault(Code::InvalidArguments, "`until` is no regular expression")
    }
}

pub(super) struct Search<'a> {
    pattern: &'a Regex,
    /// A match must end after this offset. It may start before, since a page can end in the middle of it.
    searched: u64,
}

impl<'a> Search<'a> {
    pub fn new(pattern: &'a Pattern, from: u64) -> Self {
        Self { pattern: &pattern.0, searched: from }
    }

    /// Searches what has come since the last time. Gives the end of the line in which the first match ends.
    pub fn go_on(&mut self, monitor: &Monitor) -> Result<Option<u64>> {
        let end = monitor.readable().end;
        while self.searched < end {
            let (offset, bytes) = monitor.read(self.searched.saturating_sub(OVERLAP_BYTES), WINDOW_BYTES)?;
            if let Some(found) = self.find(&bytes, self.searched.saturating_sub(offset) as usize) {
                return Ok(Some(offset + found as u64));
            }
            self.searched = offset + bytes.len() as u64;
        }
        Ok(None)
    }

    /// The first `old` bytes have been searched.
    fn find(&self, bytes: &[u8], old: usize) -> Option<usize> {
        let text = without_escapes(bytes);
        // The old part may end within a control sequence, which then shows in it.
        let seen = without_escapes(bytes.get(..old)?);
        let boundary = seen.iter().zip(text.iter()).take_while(|(one, other)| one == other).count();
        let found = self.pattern.find_iter(&text).find(|found| found.end() > boundary)?;
        // No control sequence holds a line break, so both texts have the same lines.
        let line = memchr::memchr_iter(b'\n', text.get(..found.end() - 1)?).count();
        Some(memchr::memchr_iter(b'\n', bytes).nth(line).map_or(bytes.len(), |end| end + 1))
    }
}
