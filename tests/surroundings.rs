//! What a host gives a session beside its workspace: an environment, and folders to read.

use crate::support::*;

fn stored(world: &World, id: &str) -> Value {
    let sessions = world.operator().get("/v1/sessions").ok();
    sessions.as_array().unwrap().iter().find(|session| session["id"] == id).unwrap().clone()
}

#[test]
fn a_session_keeps_only_the_listed_variables_until_it_is_given_others() {
    let mut world = World::new();
    let env = json!({
        "PATH": "/venv/bin", "HOME": "/somewhere", "VIRTUAL_ENV": "/venv", "UNLISTED": "swordfish",
        "PIP_INDEX_URL": "https://me:swordfish@pypi.example/simple",
    });
    let id = world.session(json!({ "name": "a", "env": env })).session;
    world.session(json!({ "name": "a" }));
    world.crash_and_restart();
    let kept = json!({
        "PATH": "/venv/bin", "HOME": "/somewhere", "VIRTUAL_ENV": "/venv",
        "PIP_INDEX_URL": "https://pypi.example/simple",
    });
    assert_eq!(stored(&world, &id)["env"], kept);
    assert_eq!(world.sh("grep -rl swordfish ../home ../broker.log || true"), "");
    world.session(json!({ "name": "a", "env": { "TZ": "UTC" } }));
    assert_eq!(stored(&world, &id)["env"], json!({ "TZ": "UTC" }));
}

#[test]
fn the_command_line_gives_its_environment_and_its_folders() {
    let mut world = World::new();
    world.sh("mkdir ../lib sub");
    world.env.push(("TZ".into(), "Asia/Tokyo".into()));
    world.mcp(&["--read", "../lib", "--read", "sub"]).call("fs_list", json!({})).unwrap();
    world.cli(&["call", "fs_list", "--read", "../lib"]).ok();
    let sessions = world.operator().get("/v1/sessions").ok();
    for session in [&sessions[0], &sessions[1]] {
        assert_eq!((&session["env"]["TZ"], &session["read"]), (&json!("Asia/Tokyo"), &json!([world.at("lib")])));
    }
    assert!(world.cli(&["session", "list"]).ok().contains(&format!("reads {}", world.at("lib").display())));
    assert!(world.cli(&["audit", "export"]).ok().contains("folders_lent"));
}

#[test]
fn what_cannot_be_given_is_refused_with_its_cause() {
    let world = World::new();
    world.sh("mkdir ../lib ../user/.ssh; ln -s user ../link");
    let parent = world.agent().session;
    for (mut request, cause) in [
        (json!({ "read": [world.at("user")] }), "home folder"),
        (json!({ "read": [world.at("link")] }), "home folder"),
        (json!({ "read": [world.at("")] }), "home folder"),
        (json!({ "read": [world.at("user/.ssh")] }), "credentials"),
        (json!({ "read": [world.ws(".git")] }), "git's metadata"),
        (json!({ "read": [world.at("home")] }), "broker"),
        (json!({ "read": [world.at("policy")] }), "broker"),
        (json!({ "read": [world.ws("README.md")] }), "not a folder"),
        (json!({ "read": ["../lib"] }), "absolute"),
        (json!({ "read": vec![world.at("lib"); 17] }), "more than 16"),
        (json!({ "read": [world.at("lib")], "parent": parent }), "child"),
        (json!({ "env": {}, "parent": parent }), "child"),
        (json!({ "env": { "PATH": "a\0b" } }), "NUL"),
        (json!({ "env": { "A": "a".repeat(1 << 20) } }), "1 MiB"),
    ] {
        request["workspace"] = json!(world.at("ws"));
        let reply = world.host().post("/v1/sessions", request);
        assert!(reply.status >= 400 && reply.text.contains(cause), "{cause}: {}", reply.text);
    }
}
