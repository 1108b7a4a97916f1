//! The first few of many results, in order, whichever order the threads find them in.

use std::collections::BTreeMap;

use parking_lot::Mutex;

pub(super) struct First<K, V> {
    most: usize,
    /// One more than `most`, to tell whether that is all.
    kept: Mutex<BTreeMap<K, V>>,
}

impl<K: Ord, V> First<K, V> {
    pub fn new(most: usize) -> Self {
        Self { most, kept: Mutex::default() }
    }

    pub fn most(&self) -> usize {
        self.most
    }

    /// Whether a result would be dropped, given a test of whether it comes after a key.
    pub fn is_late(&self, comes_after: impl FnOnce(&K) -> bool) -> bool {
        let kept = self.kept.lock();
        kept.len() > self.most && kept.last_key_value().is_some_and(|(last, _)| comes_after(last))
    }

    pub fn insert(&self, key: K, value: V) {
        let mut kept = self.kept.lock();
        kept.insert(key, value);
        if kept.len() > self.most + 1 {
            kept.pop_last();
        }
    }

    /// The results, and whether there were more.
    pub fn finish(self) -> (Vec<V>, bool) {
        let kept = self.kept.into_inner();
        let is_truncated = kept.len() > self.most;
        (kept.into_values().take(self.most).collect(), is_truncated)
    }
}
