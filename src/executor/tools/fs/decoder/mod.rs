//! Decodes images and PDFs, each in a process of its own that has limits on its memory and its time.
//!
//! A damaged file can make a library panic, loop or ask for gigabytes. Only that process ends then.

mod layout;
mod pdf;
mod picture;
mod process;

use std::fs::File;
use std::io::Seek;
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};

use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;

pub(super) use pdf::{PageText, Pages, is_pdf};
pub(super) use picture::{Encoded, Picture, is_image};
pub use process::decode;
use process::{MAX_MEMORY_BYTES, Order};

use crate::call::Json;
use crate::ledger::EffectToken;

/// As the program's first argument, makes it a decoder.
pub const DECODER_ARGUMENT: &str = "__decode";
/// Further files wait their turn.
const MAX_AT_ONCE: usize = 3;

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// An error, here and below, completes "the file cannot be shown, since ...".
pub(super) fn picture(token: &EffectToken, file: File) -> Result<Picture, String> {
    run(token, file, &Order::Picture)
}

/// The first of the wanted pages, as many as one read takes.
pub(super) fn pages(token: &EffectToken, file: File, wanted: RangeInclusive<usize>) -> Result<Pages, String> {
    run(token, file, &Order::Pages(wanted))
}

fn run<T: DeserializeOwned>(_: &EffectToken, mut file: File, order: &Order) -> Result<T, String> {
    file.rewind().map_err(|error| format!("it cannot be read: {error}"))?;
    // The running binary, even if its file has been replaced since.
    let mut command = Command::new("/proc/self/exe");
    command.args([DECODER_ARGUMENT, Json::of(order).text()]).env_clear().stdin(file).stderr(Stdio::null());
    // The allocator would otherwise reserve a gigabyte before the limit is set.
    command.env("MIMALLOC_ARENA_RESERVE", "64MiB");
    let output = in_turn(|| command.output()).map_err(|error| format!("its decoder did not start: {error}"))?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        Err(format!("it is damaged, or takes more than {} MiB of memory to decode", MAX_MEMORY_BYTES >> 20))
    })
}

fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    let mut running = RUNNING.lock();
    ENDED.wait_while(&mut running, |running| *running >= MAX_AT_ONCE);
    *running += 1;
    drop(running);
    let outcome = work();
    *RUNNING.lock() -= 1;
    ENDED.notify_one();
    outcome
}
