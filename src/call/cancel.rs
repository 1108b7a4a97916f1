//! Tells running work that it should stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Says whether the caller has gone away.
pub type Probe = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub struct Cancel {
    flag: Arc<AtomicBool>,
    caller_is_gone: Option<Probe>,
}

impl Cancel {
    pub fn watching(caller_is_gone: Probe) -> Self {
        Self { flag: Arc::default(), caller_is_gone: Some(caller_is_gone) }
    }

    pub fn set(&self) {
        self.flag.store(true, Ordering::Relaxed);
    }

    /// Cheap enough for an inner loop.
    pub fn is_set(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
    }

    /// Also asks whether the caller is still there, which costs a system call.
    pub fn poll(&self) -> bool {
        self.is_set() || self.caller_is_gone.as_ref().is_some_and(|is_gone| is_gone())
    }
}
