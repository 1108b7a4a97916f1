//! A call and the follow-ups that it leads to. They share their locks, and are cancelled together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::call::{Cancel, ProposalId};

static LAST_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Chain {
    pub(super) id: u64,
    pub cancel: Cancel,
    /// How many calls wait for this one.
    pub depth: u8,
    /// When the caller will stop waiting, if it has said.
    pub answer_by: Option<Instant>,
    /// Tells a waiting caller that its command is about to start, and again when one in the background has.
    pub on_command: Option<Arc<dyn Fn(ProposalId) + Send + Sync>>,
}

impl Chain {
    pub fn new(cancel: &Cancel) -> Self {
        Self {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed),
            cancel: cancel.clone(),
            depth: 0,
            answer_by: None,
            on_command: None,
        }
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
