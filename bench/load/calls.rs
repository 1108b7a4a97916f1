//! The cost of a gated read: against the floor, late in a session, and under load.

use std::time::Duration;

use serde_json::json;

use crate::floor;
use crate::measure::{race, ratio, report, time};
use crate::rig::Rig;

pub fn run() {
    let rig = Rig::start("");
    std::thread::sleep(Duration::from_millis(500));
    report("idle memory", format!("{:.1} MiB", rig.resident_mib()), "at most 20 MiB");
    rig.write("a.txt", format!("{}\n", "x".repeat(63)).repeat(64));
    let (old, args) = (rig.agent(), json!({ "path": "a.txt" }));

    let mut read = || drop(old.call("fs_read", &args));
    let [ours, trip, biscuit, commit] =
        race(10_000, [&mut read, &mut floor::round_trip(), &mut floor::mint_and_verify(), &mut floor::commit()]);
    report("floor: round trip, mint and verify, commit", format!("{trip:.1?} + {biscuit:.1?} + {commit:.1?}"), "");
    ratio("4 KiB fs_read against the floor", ours, trip + biscuit + commit, "at most 1.5x");
    // Work that follows a wait for the disk or the network runs slower than in a loop of its own.
    let (mut trip, mut biscuit, mut commit) = (floor::round_trip(), floor::mint_and_verify(), floor::commit());
    let mut in_a_row = || [&mut trip as &mut dyn FnMut(), &mut biscuit, &mut commit].iter_mut().for_each(|part| part());
    let [ours, floor] = race(3000, [&mut read, &mut in_a_row]);
    ratio("the same, with the floor's parts run in a row", ours, floor, "");

    // Call 10 of many new sessions on a new broker, in turns with the session that is past 10,000.
    let fresh = Rig::start("");
    fresh.write("a.txt", std::fs::read(rig.ws("a.txt")).unwrap());
    let mut young: Vec<_> = (0..201).map(|_| fresh.agent()).collect();
    young.iter().for_each(|agent| (0..9).for_each(|_| drop(agent.call("fs_read", &args))));
    let mut young = young.iter_mut();
    let [late, early] = race(200, [&mut read, &mut || drop(young.next().unwrap().call("fs_read", &args))]);
    ratio("call 10,000 against call 10", late, early, "at most 1.2x");

    let rate = |sessions: usize| {
        let agents: Vec<_> = (0..sessions).map(|_| rig.agent()).collect();
        let work = |agent: &crate::rig::Agent| (0..16_000 / sessions).for_each(|_| drop(agent.call("fs_read", &args)));
        16_000.0
            / time(|| std::thread::scope(|scope| agents.iter().for_each(|agent| drop(scope.spawn(|| work(agent))))))
                .as_secs_f64()
    };
    let (one, sixteen) = (rate(1), rate(16));
    report(
        "16 sessions against one",
        format!("{:.2}x  ({sixteen:.0} against {one:.0} calls/s)", sixteen / one),
        "at least 1.5x",
    );

    let [through_cli, bare] = race(
        200,
        [&mut || rig.run(&["grantgate", "call", "fs_read", &args.to_string()]), &mut || rig.run(&["cat", "a.txt"])],
    );
    ratio("`grantgate call fs_read` against cat", through_cli, bare, "");
}
