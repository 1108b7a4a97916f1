//! A command's two streams as one text, in the order in which the broker read them.
//!
//! Keys and a copy's path are rewritten on the way into the log, so no choice of offsets can read one in
//! pieces. Where a stream ends in what may be the start of either, that is held back until more comes.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::log::Log;
use super::relocate::Relocation;
use crate::call::secret;
use crate::executor::secrets::Placeholders;

/// Most commands print less, and nobody asks for their log. Their output is never searched here.
const MAX_QUEUED_BYTES: usize = 64 << 10;
/// After a search, more is queued for this many times as long. So a flood is not slowed, and what the log would
/// drop of it is never searched.
const PAUSE_FACTOR: u32 = 10;
/// No key is longer.
const MAX_HELD_BYTES: usize = 32 << 10;
/// How much of what has gone into the log still helps to recognise a key.
const CONTEXT_BYTES: usize = 1 << 10;

pub struct Transcript {
    pub log: Log,
    /// What was read and not looked at yet, each with the number of its stream.
    queue: VecDeque<(usize, Vec<u8>)>,
    queued_bytes: usize,
    next_flush: Instant,
    tails: [Tail; 2],
    placeholders: Arc<Placeholders>,
    workspace: PathBuf,
    /// At the copy level: the copy's path, and its way back.
    copy: Option<(PathBuf, Relocation)>,
}

/// The end of one stream, as it was printed.
#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    /// How many of those are in the log.
    logged: usize,
}

impl Transcript {
    pub fn new(log: Log, placeholders: Arc<Placeholders>, workspace: PathBuf) -> Self {
        Self {
            log,
            queue: VecDeque::new(),
            next_flush: Instant::now(),
            queued_bytes: 0,
            tails: Default::default(),
            placeholders,
            workspace,
            copy: None,
        }
    }

    /// Says where the command finds the workspace.
    pub fn set_tree(&mut self, tree: &Path) -> std::io::Result<()> {
        if tree != self.workspace {
            self.copy = Some((tree.into(), Relocation::outward([(tree.into(), self.workspace.clone())])?));
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        let kept = self.log.kept();
        kept.end - kept.start + self.queued_bytes as u64
    }

    pub fn push(&mut self, stream: usize, bytes: &[u8]) {
        match self.queue.back_mut() {
            Some((last, queued)) if *last == stream && queued.len() < MAX_QUEUED_BYTES => {
                queued.extend_from_slice(bytes)
            }
            _ => self.queue.push_back((stream, bytes.into())),
        }
        self.queued_bytes += bytes.len();
        let needed = self.log.capacity as usize + 2 * MAX_HELD_BYTES;
        while let Some((stream, bytes)) =
            self.queue.pop_front_if(|(_, oldest)| self.queued_bytes - oldest.len() >= needed)
        {
            self.queued_bytes -= bytes.len();
            self.skip(stream, &bytes);
        }
        if Instant::now() >= self.next_flush {
            self.flush_if_large();
        }
    }

    /// The end of what is skipped is remembered, since a key may start there.
    fn skip(&mut self, stream: usize, bytes: &[u8]) {
        let Some(tail) = self.tails.get_mut(stream) else { return };
        tail.bytes.extend_from_slice(bytes);
        self.log.skip(tail.bytes.len() - tail.logged);
        tail.bytes.drain(..tail.bytes.len().saturating_sub(MAX_HELD_BYTES));
        tail.logged = tail.bytes.len();
    }

    /// Frees the queue's memory, unless that is little.
    pub fn flush_if_large(&mut self) {
        if self.queued_bytes > MAX_QUEUED_BYTES {
            let started = Instant::now();
            self.flush();
            self.next_flush = Instant::now() + started.elapsed() * PAUSE_FACTOR;
        }
    }

    /// Logs all that later output cannot change the meaning of.
    pub fn flush(&mut self) {
        self.queued_bytes = 0;
        for (stream, bytes) in std::mem::take(&mut self.queue) {
            self.advance(stream, &bytes, false);
        }
    }

    /// Logs the rest, once both streams have ended.
    pub fn finish(&mut self) {
        self.flush();
        (0..self.tails.len()).for_each(|stream| self.advance(stream, &[], true));
    }

    fn advance(&mut self, stream: usize, bytes: &[u8], has_ended: bool) {
        let Some(tail) = self.tails.get_mut(stream) else { return };
        tail.bytes.extend_from_slice(bytes);
        let text = tail.bytes.as_slice();
        let mut end = text.len();
        if !has_ended {
            let path = self.copy.as_ref().map_or_default(|(tree, _)| tree.as_os_str().as_bytes());
            end = secret::settled_length(text).min(before_part_of(path, text)).min(before_part_of_letter(text));
            if text.len() - end > 2 * MAX_HELD_BYTES {
                end = outside_keys(text, text.len() - MAX_HELD_BYTES);
            }
        }
        if end <= tail.logged {
            return;
        }
        // A placeholder is as long as its key.
        let shown = self.placeholders.stand_in(text);
        let new = shown.get(tail.logged..end).unwrap_or_default();
        self.log.append(&self.copy.as_ref().map_or(new.into(), |(_, outward)| outward.text(new)));
        tail.logged = end.min(CONTEXT_BYTES);
        tail.bytes.drain(..end - tail.logged);
    }
}

/// The length of a text without an unfinished `path` at its end.
fn before_part_of(path: &[u8], text: &[u8]) -> usize {
    let begun = (1..path.len()).rev().find(|length| path.get(..*length).is_some_and(|start| text.ends_with(start)));
    text.len() - begun.unwrap_or(0)
}

/// The same for an unfinished character.
fn before_part_of_letter(text: &[u8]) -> usize {
    let last = text.get(text.len().saturating_sub(3)..).unwrap_or_default();
    let invalid = last.utf8_chunks().last().map_or_default(|chunk| chunk.invalid());
    let is_unfinished = str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
    text.len() - if is_unfinished { invalid.len() } else { 0 }
}

/// `place`, or the end of the key that it lies in.
fn outside_keys(text: &[u8], place: usize) -> usize {
    secret::find_keys(text).into_iter().find(|key| key.contains(&place)).map_or(place, |key| key.end)
}
