//! A rewind of a long stretch of work, from the command line: the plan, and then the transaction.

use serde_json::json;

use crate::measure::{median, report, time};
use crate::rig::Rig;

const CALLS: usize = 1000;
const FILES: usize = 100;

/// Edits of a hundred files, with a command and a commit in every hundred calls, and the person's
/// own edit in every tenth file.
fn work(rig: &Rig) {
    let agent = rig.agent();
    for number in 0..CALLS {
        let (file, line) = (number % FILES, number / FILES);
        let path = format!("pkg0/mod0/file{file}.rs");
        let (tool, args) = match file {
            98 => ("command_run", json!({ "name": "shell", "args": [format!("echo '// {number}' >> {path}")] })),
            99 => ("git_commit", json!({ "message": "work" })),
            _ => ("fs_edit", json!({ "path": path, "old": format!("value_{line} "), "new": format!("edit_{line} ") })),
        };
        agent.call(tool, &args);
    }
    rig.run(&["sh", "-c", "for file in pkg0/mod0/file*0.rs; do echo '// mine' >> $file; done"]);
}

pub fn run() {
    let mut times = Vec::new();
    for _ in 0..3 {
        let rig = Rig::start("");
        rig.fill(FILES);
        rig.commit();
        work(&rig);
        times.push(time(|| rig.run(&["grantgate", "rewind", "p1", "--yes"])));
        rig.run(&["sh", "-ec", "! grep -rq edit_ pkg0 && [ $(grep -rl mine pkg0 | wc -l) = 10 ]"]);
    }
    report("a rewind of 1,000 calls", format!("{:.2?}", median(times)), "under 1 s");
}
