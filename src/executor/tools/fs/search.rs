//! `fs_search`. Nothing that a protected file holds reaches the result, not even whether it matched. It
//! searches stand-ins, so no pattern can confirm a guess at a secret.

use std::fs::FileType;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::first::First;
use super::left_out::Kind;
use super::walk::{Entry, Purpose, Walk};
use super::{is_utf16, open, pattern, require_text};
use crate::call::{Code, Facts, Fault, Preview, Result};
use crate::executor::tools::done::Done;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments};
use crate::executor::workspace::{StandInReader, Target, io_fault, shown};

const MAX_MATCHES: usize = 500;
/// With their context, the matches come to at most this many lines.
const MAX_LINES: usize = 2500;
const MAX_CONTEXT: usize = 100;
const MAX_FILES: usize = 2000;
/// How much of a long line is shown, around its match.
const SHOWN_BYTES: usize = 400;
/// A file is searched up to its first line that is longer than this.
const MAX_LINE_BYTES: usize = 64 << 20;

/// Search file contents with a regular expression (Rust syntax, as in ripgrep). At most 500 matching
/// lines, or 2,000 files, in order. `left_out` says what was not searched, such as ignored, binary and
/// protected files, and how to get it. Only `.git` and what a more confidential session wrote go unmentioned.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Matched against each line. Start it with `(?i)` to ignore case.
    pattern: String,
    /// A folder or a file, in the workspace or in a folder that was lent. The whole workspace by default.
    path: Option<String>,
    /// Only files that match, such as `*.rs` or `src/**/*.ts`.
    glob: Option<String>,
    /// How many lines to show before and after each match, up to 100.
    context: Option<usize>,
    /// `lines` (the default) gives the matching lines, `files` only the files that have one, and `count` how
    /// many each file has.
    #[serde(default)]
    #[schemars(with = "Output")]
    output: Option<Output>,
    /// Search ignored files too.
    ignored: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Output {
    #[default]
    Lines,
    Files,
    Count,
}

struct Searching {
    walk: Walk,
    matcher: RegexMatcher,
    binary: BinaryDetection,
    output: Output,
    context: usize,
    /// By path and line.
    first: First<(PathBuf, u64), Found>,
    /// The matching lines of all files, for a count.
    total: AtomicU64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Found {
    Line(Line),
    File(String),
    Count { count: u64, path: String },
}

/// A line stands in one match only, so `before` or `after` is short where another match is near.
#[derive(Serialize)]
struct Line {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    after: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    before: Vec<String>,
    line: u64,
    path: String,
    text: String,
}

impl Arguments for Search {
    type Resolved = Target;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        names.readable(self.path.as_deref().unwrap_or("."), facts)
    }

    fn inspect(self, top: Self::Resolved, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let walk = Walk::new(scope, top, Purpose::Contents, self.glob.as_deref(), self.ignored == Some(true), facts)?;
        let matcher = pattern::compile(&self.pattern)?;
        let output = self.output.unwrap_or_default();
        let context = self.context.filter(|_| output == Output::Lines).unwrap_or(0);
        if context > MAX_CONTEXT {
            return Err(Fault::new(Code::InvalidArguments, "`context` is at most 100 lines. For more, use fs_read"));
        }
        // A file that was named is searched to its end, or refused as not being text.
        let mut binary = BinaryDetection::quit(0);
        if let Ok((file, metadata)) = open(&walk.top.view, &walk.top.real) {
            let name = walk.top.view.named(&walk.top.real);
            require_text(&name, BufReader::new(file).fill_buf().map_err(io_fault(&name))?, metadata.len())?;
            binary = BinaryDetection::none();
        }
        let most = if output == Output::Lines { MAX_MATCHES.min(MAX_LINES / (1 + 2 * context)) } else { MAX_FILES };
        let first = First::new(most);
        Ok(Box::new(Searching { walk, matcher, binary, output, context, first, total: AtomicU64::new(0) }))
    }
}

