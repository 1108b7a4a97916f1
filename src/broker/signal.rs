//! Wakes those who wait for something to change. A waiter notes the count before it looks, so it misses nothing.

use std::time::Instant;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Signal {
    count: Mutex<u64>,
    raised: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.count.lock() += 1;
        self.raised.notify_all();
    }

    pub fn count(&self) -> u64 {
        *self.count.lock()
    }

    pub fn wait_past(&self, seen: u64, until: Instant) {
        self.raised.wait_while_until(&mut self.count.lock(), |count| *count == seen, until);
    }
}
