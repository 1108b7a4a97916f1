//! The file tools in folders that the host lent.

use crate::support::*;

fn with_lib(policy: &str) -> (World, Caller) {
    let world = World::with_policy(policy);
    world.write("../lib/src/a.rs", "needle\n");
    let agent = world.session(json!({ "name": "a", "read": [world.at("lib")] }));
    (world, agent)
}

fn read(agent: &Caller, path: &str) -> Value {
    agent.call("fs_read", json!({ "path": path }))
}

fn files(agent: &Caller, path: &str) -> Value {
    agent.result("fs_search", json!({ "pattern": "needle", "path": path, "output": "files" }))["files"].take()
}

#[test]
fn a_lent_folder_is_read_listed_and_searched_and_never_changed() {
    let (world, agent) = with_lib("");
    world.sh("ln -s ../lib linked");
    for path in ["../lib/src/a.rs", "linked/src/a.rs", world.at("lib/src/a.rs").to_str().unwrap()] {
        let answer = read(&agent, path);
        expect(&answer, "granted R0");
        assert_eq!(answer["result"], json!({ "content": "needle\n", "path": "../lib/src/a.rs", "size": 7 }));
        assert_eq!(answer["targets"], json!(["../lib/src/a.rs"]));
    }
    assert_eq!(files(&agent, "../lib"), json!(["../lib/src/a.rs"]));
    for glob in ["*.rs", "src/*", "../lib/src/*", world.at("lib/src/*").to_str().unwrap()] {
        let listed = agent.result("fs_list", json!({ "path": "../lib", "glob": glob }));
        assert_eq!(listed["entries"], json!([{ "path": "../lib/src/a.rs", "kind": "file", "size": 7 }]), "{glob}");
    }
    assert!(agent.fails("fs_read", json!({ "path": "../lib/b" }), "not_found").contains("../lib/b"));
    for (tool, args) in [
        ("fs_write", json!({ "path": "../lib/new", "content": "" })),
        ("fs_edit", json!({ "path": "linked/src/a.rs", "old": "needle", "new": "" })),
        ("fs_move", json!({ "from": "../lib/src", "to": "src" })),
        ("fs_move", json!({ "from": "README.md", "to": "../lib/README.md" })),
        ("fs_delete", json!({ "path": "../lib", "recursive": true })),
    ] {
        let answer = agent.call(tool, args);
        expect(&answer, "denied");
        assert!(text(&answer["message"]).contains("lent read-only"), "{answer}");
    }
    assert_eq!(world.sh("cd ../lib; find . -type f -exec grep -H . {} +"), "./src/a.rs:needle\n");
    expect(&read(&world.agent(), "../lib/src/a.rs"), "denied");
}

#[test]
fn the_rules_of_a_workspace_hold_in_a_lent_folder() {
    let (world, agent) = with_lib("");
    for path in [".env", ".git/config", "confidential/plan", "settings", "../lib2/x"] {
        world.write(&format!("../lib/{path}"), "needle=swordfish\n");
    }
    world.write("../lib/deploy.pem", private_key());
    world.write("sub/.env", "needle=swordfish\n");
    world.sh("ln -s ../lib/settings .env; ln sub/.env ../lib/hard; ln -s ../lib2 ../lib/out; ln -s .env ../lib/alias");
    assert_eq!(files(&agent, "../lib"), json!(["../lib/src/a.rs"]));
    for path in [".env", ".git/config", "deploy.pem", "alias", "settings", "hard"] {
        let answer = read(&world.session(json!({ "read": [world.at("lib")] })), &format!("../lib/{path}"));
        expect(&answer, "denied R4");
        assert!(text(&answer["message"]).contains("../lib/") && !answer.to_string().contains("swordfish"), "{answer}");
    }
    for path in ["../lib/out/x", "../lib2/x", "../lib/../lib2/x"] {
        expect(&read(&agent, path), "denied");
    }
    assert!(text(&read(&agent, "../lib/confidential/plan")["message"]).contains("now confidential"));
}

