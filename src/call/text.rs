//! Shows other people's text to a person, so that nothing in it acts or hides.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

/// Characters that draw nothing or move the cursor, and blanks wide enough to push text out of view.
static HIDDEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"[ \t]{48,}|[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u{2800}]--[ \t]]").ok());

const LINE_BREAK: &str = "⟨LF⟩";

pub enum Piece<'a> {
    Plain(&'a str),
    /// Stands for something that would not be seen.
    Marker(String),
}

/// Splits one line into plain text and markers. A line break is marked too.
pub fn pieces(line: &str) -> Vec<Piece<'_>> {
    if !line.contains("        ") && line.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return vec![Piece::Plain(line)];
    }
    let Some(hidden) = HIDDEN.as_ref() else {
        return vec![Piece::Marker(line.escape_default().to_string())];
    };
    let mut pieces = Vec::new();
    let mut end = 0;
    for found in hidden.find_iter(line) {
        pieces.extend(line.get(end..found.start()).map(Piece::Plain));
        pieces.push(Piece::Marker(match found.as_str().chars().next() {
            Some(' ' | '\t') | None => format!("⟨{} spaces⟩", found.len()),
            Some('\r') => "⟨CR⟩".into(),
            Some('\n') => LINE_BREAK.into(),
            Some('\x1b') => "⟨ESC⟩".into(),
            Some(other) => format!("⟨U+{:04X}⟩", u32::from(other)),
        }));
        end = found.end();
    }
    pieces.extend(line.get(end..).map(Piece::Plain));
    pieces
}

/// One line of text that is safe to print on a terminal.
pub fn visible(line: &str) -> String {
    let mut shown = String::with_capacity(line.len());
    for piece in pieces(line) {
        match piece {
            Piece::Plain(text) => shown.push_str(text),
            Piece::Marker(marker) => shown.push_str(&marker),
        }
    }
    shown
}

/// Marks line breaks alone, for a name that goes into a text of several lines.
pub fn one_line(text: &str) -> String {
    text.replace('\n', LINE_BREAK)
}

/// For names that the operator chooses, and that stand in paths and logs.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) && !name.starts_with('.');
    match (1..=64).contains(&name.len()) && is_plain {
        true => Ok(()),
        false => Err("a name has 1 to 64 letters, digits, `-`, `_` or `.`".into()),
    }
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The word that stands for a plain enum value in JSON, so that every interface uses the same one.
pub fn name_of(value: &impl Serialize) -> String {
    super::Json::of(value).text().trim_matches('"').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_shown_and_accents_are_kept() {
        let line = format!("é\u{200B}\u{202E}\r\x1b[2J{}x\u{E0041}", " ".repeat(500));
        assert_eq!(visible(&line), "é⟨U+200B⟩⟨U+202E⟩⟨CR⟩⟨ESC⟩[2J⟨500 spaces⟩x⟨U+E0041⟩");
    }
}
