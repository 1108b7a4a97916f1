//! `init`: sets up an agent client in the current folder. Every file is read and merged before the
//! first is written, so one that does not parse changes nothing.

mod clients;
mod jsonc;
mod toml;

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use similar::TextDiff;

use self::clients::{Client, Template};
use super::kilo::{SERVER, is_on_path};
use super::output::{Lines, split};
use super::{Context, Exit};
use crate::call::{Code, Context as _, Fault, Result};

const PROGRAM: &str = "grantgate";
const BOM: &str = "\u{FEFF}";
/// Each pack, and the file that suggests it.
const PACKS: [(&str, &str); 5] = [
    ("rust", "Cargo.toml"),
    ("node", "package.json"),
    ("python", "pyproject.toml"),
    ("go", "go.mod"),
    ("make", "Makefile"),
];

#[derive(clap::Args)]
pub struct Init {
    #[arg(long)]
    client: Client,
}

/// A file's text with our settings in it.
struct Merged {
    text: String,
    /// The MCP servers that it declares.
    servers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Created,
    Changed,
    Unchanged,
    /// The user has another file of that name.
    Kept,
}

#[derive(Serialize)]
struct File {
    path: &'static str,
    outcome: Outcome,
    diff: String,
    #[serde(skip)]
    merged: Merged,
}

#[derive(Serialize)]
struct Report {
    files: Vec<File>,
    other_servers: BTreeSet<String>,
    packs: Vec<&'static str>,
    next: &'static str,
}

impl Init {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let plan = |(path, template)| {
            plan(path, &template).map_err(|why| {
                Fault::new(Code::InvalidRequest, format!("Nothing was changed. Mend {path} and run this again: {why}"))
            })
        };
        let files = self.client.files().into_iter().map(plan).collect::<Result<Vec<_>>>()?;
        for file in files.iter().filter(|file| matches!(file.outcome, Outcome::Created | Outcome::Changed)) {
            let folder = Path::new(file.path).parent().map_or(Ok(()), fs::create_dir_all);
            folder.and_then(|()| fs::write(file.path, &file.merged.text)).or_fault(Code::Io, file.path)?;
        }
        let elsewhere = self.client.other_files().iter().filter_map(|(path, servers)| {
            jsonc::servers_in(read(Path::new(path)).ok()??.trim_start_matches(BOM), servers)
        });
        let servers = files.iter().map(|file| file.merged.servers.clone()).chain(elsewhere).flatten();
        let report = Report {
            other_servers: servers.filter(|server| server != SERVER).collect(),
            packs: PACKS.into_iter().filter(|(_, sign)| Path::new(sign).exists()).map(|(pack, _)| pack).collect(),
            next: self.client.next(),
            files,
        };
        if !is_on_path() {
            context.out.remark(&["The client runs `grantgate`, which is not on your PATH: put it there.".into()]);
        }
        Ok(context.out.show(&report, describe))
    }
}

fn plan(path: &'static str, template: &Template) -> Result<File, String> {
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
        _ if old.is_none() => Outcome::Created,
        _ if before == after => Outcome::Unchanged,
        Template::IfAbsent(_) => Outcome::Kept,
        _ => Outcome::Changed,
    };
    let diff = match outcome {
        Outcome::Changed => TextDiff::from_lines(&before, &after).unified_diff().context_radius(1).to_string(),
        _ => String::new(),
    };
    merged.text.insert_str(0, bom);
    Ok(File { path, outcome, diff, merged })
}

/// The user may name our program by its path.
fn stands_for(theirs: &str, ours: &str) -> bool {
    theirs == ours || ours == PROGRAM && Path::new(theirs).ends_with(PROGRAM)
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

fn describe(report: &Report) -> Lines {
    let mut lines = Lines::new();
    for File { path, outcome, diff, .. } in &report.files {
        lines.push(match outcome {
            Outcome::Created => format!("created    {path}"),
            Outcome::Changed => format!("changed    {path}"),
            Outcome::Unchanged => format!("unchanged  {path}"),
            Outcome::Kept => format!("kept       {path}, which is yours. To get ours, delete it and run this again."),
        });
        lines.extend(split(diff).into_iter().map(|line| format!("    {line}")));
    }
    lines.push(String::new());
    lines.push(match Vec::from_iter(report.other_servers.iter().cloned()).as_slice() {
        [] => "Any other MCP server in the client's global configuration bypasses the gate.".into(),
        servers => format!(
            "Your other MCP servers bypass the gate: {}, and any in the client's global configuration.",
            servers.join(", ")
        ),
    });
    if !report.packs.is_empty() {
        lines.extend([
            String::new(),
            "The `shell` command works with no pack. For named build and test commands, put this line in".into(),
            "DIR/policy.toml, with DIR outside the project, and run `grantgate policy activate DIR`:".into(),
            format!("    packs = {:?}", report.packs),
        ]);
    }
    lines.extend([String::new(), report.next.into()]);
    lines
}
