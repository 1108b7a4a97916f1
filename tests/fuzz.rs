//! Our own parsers, on valid inputs that have been cut up and spliced. None may panic.

use grantgate::call::{Destination, Json, RequestKind, pattern, visible};
use grantgate::ledger::verify_export;
use grantgate::policy::{Policy, Source};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::*;

const PIECES: &[&str] = &[
    "\"",
    "'",
    "\\",
    "[",
    "]",
    "{",
    "}",
    "*",
    "**",
    "/",
    ".",
    "..",
    ",",
    "=",
    ":",
    "@",
    "%",
    "-",
    "\n",
    "\r\n",
    "\0",
    " ",
    "é",
    "\u{feff}",
    "\u{202e}",
    "😀",
    "\\u0000",
    "\\ud800",
    "1e999",
    "-1",
    "18446744073709551616",
    "null",
    "nan",
    "[[",
    "{}",
    "",
];

fn spliced(seeds: Vec<String>) -> impl Strategy<Value = String> {
    let edits = prop::collection::vec((any::<Index>(), 0..6usize, select(PIECES)), 1..4);
    (select(seeds), edits).prop_map(|(mut text, edits)| {
        for (place, length, piece) in edits {
            let start = text.floor_char_boundary(place.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start + length), piece);
        }
        text
    })
}

fn seeds(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

#[test]
fn canonical_json_is_a_fixed_point() {
    let texts = seeds(&[r#"{"b": [1, 2.50, {"a": "x\u00e9\n"}], "a": {"*": null, "c": [[true]]}}"#, "[1e3, \"\"]"]);
    let holds = |text: String| {
        if let Ok(json) = serde_json::from_str::<Json>(&text) {
            let again: Json = serde_json::from_str(json.text()).unwrap();
            prop_assert_eq!(again.text(), json.text());
            prop_assert!(json.select("b.*").len() <= json.leaves("").unwrap().len());
        }
        Ok(())
    };
    seeded(20_000).run(&spliced(texts), holds).unwrap();
}

#[test]
fn a_destination_matches_its_own_name_and_shows_nothing_hidden() {
    let texts =
        seeds(&["ann@example.com", "https://example.com:8443/a/b?c=d", "*.example.com", "origin/fix-*", "[::1]:80"]);
    let holds = |text: String| {
        let _ =
            (pattern::check(&text).map(|pattern| pattern::covers(&pattern, &text)), RequestKind::of_get(&text, &text));
        let hidden = ['\0', '\r', '\n', '\u{202e}', '\u{feff}'];
        prop_assert!(!visible(&text).contains(hidden));
        for destination in ["email", "url", "host", "other"].iter().filter_map(|kind| Destination::parse(kind, &text)) {
            prop_assert!(destination.value.contains('*') || destination.matches(&destination.value));
        }
        Ok(())
    };
    seeded(20_000).run(&spliced(texts), holds).unwrap();
}

#[test]
fn a_policy_compiles_or_names_a_place() {
    let texts = seeds(&[
        include_str!("../risk-classes/default.toml"),
        include_str!("../risk-classes/roles.toml"),
        include_str!("../examples/outside/policy.toml"),
    ]);
    let bare =
        texts.iter().map(|text| text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"));
    let holds = |text: String| {
        let lines = text.split('\n').count();
        let errors = Policy::compile(&[Source { name: "fuzzed".into(), text }]).err();
        prop_assert!(
            errors.iter().flat_map(|errors| &errors.0).all(|error| error.file != "fuzzed" || error.line <= lines)
        );
        Ok(())
    };
    seeded(200).run(&spliced(bare.collect()), holds).unwrap();
}

#[test]
fn a_changed_grant_or_export_is_refused_and_no_argument_breaks_a_tool() {
    let world = World::with_policy(
        "[limits]\nforbidden_attempts = 1_000_000\npending_per_session = 1_000_000\nopen_per_session = 1_000_000",
    );
    let (agent, read) = (world.agent(), json!({ "path": "README.md" }));
    let grant = text(&agent.propose("fs_read", &read)["grant"]).to_owned();
    let (export, key) = (world.cli(&["audit", "export"]).ok(), world.cli(&["audit", "key"]).ok());
    let head = verify_export(export.as_bytes(), key.trim(), None).unwrap().head;
    let records = |text: &str| {
        text.lines()
            .map(|line| line.trim_start_matches('\u{feff}').trim())
            .filter(|line| line.contains("\"prev\""))
            .collect::<String>()
    };
    let holds = |text: String| {
        prop_assert!(
            verify_export(text.as_bytes(), key.trim(), Some(head)).is_err() || records(&text) == records(&export)
        );
        Ok(())
    };
    seeded(500).run(&spliced(vec![export.clone()]), holds).unwrap();
    let holds = |text: String| {
        prop_assert!(text == grant || agent.execute(&json!(text), "fs_read", &read).status == 403);
        Ok(())
    };
    seeded(200).run(&spliced(vec![grant.clone()]), holds).unwrap();

    // Proposals run nothing.
    let calls = seeds(&[
        r#"{"tool": "fs_edit", "args": {"path": "README.md", "old": "hello", "new": "a\nb", "all": true}}"#,
        r#"{"tool": "fs_read", "args": {"path": "./README.md", "offset": 1, "limit": 2, "column": 3}}"#,
        r#"{"tool": "fs_search", "args": {"pattern": "(a|b)+c", "glob": "src/**/*.{rs,md}"}}"#,
        r#"{"tool": "http_fetch", "args": {"url": "http://127.0.0.1:9/a?b=%41", "headers": {"a": "b"}}}"#,
        r#"{"tool": "mail_send", "args": {"to": ["Ann <ann@example.com>"], "subject": "a", "body": "YWJjZGVmZ2hpamtsbW5vcHFyc3R1dnd4"}}"#,
        r#"{"tool": "git_merge", "args": {"revision": "main~0"}}"#,
    ]);
    let holds = |text: String| {
        prop_assert!(agent.send("POST", "/v1/proposals", &[], &text).status < 500);
        Ok(())
    };
    seeded(1500).run(&spliced(calls), holds).unwrap();
}
