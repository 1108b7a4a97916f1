//! A new audit key and the checkpoints that it signed, which wait beside the old ones until both are whole.

use std::fs;
use std::path::PathBuf;

use crate::call::{Code, Context, Result};
use crate::home::{Home, Key};

/// Where the two files wait until both are whole.
pub(super) fn staged(home: &Home) -> [(PathBuf, PathBuf); 2] {
    [home.checkpoints(), home.key_file(Key::Audit)].map(|file| (file.with_added_extension("next"), file))
}

pub(super) fn is_unfinished(home: &Home) -> bool {
    let [_, (key, _)] = staged(home);
    key.exists()
}

/// Completes a rotation, also one that a crash cut short. The key is staged last and moved last.
pub(super) fn finish(home: &Home) -> Result<()> {
    if !is_unfinished(home) {
        return Ok(());
    }
    for (from, to) in staged(home).into_iter().filter(|(from, _)| from.exists()) {
        let moved = fs::rename(from, &to).and_then(|()| fs::File::open(home.path())?.sync_all());
        moved.or_fault(Code::StoreFailed, to.display())?;
    }
    Ok(())
}
