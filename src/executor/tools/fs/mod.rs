//! The file tools.

mod decoder;
mod edit;
mod encoding;
mod excerpt;
mod first;
mod glob;
mod left_out;
mod list;
mod media;
mod pattern;
mod read;
mod search;
mod source;
mod walk;
mod write;

use std::fs::File;
use std::path::Path;

pub use decoder::{DECODER_ARGUMENT, decode};
pub(super) use edit::Edit;
pub(super) use list::List;
pub(super) use read::Read;
pub(super) use search::Search;
pub(super) use write::{Delete, Move, Write};

use crate::call::{Code, Fault, Result};
use crate::executor::workspace::{View, io_fault, shown};

/// Opens a regular file.
pub(super) fn open(view: &View, real: &Path) -> Result<(File, std::fs::Metadata)> {
    let name = view.named(real);
    let file = view.open_file(real).map_err(io_fault(&name))?;
    let metadata = file.metadata().map_err(io_fault(&name))?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(not_a_file(&name, metadata.is_dir())) }
}

fn not_a_file(real: &Path, is_folder: bool) -> Fault {
    let what = if is_folder { "a folder: fs_list shows what is in it" } else { "not a regular file" };
    Fault::new(Code::NotAFile, format!("{} is {what}", shown(real)))
}

/// As git does, takes a NUL near the start as the mark of a binary file.
fn is_binary(start: &[u8]) -> bool {
    memchr::memchr(0, start.get(..8000).unwrap_or(start)).is_some()
}

/// By its byte order mark.
fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

fn require_text(real: &Path, start: &[u8], size: u64) -> Result<()> {
    if !is_binary(start) && !is_utf16(start) {
        return Ok(());
    }
    let what = if is_utf16(start) { "UTF-16 text: convert it to UTF-8 first" } else { "a binary file" };
    Err(Fault::new(Code::BinaryFile, format!("{} ({size} bytes) is {what}", shown(real))))
}
