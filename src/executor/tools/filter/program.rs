//! Runs the operator's own sanitizer. Each run has an empty folder and caches of its own, so it can
//! neither see a workspace nor leave the text for a later one.

use std::fs;
use std::path::PathBuf;

use crate::call::{Cancel, Code, Fault, Result};
use crate::executor::sandbox::{Exit, Program, Sandbox, Site};
use crate::policy::{Limit, Policy};

/// The most that a sanitizer takes, and the most that a program may give.
pub const MAX_BYTES: usize = 8 << 20;

/// The sandbox gives a program no standard input, so a shell connects the file.
const WITH_INPUT: [&str; 4] = ["sh", "-c", "exec \"$@\" <input", "sanitizer"];

/// An error completes "since ...". It tells nothing that the program printed, which may be its input.
pub fn run(
    sandbox: &Sandbox,
    policy: &Policy,
    private: &[PathBuf],
    argv: &[String],
    text: &str,
    cancel: &Cancel,
) -> Result<String, String> {
    let scratch = sandbox.scratch().map_err(|fault| fault.message)?;
    let folder = scratch.path().join("text");
    fs::create_dir(&folder)
        .and_then(|()| fs::write(folder.join("input"), text))
        .map_err(|error| format!("its input could not be written: {error}"))?;
    let site = Site::bare(policy, &folder, scratch.path().into(), private);
    let argv = WITH_INPUT.into_iter().chain(argv.iter().map(String::as_str));
    let program = Program {
        timeout: policy.seconds(Limit::SanitizerSeconds),
        output_bytes: MAX_BYTES,
        ..Program::new(policy, argv)
    };
    let interrupt = || cancel.poll().then(|| Fault::new(Code::Cancelled, "the call was cancelled"));
    // A fault of the sandbox could name a file that the program made.
    let (exit, output) =
        sandbox.run_once(&site, &program, &interrupt).map_err(|_| "the sandbox failed: see `grantgate doctor`")?;
    match exit {
        Exit::Exited(0) if output.dropped > 0 => Err(format!("it printed more than {} MiB", MAX_BYTES >> 20)),
        Exit::Exited(0) => {
            let mut clean = output.bytes();
            // Most programs end their last line, which would spoil a subject or a header.
            clean.pop_if(|last| *last == b'\n' && !text.ends_with('\n'));
            String::from_utf8(clean).map_err(|_| "what it printed is not UTF-8".into())
        }
        Exit::Exited(status) => Err(format!("it ended with status {status}")),
        Exit::Stopped(_) => Err("it was stopped".into()),
        Exit::Killed(fault) => Err(format!("it was stopped: {fault}")),
    }
}
