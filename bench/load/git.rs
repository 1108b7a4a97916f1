//! Each git tool, against the bare git command plus one start of the sandbox.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::measure::{median, ratio, time};
use crate::rig::Rig;

const RUNS: usize = 40;

pub fn run() {
    for files in [100, 10_000] {
        let rig = Rig::start("[command.true]\nrun = ['true']");
        rig.fill(files);
        rig.write("edited", "");
        rig.commit();
        let (agent, version) = (rig.agent(), Cell::new(0));
        let sh = |script: &str| rig.run(&["sh", "-ec", script]);
        let edit = || rig.write("edited", format!("{}\n", version.replace(version.get() + 1)));
        let start = || drop(agent.call("command_run", &json!({ "name": "true" })));
        // `ready` is not timed. Nor is the command after it, which lets the broker catch up with it.
        let compare = |tool: &str, args: Value, bare: &[&str], ready: &dyn Fn()| {
            let timed = |work: &dyn Fn()| {
                ready();
                start();
                time(work)
            };
            let pair = |_| {
                let theirs = || {
                    start();
                    rig.run(bare);
                };
                (timed(&|| drop(agent.call(tool, &args))), timed(&theirs))
            };
            let (ours, theirs) = (0..RUNS).map(pair).unzip();
            ratio(&format!("{tool} among {files} files"), median(ours), median(theirs), "at most 1.3x");
        };
        compare("git_status", json!({}), &["git", "status", "--short", "--branch", "-uall"], &edit);
        compare("git_diff", json!({}), &["git", "diff", "HEAD"], &edit);
        compare("git_restore", json!({ "paths": ["edited"] }), &["git", "restore", "-SW", "edited"], &edit);
        compare("git_commit", json!({ "message": "edit" }), &["sh", "-c", "git add -A && git commit -m edit"], &edit);
        let after_a_commit = |_| {
            edit();
            agent.call("git_commit", &json!({ "message": "edit" }));
            (time(start), time(start))
        };
        let (first, second) = (0..RUNS).map(after_a_commit).unzip();
        ratio("the first command after a commit, against the next", median(first), median(second), "");
        compare("git_log", json!({}), &["git", "log", "--oneline", "-20"], &|| ());
        sh("git switch -qc side main~; echo side > side; git add -A; git commit -qm side; git branch base main");
        compare("git_switch", json!({ "branch": "side" }), &["git", "switch", "side"], &|| sh("git switch -q main"));
        let rewind = || sh("git switch -q main; git reset -q --hard base");
        compare("git_merge", json!({ "revision": "side" }), &["git", "merge", "--no-edit", "side"], &rewind);
    }
}
