//! A tool's result, taken apart for a person or a model to read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::gate::Remedy;

pub enum Part {
    /// What a file holds or a program printed, under the result's name for it.
    Text(String, String),
    Rows(String, Vec<[String; 3]>),
    /// One line about the result.
    Remark(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Count {
    path: String,
    count: u64,
}

/// One kind of thing that a listing or a search left out.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Omission {
    kind: String,
    #[serde(default)]
    count: usize,
    #[serde(default)]
    paths: Vec<Value>,
    advice: String,
}

impl Omission {
    /// Paths are quoted, so that no name can pass for the broker's words.
    fn describe(&self) -> String {
        let mut named = self.paths.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
        if self.count > self.paths.len() {
            named += &format!(" and {} more", self.count - self.paths.len());
        }
        let colon = if named.is_empty() { "" } else { ": " };
        format!("Left out ({}){colon}{named}. {}", self.kind.replace('_', " "), self.advice)
    }
}

/// Its text as text, its lists as rows, and the rest as `key: value`, with numbers as they are written.
pub fn parts(result: &str) -> Vec<Part> {
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(result) else {
        return vec![Part::Remark(result.into())];
    };
    // A command's output goes on only while it runs, or while some is unread.
    let is_read_out =
        members.get("running").is_some_and(|raw| raw.get() == "false") && !members.contains_key("unread_bytes");
    let mut parts = Vec::new();
    for (key, raw) in members {
        match (key.as_str(), serde_json::from_str(raw.get()).unwrap_or_default()) {
            ("body" | "content" | "messages" | "output" | "stdout" | "stderr", Value::String(text)) => {
                parts.push(Part::Text(key, text))
            }
            ("matches", Value::Array(items)) => parts.push(Part::Rows(key, rows_of(matching_lines(&items)))),
            ("files", _) if let Ok(files) = serde_json::from_str(raw.get()) => {
                parts.push(Part::Rows(key, rows_of(files)))
            }
            ("counts", _) if let Ok(counts) = serde_json::from_str::<Vec<Count>>(raw.get()) => {
                let lines = counts.iter().map(|Count { path, count }| format!("{path}:{count}"));
                parts.push(Part::Rows(key, rows_of(lines.collect())))
            }
            ("left_out", _) if let Ok(omissions) = serde_json::from_str::<Vec<Omission>>(raw.get()) => {
                parts.extend(omissions.iter().map(|omission| Part::Remark(omission.describe())))
            }
            ("entries", Value::Array(items)) => {
                parts.push(Part::Rows(key, items.iter().map(|item| cells(item, ["kind", "size", "path"])).collect()))
            }
            ("changes", Value::Array(items)) => parts.push(Part::Rows(key, items.iter().map(change).collect())),
            ("notes", Value::Array(notes)) => {
                parts.extend(notes.iter().filter_map(Value::as_str).map(|note| Part::Remark(format!("note: {note}"))))
            }
            ("remedies", remedies) => {
                let remedies: Vec<Remedy> = serde_json::from_value(remedies).unwrap_or_default();
                parts.extend(remedies.iter().map(|remedy| Part::Remark(remedy.advice())))
            }
            ("next_offset", _) if is_read_out => {}
            ("urls", Value::Array(urls)) if urls.is_empty() => {}
            ("next_offset", offset) => {
                parts.push(Part::Remark(format!("To read on, call again with offset={offset}.")))
            }
            ("next_pages", Value::String(pages)) => {
                parts.push(Part::Remark(format!("For the later pages, call again with pages=\"{pages}\".")))
            }
            ("error" | "path" | "size" | "changed" | "exit_code", _) | (_, Value::Bool(false)) => {}
            _ => parts.push(Part::Remark(format!("{key}: {raw}"))),
        }
    }
    parts
}

fn rows_of(lines: Vec<String>) -> Vec<[String; 3]> {
    lines.into_iter().map(|line| [line, String::new(), String::new()]).collect()
}

/// As grep prints them: `path:7:text` for a match, and `path-8-text` for its context.
fn matching_lines(matches: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    for found in matches {
        let [path, line, text] = cells(found, ["path", "line", "text"]);
        let number: usize = line.parse().unwrap_or_default();
        let [before, after] =
            ["before", "after"].map(|side| found.get(side).and_then(Value::as_array).map_or_default(Vec::as_slice));
        let context =
            |(text, number): (&Value, usize)| format!("{path}-{number}-{}", text.as_str().unwrap_or_default());
        lines.extend(before.iter().zip(number.saturating_sub(before.len())..=usize::MAX).map(context));
        lines.push(format!("{path}:{line}:{text}"));
        lines.extend(after.iter().zip(number.saturating_add(1)..=usize::MAX).map(context));
    }
    lines
}

fn change(item: &Value) -> [String; 3] {
    let [kind, path, from, added, removed] = cells(item, ["kind", "path", "from", "added", "removed"]);
    [kind, path, if from.is_empty() { format!("+{added} -{removed}") } else { format!("from {from}") }]
}

fn cells<const N: usize>(item: &Value, keys: [&str; N]) -> [String; N] {
    keys.map(|key| match item.get(key) {
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    })
}
