//! Keeps the workspaces' state within the policy's limits. All of it can be made again. A folder is first
//! renamed away, which is all that a command may have to wait for, and deleted with no lock held.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::Sandbox;
use super::state::{WorkspaceState, disk_usage};
use crate::policy::{Limit, Policy};

/// How often the state of a workspace that is never at rest is measured.
const MEASURE_EVERY: Duration = Duration::from_secs(3600);

/// What each state folder took when it was last walked. One that has not been used since is not walked again.
#[derive(Default)]
pub struct Sizes(HashMap<PathBuf, Size>);

struct Size {
    measured: Instant,
    last_used: SystemTime,
    caches: u64,
    /// The history stores count as copies.
    copies: u64,
}

/// Drops what is kept in memory about a state folder. Says `false` if some of that is in use.
pub type Release<'a> = &'a dyn Fn(&Path) -> bool;

/// A clock that was set back must not keep anything for ever.
pub(super) fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_else(|ahead| ahead.duration())
}

impl Sandbox {
    pub fn prune(&self, policy: &Policy, release: Release) {
        self.prune_sessions(policy);
        let rest = policy.seconds(Limit::SpareSeconds);
        self.copies.tend();
        let mut sizes = self.sizes.lock();
        for state in WorkspaceState::all(&self.folder) {
            let idle = age(state.last_used);
            let is_removed = if idle > rest && state.is_gone() {
                self.evict(&state, vec![state.folder.clone()], release)
            } else if idle > policy.days(Limit::WorkspaceDays) {
                // The list of protected blobs stays, since a blob may no longer show why it is on it.
                self.evict(&state, [state.caches(), copies_and_stores(&state)].concat(), release)
            } else {
                self.remove_spare_copies(&state, rest)
            };
            if is_removed {
                sizes.0.remove(&state.folder);
            }
        }
        let states = WorkspaceState::all(&self.folder);
        sizes.update(&states, rest);
        let mut caches: u64 = sizes.0.values().map(|size| size.caches).sum();
        let mut copies: u64 = sizes.0.values().map(|size| size.copies).sum();
        for state in states.iter().filter(|state| age(state.last_used) > rest) {
            let Some(size) = sizes.0.get_mut(&state.folder) else { continue };
            // A package manager trusts what it finds in its cache, so a cache goes whole.
            if caches > policy.bytes(Limit::CacheMib) && self.evict(state, state.caches(), release) {
                caches -= std::mem::take(&mut size.caches);
            }
            if copies > policy.bytes(Limit::CopiesMib) && self.evict(state, copies_and_stores(state), release) {
                copies -= std::mem::take(&mut size.copies);
            }
        }
    }

    /// Removes parts of a state folder, unless it is in use. Says whether it did.
    fn evict(&self, state: &WorkspaceState, parts: Vec<PathBuf>, release: Release) -> bool {
        if parts.is_empty() {
            return false;
        }
        let Ok(bin) = self.scratch() else { return false };
        self.leases.if_unused(state, || {
            if self.copies.is_busy(&state.folder) || !release(&state.folder) {
                return false;
            }
            self.spares.forget(&state.folder);
            self.caches.forget(&state.folder);
            for (number, part) in parts.iter().enumerate() {
                self.copies.forget(part);
                if let Err(error) = fs::rename(part, bin.path().join(number.to_string())) {
                    tracing::warn!(%error, "cannot prune a workspace's state");
                    return false;
                }
            }
            true
        })
    }

    /// Commands take the first copy that is free, so the others serve only those that run side by side.
    fn remove_spare_copies(&self, state: &WorkspaceState, rest: Duration) -> bool {
        let mut is_removed = false;
        for copy in state.copies().iter().filter(|copy| !copy.ends_with("copy0")) {
            let is_spare = copy.metadata().and_then(|copy| copy.modified()).is_ok_and(|used| age(used) > rest);
            if is_spare && let Ok(bin) = self.scratch() {
                is_removed |= self.copies.move_if_free(copy, &bin.path().join("copy"));
            }
        }
        is_removed
    }
}

fn copies_and_stores(state: &WorkspaceState) -> Vec<PathBuf> {
    [state.copies(), state.history_stores()].concat()
}

impl Sizes {
    fn update(&mut self, states: &[WorkspaceState], rest: Duration) {
        let mut known = std::mem::take(&mut self.0);
        for state in states {
            let will_do = |size: &Size| {
                let is_at_work = age(state.last_used) <= rest;
                size.last_used == state.last_used || (is_at_work && size.measured.elapsed() < MEASURE_EVERY)
            };
            let size = known.remove(&state.folder).filter(will_do).unwrap_or_else(|| Size {
                measured: Instant::now(),
                last_used: state.last_used,
                caches: disk_usage(state.caches()),
                copies: disk_usage(copies_and_stores(state)),
            });
            self.0.insert(state.folder.clone(), size);
        }
    }
}
