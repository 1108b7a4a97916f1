//! A tool's result, taken apart for a person or a model to read.

use std::collections::BTreeMap;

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

/// Its text as text, its lists as rows, and the rest as `key: value`, with numbers as they are written.
pub fn parts(result: &str) -> Vec<Part> {
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(result) else {
        return vec![Part::Remark(result.into())];
    };
    let mut parts = Vec::new();
    for (key, raw) in members {
        match (key.as_str(), serde_json::from_str(raw.get()).unwrap_or_default()) {
            ("body" | "content" | "messages" | "output" | "stdout" | "stderr", Value::String(text)) => {
                parts.push(Part::Text(key, text))
            }
            ("matches", Value::Array(items)) => {
                let row = |item| [cells(item, ["path", "line", "text"]).join(":"), String::new(), String::new()];
                parts.push(Part::Rows(key, items.iter().map(row).collect()))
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
            ("next_offset", offset) => {
                parts.push(Part::Remark(format!("To read on, call again with offset={offset}.")))
            }
            ("error" | "path" | "size" | "changed" | "exit_code", _) | (_, Value::Bool(false)) => {}
            _ => parts.push(Part::Remark(format!("{key}: {raw}"))),
        }
    }
    parts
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
