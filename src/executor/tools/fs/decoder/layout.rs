//! Turns the glyphs that a page draws into words and lines.
//!
//! A PDF need not hold a space or a line break, only positions. Text is kept in the order in which it is drawn,
//! which is nearly always the order of reading, and breaks are inferred from the gaps.

use hayro_interpret::font::{Glyph, GlyphRun, PositionedGlyph};
use hayro_interpret::hayro_cmap::{BfString, WritingMode};
use hayro_interpret::kurbo::{Affine, BezPath, Point, Vec2};
use hayro_interpret::{BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, SoftMask};
use unicode_bidi::ParagraphBidiInfo;
use unicode_normalization::UnicodeNormalization;

/// A glyph's own units in one em, the size of its font.
const EM: f64 = 1000.0;
/// The gaps, in ems, from which there is a new word, column, line or paragraph.
const WORD_GAP: f64 = 0.14;
const COLUMN_GAP: f64 = 1.5;
const LINE_GAP: f64 = 0.6;
const PARAGRAPH_GAP: f64 = 1.7;

pub struct Layout {
    pub has_image: bool,
    text: String,
    /// Once the text is longer than this, no more is added.
    most_bytes: usize,
    last: Option<Placement>,
    /// Where the last run began, and its text.
    last_run: Option<(Point, Vec<String>)>,
}

/// Where a glyph stands on the page.
#[derive(Clone, Copy)]
struct Placement {
    start: Point,
    end: Point,
    /// The way that its line runs, with length 1.
    direction: Vec2,
    em: f64,
}

impl Placement {
    fn of(glyph: &PositionedGlyph, page: Affine, mode: WritingMode, is_stretched: bool) -> Self {
        let width = match &**glyph {
            Glyph::Outline(glyph) => glyph.advance_width(),
            Glyph::Type3(glyph) => glyph.advance_width(),
        };
        let (way, advance) = match mode {
            WritingMode::Horizontal => (Vec2::new(1.0, 0.0), width.map_or(EM / 2.0, f64::from)),
            WritingMode::Vertical => (Vec2::new(0.0, -1.0), EM),
        };
        let advance = if is_stretched { advance / stretch_of(glyph) } else { advance };
        let on_page = |offset: Vec2| page * glyph.transform() * offset.to_point();
        let (start, end) = (on_page(Vec2::ZERO), on_page(way * advance));
        // A Type 3 font has units of its own, in which a glyph can be far wider than an em.
        let em = start.distance(on_page(Vec2::new(0.0, EM)));
        let em = if advance > 2.0 * EM { 2.0 * start.distance(end) } else { em };
        Self { start, end, direction: (on_page(way) - start).normalize(), em }
    }

    /// What stands between this glyph and the next.
    fn gap_to(&self, next: &Self) -> &'static str {
        let step = (next.start - self.end) / self.em.max(next.em);
        let (along, across) = (step.dot(self.direction), step.cross(self.direction).abs());
        if across > PARAGRAPH_GAP {
            "\n\n"
        } else if across > LINE_GAP || self.direction.dot(next.direction) < 0.5 {
            "\n"
        } else if along.abs() > COLUMN_GAP {
            "  "
        } else if along > WORD_GAP {
            " "
        } else {
            ""
        }
    }
}

impl Layout {
    pub fn new(most_bytes: usize) -> Self {
        Self { has_image: false, text: String::new(), most_bytes, last: None, last_run: None }
    }

    pub fn finish(self) -> String {
        self.text.trim().lines().map(|line| in_reading_order(line.trim()) + "\n").collect()
    }

    fn add(&mut self, text: &str, placement: Placement) {
        let gap = self.last.replace(placement).map_or("", |last| last.gap_to(&placement));
        let has_space = self.text.ends_with(' ') || text.starts_with(' ');
        if gap != " " || !has_space {
            self.text += gap;
        }
        self.text += text;
    }
}

/// How much wider than high the glyph is drawn.
fn stretch_of(glyph: &PositionedGlyph) -> f64 {
    let [a, b, c, d, ..] = glyph.transform().as_coeffs();
    a.hypot(b) / c.hypot(d)
}

/// U+FFFD if the font does not say what the glyph means.
fn text_of(glyph: &Glyph) -> String {
    let text = match (glyph.as_unicode(), glyph) {
        (Some(BfString::Char(letter)), _) => letter.to_string(),
        (Some(BfString::String(letters)), _) => letters,
        // TeX's bitmap fonts name no glyph, but have the letters where ASCII has them.
        (None, Glyph::Type3(_)) if let Ok(code @ b' '..=b'~') = u8::try_from(glyph.char_code()) => {
            char::from(code).into()
        }
        (None, _) => char::REPLACEMENT_CHARACTER.into(),
    };
    let mut plain = String::new();
    for letter in text.chars() {
        match letter {
            // Ligatures, and the joined forms of Arabic letters.
            '\u{FB00}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}' => plain.extend(letter.nfkc()),
            _ if letter.is_whitespace() => plain.push(' '),
            _ if letter.is_control() => plain.push(char::REPLACEMENT_CHARACTER),
            _ => plain.push(letter),
        }
    }
    // The letters of one glyph are in reading order already, and its line has yet to be turned.
    in_reading_order(&plain)
}

/// Hebrew and Arabic are drawn from the left. The reordering that displays them also takes that back.
fn in_reading_order(line: &str) -> String {
    if line.is_ascii() { line.into() } else { ParagraphBidiInfo::new(line, None).reorder_line(0..line.len()).into() }
}

impl Device<'_> for Layout {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, _: &DrawMode) {
        // Where a font is missing, each glyph of another is stretched to fit, which must not count twice.
        let is_stretched = run.glyphs().array_windows().any(|[a, b]| (stretch_of(a) - stretch_of(b)).abs() > 1e-6);
        let place = |glyph| Placement::of(glyph, props.transform, run.writing_mode(), is_stretched);
        let Some(first) = run.glyphs().first().map(place).filter(|_| self.text.len() <= self.most_bytes) else {
            return;
        };
        let texts: Vec<_> = run.glyphs().iter().map(|glyph| text_of(glyph)).collect();
        // Outlined and falsely bold text is drawn twice.
        let is_repeat =
            |(start, last): &(Point, Vec<String>)| *last == texts && start.distance(first.start) < first.em / 10.0;
        if self.last_run.as_ref().is_some_and(is_repeat) {
            return;
        }
        for (glyph, text) in run.glyphs().iter().zip(&texts) {
            self.add(text, place(glyph));
        }
        self.last_run = Some((first.start, texts));
    }

    fn draw_image(&mut self, _: Image<'_, '_>, _: ImageDrawProps<'_>) {
        self.has_image = true;
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'_>, _: &DrawMode) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn pop_clip(&mut self) {}
    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'_>>, _: BlendMode, _: bool, _: bool) {}
    fn pop_transparency_group(&mut self) {}
}
