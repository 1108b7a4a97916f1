//! Describes a transaction: in full as a diff, and in brief for its receipt.

use std::fmt::Write;
use std::io::Read;
use std::time::Duration;

use similar::{DiffOp, DiffTag, TextDiff};

use super::{Node, Step, Transaction};
use crate::call::{Change, ChangeKind, one_line};
use crate::executor::secrets::Placeholders;
use crate::executor::workspace::{Workspace, shown};

/// Larger files are described by size and digest.
const MAX_TEXT_BYTES: u64 = 32 << 20;

/// After this long a diff settles for a longer edit than the shortest. It is still exact.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// Beyond this, a receipt counts all between the first and the last changed line as replaced.
const MAX_COMPARED_LINES: usize = 400_000;

/// The most runs of lines that a receipt lists for one file. The last is stretched over the rest.
const MAX_RUNS: usize = 64;

impl Transaction {
    /// A node's contents, if it is a text file or nothing. Stray bytes are spelt out.
    fn text(&self, workspace: &Workspace, node: &Node) -> Option<String> {
        let &Node::File { digest, size: size @ 1.., .. } = node else { return Some(String::new()) };
        let mut bytes = Vec::new();
        (size <= MAX_TEXT_BYTES).then_some(())?;
        self.open(workspace, digest, size).ok()?.take(size).read_to_end(&mut bytes).ok()?;
        let bytes = match String::from_utf8(bytes) {
            Ok(text) => return Some(text),
            Err(error) => error.into_bytes(),
        };
        // Text with one NUL in it still runs as a script, so only what is not text counts as binary.
        let stray = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum::<usize>();
        if bytes.contains(&0) && stray * 10 > bytes.len() {
            return None;
        }
        let spell = |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        Some(bytes.utf8_chunks().map(spell).collect())
    }

    /// The changed source files, with the lines changed in each.
    pub fn summary(&self, workspace: &Workspace) -> Vec<Change> {
        let describe = |step: &Step| {
            let mut change = Change {
                added: 0,
                from: None,
                kind: ChangeKind::Moved,
                lines: Vec::new(),
                path: shown(step.path()),
                removed: 0,
            };
            let (before, after) = match step {
                Step::Replace { before, after, .. } => (before, after),
                Step::Rename { from, .. } => return Change { from: Some(shown(from)), ..change },
            };
            change.kind = match (before, after) {
                (Node::Absent, _) => ChangeKind::Created,
                (_, Node::Absent) => ChangeKind::Deleted,
                _ => ChangeKind::Modified,
            };
            if let Some((old, new)) = self.text(workspace, before).zip(self.text(workspace, after)) {
                count_lines(&old, &new, &mut change);
            }
            change
        };
        // A folder is worth a line only when nothing in it has one.
        let parents: std::collections::HashSet<_> = self.steps.iter().filter_map(|step| step.path().parent()).collect();
        let is_bare_folder = |step: &Step| {
            matches!(
                step,
                Step::Replace {
                    before: Node::Absent | Node::Folder { .. },
                    after: Node::Absent | Node::Folder { .. },
                    ..
                }
            )
        };
        self.source_steps()
            .filter(|step| !(is_bare_folder(step) && parents.contains(step.path())))
            .map(describe)
            .collect()
    }

    /// What its diff leaves out, as lines that start with `#`: the repository, and the build folders.
    pub fn beyond_source(&self) -> String {
        let mut lines: Vec<_> = self.git.iter().flat_map(|git| git.describe()).collect();
        for folder in &self.build_folders {
            lines.push(format!("build folder {}: changed, and not shown file by file", shown(folder)));
        }
        lines.iter().map(|line| format!("# {}\n", one_line(line))).collect()
    }

    /// A unified diff. A line that starts with `#` tells of a step; contents always have a prefix.
    /// Keys are taken out of the whole texts first, since a hunk may show only the middle of one.
    pub fn diff(&self, workspace: &Workspace, placeholders: &Placeholders) -> String {
        let redacted = |text: &str| String::from_utf8_lossy(&placeholders.redact(text.as_bytes())).into_owned();
        let mut out = String::new();
        let name = |path: &std::path::Path| one_line(&shown(path));
        for step in self.source_steps() {
            let _ = match step {
                Step::Rename { from, to, .. } => {
                    writeln!(out, "# move {} to {}", name(from), name(to))
                }
                Step::Replace { path, before, after } => {
                    let _ = writeln!(out, "# {}: {} → {}", name(path), brief(before), one_line(&brief(after)));
                    match self.text(workspace, before).zip(self.text(workspace, after)) {
                        Some((old, new)) => write!(out, "{}", unified(&redacted(&old), &redacted(&new))),
                        None => writeln!(out, "# the contents are binary or too large, and are not shown"),
                    }
                }
            };
        }
        out
    }
}

/// Lines end at LF alone, so that a lone CR cannot pose as a line of its own.
fn with_diff<T>(old: &str, new: &str, read: impl FnOnce(&TextDiff<str>) -> T) -> T {
    let lines = |text| str::split_inclusive(text, '\n').collect::<Vec<_>>();
    read(&TextDiff::configure().timeout(DIFF_TIME).newline_terminated(true).diff_slices(&lines(old), &lines(new)))
}

fn unified(old: &str, new: &str) -> String {
    with_diff(old, new, |diff| diff.unified_diff().to_string())
}

fn count_lines(old: &str, new: &str, change: &mut Change) {
    // Most edits are small, so the lines that both sides start and end with are set aside first.
    let same = |old: &mut dyn Iterator<Item = &str>, new: &mut dyn Iterator<Item = &str>| {
        old.zip(new)
            .take_while(|(old, new)| old == new)
            .fold((0, 0), |(lines, bytes), (line, _)| (lines + 1, bytes + line.len()))
    };
    let (skipped, head) = same(&mut old.split_inclusive('\n'), &mut new.split_inclusive('\n'));
    let [old, new] = [old, new].map(|text| text.get(head..).unwrap_or_default());
    let (_, tail) = same(&mut old.split_inclusive('\n').rev(), &mut new.split_inclusive('\n').rev());
    let [old, new] = [old, new].map(|text| text.get(..text.len() - tail).unwrap_or_default());
    let [old_len, new_len] = [old, new].map(|text| text.split_inclusive('\n').count());
    let operations = if old_len.min(new_len) == 0 || old_len + new_len > MAX_COMPARED_LINES {
        vec![DiffOp::Replace { old_index: 0, old_len, new_index: 0, new_len }]
    } else {
        with_diff(old, new, |diff| diff.ops().to_vec())
    };
    for (_, old, new) in
        operations.iter().map(|operation| operation.as_tag_tuple()).filter(|(tag, ..)| *tag != DiffTag::Equal)
    {
        let new = new.start + skipped..new.end + skipped;
        change.removed += old.len();
        change.added += new.len();
        let is_full = change.lines.len() == MAX_RUNS;
        match change.lines.last_mut() {
            _ if new.is_empty() => {}
            Some([_, end]) if is_full => *end = new.end,
            _ => change.lines.push([new.start + 1, new.end]),
        }
    }
}

fn brief(node: &Node) -> String {
    match node {
        Node::Absent => "nothing".into(),
        Node::File { size, mode, .. } => format!("file of {size} bytes, mode {mode:o}"),
        Node::Link { target } => format!("link to {}", target.display()),
        Node::Folder { mode } => format!("folder, mode {mode:o}"),
        Node::Special => "special file".into(),
    }
}
