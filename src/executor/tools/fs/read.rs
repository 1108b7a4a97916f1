//! `fs_read`.

use std::io::{self, BufRead, BufReader, Read as _, Seek};
use std::ops::Not;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{open, require_text};
use crate::call::{Class, Code, Digest, Facts, Fault, Objection, Preview, Result};
use crate::executor::change::{Page, version_of};
use crate::executor::tools::done::Done;
use crate::executor::tools::filter::Filter;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments, filter};
use crate::executor::workspace::{StandInReader, Target, View, io_fault, shown};

const MAX_BYTES: usize = 256 << 10;
/// How many of a dotenv file's variables a refusal names.
const MAX_VARIABLES: usize = 100;

/// Read a text file in the workspace. A long file comes in pages. If more remains, the result gives the
/// next `offset` (and `column`, inside a very long line): pass them to read on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Relative to the workspace, or absolute. It may be in a folder that was lent.
    path: String,
    /// The first line to return. Lines count from 1.
    offset: Option<u64>,
    /// How many lines to return.
    limit: Option<std::num::NonZeroU64>,
    /// How many bytes of the first line to skip.
    column: Option<u64>,
}

/// A snapshot of the lines that were asked for.
#[derive(Default, Serialize)]
struct Excerpt {
    content: String,
    /// Some bytes were not UTF-8, and are shown as U+FFFD.
    #[serde(skip_serializing_if = "Not::not")]
    lossy: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_column: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u64>,
    path: String,
    size: u64,
    #[serde(skip)]
    page: Page,
}

/// The file that is read, as it was just before.
struct Source {
    view: View,
    real: PathBuf,
    version: Digest,
}

struct Plain {
    source: Source,
    excerpt: Excerpt,
}

/// A file that the session has read before, and now learns to be gone.
struct Gone {
    view: View,
    real: PathBuf,
    fault: Fault,
}

/// A whole file, which is paged only once it is sanitized, so that no range can cut a value in two.
struct Unsanitized {
    source: Source,
    read: Read,
    path: String,
    bytes: Vec<u8>,
    filter: Filter,
}

impl Arguments for Read {
    type Resolved = Target;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Self::Resolved> {
        let file = names.readable(&self.path, facts)?;
        if let Some(variables) = names.dotenv_variables(&file) {
            facts.objections.push(dotenv_objection(&file, &variables));
        }
        Ok(file)
    }

    fn inspect(self, Target { view, real }: Target, scope: &Scope, facts: &mut Facts) -> Result<Box<dyn Action>> {
        let name = view.named(&real);
        let (file, metadata) = match open(&view, &real) {
            Err(fault) if fault.code == Code::NotFound && scope.seen().has_read(&view, &real) => {
                return Ok(Box::new(Gone { view, real, fault }));
            }
            opened => opened?,
        };
        let source = Source { view, real: real.clone(), version: version_of(&file).map_err(io_fault(&name))? };
        facts.state = Digest::of_value(&(metadata.ino(), metadata.size(), metadata.mtime(), metadata.mtime_nsec()));
        let mut lines = BufReader::with_capacity(16 << 10, &file);
        require_text(&name, lines.fill_buf().map_err(io_fault(&name))?, metadata.len())?;
        if let Some(sanitizer) = &facts.sanitizer {
            if self.column.is_some() {
                return Err(Fault::new(Code::InvalidArguments, "`column` cannot be used with `sanitizer`"));
            }
            let filter = scope.names.filter(&facts.tool, sanitizer)?;
            let mut bytes = Vec::new();
            // One byte more than a sanitizer takes, so that it refuses a longer file.
            StandInReader::new(&source.view, &real, &file, 0)
                .take(filter::MAX_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
                .map_err(io_fault(&name))?;
            return Ok(Box::new(Unsanitized { source, read: self, path: shown(&name), bytes, filter }));
        }
        let start = self.skip_to_start(&mut lines).map_err(io_fault(&name))?;
        let stand_in = BufReader::new(StandInReader::new(&source.view, &real, &file, start));
        let excerpt = self.excerpt(stand_in, start).map_err(io_fault(&name))?;
        Ok(Box::new(Plain { source, excerpt: Excerpt { path: shown(&name), size: metadata.len(), ..excerpt } }))
    }
}

/// Tells the agent what it most likely wanted to know, and how to go on.
fn dotenv_objection(file: &Target, variables: &[String]) -> Objection {
    let mut names = variables.iter().take(MAX_VARIABLES).cloned().collect::<Vec<_>>().join(", ");
    if variables.len() > MAX_VARIABLES {
        names += ", and more";
    } else if variables.is_empty() {
        names += "no variable";
    }
    let mut message = format!("{} sets {names}", shown(&file.view.named(&file.real)));
    if !file.view.is_lent() {
        message += ". Commands get a copy with a placeholder for each secret";
    }
    Objection { rule: "dotenv".into(), class: Class::R4, message }
}

impl Read {
    /// Gives the position at which the excerpt starts. A stand-in has its lines where the file has them.
    fn skip_to_start(&self, file: &mut (impl BufRead + Seek)) -> io::Result<u64> {
        for _ in 1..self.offset.unwrap_or(1) {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
        }
        io::copy(&mut file.by_ref().take(self.column.unwrap_or(0)), &mut io::sink())?;
        file.stream_position()
    }

