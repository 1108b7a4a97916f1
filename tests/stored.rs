//! Homes that earlier versions left. Each must open, whole. Their keys guard nothing.

use crate::support::*;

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
