//! Takes the text from a PDF's pages.

use std::ops::RangeInclusive;

use hayro_interpret::hayro_syntax::object::{self, Array, Dict, Stream};
use hayro_interpret::hayro_syntax::page::Page;
use hayro_interpret::hayro_syntax::{DecryptionError, LoadPdfError, Pdf};
use hayro_interpret::kurbo::Affine;
use hayro_interpret::{Context, InterpreterCache, InterpreterSettings, RectExt, interpret_page};
use serde::{Deserialize, Serialize};

use super::layout::Layout;

/// One read takes whole pages, up to what every client shows uncut, and always at least one.
const MAX_PAGES: usize = 50;
const MAX_BYTES: usize = 40_000;
const MAX_LINES: usize = 1600;
const MAX_PAGE_BYTES: usize = 2 << 20;
/// Readers look this far for the header.
const HEADER_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Pages {
    /// How many the file has.
    pub count: usize,
    /// Empty if the file ends before the first that was wanted.
    pub wanted: Vec<PageText>,
    /// The text of the page on each side, since a key can run across a page break.
    pub before: String,
    pub after: String,
}

#[derive(Serialize, Deserialize)]
pub struct PageText {
    pub text: String,
    pub has_image: bool,
    pub is_damaged: bool,
}

pub fn is_pdf(start: &[u8]) -> bool {
    memchr::memmem::find(start.get(..HEADER_BYTES).unwrap_or(start), b"%PDF-").is_some()
}

/// Pages count from 1.
pub fn extract(bytes: Vec<u8>, wanted: RangeInclusive<usize>) -> Result<Pages, String> {
    let pdf = Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => "it is encrypted, and needs a password",
        LoadPdfError::Decryption(_) => "it is encrypted in a way that is not supported",
        LoadPdfError::Invalid => "it is damaged or cut short",
    })?;
    let count = pdf.pages().len();
    if count == 0 {
        return Err("it is damaged, or has no pages".into());
    }
    let cache = InterpreterCache::new();
    let page = |number: usize| Some(text_of(pdf.pages().get(number.checked_sub(1)?)?, &pdf, &cache));
    let before = page(wanted.start().saturating_sub(1)).map_or_default(|page| page.text);
    let mut pages = Pages { count, wanted: Vec::new(), before, after: String::new() };
    let (mut bytes, mut lines) = (0, 0);
    for number in *wanted.start()..=count {
        let Some(page) = page(number) else { break };
        bytes += page.text.len();
        lines += page.text.lines().count();
        let fits = pages.wanted.len() < MAX_PAGES && bytes <= MAX_BYTES && lines <= MAX_LINES;
        if !wanted.contains(&number) || !(fits || pages.wanted.is_empty()) {
            pages.after = page.text;
            break;
        }
        if page.text.len() > MAX_PAGE_BYTES {
            return Err(format!("page {number} has more than {} MiB of text", MAX_PAGE_BYTES >> 20));
        }
        pages.wanted.push(page);
    }
    Ok(pages)
}

fn text_of<'a>(page: &Page<'a>, pdf: &'a Pdf, cache: &InterpreterCache<'a>) -> PageText {
    let area = page.media_box().to_kurbo();
    let mut context = Context::new(Affine::IDENTITY, area, cache, pdf.xref(), InterpreterSettings::default());
    let mut layout = Layout::new(MAX_PAGE_BYTES);
    interpret_page(page, &mut context, &mut layout);
    PageText { has_image: layout.has_image, is_damaged: is_damaged(page), text: layout.finish() + &form_fields(page) }
}

/// The interpreter passes over contents that are missing or cannot be decoded.
fn is_damaged(page: &Page) -> bool {
    match page.raw().get::<Array>("Contents") {
        Some(parts) => {
            let sound = parts.filter_iter::<Stream>().filter(|part| part.decoded_data().is_ok());
            sound.count() < parts.raw_iter().count()
        }
        None => page.raw().contains_key("Contents") && page.page_stream().is_none(),
    }
}

/// What was typed into a form need not be drawn by the file, and where it is drawn it has no name.
fn form_fields(page: &Page) -> String {
    let mut lines = String::new();
    for widget in page.raw().get::<Array>("Annots").iter().flat_map(Array::filter_iter::<Dict>) {
        let text = |key: &str| {
            let inherited = || widget.get::<Dict>("Parent")?.get(key);
            widget.get::<object::String>(key).or_else(inherited).map(|text| plain_text(text.as_bytes()))
        };
        if let (Some(name), Some(value)) = (text("T"), text("V"))
            && !value.is_empty()
        {
            lines += &format!("[Field {name}] {value}\n");
        }
    }
    lines
}

/// Without a byte order mark, such a string has the letters where Windows-1252 has them.
fn plain_text(bytes: &[u8]) -> String {
    encoding_rs::WINDOWS_1252.decode(bytes).0.replace(char::is_control, " ")
}
