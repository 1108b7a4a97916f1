//! Starts a broker for a client that finds none.

use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::Client;
use crate::api::DEFAULT_ADDRESS;
use crate::call::{Code, Context, Fault, Result};
use crate::home::{Home, Key, private_folder};

const START_TIME: Duration = Duration::from_secs(20);

impl Client {
    pub fn connect_or_start(home: &Home, key: Key) -> Result<Self> {
        ensure_running(home).map_err(|fault| Fault::refused(fault.code, fault))?;
        Self::connect(home, key)
    }
}

/// Starts a broker if none runs. It outlives this process, and logs to `broker.log` in its home.
pub fn ensure_running(home: &Home) -> Result<()> {
    if home.running_at().is_some() {
        return Ok(());
    }
    let log = home.path().join("broker.log");
    let spawn = || {
        private_folder(home.path())?;
        let log = std::fs::File::options().create(true).append(true).mode(0o600).open(&log)?;
        // Clients find it through its home, so any port will do if another home's broker has the usual one.
        let address =
            if std::net::TcpListener::bind(DEFAULT_ADDRESS).is_ok() { DEFAULT_ADDRESS } else { "127.0.0.1:0" };
        let mut serve = Command::new(std::env::current_exe()?);
        serve.args(["serve", "--listen", address]).env("GRANTGATE_HOME", std::path::absolute(home.path())?);
        serve.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()
    };
    let mut broker = spawn().or_fault(Code::Unreachable, "cannot start the broker")?;
    let mut until = Instant::now() + START_TIME;
    while home.running_at().is_none() {
        // It also ends if another client's broker took the home first.
        if broker.try_wait().is_ok_and(|status| status.is_some()) {
            until = until.min(Instant::now() + Duration::from_secs(2));
        }
        if Instant::now() > until {
            return Err(Fault::new(Code::Unreachable, format!("the broker did not start. See {}.", log.display())));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = std::thread::Builder::new().spawn(move || broker.wait());
    Ok(())
}
