//! Where policy text comes from: the files embedded in the binary, and the operator's folder.

use std::fs;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::{Code, Context, Fault, Result};

const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub name: String,
    pub text: String,
}

macro_rules! embedded {
    ($file:expr) => {
        Source {
            name: concat!("risk-classes/", $file).into(),
            text: include_str!(concat!("../../risk-classes/", $file)).into(),
        }
    };
}

impl Source {
    pub(super) fn forbidden() -> Self {
        embedded!("forbidden.toml")
    }

    pub(super) fn defaults() -> Vec<Self> {
        vec![
            embedded!("default.toml"),
            embedded!("commands.toml"),
            embedded!("package-managers.toml"),
            embedded!("roles.toml"),
        ]
    }

    /// The built-in packs, by name.
    pub fn packs() -> Vec<(&'static str, Self)> {
        macro_rules! packs {
            ($($name:literal),*) => { vec![$(($name, embedded!(concat!("packs/", $name, ".toml")))),*] };
        }
        packs![
            "rust",
            "node",
            "python",
            "go",
            "make",
            "docs",
            "strict",
            "mcp-git",
            "mcp-memory",
            "mcp-fetch",
            "mcp-github"
        ]
    }

    pub fn read(file: &Path) -> Result<Self> {
        let name = file.display().to_string();
        let metadata = fs::metadata(file).or_fault(Code::InvalidPolicy, &name)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(Fault::new(Code::InvalidPolicy, format!("{name} is not a file of at most 8 MiB")));
        }
        let text = fs::read_to_string(file).or_fault(Code::InvalidPolicy, format_args!("{name} must be UTF-8 text"))?;
        Ok(Self { name, text })
    }

    /// One file, or those of a folder.
    pub fn read_path(path: &Path) -> Result<Vec<Self>> {
        if path.is_dir() { Self::read_folder(path) } else { Ok(vec![Self::read(path)?]) }
    }

    /// The `*.toml` files of a folder, in the order of their names.
    pub fn read_folder(folder: &Path) -> Result<Vec<Self>> {
        let listing = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<_> = listing
            .or_fault(Code::InvalidPolicy, format_args!("cannot read the policy folder {}", folder.display()))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")));
        files.sort();
        files.iter().map(|file| Self::read(file)).collect()
    }
}
