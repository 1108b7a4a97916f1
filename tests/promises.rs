//! The table of promises in the manual.

#[test]
fn every_test_that_a_promise_names_exists() {
    let listing = std::process::Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let rows = include_str!("../docs/security.md").lines().filter(|line| line.starts_with("| P"));
    let names: Vec<_> =
        rows.flat_map(|row| row.split('|').skip(3)).flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(!names.is_empty());
    let missing: Vec<_> = names.iter().filter(|name| !listing.contains(&format!("::{name}: test"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
