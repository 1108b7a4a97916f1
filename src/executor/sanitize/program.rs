//! Runs the operator's own sanitizer. Each run has an empty folder and caches of its own, so it can
//! neither see a workspace nor leave the text for a later one.

use std::fs;
use std::path::PathBuf;

use super::MAX_BYTES;
use crate::call::{Cancel, Code, Fault};
use crate::executor::sandbox::{Ending, Job, Sandbox, Site};
use crate::policy::{Limit, Policy};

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
    let site = Site {
        policy,
        workspace: &folder,
        state: scratch.path().into(),
        private: private.into(),
        masks: Default::default(),
        links: Vec::new(),
        readable: Vec::new(),
    };
    let job = Job {
        argv: WITH_INPUT.map(String::from).into_iter().chain(argv.iter().cloned()).collect(),
        cwd: PathBuf::new(),
        env: Vec::new(),
        writable: Vec::new(),
        timeout: policy.seconds(Limit::SanitizerSeconds),
        output_bytes: MAX_BYTES,
        gateway: None,
        interrupt: &|| cancel.poll().then(|| Fault::new(Code::Cancelled, "the call was cancelled")),
    };
    // A fault of the sandbox could name a file that the program made.
    let (ending, output) = sandbox.run_once(&site, &job).map_err(|_| "the sandbox failed: see `grantgate doctor`")?;
    match ending {
        Ending::Exited(0) if output.dropped > 0 => Err(format!("it printed more than {} MiB", MAX_BYTES >> 20)),
        Ending::Exited(0) => {
            let mut clean = output.bytes();
            // Most programs end their last line, which would spoil a subject or a header.
            clean.pop_if(|last| *last == b'\n' && !text.ends_with('\n'));
            String::from_utf8(clean).map_err(|_| "what it printed is not UTF-8".into())
        }
        Ending::Exited(status) => Err(format!("it ended with status {status}")),
        Ending::Killed(fault) => Err(format!("it was stopped: {fault}")),
    }
}