impl Action for Searching {
    fn preview(&self) -> Preview {
        Preview::new(format!("Search {}", self.walk.name()))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let this = &*self;
        self.walk.visit(run.cancel, || {
            let mut searcher = SearcherBuilder::new()
                .binary_detection(this.binary.clone())
                .heap_limit(Some(MAX_LINE_BYTES))
                .before_context(this.context)
                .after_context(this.context)
                .build();
            let matcher = this.matcher.clone();
            move |entry: &Entry, kind: FileType| {
                if kind.is_file() {
                    this.search(&mut searcher, &matcher, entry);
                }
            }
        })?;
        let (found, truncated) = self.first.finish();
        let key = match self.output {
            Output::Lines => "matches",
            Output::Files => "files",
            Output::Count => "counts",
        };
        let mut result = Map::from_iter([(key.into(), json!(found)), ("truncated".into(), json!(truncated))]);
        if self.output == Output::Count {
            result.insert("total".into(), json!(self.total.into_inner()));
        }
        let left_out = self.walk.left_out.finish(truncated);
        if !left_out.is_empty() {
            result.insert("left_out".into(), json!(left_out));
        }
        Ok(Done::succeeded(&result).into())
    }
}

impl Searching {
    fn search(&self, searcher: &mut Searcher, matcher: &RegexMatcher, entry: &Entry) {
        let mut hits =
            Hits { searching: self, matcher, entry, count: 0, lines: Vec::new(), before: Vec::new(), is_binary: false };
        let shortfall = match hits.gather(searcher) {
            Ok(()) => hits.is_binary.then_some(Kind::Binary),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            // The searcher's only error of its own is that a line passed the limit.
            Err(error) if error.raw_os_error().is_none() => Some(Kind::TooLarge),
            Err(_) => Some(Kind::Unreadable),
        };
        if let Some(kind) = shortfall.filter(|_| hits.may_read()) {
            self.walk.leave_out(kind, entry);
        }
        if hits.count == 0 {
            return;
        }
        let keep = |line, found| self.first.insert((entry.absolute.into(), line), found);
        self.total.fetch_add(hits.count, Ordering::Relaxed);
        match self.output {
            Output::Lines => hits.lines.into_iter().for_each(|line| keep(line.line, Found::Line(line))),
            Output::Files => keep(0, Found::File(shown(&entry.name()))),
            Output::Count => keep(0, Found::Count { count: hits.count, path: shown(&entry.name()) }),
        }
    }
}

/// What one file gives.
struct Hits<'a> {
    searching: &'a Searching,
    matcher: &'a RegexMatcher,
    entry: &'a Entry<'a>,
    count: u64,
    lines: Vec<Line>,
    /// The context of the next match.
    before: Vec<String>,
    is_binary: bool,
}

impl Hits<'_> {
    fn gather(&mut self, searcher: &mut Searcher) -> io::Result<()> {
        let Entry { view, real, .. } = *self.entry;
        let file = view.open_file(real)?;
        let mut stand_in = StandInReader::new(view, real, &file, 0);
        let mut start = Vec::new();
        stand_in.by_ref().take(3).read_to_end(&mut start)?;
        // The searcher would decode such a file, in which no key has a placeholder.
        if is_utf16(&start) {
            self.is_binary = true;
            return Ok(());
        }
        searcher.search_reader(self.matcher, start.chain(stand_in), self)
    }

    fn may_read(&self) -> bool {
        self.entry.is_top() || self.entry.view.may_read(self.entry.real)
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    /// Says whether to search on.
    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        let Searching { first, output, .. } = self.searching;
        let line = found.line_number().unwrap_or_default();
        let is_late = || first.is_late(|(path, last)| (self.entry.absolute, line) > (path, *last));
        // Judging costs more than searching, so only a file that matches is judged.
        if (*output != Output::Count && is_late()) || (self.count == 0 && !self.may_read()) {
            return Ok(false);
        }
        self.count += 1;
        if *output == Output::Lines {
            self.lines.push(Line {
                after: Vec::new(),
                before: std::mem::take(&mut self.before),
                line,
                path: shown(&self.entry.name()),
                text: excerpt(self.matcher, found.bytes()),
            });
        }
        Ok(*output != Output::Files && self.lines.len() <= first.most())
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext) -> io::Result<bool> {
        let text = excerpt(self.matcher, context.bytes());
        match (context.kind(), self.lines.last_mut()) {
            (SinkContextKind::After, Some(last)) => last.after.push(text),
            _ => self.before.push(text),
        }
        Ok(true)
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(false)
    }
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
