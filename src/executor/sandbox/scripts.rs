//! Finds the tokens that a person has written into a toolchain of their own: into a script, an environment's
//! activation hook or a tool's configuration. Only the places that people write are read, since the rest is large.

use std::fs;
use std::path::{Path, PathBuf};

use super::toolchains::holds_programs;
use crate::call::secret;

/// Besides the folders of programs. conda keeps an environment's variables in the last.
const SETTINGS: &[&str] = &["etc", "conf", "conda-meta/state"];
/// How deep below such a place files are read. `etc/conda/activate.d/env.sh` is the deepest that is usual.
const DEPTH: usize = 3;
/// A larger file is not one that somebody wrote a token into.
const MAX_BYTES: u64 = 64 << 10;

pub fn is_written_by_people(path: &Path) -> bool {
    holds_programs(path) || SETTINGS.iter().any(|name| path.ends_with(name))
}

/// `top` is a file or a folder, and the only link that is followed.
pub fn files_with_tokens(top: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut ahead = vec![(top.to_owned(), top.metadata(), 0)];
    while let Some((path, entry, depth)) = ahead.pop() {
        let Ok(entry) = entry else { continue };
        if entry.is_dir() && depth < DEPTH {
            let children = fs::read_dir(path).into_iter().flatten().flatten();
            ahead.extend(children.map(|child| (child.path(), child.metadata(), depth + 1)));
        } else if entry.is_file() && entry.len() < MAX_BYTES && holds_token(&path) {
            found.push(path);
        }
    }
    found
}

fn holds_token(file: &Path) -> bool {
    fs::read(file).is_ok_and(|text| !text.contains(&0) && secret::has_key(&text))
}
