//! How long each client waits for a call. A command that would outlast that becomes a job.

use std::time::Duration;

/// By the start of the name that a client gives: the seconds after which it gives up, if progress does not keep it.
const LIMITS: [(&str, Option<u32>); 4] = [
    // It then goes on without the result.
    ("claude-code", Some(120)),
    // The `tool_timeout_sec` that `init` writes.
    ("codex", Some(600)),
    ("kilo", None),
    ("opencode", None),
];
/// The default of the protocol's own libraries.
const USUAL_SECONDS: u32 = 60;
/// For the last exposure check, and the answer's way back.
const MARGIN_SECONDS: u32 = 12;

/// Absent if the client waits for as long as it takes.
pub(super) fn of(client: &str, gets_progress: bool) -> Option<Duration> {
    let client = client.to_lowercase();
    let limit = match LIMITS.iter().find(|(name, _)| client.starts_with(name)) {
        Some((_, None)) if gets_progress => return None,
        Some((_, Some(seconds))) => *seconds,
        _ => USUAL_SECONDS,
    };
    Some(Duration::from_secs((limit - MARGIN_SECONDS).into()))
}
