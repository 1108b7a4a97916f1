//! Which variables of an environment the broker may keep. All others are dropped unseen.

use std::collections::BTreeMap;

use super::document::SandboxRules;
use crate::call::secret;

/// They say where the person's settings are.
const ALWAYS_KEPT: [&str; 2] = ["HOME", "CARGO_HOME"];

impl SandboxRules {
    /// The variables that `env` lists or that an entry of `read` starts with, less any credential in them.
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
        let mut in_paths = self.read.iter().filter_map(|path| path.strip_prefix('$')?.split('/').next());
        ALWAYS_KEPT.contains(&name) || self.env.iter().any(|listed| listed == name) || in_paths.any(|used| used == name)
    }
}
