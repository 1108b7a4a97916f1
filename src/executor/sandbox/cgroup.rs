//! Hard limits on memory and processes, where the broker was given a cgroup (v2) of its own, as
//! systemd's `Delegate=yes` does. Without one, the launcher's polling enforces the same limits.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::protocol::Limits;
use crate::call::{Fault, random};

pub struct Delegation(PathBuf);

pub struct Group(PathBuf, Limits);

impl Delegation {
    pub fn adopt() -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new("/sys/fs/cgroup").join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let is_delegated = ["user.delegate", "trusted.delegate"]
            .iter()
            .any(|mark| xattr::get(&own, mark).is_ok_and(|value| value.is_some()));
        let is_alone = fs::read_to_string(own.join("cgroup.procs")).ok()?.trim() == std::process::id().to_string();
        (is_delegated && is_alone).then_some(())?;
        // A cgroup that hands controllers down may hold no process itself.
        fs::create_dir_all(own.join("broker")).ok()?;
        fs::write(own.join("broker/cgroup.procs"), "0").ok()?;
        fs::write(own.join("cgroup.subtree_control"), "+memory +pids").ok()?;
        Some(Self(own))
    }

    pub fn group(&self, limits: &Limits) -> io::Result<Group> {
        // A group cannot be removed until its launcher has gone, so each sweeps up the earlier ones.
        let is_old = |entry: &fs::DirEntry| {
            entry
                .metadata()
                .and_then(|group| group.modified())
                .is_ok_and(|made| made.elapsed().is_ok_and(|age| age.as_secs() > 60))
        };
        fs::read_dir(&self.0)?.flatten().filter(is_old).for_each(|entry| drop(fs::remove_dir(entry.path())));
        let group = Group(self.0.join(hex::encode(random::<6>().map_err(io::Error::other)?)), *limits);
        fs::create_dir(&group.0)?;
        fs::write(group.0.join("memory.max"), limits.memory_bytes.to_string())?;
        fs::write(group.0.join("pids.max"), (limits.processes + 2).to_string())?;
        Ok(group)
    }
}

impl Group {
    /// The file that a process writes `0` to in order to join.
    pub fn members(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }

    /// The limit that the kernel had to enforce.
    pub fn breach(&self) -> Option<Fault> {
        let happened = |file, event| {
            let events = fs::read_to_string(self.0.join(file)).unwrap_or_default();
            events.lines().filter_map(|line| line.split_once(' ')).any(|(name, count)| name == event && count != "0")
        };
        let memory = happened("memory.events", "oom_kill").then(|| self.1.memory_breach());
        memory.or_else(|| happened("pids.events", "max").then(|| self.1.process_breach()))
    }
}
