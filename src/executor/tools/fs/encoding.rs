//! An agent's text is UTF-8, and a file's encoding is never guessed. So only ASCII, which the other
//! encodings share, is written to a file that is not UTF-8.

use std::io::Read;
use std::path::Path;

use memchr::memmem;

use super::{is_binary, is_utf16};
use crate::call::{Code, Fault, Result};
use crate::executor::tools::scope::Scope;
use crate::executor::workspace::{io_fault, shown};

/// How much of a file is looked at before `fs_write` replaces it.
const MAX_CHECKED_BYTES: usize = 16 << 20;
const REPLACEMENT: &str = "\u{FFFD}";
const CONVERT: &str = "use a command that knows the encoding, such as iconv";

fn refusal(why: &str) -> Fault {
    Fault::new(Code::BinaryFile, format!("{why}. Nothing was changed"))
}

/// For `fs_edit` on a file that is not UTF-8.
pub(super) fn require_ascii(old: &str, new: &str) -> Result<()> {
    if old.is_ascii() && new.is_ascii() {
        return Ok(());
    }
    Err(refusal(&format!(
        "the file is not UTF-8, so text outside ASCII would mix two encodings. Keep `old` and `new` to ASCII, or \
         {CONVERT}"
    )))
}

/// For the same. In Shift-JIS, GBK and Big5, a character's second byte can look like `\` or a letter.
pub(super) fn require_whole_character(file: &[u8], start: usize, new: &str) -> Result<()> {
    match file.get(..=start) {
        Some([.., 0x81..=0xFE, first @ 0x40..=0x7E]) if new.as_bytes().first() != Some(first) => {
            Err(refusal(&format!(
                "the file is not UTF-8, and a match of `old` may begin in the middle of a character. Begin `old` and \
             `new` with the same character, or {CONVERT}"
            )))
        }
        _ => Ok(()),
    }
}

/// For `fs_write`. A binary file has no encoding to keep.
pub(super) fn check_write(scope: &Scope, real: &Path, exists: bool, content: &str) -> Result<()> {
    let mut old = Vec::new();
    if exists {
        let file = scope.view.open_file(real).map_err(io_fault(real))?;
        file.take(MAX_CHECKED_BYTES as u64).read_to_end(&mut old).map_err(io_fault(real))?;
    }
    let is_cut = old.len() == MAX_CHECKED_BYTES;
    let is_other = str::from_utf8(&old).is_err_and(|error| error.error_len().is_some() || !is_cut);
    if is_utf16(&old) || (is_other && !is_binary(&old) && !content.is_ascii()) {
        return Err(refusal(&format!(
            "{} is not UTF-8, and fs_write would change its encoding or lose what was shown as U+FFFD. To keep the \
             encoding, {CONVERT}. To replace the file with UTF-8, delete it first",
            shown(real)
        )));
    }
    check_replacements(scope, real, &old, content)
}

/// U+FFFD that a read put in place of other bytes must not reach the disk by way of another file.
pub(super) fn check_replacements(scope: &Scope, real: &Path, old: &[u8], new: &str) -> Result<()> {
    let is_added = new.contains(REPLACEMENT) && memmem::find(old, REPLACEMENT.as_bytes()).is_none();
    if is_added && scope.seen().has_read_lossily(&scope.view) {
        return Err(refusal(&format!(
            "the text for {} holds U+FFFD, which fs_read showed you for bytes that are not UTF-8. To copy such \
             text, or to write U+FFFD on purpose, use a command",
            shown(real)
        )));
    }
    Ok(())
}
