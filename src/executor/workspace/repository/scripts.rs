//! Finds the files that a command in git's configuration names, such as `tools/lint.sh` in
//! `sh tools/lint.sh src`. What those files go on to run is not followed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// A variable or a command's output at the start of a path, as in `$(git rev-parse --show-toplevel)/x`.
static COMPUTED_FOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?:\$\([^()]*\)|`[^`]*`|\$\{?(\w+)\}?)("?/)"#).ok());

/// A folder is never among them: `eslint src` must not make every edit ask.
pub fn files_named_by(command: &str, top: &Path) -> Vec<PathBuf> {
    let command = with_folders_guessed(command.trim_start_matches('!'));
    let words = shlex::split(&command).unwrap_or_default();
    // Some settings are one program's path, with no quoting. A word can be a script itself, as after `sh -c`.
    let mut names = vec![command.as_str()];
    names.extend(words.iter().map(String::as_str));
    for text in names.clone() {
        names.extend(text.split(|character: char| character.is_whitespace() || ";&|<>()`'\"=".contains(character)));
    }

    let mut files = Vec::new();
    for name in names {
        let file = top.join(from_home(name.as_bytes()));
        let looks_like_file = name.contains(['/', '.']) && !name.ends_with('/');
        if file.is_file() || (looks_like_file && !file.is_dir()) {
            files.push(file);
        }
    }
    files
}

/// Takes every computed folder but the home for the top of the working tree.
fn with_folders_guessed(command: &str) -> String {
    let Some(computed) = COMPUTED_FOLDER.as_ref() else { return command.into() };
    let guess = |found: &Captures| {
        let folder = if found.get(1).is_some_and(|name| name.as_str() == "HOME") { "~" } else { "." };
        format!("{folder}{}", &found[2])
    };
    computed.replace_all(command, guess).into()
}

pub fn from_home(path: &[u8]) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(path));
    path.strip_prefix("~").map_or_else(|_| path.into(), |rest| std::env::home_dir().unwrap_or_default().join(rest))
}
