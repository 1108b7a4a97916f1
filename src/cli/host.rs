//! `host`: takes one event of the Kilo plugin from standard input, and prints the reply as JSON.

use std::io::Read;

use super::context::Context;
use super::output::{Exit, Output};
use crate::call::{Code, Context as _, Result};
use crate::integrations::kilo;

const MAX_INPUT_BYTES: u64 = 32 << 20;

pub(super) fn run(context: &Context) -> Result<Exit> {
    let mut input = Vec::new();
    std::io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut input).or_fault(Code::Io, "standard input")?;
    let reply = kilo::answer_event(&context.home, &input)?;
    Ok(Output { json: true }.show(&reply, |_| Vec::new()))
}
