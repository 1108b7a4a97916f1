//! Sets up an agent client in the current folder. Every file is read and merged before the
//! first is written, so one that does not parse changes nothing.

mod clients;
mod jsonc;
mod merged;
mod toml;

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use similar::TextDiff;

pub use clients::AgentClient;
use clients::Template;
use merged::Merged;

use super::program::SERVER;
use crate::call::{Code, Context, Fault, Result};

const BOM: &str = "\u{FEFF}";
/// Each pack, and the file that suggests it.
const PACKS: [(&str, &str); 5] = [
    ("rust", "Cargo.toml"),
    ("node", "package.json"),
    ("python", "pyproject.toml"),
    ("go", "go.mod"),
    ("make", "Makefile"),
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileOutcome {
    Created,
    Changed,
    Unchanged,
    /// The user has another file of that name.
    Kept,
}

#[derive(Serialize)]
pub struct SetupFile {
    pub path: &'static str,
    pub outcome: FileOutcome,
    pub diff: String,
    #[serde(skip)]
    merged: Merged,
}

#[derive(Serialize)]
pub struct Setup {
    pub files: Vec<SetupFile>,
    pub other_servers: BTreeSet<String>,
    pub packs: Vec<&'static str>,
    pub next: &'static str,
}

pub fn set_up(client: AgentClient) -> Result<Setup> {
    let mut files = Vec::new();
    for (path, template) in client.files() {
        let file = plan(path, &template).map_err(|why| {
            Fault::new(Code::InvalidRequest, format!("Nothing was changed. Mend {path} and run this again: {why}"))
        })?;
        files.push(file);
    }
    for file in files.iter().filter(|file| matches!(file.outcome, FileOutcome::Created | FileOutcome::Changed)) {
        if let Some(folder) = Path::new(file.path).parent() {
            fs::create_dir_all(folder).or_fault(Code::Io, file.path)?;
        }
        fs::write(file.path, &file.merged.text).or_fault(Code::Io, file.path)?;
    }
    let elsewhere = client
        .other_files()
        .iter()
        .filter_map(|(path, servers)| jsonc::servers_in(read(Path::new(path)).ok()??.trim_start_matches(BOM), servers));
    let servers = files.iter().map(|file| file.merged.servers.clone()).chain(elsewhere).flatten();
    Ok(Setup {
        other_servers: servers.filter(|server| server != SERVER).collect(),
        packs: PACKS.into_iter().filter(|(_, sign)| Path::new(sign).exists()).map(|(pack, _)| pack).collect(),
        next: client.next(),
        files,
    })
}

fn plan(path: &'static str, template: &Template) -> Result<SetupFile, String> {
    let old = read(Path::new(path)).map_err(|error| error.to_string())?;
    let whole = old.as_deref().unwrap_or_default();
    let (bom, theirs) = whole.strip_prefix(BOM).map_or(("", whole), |rest| (BOM, rest));
    let mut merged = match template {
        Template::Jsonc { ours, servers } => jsonc::merge(theirs, ours, servers)?,
        Template::Toml { ours, servers } => toml::merge(theirs, ours, servers)?,
        Template::Whole(ours) | Template::IfAbsent(ours) => Merged { text: (*ours).into(), servers: Vec::new() },
    };
    let (before, after) = (theirs.replace("\r\n", "\n"), merged.text.replace("\r\n", "\n"));
    let outcome = match template {
        _ if old.is_none() => FileOutcome::Created,
        _ if before == after => FileOutcome::Unchanged,
        Template::IfAbsent(_) => FileOutcome::Kept,
        _ => FileOutcome::Changed,
    };
    let diff = match outcome {
        FileOutcome::Changed => TextDiff::from_lines(&before, &after).unified_diff().context_radius(1).to_string(),
        _ => String::new(),
    };
    merged.text.insert_str(0, bom);
    Ok(SetupFile { path, outcome, diff, merged })
}

/// A cloned repository's link must not make us write elsewhere.
fn read(path: &Path) -> io::Result<Option<String>> {
    let nearest = path.ancestors().find(|path| path.is_symlink() || path.exists()).unwrap_or(Path::new("."));
    if !nearest.canonicalize()?.starts_with(std::env::current_dir()?) {
        return Err(io::Error::other("a link leads out of this folder"));
    }
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
}
