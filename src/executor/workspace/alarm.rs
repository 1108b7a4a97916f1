//! Wakes a thread that waits on handles.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};

/// Its handle is readable from when it rings until it is silenced.
#[derive(Clone)]
pub struct Alarm(Arc<EventFd>);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into()))
    }

    pub fn ring(&self) {
        let _ = self.0.write(1);
    }

    pub fn silence(&self) {
        let _ = self.0.read();
    }
}

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
