//! Tells running work that it should stop, and why.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;

/// Says whether the caller has gone away.
pub type Probe = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub struct Cancel {
    shared: Arc<Shared>,
    caller_is_gone: Option<Probe>,
}

#[derive(Default)]
struct Shared {
    is_set: AtomicBool,
    why: OnceLock<String>,
    wakers: Mutex<Vec<Waker>>,
}

impl Cancel {
    pub fn watching(caller_is_gone: Probe) -> Self {
        Self { shared: Arc::default(), caller_is_gone: Some(caller_is_gone) }
    }

    pub fn set(&self) {
        self.shared.is_set.store(true, Ordering::Relaxed);
        let wakers = std::mem::take(&mut *self.shared.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }

    /// `why` completes "it was cancelled, since". The first reason stands.
    pub fn set_because(&self, why: &str) {
        self.shared.why.get_or_init(|| why.into());
        self.set();
    }

    pub fn why(&self) -> Option<&str> {
        self.shared.why.get().map(String::as_str)
    }

    /// Wakes a waiter when this is set, or now if it is. The waker must not block.
    pub fn on_set(&self, waker: Waker) {
        let mut wakers = self.shared.wakers.lock();
        if self.is_set() { waker.wake() } else { wakers.push(waker) }
    }

    /// Cheap enough for an inner loop.
    pub fn is_set(&self) -> bool {
        self.shared.is_set.load(Ordering::Relaxed)
    }

    /// Also asks whether the caller is still there, which costs a system call.
    pub fn poll(&self) -> bool {
        self.is_set() || self.caller_is_gone.as_ref().is_some_and(|is_gone| is_gone())
    }
}
