//! Reads a file's stand-in from any position, in memory that does not grow with the file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use super::index::is_scanned_path;
use crate::executor::secrets::Placeholders;
use crate::executor::workspace::View;

/// Pages grow, since most callers stop early.
const FIRST_PAGE_BYTES: u64 = 64 << 10;
const MAX_PAGE_BYTES: u64 = 1 << 20;
/// Each page is searched with this much of the file on both sides, so that no cut hides a key.
const MARGIN_BYTES: u64 = 64 << 10;

pub struct StandInReader<'a> {
    /// Absent for a fixture, which is read as it is.
    placeholders: Option<&'a Placeholders>,
    page_bytes: u64,
    file: &'a File,
    /// Where the next page starts. Absent after the last.
    next: Option<u64>,
    page: Cursor<Vec<u8>>,
}

impl<'a> StandInReader<'a> {
    pub fn new(view: &'a View, path: &Path, file: &'a File, position: u64) -> Self {
        let placeholders = is_scanned_path(&view.policy, path).then_some(&*view.placeholders);
        Self { placeholders, page_bytes: FIRST_PAGE_BYTES, file, next: Some(position), page: Cursor::default() }
    }

    fn load_page(&mut self, start: u64) -> io::Result<()> {
        let before = start.min(MARGIN_BYTES);
        let wanted = before + self.page_bytes + MARGIN_BYTES;
        let mut window = Vec::with_capacity(wanted as usize);
        self.file.seek(SeekFrom::Start(start - before))?;
        self.file.take(wanted).read_to_end(&mut window)?;
        if let Some(Cow::Owned(stand_in)) = self.placeholders.map(|placeholders| placeholders.stand_in(&window)) {
            window = stand_in;
        }
        self.next = None;
        if window.len() as u64 == wanted {
            window.truncate((before + self.page_bytes) as usize);
            self.next = Some(start + self.page_bytes);
            self.page_bytes = MAX_PAGE_BYTES.min(2 * self.page_bytes);
        }
        self.page = Cursor::new(window);
        self.page.set_position(before);
        Ok(())
    }
}

impl Read for StandInReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.page.position() >= self.page.get_ref().len() as u64
            && let Some(start) = self.next
        {
            self.load_page(start)?;
        }
        self.page.read(buffer)
    }
}
