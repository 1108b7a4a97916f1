//! Reads what `protocol::send_with` sent: JSON lines, each with the handles that came before it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::errno::Errno;
use serde::de::DeserializeOwned;

use super::sys::read_with_handles;

pub struct Inbox<'a> {
    socket: BorrowedFd<'a>,
    unread: Vec<u8>,
    handles: VecDeque<Vec<OwnedFd>>,
}

impl<'a> Inbox<'a> {
    pub fn new(socket: BorrowedFd<'a>) -> Self {
        Self { socket, unread: Vec::new(), handles: VecDeque::new() }
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                // Handles that came in the read which ended this message belong to the next.
                let handles = if line.starts_with(b" ") { self.handles.pop_front() } else { None };
                return Ok((serde_json::from_slice(&line)?, handles.unwrap_or_default()));
            }
            match read_with_handles(self.socket, &mut buffer) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((length, handles)) => {
                    self.unread.extend(buffer.iter().take(length));
                    if !handles.is_empty() {
                        self.handles.push_back(handles);
                    }
                }
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// Whether anything has come after the last message.
    pub fn has_more(&self) -> bool {
        !self.unread.is_empty()
    }
}
