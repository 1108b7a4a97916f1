//! `grantgate host`, through which the Kilo plugin reaches the broker.

use std::fs::File;

use crate::support::*;

fn host(world: &World, chat: &Value, event: Value) -> Ran {
    write(&world.at("event"), json!({ "workspace": world.at("ws"), "chat": chat, "event": event }).to_string());
    world.program(binary()).arg("host").stdin(File::open(world.at("event")).unwrap()).output().unwrap().into()
}

fn tool(name: &str, servers: &[&str]) -> Value {
    json!({ "tool": { "name": name, "servers": servers } })
}

#[test]
fn the_host_gives_tickets_for_our_tools_alone() {
    let (world, chat) = (World::new(), json!({ "id": "a", "agent": "orchestrator" }));
    let session = || {
        let ticket = host(&world, &chat, tool("grantgate_fs_read", &["grantgate", "notes"])).json();
        world.host().post("/v1/tickets", ticket).ok()["id"].take()
    };
    let first = session();
    host(&world, &chat, json!({ "end": {} })).ok();
    assert_eq!(session(), first);
    for name in ["bash", "fs_read", "notes_read", "grantgate_x_read"] {
        host(&world, &chat, tool(name, &["grantgate"])).fails_with("not a grantgate tool");
    }
    host(&world, &chat, tool("grantgate_fs_read", &["grantgate", "grantgate.fs"])).fails_with("Rename");
    host(&world, &json!({ "id": "b", "agent": "code" }), tool("grantgate_fs_read", &[])).fails_with("no such role");
    host(&world, &json!({ "id": "b" }), tool("grantgate_fs_read", &[])).fails_with("agent");
}

#[test]
fn the_host_blocks_when_no_broker_can_start() {
    let world = World::stopped();
    write(&world.at("home"), "a file, where the folder should be");
    let chat = json!({ "id": "a", "agent": "orchestrator" });
    host(&world, &chat, tool("grantgate_fs_read", &[])).fails_with("Nothing ran");
}

#[test]
fn only_what_the_person_typed_names_a_destination() {
    let (world, chat) = (World::new(), json!({ "id": "a", "agent": "orchestrator" }));
    let parts = json!([
        { "type": "text", "text": "mail typed@example.com" },
        { "type": "text", "text": "attached@example.com", "synthetic": true },
        { "type": "file", "text": "file@example.com" },
    ]);
    let named = |chat: &Value, message: Value| host(&world, chat, json!({ "message": message })).json()["named"].take();
    assert_eq!(named(&chat, json!({ "parts": parts })), json!(["typed@example.com"]));
    assert_eq!(named(&chat, json!({ "parts": parts, "command": "to ann@example.com" })), json!(["ann@example.com"]));
    assert_eq!(named(&json!({ "id": "b", "agent": "tester", "parent": chat }), json!({ "parts": parts })), json!(null));
}

#[test]
fn a_task_is_checked_against_its_role_before_it_starts() {
    let (world, chat) = (World::new(), json!({ "id": "a", "agent": "orchestrator" }));
    let task = |agent: &str, prompt: &str, owner: &str| {
        host(&world, &chat, json!({ "task": { "agent": agent, "prompt": prompt, "owner": owner } }))
    };
    task("documenter", "Write.\n**Actions:** `grantgate_fs_read`, `fs_write docs/a.md`.", "a").ok();
    task("documenter", "Write.\r\nActions: fs_read, fs_write src/a.rs\r\n", "a").fails_with("outside the role");
    task("implementer", "Actions: git_push", "a").fails_with("outside the role");
    task("implementer", "Go on.", "").fails_with("not a task of this chat");
}

#[test]
fn actions_are_read_as_models_write_them() {
    let (world, chat) = (World::new(), json!({ "id": "a", "agent": "orchestrator" }));
    let task = |prompt: &str| {
        host(&world, &chat, json!({ "task": { "agent": "implementer", "prompt": prompt, "owner": "a" } }))
    };
    for (prompt, actions) in [
        (
            "**Actions**: fs_edit a.rs, src/b.rs, Makefile",
            json!(["fs_edit a.rs", "fs_edit src/b.rs", "fs_edit Makefile"]),
        ),
        ("**Actions**:\n\n- `fs_read`\n* git_commit\nThen:\n- rest", json!(["fs_read", "git_commit"])),
        ("- Actions:\n  1. fs_read\n- Goal: speed", json!(["fs_read"])),
        ("Actions: None.", json!([])),
        (
            "Actions: command_run (build, test), fs_edit app/[id]/a.ts [new].",
            json!(["command_run", "fs_edit app/[id]/a.ts"]),
        ),
    ] {
        assert_eq!(task(prompt).json()["actions"], actions, "{prompt}");
    }
    task("**Actions**:\n- fs_read\n- git_push (at the end)").fails_with("outside the role");
    task("Actions: edit the parser").fails_with("`Actions: TOOL [PATH], ...`");
}
