//! The file tools in a workspace of 100,000 files, against the programs that do the same unchecked.

use std::io::Write;

use serde_json::json;

use crate::measure::{race, ratio, report, time};
use crate::rig::Rig;

pub fn run() {
    let rig = Rig::start("");
    rig.fill(100_000);
    rig.commit();
    let agent = rig.agent();
    report(
        "first call, which surveys the workspace",
        format!("{:.1?}", time(|| drop(agent.call("fs_list", &json!({}))))),
        "",
    );

    for (kind, pattern) in [("rare", r"needle_\d+"), ("common", r"value_5\d")] {
        let args = json!({ "pattern": pattern });
        let [ours, rg] =
            race(10, [&mut || drop(agent.call("fs_search", &args)), &mut || rig.run(&["rg", "-n", pattern, "."])]);
        ratio(&format!("fs_search, {kind} pattern, against ripgrep"), ours, rg, "at most 1.3x");
    }
    let args = json!({ "glob": "file7*7.rs" });
    let [ours, rg] =
        race(10, [&mut || drop(agent.call("fs_list", &args)), &mut || rig.run(&["rg", "--files", "-g", "file7*7.rs"])]);
    ratio("fs_list with a glob, against rg --files", ours, rg, "");

    for (size, lines, runs) in [("4 KiB", 128, 300), ("8 MiB", 1 << 18, 10)] {
        let contents: String = (0..lines).map(|line| format!("{line:031}\n")).collect();
        rig.write("edited.txt", format!("{contents}<0>\n"));
        let mut version = 0;
        let mut edit = || {
            version += 1;
            agent.call(
                "fs_edit",
                &json!({ "path": "edited.txt", "old": format!("<{}>", version - 1), "new": format!("<{version}>") }),
            );
        };
        let mut replace = || {
            let mut file = tempfile::NamedTempFile::new_in(rig.ws("")).unwrap();
            file.write_all(contents.as_bytes()).unwrap();
            file.persist(rig.ws("plain.txt")).unwrap().sync_all().unwrap();
            std::fs::File::open(rig.ws("")).unwrap().sync_all().unwrap();
        };
        let [ours, bare] = race(runs, [&mut edit, &mut replace]);
        ratio(&format!("fs_edit of {size}, against a durable replace"), ours, bare, "");
    }
}
