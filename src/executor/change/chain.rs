//! A call and the follow-ups that it leads to. They share their locks, and are cancelled together.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::call::Cancel;

static LAST_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Chain {
    pub(super) id: u64,
    pub cancel: Cancel,
    /// How many calls wait for this one.
    pub depth: u8,
}

impl Chain {
    pub fn new(cancel: &Cancel) -> Self {
        Self { id: LAST_ID.fetch_add(1, Ordering::Relaxed), cancel: cancel.clone(), depth: 0 }
    }

    pub fn for_follow_up(&self) -> Self {
        Self { depth: self.depth.saturating_add(1), ..self.clone() }
    }
}

/// A new chain that no caller can cancel by going away.
impl Default for Chain {
    fn default() -> Self {
        Self::new(&Cancel::default())
    }
}
