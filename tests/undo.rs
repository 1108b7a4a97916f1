//! The journal: undo, and recovery from a crash.

use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn every_change_can_be_undone_and_redone() {
    let world = World::new();
    world.sh("mkdir -p d/empty; echo x > d/run; chmod 750 d/run; ln -s run d/link; printf '\\0\\1' > \"d/$(printf 'caf\\351')\"");
    let agent = world.agent();
    let calls = [
        ("fs_write", json!({ "path": "new/deep/file", "content": "1" })),
        ("fs_edit", json!({ "path": "README.md", "old": "hello", "new": "bye" })),
        ("fs_move", json!({ "from": "d", "to": "moved/d" })),
        ("fs_delete", json!({ "path": "moved", "recursive": true })),
    ];
    let done: Vec<_> =
        calls.into_iter().map(|(tool, args)| (world.snapshot(), agent.done(tool, args), world.snapshot())).collect();
    for (before, answer, after) in done.iter().rev() {
        let undone = world.cli(&["undo", text(&answer["id"]), "--json"]).json();
        assert_eq!(&world.snapshot(), before);
        let redone = world.cli(&["undo", text(&undone["id"]), "--json"]).json();
        assert_eq!(&world.snapshot(), after);
        world.cli(&["undo", text(&redone["id"])]).ok();
    }
}

#[test]
fn undo_keeps_what_the_person_changed_since() {
    let world = World::new();
    let agent = world.agent();
    let edit = agent.done("fs_write", json!({ "path": "README.md", "content": "agent" }));
    let create = agent.done("fs_write", json!({ "path": "d/agent", "content": "" }));
    world.write("README.md", "person");
    world.write("d/person", "");
    world.cli(&["undo", text(&edit["id"])]).fails_with("README.md was changed");
    world.cli(&["undo", text(&create["id"])]).ok();
    assert_eq!((world.read("README.md").as_str(), world.sh("ls d").as_str()), ("person", "person\n"));
}

#[test]
fn an_agent_cannot_undo() {
    let world = World::new();
    let agent = world.agent();
    let id = agent.done("fs_write", json!({ "path": "a", "content": "" }))["id"].take();
    expect(&agent.call("undo", json!({ "proposal": id })), "denied");
    agent.post(&format!("/v1/proposals/{}/undo", text(&id)), json!({})).problem(403, "forbidden");
    assert!(world.exists("a"));
}

#[test]
fn a_change_cut_short_by_a_crash_is_rolled_back_and_unknown() {
    let mut world = World::with_policy("[limits]\ndeleted_files = 100000");
    (0..3000).for_each(|n| world.write(&format!("d/{n:04}"), n.to_string()));
    let listing = "find d -type f | sort | xargs cat";
    let (agent, before) = (world.agent(), world.sh(listing));
    let request = json!({ "tool": "fs_delete", "args": { "path": "d", "recursive": true } }).to_string();
    let call = std::thread::spawn(move || agent.try_send("POST", "/v1/calls", &[], &request));
    while world.exists("d/0000") && world.exists("d/2999") {
        std::hint::spin_loop();
    }
    world.signal(Signal::SIGKILL);
    assert!(call.join().unwrap().is_none());
    world.start();
    assert_eq!(world.sh(listing), before);
    assert_eq!(world.cli(&["log", "--json"]).json()[0]["stage"], "unknown");
    assert!(world.cli(&["doctor"]).ok().contains("unknown outcome"));
}
