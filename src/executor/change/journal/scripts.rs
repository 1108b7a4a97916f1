//! The script of each command, kept beside the journal's entries and pruned with them. The audit chain
//! holds no payload, so it has only the script's digest.

use std::fs;
use std::path::PathBuf;

use crate::call::ProposalId;
use crate::executor::change::Journal;
use crate::ledger::EffectToken;

const MAX_BYTES: usize = 64 << 10;

impl Journal {
    fn script_file(&self, id: ProposalId) -> PathBuf {
        self.file(id).with_extension("script")
    }

    /// The script must be scrubbed already. Nothing depends on it, so it is not synced, and the command
    /// runs even if it cannot be kept.
    pub fn keep_script(&self, _: &EffectToken, id: ProposalId, mut script: String) {
        if script.len() > MAX_BYTES {
            script.truncate(script.floor_char_boundary(MAX_BYTES));
            script += "\n[The rest is not kept.]";
        }
        if let Err(error) = fs::write(self.script_file(id), script) {
            tracing::warn!(%error, proposal = %id, "cannot keep the command's script");
        }
    }

    pub fn script(&self, id: ProposalId) -> Option<String> {
        fs::read_to_string(self.script_file(id)).ok().filter(|script| !script.is_empty())
    }
}
