//! What takes the space in the home, and what frees it. It reads the disk, so it needs no broker.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::executor::{SESSIONS_FOLDER, WorkspaceState, disk_usage};
use crate::home::Home;

const LARGEST_SHOWN: usize = 5;

/// The other kinds: how the names of their files and folders start, and what frees them.
const KINDS: &[(&str, &[&str], &str)] = &[
    ("journal", &["journal"], "lower limits.journal_mib or limits.journal_days"),
    ("audit and sessions", &["ledger.db", "checkpoints"], "stop the broker and run `grantgate audit archive`"),
    ("worktrees", &["worktrees"], "`grantgate session remove-worktree SESSION`"),
    ("waiting calls", &["held", "pending"], "approve or deny them"),
    ("words and results", &["words", "results"], "lower limits.session_days; results go after a day"),
    ("log", &["broker.log"], "it is rotated at 8 MiB"),
    ("unfinished backup", &["backup-staging"], "the next encrypted backup removes it"),
];

/// One line for the total, one for each kind that takes any space, and one for each of the largest workspaces.
pub(super) fn report(home: &Home) -> Vec<(&'static str, String)> {
    let sandbox = home.path().join("sandbox");
    let mut workspaces: BTreeMap<String, u64> = BTreeMap::new();
    let (mut copies, mut stores, mut caches) = (0, 0, 0);
    for state in WorkspaceState::all(&sandbox) {
        let [copy, store, cache] = [state.copies(), state.history_stores(), state.caches()].map(disk_usage);
        copies += copy;
        stores += store;
        caches += cache;
        let name = state.workspace.as_ref().unwrap_or(&state.folder).display();
        let note = if state.is_gone() { ", which is gone" } else { "" };
        *workspaces.entry(format!("{name}{note}")).or_default() += copy + store + cache;
    }
    let services = disk_usage(vec![sandbox.join("services")]);
    let mut kinds = vec![
        ("copies", copies, "lower limits.copies_mib, limits.spare_seconds or limits.workspace_days"),
        ("history stores", stores, "lower limits.copies_mib or limits.workspace_days"),
        ("package caches", caches, "lower limits.cache_mib or limits.workspace_days"),
        ("servers' homes", services, "stop the broker and delete sandbox/services/NAME, with that server's data"),
        ("sessions' homes", disk_usage(vec![sandbox.join(SESSIONS_FOLDER)]), "end them, or lower limits.home_days"),
        ("running commands", disk_usage(vec![sandbox.join("runs")]), "it goes when they end, or the broker stops"),
    ];
    for (kind, prefixes, remedy) in KINDS {
        kinds.push((kind, disk_usage(starting_with(home, prefixes)), remedy));
    }
    kinds.retain(|(_, bytes, _)| *bytes > 0);
    kinds.sort_by_key(|(_, bytes, _)| std::cmp::Reverse(*bytes));
    let mut workspaces: Vec<_> = workspaces.into_iter().filter(|(_, bytes)| *bytes > 0).collect();
    workspaces.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));

    let total = kinds.iter().map(|(_, bytes, _)| bytes).sum();
    let mut lines = vec![("space", format!("{} in all", mebibytes(total)))];
    for (kind, bytes, remedy) in kinds {
        lines.push(("space", format!("{} {kind}: {remedy}", mebibytes(bytes))));
    }
    for (workspace, bytes) in workspaces.into_iter().take(LARGEST_SHOWN) {
        lines.push(("workspace", format!("{} for {workspace}", mebibytes(bytes))));
    }
    lines
}

fn starting_with(home: &Home, prefixes: &[&str]) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.path()).into_iter().flatten().flatten();
    let matches = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    entries.filter(|entry| matches(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
