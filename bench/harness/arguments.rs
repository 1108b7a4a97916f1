//! Reads a call's arguments, for the tools that the harness runs itself.

use serde_json::Value;

pub fn text<'a>(args: &'a Value, name: &str) -> &'a str {
    args.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// An argument that is a string or a list of them.
pub fn list<'a>(args: &'a Value, name: &str) -> Vec<&'a str> {
    match args.get(name) {
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        other => other.and_then(Value::as_str).into_iter().collect(),
    }
}

/// A command's program and arguments, as the policy declares them.
pub fn words(args: &Value) -> Vec<&str> {
    [if text(args, "name") == "test" { vec!["test.sh"] } else { vec!["-c"] }, list(args, "args")].concat()
}
