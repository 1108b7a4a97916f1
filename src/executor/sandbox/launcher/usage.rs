//! The command's processes and what they use, read from `/proc`.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, SysconfVar, getpid, sysconf};
use parking_lot::Mutex;

use crate::call::Fault;
use crate::executor::sandbox::protocol::Limits;

/// `/proc` counts CPU time in hundredths of a second.
const TICKS_PER_SECOND: u64 = 100;
/// The pause between two looks at a program that works, and the longest at one that rests.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MAX_NAMES: usize = 5;
const MAX_NAME_CHARS: usize = 40;

/// The processes that are older than the launcher, and so need not be read again. At the copy level that is most
/// of the machine's. Each is known by its id and its inode in `/proc`, which a later one with that id does not share.
static OLDER: Mutex<BTreeSet<(i32, u64)>> = Mutex::new(BTreeSet::new());

pub struct Process {
    pub id: i32,
    parent: i32,
    pub group: i32,
    /// Its own, and that of the children it has waited for.
    ticks: u64,
    threads: u64,
    pages: u64,
    /// In ticks since the machine started.
    born: u64,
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
        born: count(22),
    })
}

pub fn is_descendant(id: i32) -> bool {
    std::iter::successors(read(id), |process| read(process.parent))
        .take(4096)
        .any(|process| process.parent == getpid().as_raw())
}

pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    let launcher_born = read(getpid().as_raw()).map_or(0, |launcher| launcher.born);
    let known_older = std::mem::take(&mut *OLDER.lock());
    let mut older = BTreeSet::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let identity = (id, entry.ino());
        if known_older.contains(&identity) {
            older.insert(identity);
        } else if let Some(process) = read(id) {
            if process.born < launcher_born {
                older.insert(identity);
            } else {
                children.entry(process.parent).or_default().push(process);
            }
        }
    }
    *OLDER.lock() = older;
    let mut found = Vec::new();
    let mut ahead = vec![getpid().as_raw()];
    while let Some(parent) = ahead.pop() {
        let born = children.remove(&parent).unwrap_or_default();
        ahead.extend(born.iter().map(|process| process.id));
        found.extend(born);
    }
    found
}

/// What a few of the processes that have not ended call themselves.
pub fn names() -> Vec<String> {
    let mut names = Vec::new();
    for process in descendants() {
        // That of a process which has ended is empty.
        let line = String::from_utf8_lossy_owned(fs::read(format!("/proc/{}/cmdline", process.id)).unwrap_or_default());
        let program = line.split(['\0', ' ']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let name: String = program.chars().filter(|letter| !letter.is_control()).take(MAX_NAME_CHARS).collect();
        if !name.is_empty() && !names.contains(&name) && names.len() < MAX_NAMES {
            names.push(name);
        }
    }
    names
}

/// Checks the limits often while the command works, and seldom while it rests: without CPU time, a process can
/// neither fork nor fill memory.
pub struct Meter {
    pub due: Instant,
    pause: Duration,
    /// Each process at the last scan, and its CPU time.
    seen: Vec<(i32, Option<Duration>)>,
    /// Whether the last two scans agreed. A single one can miss a process that is born during it.
    is_settled: bool,
}

impl Meter {
    pub fn new() -> Self {
        Self { due: Instant::now() + SHORTEST_PAUSE, pause: SHORTEST_PAUSE, seen: Vec::new(), is_settled: false }
    }

    /// Does nothing before it is due.
    pub fn check(&mut self, limits: &Limits) -> Option<Fault> {
        let began = Instant::now();
        if began < self.due {
            return None;
        }
        if self.is_settled && self.seen.iter().all(|(id, then)| cpu_time(*id) == *then) {
            self.rest();
            return None;
        }
        let processes = descendants();
        let seen: Vec<_> = processes.iter().map(|process| (process.id, cpu_time(process.id))).collect();
        let total = |seen: &[(i32, Option<Duration>)]| seen.iter().filter_map(|(_, time)| *time).sum::<Duration>();
        let is_resting = seen.iter().map(|(id, _)| id).eq(self.seen.iter().map(|(id, _)| id))
            && total(&seen).saturating_sub(total(&self.seen)) < self.pause / 50;
        self.is_settled = seen == self.seen;
        self.seen = seen;
        let breach = breach(&processes, limits);
        if is_resting {
            self.rest();
        } else {
            // With many processes on the machine, watching them takes at most a twentieth of a core.
            self.pause = (began.elapsed() * 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE / 2);
            self.due = Instant::now() + self.pause;
        }
        breach
    }

    fn rest(&mut self) {
        self.pause = (self.pause + self.pause / 4).min(LONGEST_PAUSE);
        self.due = Instant::now() + self.pause;
    }
}

/// To the nanosecond, and in two system calls.
fn cpu_time(id: i32) -> Option<Duration> {
    clock_getcpuclockid(Pid::from_raw(id)).and_then(|clock| clock.now()).ok().map(Duration::from)
}

/// The limit that the command has passed. Unlike `RLIMIT_NPROC`, this holds for root too.
pub fn breach(processes: &[Process], limits: &Limits) -> Option<Fault> {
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
