//! `fs_search`. Nothing about a file that `fs_read` would refuse reaches the result, not even that
//! it matched. It searches stand-ins, so no pattern can confirm a guess at a secret.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::walk::Walk;
use super::{open, require_text};
use crate::call::{Access, Code, Facts, Fault, Preview, Result};
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::{StandInReader, io_fault, shown};

const MAX_MATCHES: usize = 500;
const MAX_PATTERN_BYTES: usize = 16 << 10;
/// How much of a long line is shown, around its match.
const SHOWN_BYTES: usize = 400;
/// A file is searched up to its first line that is longer than this.
const MAX_LINE_BYTES: usize = 64 << 20;

/// Search file contents with a regular expression (Rust syntax, as in ripgrep). Ignored, binary and
/// protected files are left out. At most 500 matching lines, in order; `truncated` says if there
/// were more.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Matched against each line. Start it with `(?i)` to ignore case.
    pattern: String,
    /// A folder or a file. The whole workspace by default.
    path: Option<String>,
    /// Only files that match, such as `*.rs` or `src/**/*.ts`.
    glob: Option<String>,
}

struct Searching {
    walk: Walk,
    matcher: RegexMatcher,
    binary: BinaryDetection,
    /// The first matches in order of path and line, and one more to tell whether that is all.
    first: Mutex<BTreeMap<(PathBuf, u64), String>>,
}

impl Arguments for Search {
    type Resolved = PathBuf;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        names.target(self.path.as_deref().unwrap_or("."), true, Access::Read, facts)
    }

    fn inspect(self, top: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let walk = Walk::new(scope, top, self.glob.as_deref(), facts)?;
        let invalid = |why: &str| Fault::new(Code::InvalidArguments, format!("pattern: {why}"));
        if self.pattern.len() > MAX_PATTERN_BYTES {
            return Err(invalid("longer than 16 KiB"));
        }
        let mut builder = RegexMatcherBuilder::new();
        builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).size_limit(32 << 20);
        // The last line of the error gives the cause. The others quote the pattern.
        let matcher = builder
            .build(&self.pattern)
            .map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))?;
        // A file that was named is searched to its end, or refused as `fs_read` would refuse it.
        let mut binary = BinaryDetection::quit(0);
        if let Ok((file, metadata)) = open(&walk.view, &walk.top) {
            require_text(&walk.top, BufReader::new(file).fill_buf().map_err(io_fault(&walk.top))?, metadata.len())?;
            binary = BinaryDetection::none();
        }
        Ok(Box::new(Searching { walk, matcher, binary, first: Mutex::default() }))
    }
}

impl Searching {
    fn search(&self, searcher: &mut Searcher, matcher: &RegexMatcher, real: &Path) {
        let Ok(file) = self.walk.view.open_file(real) else { return };
        let mut may_read = None;
        let sink = sinks::Bytes(|number, line| {
            let is_late = |first: &BTreeMap<(PathBuf, u64), String>| {
                first.len() > MAX_MATCHES
                    && first.last_key_value().is_some_and(|((path, line), _)| (real, number) > (path, *line))
            };
            // Judging costs more than searching, so only files that match are judged.
            if is_late(&self.first.lock())
                || !*may_read
                    .get_or_insert_with(|| !is_utf16(&file) && (real == self.walk.top || self.walk.view.may_read(real)))
            {
                return Ok(false);
            }
            let mut first = self.first.lock();
            first.insert((real.into(), number), excerpt(matcher, line));
            if first.len() > MAX_MATCHES + 1 {
                first.pop_last();
            }
            Ok(true)
        });
        // A file that cannot be read to its end has given what it could.
        let _ = searcher.search_reader(matcher, StandInReader::new(&self.walk.view, real, &file, 0), sink);
    }
}

/// The searcher decodes such a file, which `fs_read` refuses.
fn is_utf16(file: &File) -> bool {
    let mut start = [0; 2];
    file.read_exact_at(&mut start, 0).is_ok() && encoding_rs::Encoding::for_bom(&start).is_some()
}

fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
    if line.len() <= SHOWN_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    let start = matcher.find(line).ok().flatten().map_or(0, |found| found.start().saturating_sub(SHOWN_BYTES / 4));
    let end = line.len().min(start + SHOWN_BYTES);
    let text = String::from_utf8_lossy(line.get(start..end).unwrap_or_default());
    let mark = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), text.trim_matches('\u{fffd}'), mark(end < line.len()))
}

impl Action for Searching {
    fn preview(&self) -> Preview {
        Preview::new(format!("Search {}", shown(&self.walk.top)))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let this = &*self;
        self.walk.visit(None, run.cancel, || {
            let mut searcher =
                SearcherBuilder::new().binary_detection(this.binary.clone()).heap_limit(Some(MAX_LINE_BYTES)).build();
            let matcher = this.matcher.clone();
            move |real: &Path, entry: &ignore::DirEntry| {
                if entry.file_type().is_some_and(|kind| kind.is_file()) {
                    this.search(&mut searcher, &matcher, real);
                }
            }
        })?;
        let first = self.first.into_inner();
        let describe = |((path, line), text): (&(PathBuf, u64), &String)| json!({ "path": shown(path), "line": line, "text": text });
        let matches: Vec<_> = first.iter().take(MAX_MATCHES).map(describe).collect();
        Ok(Done::succeeded(&json!({ "matches": matches, "truncated": first.len() > MAX_MATCHES })).into())
    }
}
