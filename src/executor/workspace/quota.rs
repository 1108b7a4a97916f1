//! The broker's share of the user's inotify instances and watches. It leaves the rest free, since the person's
//! editor and a command's own dev server draw on the same limits.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SHARE_PERCENT: usize = 75;

pub(super) static INSTANCES: Quota = Quota::new("instances");
pub(super) static WATCHES: Quota = Quota::new("watches");

pub(super) struct Quota {
    /// As the kernel's settings name it.
    resource: &'static str,
    share: AtomicUsize,
    taken: AtomicUsize,
    /// How many folders have no watch for want of it.
    unwatched: AtomicUsize,
}

/// One instance or one watch, until it is dropped.
pub(super) struct Taken(&'static Quota);

/// One folder that goes without a watch, until it is dropped.
pub(super) struct Lacking(&'static Quota);

/// A limit of the kernel's that keeps folders from being watched.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatchShortage {
    /// Its name for `sysctl`.
    pub setting: String,
    pub value: usize,
    /// How many folders are polled because of it.
    pub folders: usize,
}

impl WatchShortage {
    pub fn all() -> Vec<Self> {
        let describe = |quota: &Quota| {
            let folders = quota.unwatched.load(Relaxed);
            let (value, setting) = (folders > 0).then(|| quota.limit())??;
            Some(Self { setting, value, folders })
        };
        [&INSTANCES, &WATCHES].into_iter().filter_map(describe).collect()
    }
}

impl Quota {
    const fn new(resource: &'static str) -> Self {
        Self { resource, share: AtomicUsize::new(0), taken: AtomicUsize::new(0), unwatched: AtomicUsize::new(0) }
    }

    /// The lower of the machine's limit and this user namespace's, with its name. Outside a container they are one.
    fn limit(&self) -> Option<(usize, String)> {
        let read = |setting: String| {
            let value = fs::read_to_string(format!("/proc/sys/{}", setting.replace('.', "/"))).ok()?;
            Some((value.trim().parse().ok()?, setting))
        };
        let settings = ["fs.inotify.max_user_", "user.max_inotify_"].map(|prefix| format!("{prefix}{}", self.resource));
        settings.into_iter().filter_map(read).min()
    }

    /// The person may have raised the limit. If it cannot be read, the kernel's refusal is the only bound.
    pub fn read_limit(&self) {
        let share = self.limit().map_or(usize::MAX, |(limit, _)| limit.saturating_mul(SHARE_PERCENT) / 100);
        self.share.store(share, Relaxed);
    }

    pub fn take(&'static self) -> Option<Taken> {
        let share = self.share.load(Relaxed);
        let taken = self.taken.try_update(Relaxed, Relaxed, |taken| (taken < share).then_some(taken + 1));
        taken.ok().map(|_| Taken(self))
    }

    pub fn lack(&'static self) -> Lacking {
        self.unwatched.fetch_add(1, Relaxed);
        Lacking(self)
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}

impl Drop for Lacking {
    fn drop(&mut self) {
        self.0.unwatched.fetch_sub(1, Relaxed);
    }
}
