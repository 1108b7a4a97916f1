//! Keeps the head and the tail of a stream, in memory that does not grow with it.

use std::collections::VecDeque;

pub struct Captured {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    half: usize,
    pub dropped: u64,
}

impl Captured {
    pub(super) fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), half: limit / 2, dropped: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// Rewrites each unbroken piece of the stream.
    pub fn rewrite(&mut self, rewrite: impl Fn(&[u8]) -> Vec<u8>) {
        if self.dropped == 0 {
            self.head.extend(self.tail.drain(..));
        }
        self.head = rewrite(&self.head);
        self.tail = rewrite(self.tail.make_contiguous()).into();
    }

    pub fn bytes(&self) -> Vec<u8> {
        let gap =
            if self.dropped > 0 { format!("\n[… {} bytes dropped …]\n", self.dropped) } else { String::new() };
        let (first, second) = self.tail.as_slices();
        [&self.head, gap.as_bytes(), first, second].concat()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }
}
