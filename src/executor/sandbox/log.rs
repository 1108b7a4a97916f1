//! Keeps the latest bytes of a stream by their offsets: in memory while they are few, and then in a ring
//! in a file that has no name, so that a crash leaves nothing behind.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const MAX_MEMORY_BYTES: usize = 64 << 10;

pub struct Log {
    /// All that is kept, until there is a file.
    memory: Vec<u8>,
    file: Option<File>,
    folder: PathBuf,
    pub capacity: u64,
    kept: Range<u64>,
}

impl Log {
    pub fn new(folder: PathBuf, capacity: u64) -> Self {
        Self { memory: Vec::new(), file: None, folder, capacity: capacity.max(1), kept: 0..0 }
    }

    pub fn kept(&self) -> Range<u64> {
        self.kept.clone()
    }

    /// A full disk costs what was kept so far, and the command goes on.
    pub fn append(&mut self, bytes: &[u8]) {
        if self.store(bytes).is_err() {
            return self.skip(bytes.len());
        }
        self.kept.end += bytes.len() as u64;
        self.kept.start = self.kept.start.max(self.kept.end.saturating_sub(self.capacity));
    }

    /// Counts bytes that are not kept. All before them is dropped too.
    pub fn skip(&mut self, length: usize) {
        self.memory.clear();
        self.kept.end += length as u64;
        self.kept.start = self.kept.end;
    }

    fn store(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.file.is_none() {
            if self.memory.len() + bytes.len() <= MAX_MEMORY_BYTES {
                self.memory.extend_from_slice(bytes);
                return Ok(());
            }
            self.file = Some(tempfile::tempfile_in(&self.folder)?);
            let earlier = std::mem::take(&mut self.memory);
            self.write_at(self.kept.start, &earlier)?;
        }
        self.write_at(self.kept.end, bytes)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let (mut place, mut rest) = (offset % self.capacity, bytes);
        while !rest.is_empty() {
            let (now, later) = rest.split_at(rest.len().min((self.capacity - place) as usize));
            file.write_all_at(now, place)?;
            (place, rest) = (0, later);
        }
        Ok(())
    }

    /// The range must lie within what is kept.
    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let length = range.end.saturating_sub(range.start) as usize;
        let Some(file) = &self.file else {
            let skipped = range.start.saturating_sub(self.kept.start) as usize;
            return Ok(self.memory.get(skipped..skipped + length).unwrap_or_default().into());
        };
        let mut bytes = vec![0; length];
        let place = range.start % self.capacity;
        let (first, wrapped) = bytes.split_at_mut(length.min((self.capacity - place) as usize));
        file.read_exact_at(first, place)?;
        file.read_exact_at(wrapped, 0)?;
        Ok(bytes)
    }
}
