//! Takes one edit out of a text that has been edited since.

use std::ops::Range;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

/// Lines of the base that one side replaced, and the lines of that side which stand for them.
struct Hunk {
    base: Range<usize>,
    side: Range<usize>,
}

/// `edited` came from `original`, and `now` from `edited`. Gives `now` without the first edit, or else the
/// lines of `now`, counted from 1, where both edits meet. Edits of neighbouring lines do not.
pub(super) fn without_edit(original: &[u8], edited: &[u8], now: &[u8]) -> Result<Vec<u8>, Range<usize>> {
    let [original, edited, now] =
        [original, edited, now].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let mut later = hunks(&edited, &now).into_iter().peekable();
    let mut merged: Vec<&[u8]> = Vec::new();
    let mut done = 0;
    for back in hunks(&edited, &original) {
        while let Some(kept) = later.next_if(|kept| kept.base.end <= back.base.start && kept.base != back.base) {
            merged.extend(lines(&edited, done..kept.base.start).iter().chain(lines(&now, kept.side)));
            done = kept.base.end;
        }
        if let Some(met) = later.next_if(|kept| kept.base.start < back.base.end || kept.base == back.base) {
            // The person may have taken it back themselves.
            if met.base != back.base || lines(&now, met.side.clone()) != lines(&original, back.side.clone()) {
                return Err(met.side.start + 1..met.side.end.max(met.side.start + 1));
            }
        }
        merged.extend(lines(&edited, done..back.base.start).iter().chain(lines(&original, back.side)));
        done = back.base.end;
    }
    for kept in later {
        merged.extend(lines(&edited, done..kept.base.start).iter().chain(lines(&now, kept.side)));
        done = kept.base.end;
    }
    merged.extend(lines(&edited, done..edited.len()));
    // A last line with no line break must not run into one that was added after it.
    match merged.iter().rev().skip(1).any(|line| !line.ends_with(b"\n")) {
        true => Err(now.len()..now.len()),
        false => Ok(merged.concat()),
    }
}

fn lines<'a, 'b>(text: &'a [&'b [u8]], range: Range<usize>) -> &'a [&'b [u8]] {
    text.get(range).unwrap_or_default()
}

fn hunks(base: &[&[u8]], side: &[&[u8]]) -> Vec<Hunk> {
    let mut hunks: Vec<Hunk> = Vec::new();
    let mut at = (0, 0);
    for (tag, old, new) in capture_diff_slices(Algorithm::Myers, base, side).iter().map(DiffOp::as_tag_tuple) {
        let end = (at.0 + old.len(), at.1 + new.len());
        match hunks.last_mut() {
            _ if tag == DiffTag::Equal => {}
            Some(last) if (last.base.end, last.side.end) == at => (last.base.end, last.side.end) = end,
            _ => hunks.push(Hunk { base: at.0..end.0, side: at.1..end.1 }),
        }
        at = end;
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(original: &str, edited: &str, now: &str) -> Result<String, Range<usize>> {
        without_edit(original.as_bytes(), edited.as_bytes(), now.as_bytes())
            .map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn an_edit_of_a_neighbouring_line_is_kept() {
        assert_eq!(merge("a\nb\nc\n", "a\nB\nc\n", "x\nB\ny\n").unwrap(), "x\nb\ny\n");
        assert_eq!(merge("a\n", "a\nb\n", "a\nb\nmine\n").unwrap(), "a\nmine\n");
        assert_eq!(merge("a\r\nb\r\n", "A\r\nb\r\n", "top\r\nA\r\nb\r\n").unwrap(), "top\r\na\r\nb\r\n");
    }

    #[test]
    fn an_edit_of_the_same_lines_is_a_conflict_that_names_them() {
        assert_eq!(merge("a\nb\nc\n", "a\nB\nc\n", "top\na\nmine\nc\n"), Err(3..3));
        assert_eq!(merge("a\n", "a\nb\nc\n", "a\nb\nmine\nc\n"), Err(3..3));
        assert_eq!(merge("a", "b\n", "b\nmine\n"), Err(2..2));
    }

    #[test]
    fn an_edit_that_was_taken_back_by_hand_stays_so() {
        assert_eq!(merge("a\nb\nc\n", "A\nb\nc\n", "a\nb\nmine\n").unwrap(), "a\nb\nmine\n");
    }
}
