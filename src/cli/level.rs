//! The sandbox's level on this machine, and the step to a better one, for `doctor` and `init`.

use super::context::Context;
use crate::broker::Overview;
use crate::call::{Code, Context as _, Result};
use crate::executor::{Executor, Support};

/// The running broker's sandbox, or else the one that a broker would get.
pub(super) fn support(context: &Context) -> Result<Support> {
    if let Ok(overview) = context.operator().and_then(|operator| operator.get::<Overview>("/v1/overview")) {
        return Ok(overview.sandbox);
    }
    let folder = tempfile::tempdir().or_fault(Code::Io, "a folder for the trial")?;
    Executor::probe_sandbox(&folder.path().canonicalize().or_fault(Code::Io, "a folder for the trial")?)
}

/// `shortfall` is why the overlay level is not in use.
pub(super) fn step_to_overlay(shortfall: &str) -> String {
    if shortfall.contains("GRANTGATE_SANDBOX") {
        return "For the overlay level, start the broker without that variable.".into();
    }
    let binary = own_path().replace('\'', r"'\''");
    format!(
        "The overlay level needs user namespaces, which a container must be started with the right to make. \
         Where AppArmor restricts them, as on Ubuntu 24.04, this gives the overlay level after a restart of the broker: \
         '{binary}' doctor --apparmor-profile | sudo sh -c 'cat > /etc/apparmor.d/grantgate && apparmor_parser -r /etc/apparmor.d/grantgate'"
    )
}

pub(super) fn own_path() -> String {
    std::env::current_exe().map_or_else(|_| "grantgate".into(), |path| path.display().to_string())
}
