//! Landlock and resource limits.

use std::fs;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope, path_beneath_rules,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::handle::Handle;
use super::mounts::DEVICES;
use super::{During, Level};
use crate::executor::sandbox::protocol::{Launch, Limits, Stage};

/// The newest rights that we know. Those beyond the required ABI are used where the kernel has them.
const NEWEST: ABI = ABI::V10;

/// The folders in which a command may make and change files.
pub fn writable(stage: &Stage, launch: &Launch) -> Vec<PathBuf> {
    [&launch.tree, &stage.home, &stage.tmp, &stage.cache]
        .into_iter()
        .chain(&stage.writable)
        .chain(&launch.writable)
        .chain(launch.standing.iter().map(|(place, _)| place))
        .cloned()
        .collect()
}

pub fn restrict_files(stage: &Stage, launch: &Launch) -> Result<(), String> {
    let mut write = writable(stage, launch);
    let mut read = Vec::new();
    let mut list = Vec::new();
    write.extend(DEVICES.map(PathBuf::from));
    // ABI 2 lets files move between folders. With no read-only mounts, truncation needs ABI 3.
    let required = if stage.level == Level::Overlay {
        write.extend(["/dev", "/var/tmp"].map(PathBuf::from));
        read.push("/".into());
        ABI::V2
    } else {
        // The launcher has no terminal, so this can only be one that the command has made.
        write.push("/dev/tty".into());
        read.extend(launch.readable.iter().cloned().chain(["/proc".into()]));
        // A lent folder has rules of its own, even if it lies in the system, as `/opt/lib` does.
        let holes: Vec<_> = stage.holes.iter().chain(launch.lent.iter().map(|lent| &lent.top)).cloned().collect();
        stage.readable.iter().for_each(|path| around_holes(path, &holes, &mut read, &mut list));
        ABI::V3
    };
    let restrict = || {
        let ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(required))?;
        let mut ruleset = ruleset
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(NEWEST))?
            .scope(Scope::Signal)?;
        // A network namespace keeps these in, and lets the programs of one view reach each other.
        if stage.level == Level::Copy {
            ruleset = ruleset.scope(Scope::from_all(NEWEST))?.handle_access(AccessNet::from_all(NEWEST))?;
        }
        let rules =
            path_beneath_rules(&read, AccessFs::from_read(ABI::V3)).chain(path_beneath_rules(&list, AccessFs::ReadDir));
        // With namespaces, only these are mounted. What has gone or become a link is left out.
        let lent = || launch.lent.iter().filter(|_| stage.level == Level::Copy);
        let entries = lent().flat_map(|lent| &lent.entries).flat_map(|path| Handle::open(path));
        let listable = lent().flat_map(|lent| &lent.listable).flat_map(|path| Handle::open(path));
        ruleset
            .create()?
            .add_rules(rules)?
            .add_rules(path_beneath_rules(entries, AccessFs::from_read(ABI::V3)))?
            .add_rules(path_beneath_rules(listable, AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(&write, AccessFs::from_all(NEWEST)))?
            .restrict_self()
    };
    let missing = format!(
        "Landlock ABI {required} or later is needed (Linux {})",
        if required == ABI::V2 { "5.19" } else { "6.2" }
    );
    let status = restrict().during(&missing)?;
    if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs { Err(missing) } else { Ok(()) }
}

/// Landlock cannot deny a path below an allowed one, so a folder with a hole is allowed entry by entry.
fn around_holes(path: &Path, holes: &[PathBuf], read: &mut Vec<PathBuf>, list: &mut Vec<PathBuf>) {
    if !holes.iter().any(|hole| hole.starts_with(path)) {
        return read.push(path.into());
    }
    if holes.iter().any(|hole| hole == path) {
        return;
    }
    list.push(path.into());
    // A rule on a link would allow wherever it leads.
    for entry in fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
    {
        around_holes(&entry.path(), holes, read, list);
    }
}

/// These hold for each process. The supervisor and the broker watch the totals. There is none on
/// address space, which Node, Go and the JVM reserve far beyond what they use.
pub fn limit_resources(limits: &Limits) -> Result<(), String> {
    let wanted = [
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_CPU, limits.cpu_seconds + 1),
        (Resource::RLIMIT_FSIZE, limits.disk_bytes + 1),
    ];
    for (resource, limit) in wanted {
        getrlimit(resource)
            .and_then(|(_, hard)| setrlimit(resource, limit.min(hard), limit.min(hard)))
            .during("resource limits")?;
    }
    Ok(())
}

/// The supervisor keeps a handle for many of a command's sockets and files. The command has started by now, and
/// keeps the usual limit.
pub fn allow_many_handles() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}
