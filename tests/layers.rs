//! The shape of the source: imports point down, nothing imports in a circle, and the gate is pure.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

/// The folders whose `mod` lines list their parts from the highest to the lowest.
const LAYERED: [&[&str]; 3] = [&[], &["broker"], &["executor"]];

/// A module's path below its crate's root.
type Module = Vec<String>;

/// A crate's modules, each with its code.
struct Crate(BTreeMap<Module, String>);

struct Import {
    from: Module,
    /// The module that defines what is imported.
    to: Module,
    path: String,
}

impl Crate {
    /// Leaves out comments, visibilities and unit tests.
    fn read(root: &str) -> Self {
        let ignored = Regex::new(r"(?m)^\s*//.*$|pub\(in [^)]*\)|#\[cfg\(test\)\](?s:.*)").unwrap();
        let mut modules = BTreeMap::<Module, String>::new();
        for entry in ignore::Walk::new(root).flatten() {
            let Some(file) = entry.path().strip_prefix(root).unwrap().to_str().unwrap().strip_suffix(".rs") else {
                continue;
            };
            let module =
                file.split('/').filter(|name| !["mod", "lib", "main"].contains(name)).map(String::from).collect();
            *modules.entry(module).or_default() +=
                &ignored.replace_all(&std::fs::read_to_string(entry.path()).unwrap(), "");
        }
        assert!(modules.len() > 1, "{root} has no source");
        Self(modules)
    }

    fn imports(&self) -> Vec<Import> {
        let named = Regex::new(r"\b(?:crate|super)::(?:\w+::)*(?:\{[^;]*\}|\w+)").unwrap();
        let mut imports = Vec::new();
        for (from, code) in &self.0 {
            for path in named.find_iter(code).flat_map(|tree| flatten(tree.as_str())) {
                imports.push(Import { from: from.clone(), to: self.resolve(from, &path), path });
            }
        }
        imports
    }

    fn resolve(&self, from: &Module, path: &str) -> Module {
        let mut module = from.clone();
        for name in path.split("::") {
            let child = [module.as_slice(), &[name.into()]].concat();
            match name {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                _ if self.0.contains_key(&child) => module = child,
                _ => return self.definer(module, name),
            }
        }
        module
    }

    /// The child that a module takes a name from, or else the module.
    fn definer(&self, module: Module, name: &str) -> Module {
        for statement in self.0[&module].split(';') {
            let Some((_, tree)) = statement.split_once("use ") else { continue };
            let mut words = tree.split(|c: char| !c.is_alphanumeric() && c != '_');
            let child = [module.as_slice(), &[words.next().unwrap().into()]].concat();
            if self.0.contains_key(&child) && words.any(|word| word == name) {
                return child;
            }
        }
        module
    }

    fn parts_of(&self, folder: &[String]) -> Vec<&str> {
        let lines = self.0[folder].lines().map(|line| line.trim_start_matches("pub "));
        lines.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect()
    }
}

/// `a::{b, c::{d}}` as `a::b` and `a::c::d`.
fn flatten(tree: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = vec![String::new()];
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let name = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next().unwrap_or_default();
        let path = format!("{}{name}", prefixes.last().unwrap());
        if piece.ends_with('{') {
            prefixes.push(path);
        } else if !name.is_empty() {
            paths.push(path);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

impl Import {
    /// The folder that holds both ends, and the part of it that each lies in. Absent if one holds the other.
    fn between_siblings(&self) -> Option<(&[String], &str, &str)> {
        let depth = self.from.iter().zip(&self.to).take_while(|(one, other)| one == other).count();
        Some((&self.from[..depth], self.from.get(depth)?, self.to.get(depth)?))
    }

    fn describe(&self) -> String {
        format!("{} imports {}", self.from.join("/"), self.path)
    }
}

#[test]
fn imports_point_down() {
    let source = Crate::read("src");
    let mut upward = Vec::new();
    let mut checked = 0;
    for import in source.imports() {
        let Some((folder, from, to)) = import.between_siblings() else { continue };
        if LAYERED.iter().any(|layered| folder == *layered) {
            let parts = source.parts_of(folder);
            let rank = |part| parts.iter().position(|listed| *listed == part).unwrap();
            checked += 1;
            if rank(to) < rank(from) {
                upward.push(import.describe());
            }
        }
    }
    assert!(checked > 1000, "only {checked} imports were found");
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_part_of_the_broker_or_the_executor_imports_its_parents_types() {
    let source = Crate::read("src");
    let mut found = Vec::new();
    for import in source.imports() {
        let is_parent = LAYERED.iter().any(|layered| import.to == *layered) && import.from.starts_with(&import.to);
        let Some(part) = import.from.get(..=import.to.len()).filter(|_| is_parent) else { continue };
        // A single file beside `mod.rs` is a piece of the parent itself.
        if !source.parts_of(part).is_empty() {
            found.push(import.describe());
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for root in ["src", "bench/harness"] {
        let imports = Crate::read(root).imports();
        let mut edges: BTreeSet<_> = imports.iter().filter_map(Import::between_siblings).collect();
        assert!(!edges.is_empty());
        // An import of something that imports nothing is in no circle, nor is one by something that nobody imports.
        loop {
            let importers: BTreeSet<_> = edges.iter().map(|(folder, from, _)| (*folder, *from)).collect();
            let imported: BTreeSet<_> = edges.iter().map(|(folder, _, to)| (*folder, *to)).collect();
            let before = edges.len();
            edges.retain(|(folder, from, to)| {
                importers.contains(&(*folder, *to)) && imported.contains(&(*folder, *from))
            });
            if edges.len() == before {
                break;
            }
        }
        let circles: Vec<_> =
            edges.iter().map(|(folder, from, to)| format!("{}: {from} -> {to}", folder.join("/"))).collect();
        assert!(circles.is_empty(), "in {root}: {circles:#?}");
    }
}

#[test]
fn the_gate_has_no_io_clock_or_randomness() {
    for (file, code) in Crate::read("src/gate").0 {
        for impure in
            ["std::fs", "std::io", "std::net", "std::env", "std::process", "::now(", "random", "HashMap", "HashSet"]
        {
            assert!(!code.contains(impure), "{file:?} uses {impure}");
        }
    }
}
