//! The command's processes and what they use, read from `/proc`.

use std::collections::HashMap;
use std::fs;

use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{SysconfVar, getpid, sysconf};

use crate::call::Fault;
use crate::executor::sandbox::protocol::Limits;

/// `/proc` counts CPU time in hundredths of a second.
const TICKS_PER_SECOND: u64 = 100;

pub struct Process {
    pub id: i32,
    parent: i32,
    pub group: i32,
    /// Its own, and that of the children it has waited for.
    ticks: u64,
    threads: u64,
    pages: u64,
}

fn read(id: i32) -> Option<Process> {
    let line = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The name before the last `)` is the command's to choose. Field 3 comes after it.
    let fields: Vec<_> = str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<i64>().ok();
    let count = |number| field(number).unwrap_or(0).unsigned_abs();
    Some(Process {
        id,
        parent: field(4)? as i32,
        group: field(5)? as i32,
        ticks: (14..=17).map(count).sum(),
        threads: count(20),
        pages: count(24),
    })
}

pub fn is_descendant(id: i32) -> bool {
    std::iter::successors(read(id), |process| read(process.parent))
        .take(4096)
        .any(|process| process.parent == getpid().as_raw())
}

pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    for process in fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?))
    {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = Vec::new();
    let mut ahead = vec![getpid().as_raw()];
    while let Some(parent) = ahead.pop() {
        let born = children.remove(&parent).unwrap_or_default();
        ahead.extend(born.iter().map(|process| process.id));
        found.extend(born);
    }
    found
}

/// The limit that the command has passed. Unlike `RLIMIT_NPROC`, this holds for root too.
pub fn breach(limits: &Limits) -> Option<Fault> {
    let processes = descendants();
    let sum = |of: &dyn Fn(&Process) -> u64| processes.iter().map(of).sum::<u64>();
    let reaped = getrusage(UsageWho::RUSAGE_CHILDREN)
        .map_or(0, |usage| (usage.user_time() + usage.system_time()).tv_sec().unsigned_abs());
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, i64::unsigned_abs);
    if sum(&|process| process.threads) > limits.processes {
        Some(limits.process_breach())
    } else if reaped + sum(&|process| process.ticks) / TICKS_PER_SECOND >= limits.cpu_seconds {
        Some(limits.cpu_breach())
    } else if sum(&|process| process.pages * page) > limits.memory_bytes
        // Shared pages count once for each process above. Their fair share is slower to read.
        && sum(&|process| fair_share(process.id).unwrap_or(process.pages * page)) > limits.memory_bytes
    {
        Some(limits.memory_breach())
    } else {
        None
    }
}

fn fair_share(id: i32) -> Option<u64> {
    let totals = fs::read_to_string(format!("/proc/{id}/smaps_rollup")).ok()?;
    let kib: u64 =
        totals.lines().find_map(|line| line.strip_prefix("Pss:"))?.trim().trim_end_matches(" kB").parse().ok()?;
    Some(kib << 10)
}
