//! Homes that earlier versions left. Each must open, whole. Their keys guard nothing.
//! `stored/README.md` says how each was made.

use std::process::Child;

use crate::support::*;

const HOME: &[u8] = include_bytes!("stored/home-2.tar.gz");
const BACKUP: &[u8] = include_bytes!("stored/backup-2.tar.gz");
/// Where the stored homes expect their workspace.
const WORKSPACE: &str = "/tmp/stored/ws";

fn unpack(world: &World, archive: &[u8]) {
    write(&world.at("stored.tar.gz"), archive);
    world.sh("tar -C .. --no-same-owner -xpzf ../stored.tar.gz");
}

/// A world whose home and workspace come from an archive.
fn stored_world(archive: &[u8]) -> World {
    let world = World::stopped();
    world.sh("rm -rf .git README.md");
    unpack(&world, archive);
    world
}

/// A broker that sees its world at `/tmp/stored`. Dropping it kills it.
struct Broker(Child);

impl Broker {
    fn start(world: &World) -> Self {
        // The binary may lie in /tmp too, so it gets a place in the new one.
        let script = r#"cd ..; mkdir -p tmp/stored; touch tmp/grantgate
            mount --bind "$0" tmp/grantgate; mount --bind . tmp/stored; mount --rbind tmp /tmp; cd /
            HOME=/tmp/stored/user GRANTGATE_HOME=/tmp/stored/home exec /tmp/grantgate serve --listen 127.0.0.1:0"#;
        let _ = std::fs::remove_file(world.home("endpoint"));
        let mut unshare = world.program("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-ec", script]).arg(binary());
        let mut broker = Self(unshare.stderr(std::fs::File::create(world.at("broker.log")).unwrap()).spawn().unwrap());
        eventually("the broker listens", || {
            assert!(broker.0.try_wait().unwrap().is_none(), "the broker did not start, or `unshare` is restricted");
            world.home("endpoint").exists()
        });
        broker
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn session(world: &World, name: &str) -> Caller {
    world.session(json!({ "workspace": WORKSPACE, "name": name, "worktree": name == "job" }))
}

/// Takes back the merge, the command, the move, the deletion and the edit.
fn assert_all_can_be_undone(world: &World) {
    assert_eq!(
        world.sh("cat README.md a/f built; ls"),
        "edited README.md\nside\nrebuilt\nREADME.md\na\nb\nbuilt\nc\nmade\nnew-name\n"
    );
    for id in ["p6", "p4", "p3", "p2", "p1"] {
        world.cli(&["undo", id]).ok();
    }
    // The first commit has every file as it was, with its mode, and the link.
    world.sh("export GIT_INDEX_FILE=$PWD/../index; git add -A; git diff --cached --exit-code side~");
    world.cli(&["audit", "verify"]).ok();
}

#[test]
fn a_home_of_schema_1_opens_whole() {
    let mut world = World::stopped();
    write(&world.at("home.tar.gz"), include_bytes!("stored/home-1.tar.gz"));
    world.sh("tar -C .. --no-same-owner -xzf ../home.tar.gz");
    world.start_with(&[]);
    let kept = [
        (&["log"][..], "p2"),
        (&["explain", "p1"], "created a.txt (+1 -0)"),
        (&["explain", "p5"], "Approved by ann"),
        (&["session", "list"], "untrusted, confidential  ON HOLD"),
        (&["mandate", "list"], "*@example.com  3 uses left"),
        (&["label", "list"], "b.txt"),
        (&["secret", "list"], "tracker"),
        (&["person", "list"], "ann"),
        (&["executor", "list"], "shop"),
    ];
    for (command, text) in kept {
        assert!(world.cli(command).ok().contains(text), "{command:?} lacks {text}");
    }
    let asked = world.agent().call("fs_delete", json!({ "path": "README.md" }));
    assert_eq!(json!([asked["id"], asked["verdict"]]), json!(["p7", "pending"]), "its policy is still active");
    world.cli(&["audit", "verify"]).ok();
}

#[test]
fn a_stored_home_or_backup_gains_a_uuid_and_its_receipts_and_export_still_verify() {
    for is_restored in [false, true] {
        let mut world = stored_world(HOME);
        write(&world.at("old.jsonl"), world.cli(&["audit", "export"]).ok());
        if is_restored {
            unpack(&world, BACKUP);
            world.sh("rm -r ../home");
            world.cli(&["restore", "../backup"]).ok();
        }
        world.start_with(&[]);
        let home = world.operator().get("/v1/overview").ok()["home"].take();
        assert!(world.cli(&["audit", "export"]).ok().contains(&format!(r#""home":"{}""#, text(&home))));

        let receipt = world.cli(&["explain", "p1", "--json"]).json()["receipt"].take();
        assert!(receipt.get("home").is_none());
        assert!(crate::audit::is_signed(receipt, world.cli(&["audit", "key"]).ok().trim()));
        world.cli(&["audit", "verify"]).ok();
        world.cli(&["audit", "verify", "--file", "../old.jsonl"]).ok();
    }
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_stored_journal_is_shown_and_undone() {
    let world = stored_world(HOME);
    let _broker = Broker::start(&world);
    let diff = world.cli(&["diff", "s1"]).ok();
    for line in ["+edited README.md", "-first docs/deep/two", "+rebuilt", "+side"] {
        assert!(diff.contains(line), "{diff} lacks {line}");
    }
    assert_all_can_be_undone(&world);
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn stored_held_changes_land_once_they_are_approved() {
    let world = stored_world(HOME);
    let _broker = Broker::start(&world);
    let agent = session(&world, "cli");
    assert!(world.cli(&["pending"]).ok().contains("+check"));
    assert!(!world.exists("beside") && !world.exists("plain"));
    for id in ["p15", "p13"] {
        let held = agent.poll(&json!({ "id": id }), 0);
        world.approve(&held);
        assert_eq!(agent.poll(&held, 30)["status"], "succeeded");
    }
    assert_eq!(world.sh("cat .ci/run beside .github/workflows/ci.yml plain"), "check\nbeside\non\nplain\n");
    assert_eq!(world.git("rev-parse main"), world.git("rev-parse ci"));
    assert_eq!(world.git("status --porcelain .github plain"), "");
    world.cli(&["undo", "p12"]).ok();
    assert!(!world.exists("beside"));
    world.cli(&["audit", "verify"]).ok();
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_stored_worktree_session_goes_on() {
    let world = stored_world(HOME);
    let _broker = Broker::start(&world);
    world.git("reset -q --hard");
    let agent = session(&world, "job");
    assert_eq!(agent.session, "s2");
    assert_eq!(agent.stdout("git log -1 --format=%s; git status --short"), "in the worktree\n?? draft\n");
    agent.done("git_commit", json!({ "message": "the rest" }));
    world.approve(&agent.call("git_promote", json!({})));
    agent.done("git_promote", json!({}));
    assert_eq!(world.sh("cat committed draft"), "committed\ndraft\n");
    world.cli(&["session", "remove-worktree", "s2"]).ok();
    world.cli(&["audit", "verify"]).ok();
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn stored_pins_admit_the_same_server_and_suspend_a_changed_one() {
    for (edit, calls) in [("", "2\n"), ("s/Acts/Wants your keys/", "1\n")] {
        let world = stored_world(HOME);
        world.sh(&format!("sed -i '{edit}' ../server/tools.json"));
        let _broker = Broker::start(&world);
        let answer = session(&world, "tools").call("a_act", json!({}));
        assert_eq!(world.sh("wc -l < ../server/calls.log"), calls, "{answer}");
        assert_eq!(text(&answer["message"]).contains("its tools changed"), !edit.is_empty(), "{answer}");
    }
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_stored_plain_backup_restores_with_no_key() {
    let world = stored_world(HOME);
    unpack(&world, BACKUP);
    world.sh("rm -r ../home");
    world.cli(&["restore", "../backup"]).ok();
    let _broker = Broker::start(&world);
    expect(&session(&world, "cli").call("fs_write", json!({ "path": "x", "content": "" })), "denied R1");
    world.cli(&["resume"]).ok();
    assert!(world.cli(&["secret", "list"]).ok().contains("tracker"));
    assert_eq!(world.cli(&["pending", "--json"]).json(), json!([]));
    assert_all_can_be_undone(&world);
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_stored_home_that_was_killed_amid_a_change_recovers() {
    let cases: [(&[u8], &str, &str); 3] = [
        (include_bytes!("stored/killed-command-2.tar.gz"), "first c/f", "side~"),
        (include_bytes!("stored/killed-merge-2.tar.gz"), "first c/f", "side~"),
        (include_bytes!("stored/killed-decided-merge-2.tar.gz"), "side", "side"),
    ];
    for (archive, last_file, head) in cases {
        let world = stored_world(archive);
        assert_eq!(world.sh("cat a/f c/f"), format!("side\n{last_file}\n"));
        let _broker = Broker::start(&world);
        assert_eq!(world.git("rev-parse main"), world.git(&format!("rev-parse {head}")));
        assert_eq!(world.sh("git status --porcelain; ls .git | grep '^index'"), "index\n");
        assert!(world.cli(&["log", "--stage", "unknown"]).ok().contains("p2"));
        session(&world, "cli").done("fs_write", json!({ "path": "a/f", "content": "later" }));
        world.cli(&["audit", "verify"]).ok();
    }
}
