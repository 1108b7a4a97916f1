//! `fs_read` of an image or a PDF.

use std::fs::File;
use std::ops::{Not, RangeInclusive};
use std::path::Path;

use serde::Serialize;

use super::decoder::{self, Encoded, PageText, Pages, Picture};
use super::excerpt::{Excerpt, Lines};
use super::is_binary;
use super::source::Source;
use crate::call::{Code, Fault, Preview, Result, count};
use crate::executor::change::Page;
use crate::executor::tools::Action;
use crate::executor::tools::done::Done;
use crate::executor::tools::filter::Filter;
use crate::executor::tools::progress::Progress;
use crate::executor::tools::run::Run;
use crate::executor::workspace::is_scanned_path;

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Medium {
    Image,
    Pdf,
}

impl Medium {
    /// By its first bytes. A text that merely begins like one of them stays a text.
    pub fn of(real: &Path, start: &[u8]) -> Option<Self> {
        let is_named_pdf = real.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pdf"));
        if decoder::is_image(start) && is_binary(start) {
            return Some(Self::Image);
        }
        let is_not_text = || is_binary(start) || str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
        let is_pdf = if is_named_pdf { decoder::is_pdf(start) } else { start.starts_with(b"%PDF-") && is_not_text() };
        is_pdf.then_some(Self::Pdf)
    }

    pub fn check_size(self, source: &Source) -> Result<()> {
        if source.size > MAX_FILE_BYTES { Err(self.failure(source, "it is larger than 256 MiB")) } else { Ok(()) }
    }

    /// It has the code of any binary file that cannot be shown.
    fn failure(self, source: &Source, why: &str) -> Fault {
        let what = if self == Self::Image { "an image" } else { "a PDF" };
        let message = format!("{} ({} bytes) is {what} that cannot be shown, since {why}", source.name(), source.size);
        Fault::new(Code::BinaryFile, message)
    }
}

pub(super) struct ReadImage {
    pub source: Source,
    pub file: File,
}

pub(super) struct ReadPdf {
    pub source: Source,
    pub file: File,
    pub wanted: RangeInclusive<usize>,
    /// Of the text of those pages.
    pub lines: Lines,
    pub filter: Option<Filter>,
}

#[derive(Serialize)]
struct ShownImage {
    /// `image` is its first frame.
    #[serde(skip_serializing_if = "Not::not")]
    animated: bool,
    height: u32,
    image: Encoded,
    path: String,
    size: u64,
    width: u32,
}

#[derive(Serialize)]
struct PdfExcerpt {
    #[serde(flatten)]
    excerpt: Excerpt,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_pages: Option<String>,
    page_count: usize,
    pages: String,
}

/// `3`, `3-7` or `3-`.
pub(super) fn page_range(written: Option<&str>) -> Result<RangeInclusive<usize>> {
    let written = written.map_or("1-", str::trim);
    let (first, last) = written.split_once('-').unwrap_or((written, written));
    let last = if last.is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
    match (first.trim().parse(), last) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(Fault::new(Code::InvalidArguments, "`pages` is one page or one range, from 1: `3`, `3-7` or `3-`")),
    }
}

/// What `fs_write` must have seen of such a file is all that can be shown of it.
fn whole(source: &Source) -> Page {
    Page { start: 0, end: source.size, is_last: true }
}

impl Action for ReadImage {
    fn preview(&self) -> Preview {
        Preview::new(format!("Read the image {} ({} bytes)", self.source.name(), self.source.size))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let Self { source, file } = *self;
        let Picture { image, width, height, is_animated } =
            decoder::picture(&run.token()?, file).map_err(|why| Medium::Image.failure(&source, &why))?;
        source.note_read(&whole(&source), run);
        let result = ShownImage { animated: is_animated, height, image, path: source.name(), size: source.size, width };
        Ok(Done::succeeded(&result).into())
    }
}

impl Action for ReadPdf {
    fn preview(&self) -> Preview {
        Preview::new(format!("Read the text of {} ({} bytes)", self.source.name(), self.source.size))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        let Self { source, file, wanted, lines, filter } = *self;
        let mut pages =
            decoder::pages(&run.token()?, file, wanted.clone()).map_err(|why| Medium::Pdf.failure(&source, &why))?;
        let (first, page_count) = (*wanted.start(), pages.count);
        if pages.wanted.is_empty() {
            let message = format!("{} has only {}", source.name(), count(page_count, "page"));
            return Err(Fault::new(Code::InvalidArguments, message));
        }
        if is_scanned_path(&source.view.policy, &source.real) {
            put_placeholders(&mut pages, &source);
        }
        let mut text = String::new();
        for (page, number) in pages.wanted.iter().zip(first..) {
            text += &format!("[Page {number} of {page_count}{}]\n{}", remark_on(page), page.text);
        }
        if let Some(filter) = filter {
            text = filter.text(run.sandbox(), &text, run.cancel)?;
        }
        let excerpt = lines.of_text(&text).map_err(source.io_fault())?;
        source.note_read(&whole(&source), run);
        let last = first + pages.wanted.len() - 1;
        let end = page_count.min(*wanted.end());
        let result = PdfExcerpt {
            excerpt: Excerpt { path: source.name(), size: source.size, ..excerpt },
            next_pages: (last < end).then(|| format!("{}-{end}", last + 1)),
            page_count,
            pages: format!("{first}-{last}"),
        };
        Ok(Done::succeeded(&result).into())
    }
}

/// The pages are searched as one text. A placeholder is as long as its key, so each page keeps its place in it.
fn put_placeholders(pages: &mut Pages, source: &Source) {
    let mut all = pages.before.clone();
    all.extend(pages.wanted.iter().map(|page| page.text.as_str()));
    all += &pages.after;
    let stand_in = source.view.placeholders.stand_in(all.as_bytes());
    let mut start = pages.before.len();
    for page in &mut pages.wanted {
        let end = start + page.text.len();
        page.text = String::from_utf8_lossy(stand_in.get(start..end).unwrap_or_default()).into();
        start = end;
    }
}

fn remark_on(page: &PageText) -> &'static str {
    match (page.text.is_empty(), page.has_image) {
        _ if page.is_damaged => " is damaged, so text may be missing",
        (true, true) => " has only images, as a scan does. To see it, make a PNG of it with a command such as pdftoppm",
        (true, false) => " has no text",
        _ if page.text.contains(char::REPLACEMENT_CHARACTER) => {
            ". U+FFFD stands for a glyph whose meaning it does not give"
        }
        _ => "",
    }
}
