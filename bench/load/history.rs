//! A long history against a short one.

use std::time::Duration;

use grantgate::call::ProposalId;
use grantgate::ledger::{Ledger, Proposal};
use serde_json::json;

use crate::measure::{race, ratio, report, time};
use crate::page::Page;
use crate::rig::Rig;

const REAL_CALLS: i64 = 1000;

/// A broker that has served a thousand calls. Their trails are written again until there are enough.
fn with_history(calls: i64) -> (Rig, Duration) {
    let mut rig = Rig::start("");
    let agents = [rig.agent(), rig.agent()];
    for number in 0..REAL_CALLS as usize {
        let (tool, args) = match number % 10 {
            0 => ("fs_write", json!({ "path": "a.txt", "content": number.to_string() })),
            _ => ("fs_read", json!({ "path": "a.txt" })),
        };
        agents[number % 2].call(tool, &args);
    }
    rig.stop();
    let ledger = Ledger::open(&rig.home()).unwrap();
    let trails: Vec<_> = (1..=REAL_CALLS).map(|id| ledger.read().trail(ProposalId(id)).unwrap()).collect();
    for (id, trail) in (REAL_CALLS + 1..=calls).zip(trails.iter().cycle()) {
        let mut proposal = Proposal::new(ProposalId(id), trail[0].session.unwrap());
        trail.iter().for_each(|record| ledger.write().step(&mut proposal, record.step.clone()));
        if id % REAL_CALLS == 0 {
            ledger.checkpoint().unwrap();
        }
    }
    drop(ledger);
    let start = time(|| rig.serve());
    (rig, start)
}

pub fn run() {
    let [(short, short_start), (long, long_start)] = [REAL_CALLS, 1_000_000].map(with_history);
    ratio("start-up at 1,000,000 calls against 1,000", long_start, short_start, "");
    let verified = time(|| long.run(&["grantgate", "audit", "verify"]));
    report("audit verify of 1,000,000 calls", format!("{verified:.1?}"), "");
    let pages = [&long, &short].map(Page::open);
    for view in ["history", "history?session=s1", "history?class=R4", "history?tool=fs_read&stage=failed", "inbox"] {
        let [late, early] = race(50, [&mut || drop(pages[0].get(view)), &mut || drop(pages[1].get(view))]);
        ratio(&format!("page: {view}"), late, early, "at most 2x");
    }
    let [late, early] = race(50, [&mut || long.run(&["grantgate", "log"]), &mut || short.run(&["grantgate", "log"])]);
    ratio("`grantgate log`", late, early, "");
    let (agents, args) = ([&long, &short].map(Rig::agent), json!({ "path": "a.txt" }));
    let [late, early] =
        race(2000, [&mut || drop(agents[0].call("fs_read", &args)), &mut || drop(agents[1].call("fs_read", &args))]);
    ratio("fs_read", late, early, "at most 1.2x");
    report("memory with 1,000,000 calls in the ledger", format!("{:.1} MiB", long.resident_mib()), "at most 64 MiB");
}