    fn excerpt(&self, mut file: impl BufRead, start: u64) -> io::Result<Excerpt> {
        let first = self.offset.unwrap_or(1).max(1);
        let column = self.column.unwrap_or(0);
        let mut bytes = Vec::new();
        let mut lines = 0;
        let mut excerpt = Excerpt::default();
        while lines < self.limit.map_or(u64::MAX, u64::from) {
            let start = bytes.len();
            if file.by_ref().take((MAX_BYTES + 1 - start) as u64).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            if bytes.len() > MAX_BYTES {
                // End before the line that does not fit, or inside it if it is the only one.
                let is_boundary = |end: &usize| bytes.get(*end).is_some_and(|byte| byte & 0xC0 != 0x80);
                let end = if lines > 0 {
                    start
                } else {
                    (MAX_BYTES - 3..=MAX_BYTES).rev().find(is_boundary).unwrap_or(MAX_BYTES)
                };
                bytes.truncate(end);
                excerpt.next_column = (lines == 0).then(|| column.saturating_add(end as u64));
                excerpt.next_offset = Some(first.saturating_add(lines));
                break;
            }
            lines += 1;
        }
        if excerpt.next_offset.is_none() && !file.fill_buf()?.is_empty() {
            excerpt.next_offset = Some(first.saturating_add(lines));
        }
        excerpt.page = Page { start, end: start + bytes.len() as u64, is_last: excerpt.next_offset.is_none() };
        let content = String::from_utf8_lossy(&bytes);
        Ok(Excerpt { lossy: matches!(content, std::borrow::Cow::Owned(_)), content: content.into_owned(), ..excerpt })
    }
}

impl Source {
    /// Gives the agent an excerpt, and records that it has seen it.
    fn deliver(&self, excerpt: &Excerpt, run: &Run) -> Done {
        run.seen().note_read(&self.view, &self.real, self.version, &excerpt.page);
        if excerpt.lossy {
            run.seen().note_lossy_read(&self.view);
        }
        Done::succeeded(excerpt)
    }
}

impl Action for Gone {
    fn preview(&self) -> Preview {
        Preview::new(&self.fault.message)
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        run.seen().note_gone(&self.view, &self.real);
        Err(self.fault)
    }
}

impl Action for Plain {
    fn preview(&self) -> Preview {
        Preview::new(format!("Read {} ({} bytes)", self.excerpt.path, self.excerpt.size))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        Ok(self.source.deliver(&self.excerpt, run).into())
    }
}

impl Action for Unsanitized {
    fn preview(&self) -> Preview {
        Preview::new(format!("Read {} through a sanitizer", self.path))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let raw = String::from_utf8_lossy(&self.bytes);
        let text = self.filter.text(run.sandbox(), &raw, run.cancel)?;
        let mut lines = io::Cursor::new(text.as_bytes());
        let excerpt = self
            .read
            .skip_to_start(&mut lines)
            .and_then(|start| self.read.excerpt(lines, start))
            .map_err(io_fault(self.path.as_ref()))?;
        if excerpt.next_column.is_some() {
            return Err(Fault::new(Code::TooLarge, "a sanitized line can have 256 KiB: skip this one with `offset`"));
        }
        let lossy = matches!(raw, std::borrow::Cow::Owned(_));
        Ok(self
            .source
            .deliver(&Excerpt { path: self.path.clone(), size: text.len() as u64, lossy, ..excerpt }, run)
            .into())
    }
}
