//! `doctor`: what works on this machine, and what to do about what does not.

use std::os::unix::fs::PermissionsExt;

use serde::Serialize;

use super::context::Context;
use super::level::{own_path, step_to_overlay, support};
use super::output::{Exit, split, table};
use crate::broker::Overview;
use crate::call::{Level, count, name_of};
use crate::executor::{Executor, ServerInfo, Support, WatchShortage};
use crate::home::Key;
use crate::ledger;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Health,
    detail: String,
}

type Finding = (Health, String);

pub(super) fn run(context: &Context) -> Exit {
    let findings = [
        ("kernel", kernel()),
        ("home", home(context)),
        ("audit", audit(context)),
        ("broker", broker(context)),
        ("sandbox", sandbox(context)),
    ];
    let mut checks: Vec<_> =
        findings.into_iter().map(|(name, (status, detail))| Check { name, status, detail }).collect();
    for (status, detail) in watches(context) {
        checks.push(Check { name: "watches", status, detail });
    }
    for (status, detail) in lowered_workspaces(context) {
        checks.push(Check { name: "workspace", status, detail });
    }
    for (status, detail) in servers(context) {
        checks.push(Check { name: "server", status, detail });
    }
    for (name, detail) in super::space::report(&context.home) {
        checks.push(Check { name, status: Health::Ok, detail });
    }
    context.out.show(&checks, |checks| {
        table(checks.iter().map(|check| [name_of(&check.status), check.name.into(), check.detail.clone()]))
    });
    Exit::from_success(checks.iter().all(|check| check.status != Health::Fail))
}

fn kernel() -> Finding {
    match Executor::check_kernel() {
        Ok(()) => (Health::Ok, "paths can be resolved safely (openat2)".into()),
        Err(fault) => (Health::Fail, format!("{fault}. grantgate needs Linux 5.6 or later.")),
    }
}

fn home(context: &Context) -> Finding {
    let path = context.home.path();
    let place = path.display();
    match path.metadata() {
        Ok(_) if !context.home.ledger().exists() => (Health::Ok, format!("{place} is filled on the first start")),
        Ok(metadata) if metadata.permissions().mode() & 0o077 != 0 => {
            (Health::Fail, format!("others can enter {place}: run `chmod 700` on it"))
        }
        Ok(_) => match Key::ALL.into_iter().try_for_each(|key| context.home.seed(key).map(drop)) {
            Ok(()) => (Health::Ok, format!("{place} is private and has its keys")),
            Err(fault) => (Health::Fail, fault.message),
        },
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            (Health::Ok, format!("{place} is made on the first start"))
        }
        Err(error) => (Health::Fail, format!("{place}: {error}")),
    }
}

fn audit(context: &Context) -> Finding {
    if !context.home.ledger().exists() {
        return (Health::Ok, "there is no log yet".into());
    }
    match ledger::verify_home(&context.home, None) {
        Ok(report) => (Health::Ok, format!("{} verified", count(report.head.seq as usize, "record"))),
        Err(fault) => (Health::Fail, fault.message),
    }
}

fn broker(context: &Context) -> Finding {
    let Ok(operator) = context.operator() else {
        return (Health::Warn, "not running: start it with `grantgate serve`".into());
    };
    match operator.get::<Overview>("/v1/overview") {
        Err(fault) => (Health::Fail, fault.message),
        Ok(Overview { hold: Some(why), .. }) => {
            (Health::Warn, format!("on hold ({why}): lift it with `grantgate resume`"))
        }
        Ok(Overview { unknown, .. }) if !unknown.is_empty() => (
            Health::Warn,
            format!("{} with an unknown outcome: see `grantgate log --stage unknown`", count(unknown.len(), "call")),
        ),
        Ok(overview) => (
            Health::Ok,
            format!("{} at {}, {} waiting", overview.version, operator.url(), count(overview.pending, "proposal")),
        ),
    }
}

fn sandbox(context: &Context) -> Finding {
    let Support { level, shortfall, cgroups } = match support(context) {
        Ok(support) => support,
        Err(fault) => return (Health::Fail, fault.message),
    };
    let shortfall = shortfall.unwrap_or_default();
    match level {
        Some(Level::Overlay) => (
            Health::Ok,
            format!("overlay level, with limits enforced by {}", if cgroups { "cgroups" } else { "polling" }),
        ),
        Some(Level::Copy) => (Health::Warn, format!("copy level ({shortfall}). {}", step_to_overlay(&shortfall))),
        None => (Health::Warn, format!("none, so commands are refused ({shortfall}). The file tools work.")),
    }
}

/// A warning for each of the kernel's limits that the running broker has met.
fn watches(context: &Context) -> Vec<Finding> {
    let overview = context.operator().and_then(|operator| operator.get::<Overview>("/v1/overview"));
    let warn = |WatchShortage { setting, value, folders }| {
        let raised = value.saturating_add(folders).saturating_mul(2);
        let detail = format!(
            "{setting} is {value}, which leaves {} without a watch, so calls are slower. The broker takes three quarters \
             of it at most. Run `sudo sysctl {setting}={raised}`, and put that setting in /etc/sysctl.d to keep it",
            count(folders, "folder")
        );
        (Health::Warn, detail)
    };
    overview.into_iter().flat_map(|overview| overview.watch_shortages).map(warn).collect()
}

/// A warning for each workspace whose last command could not have the overlay level.
fn lowered_workspaces(context: &Context) -> Vec<Finding> {
    let overview = context.operator().and_then(|operator| operator.get::<Overview>("/v1/overview"));
    let warn = |(workspace, obstacle)| (Health::Warn, format!("copy level in {workspace}, since {obstacle}"));
    overview.into_iter().flat_map(|overview| overview.lowered_workspaces).map(warn).collect()
}

/// A warning for each server that its `write` paths keep from starting, and for each path that one changes unjudged.
fn servers(context: &Context) -> Vec<Finding> {
    let servers = context.operator().and_then(|operator| operator.get::<Vec<ServerInfo>>("/v1/servers"));
    let mut findings = Vec::new();
    for server in servers.unwrap_or_default() {
        let warn = |warning| (Health::Warn, format!("{}: {warning}", server.name));
        findings.extend(super::server::warnings(&server).into_iter().map(warn));
    }
    findings
}

pub(super) fn apparmor_profile(context: &Context) -> Exit {
    // AppArmor reads the path as a glob.
    let escaped: String =
        own_path().chars().flat_map(|c| r#"\"*?[]{}^"#.contains(c).then_some('\\').into_iter().chain([c])).collect();
    let profile = include_str!("../../packaging/apparmor-profile").replace("/usr/bin/grantgate", &escaped);
    context.out.show(&profile, |profile| split(profile))
}
