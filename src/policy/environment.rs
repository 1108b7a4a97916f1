//! Which variables of an environment the broker may keep. All others are dropped unseen.

use std::collections::BTreeMap;

use super::document::SandboxRules;
use crate::call::secret;

impl SandboxRules {
    /// The variables that `env` lists or that a path in `read` or of a store starts with, less any credential in them.
    pub fn keep(&self, variables: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
        let mut kept = BTreeMap::new();
        for (name, value) in variables.into_iter().filter(|(name, _)| self.uses(name)) {
            let clean = secret::without_credentials(&value);
            if !clean.is_empty() || value.is_empty() {
                kept.insert(name, clean);
            }
        }
        kept
    }

    fn uses(&self, name: &str) -> bool {
        let paths = self.read.iter().chain(self.store.values().flat_map(|store| &store.from));
        let mut in_paths = paths.filter_map(|path| path.strip_prefix('$')?.split('/').next());
        name == "HOME" || self.env.iter().any(|listed| listed == name) || in_paths.any(|used| used == name)
    }
}
