//! The shape of the source: imports point down, and the gate is pure.

use std::path::Path;

fn sources(folder: &Path) -> Vec<(String, String)> {
    let files = ignore::Walk::new(folder)
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "rs"));
    let sources: Vec<_> =
        files.map(|file| (file.path().display().to_string(), std::fs::read_to_string(file.path()).unwrap())).collect();
    assert!(!sources.is_empty(), "{} has no source", folder.display());
    sources
}

#[test]
fn imports_point_down() {
    let layers: Vec<_> = include_str!("../src/lib.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
        .collect();
    for (depth, layer) in layers.iter().enumerate() {
        for (file, text) in sources(&Path::new("src").join(layer)) {
            assert!(!text.contains("crate::{"), "{file} groups its imports, which hides them from this test");
            for above in &layers[..depth] {
                let named = regex::Regex::new(&format!(r"crate::{above}\b")).unwrap();
                assert!(!named.is_match(&text), "{file} imports {above}");
            }
        }
    }
}

#[test]
fn the_gate_has_no_io_clock_or_randomness() {
    for (file, text) in sources(Path::new("src/gate")) {
        for impure in
            ["std::fs", "std::io", "std::net", "std::env", "std::process", "::now(", "random", "HashMap", "HashSet"]
        {
            assert!(!text.lines().any(|line| !line.starts_with("//") && line.contains(impure)), "{file} uses {impure}");
        }
    }
}
