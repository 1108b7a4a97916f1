//! `serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::context::Context;
use super::output::Exit;
use crate::api;
use crate::broker::Broker;
use crate::call::Result;

#[derive(clap::Args)]
pub struct Serve {
    /// A loopback address. Port 0 takes any free port; the URL is in $GRANTGATE_HOME/endpoint.
    #[arg(long, value_name = "ADDR", default_value = api::DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Activate the *.toml files in this folder. Without it, the policy activated last stays.
    #[arg(long, value_name = "DIR")]
    policy: Option<PathBuf>,
    /// How much to log: error, warn, info or debug.
    #[arg(long, value_name = "LEVEL", env = "GRANTGATE_LOG", default_value = "info")]
    log: tracing::Level,
}

impl Serve {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        use tracing_subscriber::prelude::*;
        abort_on_panic();
        // Libraries log what they send, so only our own events are written.
        let ours = tracing_subscriber::filter::Targets::new().with_target("grantgate", self.log);
        let log =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        let _ = tracing_subscriber::registry().with(log).with(ours).try_init();
        // The usual soft limit of 1,024 files is too few for a full house of connections.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 16), hard));
        api::serve(Broker::start(&context.home, self.policy.as_deref())?, self.listen).map(|()| Exit::Success)
    }
}

/// A thread that unwinds leaves what it shares half changed: a commit that all later ones wait for, or a
/// call that runs for ever. A start recovers from a crash at any moment, so a panic becomes a crash.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // A core dump would hold every key and secret.
        let _ = nix::sys::prctl::set_dumpable(false);
        report(panic);
        std::process::abort();
    }));
}
