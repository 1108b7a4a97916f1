//! Which variables of an environment the broker may keep. All others are dropped unseen.

use std::collections::BTreeMap;

use super::document::SandboxRules;
use super::ports::KnownEndpoints;
use crate::call::secret;

impl SandboxRules {
    /// The variables that `env` lists or that a path in `read` or of a store starts with, less any credential in them.
    /// Of a variable that says where a container engine or a model listens, only the port is kept.
    pub fn keep(&self, variables: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
        let mut kept = BTreeMap::new();
        for (name, value) in variables {
            if self.uses(&name) {
                let clean = secret::without_credentials(&value);
                if !clean.is_empty() || value.is_empty() {
                    kept.insert(name, clean);
                }
            } else if let Some(known) = KnownEndpoints::built_in()
                && let Some(port) = known.ports_in_variable(&name, &value).first()
            {
                kept.insert(name, format!("localhost:{port}"));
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
