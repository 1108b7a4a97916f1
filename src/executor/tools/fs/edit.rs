//! `fs_edit`. It works on bytes, so all that it does not replace stays as it was.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use memchr::{memchr_iter, memmem};
use schemars::JsonSchema;
use serde::Deserialize;
use similar::{DiffOp, DiffTag, TextDiff};

use super::{encoding, open, require_text};
use crate::call::{Access, Code, Digest, Facts, Fault, Result};
use crate::executor::change::{Node, Transaction};
use crate::executor::tools::changing::changing;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::view::edit_stand_in;
use crate::executor::workspace::{io_fault, shown};

const MAX_FILE_BYTES: usize = 128 << 20;

/// Replace text in a file. `old` and `new` are literal text, not patterns. `old` must occur exactly
/// once, so include enough of the lines around it. Line endings follow the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    path: String,
    old: String,
    new: String,
    /// Replace every occurrence.
    all: Option<bool>,
}

impl Arguments for Edit {
    type Resolved = PathBuf;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        names.target(&self.path, true, Access::Write, facts)
    }

    fn inspect(self, real: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let view = &scope.view;

        let (file, metadata) = open(view, &real)?;
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(io_fault(&real))?;
        require_text(&real, &bytes, metadata.len())?;
        let edited = edit_stand_in(view, &real, &bytes, |text| {
            self.apply(text).map_err(|fault| Fault::new(fault.code, format!("{}: {fault}", shown(&real))))
        })?;
        encoding::check_replacements(scope, &real, &bytes, &self.new)?;

        let mut set = Transaction::default();
        let before =
            Node::File { digest: Digest::of(&bytes), size: bytes.len() as u64, mode: metadata.mode() & 0o7777 };
        let after = set.file(edited, metadata.mode() & 0o777);
        set.replace(&real, before, after);
        changing(format!("Edit {}", shown(&real)), scope, set, facts)
    }
}

impl Edit {
    fn apply(&self, file: &[u8]) -> Result<Vec<u8>> {
        let too_large = || Err(Fault::new(Code::TooLarge, "fs_edit works on files of at most 128 MiB"));
        if file.len() > MAX_FILE_BYTES {
            return too_large();
        }
        let is_utf8 = str::from_utf8(file).is_ok();
        if !is_utf8 {
            encoding::require_ascii(&self.old, &self.new)?;
        }
        let places = self.find(file)?;
        let plain = self.new.replace("\r\n", "\n");
        let old = self.old.replace("\r\n", "\n");
        let lines = |text| str::split_inclusive(text, '\n').collect::<Vec<_>>();
        let new_lines = lines(&plain);
        let kept = kept_lines(&lines(&old), &new_lines);
        // Text that differs in nothing but its line endings is meant to change them.
        let converts = old == plain && self.old != self.new;
        let mut edited = Vec::with_capacity(file.len());
        let mut end = 0;
        let mut line_end = None;
        let last_line_end = memchr::memrchr(b'\n', file);
        for place in places {
            if !is_utf8 {
                encoding::require_whole_character(file, place.start, &self.new)?;
            }
            // The ending of the line where the match begins, or else of the line before it.
            if line_end.is_none_or(|at| at < place.start) {
                let ahead = file.get(place.start..last_line_end.map_or(0, |last| last + 1)).unwrap_or_default();
                line_end = memchr::memchr(b'\n', ahead).map(|at| place.start + at).or(last_line_end);
            }
            edited.extend_from_slice(file.get(end..place.start).unwrap_or_default());
            match line_end.map(|at| file.get(..at).is_some_and(|line| line.ends_with(b"\r"))).filter(|_| !converts) {
                None => edited.extend_from_slice(self.new.as_bytes()),
                Some(is_crlf) => {
                    let matched: Vec<_> =
                        file.get(place.clone()).unwrap_or_default().split_inclusive(|byte| *byte == b'\n').collect();
                    for (number, line) in new_lines.iter().enumerate() {
                        match (kept.get(&number).and_then(|old| matched.get(*old)), line.strip_suffix('\n')) {
                            (Some(original), _) => edited.extend_from_slice(original),
                            (None, Some(text)) if is_crlf => edited.extend(text.bytes().chain(*b"\r\n")),
                            (None, _) => edited.extend_from_slice(line.as_bytes()),
                        }
                    }
                }
            }
            end = place.end;
            if edited.len() > MAX_FILE_BYTES {
                return too_large();
            }
        }
        edited.extend_from_slice(file.get(end..).unwrap_or_default());
        Ok(edited)
    }

