//! The decoder's own process. The file is its standard input, and it prints one JSON `Result`.

use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::{pdf, picture};

pub const MAX_MEMORY_BYTES: u64 = 1 << 30;
const MAX_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Picture,
    Pages(RangeInclusive<usize>),
}

/// The program's `main` when it is a decoder. Its second argument is an [`Order`].
pub fn decode() -> ExitCode {
    let order = std::env::args_os().nth(2).and_then(|order| serde_json::from_slice(order.as_encoded_bytes()).ok());
    match (order, limit_self()) {
        (None, _) => ExitCode::FAILURE,
        (_, Err(error)) => answer::<()>(Err(format!("its decoder could not be limited: {error}"))),
        (Some(Order::Picture), _) => answer(input().and_then(|bytes| picture::prepare(&bytes))),
        (Some(Order::Pages(wanted)), _) => answer(input().and_then(|bytes| pdf::extract(bytes, wanted))),
    }
}

fn limit_self() -> io::Result<()> {
    // A core dump would hold the file.
    nix::sys::prctl::set_dumpable(false)?;
    let most = getrlimit(Resource::RLIMIT_DATA)?.0.min(MAX_MEMORY_BYTES);
    setrlimit(Resource::RLIMIT_DATA, most, most)?;
    let watchdog = || {
        std::thread::sleep(MAX_TIME);
        let _ = answer::<()>(Err(format!("it takes more than {} seconds to decode", MAX_TIME.as_secs())));
        std::process::exit(1)
    };
    std::thread::Builder::new().spawn(watchdog).map(drop)
}

fn input() -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| format!("it cannot be read: {error}"))?;
    Ok(bytes)
}

fn answer<T: Serialize>(result: Result<T, String>) -> ExitCode {
    let printed = writeln!(io::stdout(), "{}", crate::call::Json::of(&result).text());
    if printed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
