//! Roles, and the children that take them.

use crate::support::*;

fn child(world: &World, parent: &Caller, role: &str) -> Caller {
    world.session(json!({ "parent": parent.session, "role": role }))
}

fn put(agent: &Caller, path: &str) -> Value {
    agent.call("fs_write", json!({ "path": path, "content": "one\ntwo\n" }))
}

fn end(world: &World, agent: &Caller) -> Value {
    world.host().post(&format!("/v1/sessions/{}/end", agent.session), json!({})).ok()
}

#[test]
fn each_role_keeps_to_its_tools_and_paths() {
    let world = World::new();
    let lead = world.session(json!({ "role": "orchestrator" }));
    let [implementer, documenter, researcher, tester] =
        ["implementer", "documenter", "researcher", "tester"].map(|role| child(&world, &lead, role));
    assert_eq!(implementer.call("git_push", json!({ "remote": "origin", "branch": "x" }))["verdict"], "denied");
    expect(&researcher.call("fs_read", json!({ "path": "README.md" })), "denied R0");
    assert_eq!(
        researcher.get("/v1/tools").ok().as_array().unwrap().iter().map(|tool| text(&tool["name"])).collect::<Vec<_>>(),
        ["http_fetch"]
    );

    assert_eq!(put(&documenter, "docs/new/guide.md")["status"], "succeeded");
    world.sh("echo code > main.rs; ln -s main.rs link.md");
    for path in ["lib.rs", "a.md/lib.rs", "link.md"] {
        expect(&put(&documenter, path), "denied R1");
    }
    expect(&documenter.call("fs_move", json!({ "from": "docs/new/guide.md", "to": "run.sh" })), "denied R1");
    expect(&documenter.call("fs_delete", json!({ "path": "main.rs" })), "denied R1");

    world.write(".gitignore", "target\n");
    let ran =
        tester.shell("mkdir tests; echo t > tests/a.rs; echo changed > main.rs; mkdir target; echo o > target/a.o");
    assert!(world.exists("target/a.o"), "{ran}");
    assert_eq!((world.read("tests/a.rs"), world.read("main.rs")), ("t\n".into(), "code\n".into()), "{ran}");
    assert_eq!(
        end(&world, &documenter)["changes"],
        json!([{ "path": "docs/new/guide.md", "kind": "created", "added": 2, "removed": 0, "lines": [[1, 2]] }])
    );
    documenter.post("/v1/calls", json!({ "tool": "git_status" })).problem(403, "forbidden");
}

#[test]
fn a_child_is_refused_before_it_starts() {
    let world = World::new();
    let lead = world.session(json!({ "role": "orchestrator" }));
    let refused = |parent: &Caller, role: &str, actions: &[&str]| {
        world
            .host()
            .post("/v1/sessions", json!({ "parent": parent.session, "role": role, "actions": actions }))
            .problem(403, "forbidden");
    };
    refused(&lead, "implementer", &["fs_edit src/a.rs", "git_push"]);
    refused(&lead, "documenter", &["fs_edit src/a.rs"]);
    refused(&lead, "orchestrator", &[]);
    refused(&lead, "wizard", &[]);
    refused(&world.session(json!({ "role": "reviewer" })), "reviewer", &[]);
    let children = [(); 4].map(|()| child(&world, &lead, "reviewer"));
    refused(&children[0], "reviewer", &[]);
    refused(&lead, "reviewer", &[]);
    end(&world, &children[0]);
    world.session(
        json!({ "parent": lead.session, "role": "documenter", "actions": ["fs_read src/a.rs", "fs_edit README.md"] }),
    );
}

#[test]
fn a_child_has_at_most_its_parents_rights() {
    let world = World::with_policy("[role.editor]\ntools = ['fs_*']\nread = ['docs/']\nstarts = ['implementer']");
    world.write("docs/a.md", "hello");
    let agent = child(&world, &world.session(json!({ "role": "editor" })), "implementer");
    expect(&agent.shell("true"), "denied R1");
    expect(&agent.call("fs_search", json!({ "pattern": "hello", "path": "README.md" })), "denied R0");
    for (tool, args) in [("fs_search", json!({ "pattern": "hello" })), ("fs_list", json!({ "glob": "*.md" }))] {
        let seen = agent.result(tool, args).to_string();
        assert!(seen.contains("docs/a.md") && !seen.contains("README"), "{seen}");
    }
}

#[test]
fn a_role_can_require_green_tests_before_and_after_its_change() {
    let world =
        World::with_policy("[role.careful]\ntools = ['*']\ngreen = true\n[command.test]\nrun = ['true']\ntests = ''");
    let (agent, commit) = (world.session(json!({ "role": "careful" })), json!({ "message": "Add a" }));
    expect(&put(&agent, "a"), "denied R1");
    agent.done("command_run", json!({ "name": "test" }));
    put(&agent, "a");
    assert_eq!(agent.call("git_commit", commit.clone())["remedies"], json!([{ "action": "run_tests" }]));
    agent.done("command_run", json!({ "name": "test" }));
    agent.done("git_commit", commit);
    put(&agent, "b");
    assert_eq!(end(&world, &agent)["green"], false);
}

#[test]
fn a_ticket_is_good_once_and_only_for_a_host() {
    let world = World::new();
    let agent = world.agent();
    let ticket = world.host().post(&format!("/v1/sessions/{}/tickets", agent.session), json!({})).ok();
    agent.post("/v1/tickets", ticket.clone()).problem(403, "forbidden");
    assert_eq!(world.host().post("/v1/tickets", ticket.clone()).ok()["id"], agent.session);
    world.host().post("/v1/tickets", ticket).problem(403, "forbidden");
}