    /// Where `old` stands. A line break in it matches LF and CRLF alike.
    fn find(&self, file: &[u8]) -> Result<Vec<Range<usize>>> {
        if self.old.is_empty() {
            return Err(Fault::new(Code::InvalidArguments, "`old` is empty; fs_write creates a file"));
        }
        let old = self.old.replace("\r\n", "\n");
        let text = Unified::new(file);
        // A CR at the very end is the first half of a line break, which only the real bytes have.
        let (haystack, unified) = if old.ends_with('\r') { (file, None) } else { (text.bytes.as_slice(), Some(&text)) };
        let old = if unified.is_some() { &old } else { &self.old };
        let mut starts: Vec<usize> = memmem::find_iter(haystack, old).collect();
        if self.all != Some(true) {
            // An occurrence that overlaps the only one found makes it ambiguous too.
            if let [only] = starts[..] {
                starts.extend(
                    memmem::find(haystack.get(only + 1..).unwrap_or_default(), old.as_bytes()).map(|at| only + 1 + at),
                );
            }
            if starts.len() > 1 {
                let line =
                    |at: &usize| (memchr_iter(b'\n', haystack.get(..*at).unwrap_or_default()).count() + 1).to_string();
                let lines = starts.iter().take(10).map(line).collect::<Vec<_>>().join(", ");
                let message = format!(
                    "`old` occurs {} times (lines {lines}): add the lines around it, or pass `all: true`",
                    starts.len()
                );
                return Err(Fault::new(Code::AmbiguousMatch, message));
            }
        }
        if starts.is_empty() {
            return Err(Fault::new(
                Code::NoMatch,
                "`old` does not occur: read the file again and copy the text exactly, with its indentation",
            ));
        }
        let real = |at| unified.map_or(at, |text| text.real_offset(at));
        Ok(starts.into_iter().map(|start| real(start)..real(start + old.len())).collect())
    }
}

/// For each new line that only repeats an old one, as context does, that old line's number. Such a
/// line keeps its own ending.
fn kept_lines(old: &[&str], new: &[&str]) -> HashMap<usize, usize> {
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_slices(old, new);
    let runs = diff.ops().iter().map(DiffOp::as_tag_tuple).filter(|(tag, ..)| *tag == DiffTag::Equal);
    runs.flat_map(|(_, old, new)| new.zip(old)).collect()
}

/// A file with each CRLF read as LF.
struct Unified {
    bytes: Vec<u8>,
    /// The offsets in `bytes` of the LFs that lost a CR.
    shortened: Vec<usize>,
}

impl Unified {
    fn new(file: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(file.len());
        let mut shortened = Vec::new();
        let mut end = 0;
        for at in memmem::find_iter(file, b"\r\n") {
            bytes.extend_from_slice(file.get(end..at).unwrap_or_default());
            shortened.push(bytes.len());
            end = at + 1;
        }
        bytes.extend_from_slice(file.get(end..).unwrap_or_default());
        Self { bytes, shortened }
    }

    fn real_offset(&self, at: usize) -> usize {
        at + self.shortened.partition_point(|shortened| *shortened < at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(file: &[u8], old: &str, new: &str, all: bool) -> Result<Vec<u8>, Code> {
        Edit { path: String::new(), old: old.into(), new: new.into(), all: Some(all) }
            .apply(file)
            .map_err(|fault| fault.code)
    }

    #[test]
    fn new_lines_follow_the_line_they_stand_in() {
        assert_eq!(edit(b"a\r\nb\nc", "a", "x\ny", false).unwrap(), b"x\r\ny\r\nb\nc");
        assert_eq!(edit(b"a\r\nb\nc", "b", "x\r\ny", false).unwrap(), b"a\r\nx\ny\nc");
        assert_eq!(edit(b"a\r\nb", "b", "x\ny", false).unwrap(), b"a\r\nx\r\ny");
    }

    #[test]
    fn a_line_break_matches_either_ending_whole() {
        assert_eq!(edit(b"a\r\nb\r\nc\r\n", "a\nb", "z", false).unwrap(), b"z\r\nc\r\n");
        assert_eq!(edit(b"a\r\nb\r\n", "\nb\n", "\n", false).unwrap(), b"a\r\n");
    }

    #[test]
    fn lines_given_as_context_keep_their_endings() {
        assert_eq!(edit(b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", false).unwrap(), b"a\r\nb\nC\r\nd\n");
    }

    #[test]
    fn endings_can_be_converted_on_purpose() {
        assert_eq!(edit(b"a\r\nb\r\n", "\r\n", "\n", true).unwrap(), b"a\nb\n");
        assert_eq!(edit(b"a\r\nb\r\n", "\r", "", true).unwrap(), b"a\nb\n");
    }

    #[test]
    fn overlapping_occurrences_are_ambiguous() {
        assert_eq!(edit(b"aaa", "aa", "b", false), Err(Code::AmbiguousMatch));
    }
}
