//! `fs_read`.

use std::io::{BufRead, BufReader, Read as _};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::excerpt::{Excerpt, Lines};
use super::media::{Medium, ReadImage, ReadPdf, page_range};
use super::source::Source;
use super::{open, require_text};
use crate::call::{Class, Code, Digest, Facts, Fault, Objection, Preview, Result};
use crate::executor::change::version_of;
use crate::executor::tools::done::Done;
use crate::executor::tools::filter::Filter;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::tools::scope::{Names, Scope};
use crate::executor::tools::{Action, Arguments, filter};
use crate::executor::workspace::{StandInReader, Target, View, shown};

/// How many of a dotenv file's variables a refusal names.
const MAX_VARIABLES: usize = 100;

/// Read a text file, an image (PNG, JPEG, GIF or WebP), or the text of a PDF. A long file comes in parts. If
/// more remains, the result gives the next `offset` (and `column`, inside a very long line), or a PDF's next
/// `pages`: pass them to read on.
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
    /// For a PDF: such as `3`, `3-7` or `3-`. Lines then count within the text of those pages.
    #[schemars(with = "Option<String>")]
    pages: Option<PageNumbers>,
}

/// Models write one page as a number as often as a string.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a page or a range, such as \"3-7\"")]
enum PageNumbers {
    Written(String),
    One(u64),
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
    lines: Lines,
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
        let (file, metadata) = match open(&view, &real) {
            Err(fault) if fault.code == Code::NotFound && scope.seen().has_read(&view, &real) => {
                return Ok(Box::new(Gone { view, real, fault }));
            }
            opened => opened?,
        };
        let mut source = Source { view, real, size: metadata.len(), version: Digest::default() };
        source.version = version_of(&file).map_err(source.io_fault())?;
        facts.state = Digest::of_value(&(metadata.ino(), metadata.size(), metadata.mtime(), metadata.mtime_nsec()));
        let invalid = |why: &str| Err(Fault::new(Code::InvalidArguments, why));
        let filter = facts.sanitizer.as_ref().map(|name| scope.names.filter(&facts.tool, name)).transpose()?;
        let lines = Lines { offset: self.offset, limit: self.limit, column: self.column };
        let pages = self.pages.and_then(PageNumbers::into_text);
        let mut reader = BufReader::with_capacity(16 << 10, &file);
        let start = reader.fill_buf().map_err(source.io_fault())?;
        match Medium::of(&source.real, start) {
            Some(Medium::Pdf) => {
                Medium::Pdf.check_size(&source)?;
                return Ok(Box::new(ReadPdf { wanted: page_range(pages.as_deref())?, source, file, lines, filter }));
            }
            _ if pages.is_some() => return invalid("`pages` is for a PDF. For a text, use `offset` and `limit`"),
            // A sanitizer takes only text, so with one an image is refused as binary.
            Some(Medium::Image) if filter.is_none() => {
                Medium::Image.check_size(&source)?;
                return Ok(Box::new(ReadImage { source, file }));
            }
            _ => require_text(&source.view.named(&source.real), start, source.size)?,
        }
        let stand_in = |position| StandInReader::new(&source.view, &source.real, &file, position);
        if let Some(filter) = filter {
            if lines.column.is_some() {
                return invalid("`column` cannot be used with `sanitizer`");
            }
            let mut bytes = Vec::new();
            // One byte more than a sanitizer takes, so that it refuses a longer file.
            stand_in(0).take(filter::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(source.io_fault())?;
            return Ok(Box::new(Unsanitized { source, lines, bytes, filter }));
        }
        let start = lines.skip_to_start(&mut reader).map_err(source.io_fault())?;
        let excerpt = lines.excerpt(BufReader::new(stand_in(start)), start).map_err(source.io_fault())?;
        Ok(Box::new(Plain { excerpt: Excerpt { path: source.name(), size: source.size, ..excerpt }, source }))
    }
}

impl PageNumbers {
    /// Absent if it is empty, as from a model that fills in every argument.
    fn into_text(self) -> Option<String> {
        match self {
            Self::Written(range) => (!range.trim().is_empty()).then_some(range),
            Self::One(page) => Some(page.to_string()),
        }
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

/// Gives the agent an excerpt, and records that it has seen it.
fn deliver(source: &Source, excerpt: &Excerpt, run: &Run) -> Done {
    source.note_read(&excerpt.page, run);
    if excerpt.lossy {
        run.seen().note_lossy_read(&source.view);
    }
    Done::succeeded(excerpt)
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
        Ok(deliver(&self.source, &self.excerpt, run).into())
    }
}

impl Action for Unsanitized {
    fn preview(&self) -> Preview {
        Preview::new(format!("Read {} through a sanitizer", self.source.name()))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let raw = String::from_utf8_lossy(&self.bytes);
        let text = self.filter.text(run.sandbox(), &raw, run.cancel)?;
        let excerpt = self.lines.of_text(&text).map_err(self.source.io_fault())?;
        if excerpt.next_column.is_some() {
            return Err(Fault::new(Code::TooLarge, "a sanitized line can have 256 KiB: skip this one with `offset`"));
        }
        let lossy = matches!(raw, std::borrow::Cow::Owned(_));
        let excerpt = Excerpt { path: self.source.name(), size: text.len() as u64, lossy, ..excerpt };
        Ok(deliver(&self.source, &excerpt, run).into())
    }
}
