//! The part of a text that one `fs_read` gives.

use std::io::{self, BufRead, Read, Seek};
use std::num::NonZeroU64;
use std::ops::Not;

use serde::Serialize;

use crate::executor::change::Page;

const MAX_BYTES: usize = 256 << 10;

/// Which lines are asked for, as `fs_read` explains them.
pub(super) struct Lines {
    pub offset: Option<u64>,
    pub limit: Option<NonZeroU64>,
    pub column: Option<u64>,
}

/// A snapshot of the lines that were asked for.
#[derive(Default, Serialize)]
pub(super) struct Excerpt {
    pub content: String,
    /// Some bytes were not UTF-8, and are shown as U+FFFD.
    #[serde(skip_serializing_if = "Not::not")]
    pub lossy: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_column: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    pub path: String,
    pub size: u64,
    #[serde(skip)]
    pub page: Page,
}

impl Lines {
    pub fn of_text(&self, text: &str) -> io::Result<Excerpt> {
        let mut lines = io::Cursor::new(text.as_bytes());
        let start = self.skip_to_start(&mut lines)?;
        self.excerpt(lines, start)
    }

    /// Gives the position at which the excerpt starts. A stand-in has its lines where the file has them.
    pub fn skip_to_start(&self, file: &mut (impl BufRead + Seek)) -> io::Result<u64> {
        for _ in 1..self.offset.unwrap_or(1) {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
        }
        io::copy(&mut file.by_ref().take(self.column.unwrap_or(0)), &mut io::sink())?;
        file.stream_position()
    }

    pub fn excerpt(&self, mut file: impl BufRead, start: u64) -> io::Result<Excerpt> {
        let first = self.offset.unwrap_or(1).max(1);
        let column = self.column.unwrap_or(0);
        let mut bytes = Vec::new();
        let mut lines = 0;
        let mut excerpt = Excerpt::default();
        while lines < self.limit.map_or(u64::MAX, u64::from) {
            let start = bytes.len();
            if file.by_ref().take((MAX_BYTES + 1 - start) as u64).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            if bytes.len() > MAX_BYTES {
                // End before the line that does not fit, or inside it if it is the only one.
                let is_boundary = |end: &usize| bytes.get(*end).is_some_and(|byte| byte & 0xC0 != 0x80);
                let end = if lines > 0 {
                    start
                } else {
                    (MAX_BYTES - 3..=MAX_BYTES).rev().find(is_boundary).unwrap_or(MAX_BYTES)
                };
                bytes.truncate(end);
                excerpt.next_column = (lines == 0).then(|| column.saturating_add(end as u64));
                excerpt.next_offset = Some(first.saturating_add(lines));
                break;
            }
            lines += 1;
        }
        if excerpt.next_offset.is_none() && !file.fill_buf()?.is_empty() {
            excerpt.next_offset = Some(first.saturating_add(lines));
        }
        excerpt.page = Page { start, end: start + bytes.len() as u64, is_last: excerpt.next_offset.is_none() };
        let content = String::from_utf8_lossy(&bytes);
        Ok(Excerpt { lossy: matches!(content, std::borrow::Cow::Owned(_)), content: content.into_owned(), ..excerpt })
    }
}