#[test]
fn a_lent_folder_shows_stand_ins_and_keeps_its_marks() {
    let (world, agent) = with_lib("");
    let token = format!("{}_{}", "ghp", "Zq8mK2vT9xLp4RbN7cWy3HdF6sJa1GeU5oXi");
    world.write("../lib/client.js", format!("const token = '{token}';\n"));
    let shown = read(&agent, "../lib/client.js")["result"]["content"].to_string();
    assert!(shown.contains("const token") && !shown.contains(&token), "{shown}");

    world.write("../lib/confidential/plan", "");
    let higher = world.session(json!({ "workspace": world.at("lib") }));
    higher.done("fs_read", json!({ "path": "confidential/plan" }));
    higher.done("fs_write", json!({ "path": "notes", "content": "needle" }));
    assert_eq!(files(&agent, "../lib"), json!(["../lib/src/a.rs"]));
    assert!(text(&read(&agent, "../lib/notes")["message"]).contains("now confidential"));
}

#[test]
fn a_folder_above_the_workspace_leaves_the_workspace_its_own_rules_and_names() {
    let world = World::with_policy("[[path]]\nname = \"hr\"\nmatch = [\"/hr/pay\"]\nlabel = \"confidential\"");
    for path in ["app/a", "app/hr/pay", "lib/b"] {
        world.write(path, "needle\n");
    }
    let agent = world.session(json!({ "workspace": world.ws("app"), "read": [world.at("ws")] }));
    assert_eq!(files(&agent, ".."), json!(["a", "../lib/b"]));
    assert_eq!(agent.result("fs_list", json!({ "path": ".." }))["entries"][1]["path"], "../app");
    agent.done("fs_write", json!({ "path": "../app/new", "content": "" }));
    expect(&agent.call("fs_write", json!({ "path": "../new", "content": "" })), "denied");
}

#[test]
fn a_worktree_session_finds_lent_folders_beside_its_checkout() {
    let (world, _) = with_lib("[[path]]\nname = \"hr\"\nmatch = [\"/data/pay\"]\nlabel = \"confidential\"");
    world.write("data/pay", "needle\n");
    world.write("data/open", "needle\n");
    let agent = world.session(json!({ "worktree": true, "read": [world.at("lib"), world.ws("data")] }));
    assert_eq!(files(&agent, "../lib"), json!(["../lib/src/a.rs"]));
    assert_eq!(files(&agent, world.ws("data").to_str().unwrap()), json!([world.ws("data/open")]));
    expect(&read(&agent, world.ws("README.md").to_str().unwrap()), "denied");
}

#[test]
fn a_loan_holds_for_children_and_across_a_restart_until_it_is_replaced() {
    let (mut world, agent) = with_lib("");
    let child = world.session(json!({ "parent": agent.session }));
    world.crash_and_restart();
    world.session(json!({ "name": "a" }));
    for session in [&agent, &child] {
        expect(&read(session, "../lib/src/a.rs"), "granted R0");
    }
    world.session(json!({ "name": "a", "read": [] }));
    for session in [&agent, &child] {
        expect(&read(session, "../lib/src/a.rs"), "denied");
    }
}

#[test]
fn an_adapter_lends_to_the_chats_that_it_serves() {
    let (world, lent_by_host) = with_lib("");
    let chat = world.agent();
    let reads = |session: &Caller, arguments: &[&str]| {
        let ticket = world.host().post(&format!("/v1/sessions/{}/tickets", session.session), json!({})).ok();
        let args = json!({ "path": "../lib/src/a.rs", "_grantgate": ticket["ticket"] });
        world.mcp(arguments).call("fs_read", args).is_ok()
    };
    assert!(reads(&chat, &["--read", "../lib"]));
    assert!(!reads(&chat, &[]));
    assert!(reads(&lent_by_host, &[]));
}
