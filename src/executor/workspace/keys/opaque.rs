//! Finds keys in files that can have no stand-in: binary, UTF-16 and very large ones. Such a file is
//! hidden from commands if it holds a key that they may not see.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use aho_corasick::AhoCorasick;

use crate::executor::secrets::Key;
use crate::executor::workspace::View;

/// As git does, a NUL among this many first bytes marks a binary file.
pub const SNIFFED_BYTES: usize = 8000;
/// Build output and data come in gigabytes, so a larger binary file is searched only for known keys.
const MAX_BINARY_BYTES: u64 = 64 << 20;
const MAX_BUILT_BINARY_BYTES: u64 = 256 << 10;
const PAGE_BYTES: u64 = 4 << 20;
/// Each page is searched with this much of the file on both sides, so that no cut hides a key.
const MARGIN_BYTES: usize = 64 << 10;
/// A shorter sample could stand in a binary file by chance.
const MIN_SAMPLE_BYTES: usize = 12;

/// The hidden keys that the workspace's text files have held. A compiler may run such a key together with
/// other strings, and then its format does not give it away.
#[derive(Default)]
pub struct KnownKeys {
    keys: Vec<Key>,
    searcher: Option<AhoCorasick>,
}

impl KnownKeys {
    /// Says whether any was new.
    pub fn add(&mut self, keys: Vec<Key>) -> bool {
        let earlier = self.count();
        for key in keys {
            if key.sample.len() >= MIN_SAMPLE_BYTES && !self.keys.contains(&key) {
                self.keys.push(key);
            }
        }
        if self.count() > earlier {
            self.searcher = AhoCorasick::new(self.keys.iter().map(|key| &key.sample)).ok();
        }
        self.count() > earlier
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    fn find_in(&self, bytes: &[u8]) -> impl Iterator<Item = &Key> {
        let found = self.searcher.iter().flat_map(move |searcher| searcher.find_iter(bytes));
        found.filter_map(|found| self.keys.get(found.pattern().as_usize()))
    }
}

/// By its byte order mark, or by its first two characters. Without its NULs, UTF-16 reads as ASCII.
pub fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..])
}

/// Reads the file in memory that does not grow with it.
pub fn keys_in(view: &View, path: &Path, mut file: File, known: &KnownKeys) -> io::Result<Vec<Key>> {
    let mut start = Vec::new();
    (&file).take(SNIFFED_BYTES as u64).read_to_end(&mut start)?;
    file.rewind()?;
    let max_bytes = if view.policy.has_build_name(path) { MAX_BUILT_BINARY_BYTES } else { MAX_BINARY_BYTES };
    let by_format = !is_binary(&start) || is_utf16(&start) || file.metadata()?.len() <= max_bytes;
    let mut keys = Vec::new();
    if !by_format && known.count() == 0 {
        return Ok(keys);
    }
    let mut window = Vec::new();
    let mut searched = 0;
    loop {
        let is_last = ((&file).take(PAGE_BYTES).read_to_end(&mut window)? as u64) < PAGE_BYTES;
        if is_utf16(&start) {
            window.retain(|byte| *byte != 0);
        }
        let end = if is_last { window.len() } else { window.len().saturating_sub(MARGIN_BYTES) };
        keys.extend(known.find_in(&window).cloned());
        if by_format {
            let found = view.placeholders.secrets_in(&window);
            let on_page = found.iter().filter(|found| (searched..end).contains(&found.whole.start));
            keys.extend(on_page.map(|found| found.key(&window)));
        }
        if is_last {
            keys.sort();
            keys.dedup();
            keys.retain(|key| !view.placeholders.starts_with_placeholder(&key.sample));
            return Ok(keys);
        }
        let dropped = end.saturating_sub(MARGIN_BYTES);
        window.drain(..dropped);
        searched = end - dropped;
    }
}

pub fn is_binary(bytes: &[u8]) -> bool {
    bytes.get(..SNIFFED_BYTES).unwrap_or(bytes).contains(&0)
}
