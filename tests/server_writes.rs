//! What an upstream server writes passes the gate and the journal, unless the operator has given that up.

use std::fs;

use crate::support::*;

const TOOLS: &str = r#"[{"name":"act","description":"Acts","inputSchema":{"type":"object"}}]"#;

/// The policy for a server that runs shell scripts in the world's folder. `paths` goes in its table, with `@` for that folder.
fn server(world: &World, paths: &str) -> String {
    write(&world.at("bin/server.py"), include_str!("support/shell_server.py"));
    write(&world.at("bin/tools.json"), TOOLS);
    fs::create_dir_all(world.at("notes")).unwrap();
    let table = format!("[server.a]\nrun = ['/usr/bin/python3', '@bin/server.py', '@']\nread = ['@bin']\n{paths}");
    table.replace('@', &world.at("").display().to_string()) + "\n[tool.a_act]\nclass = 'R1'\n"
}

fn act(agent: &Caller, script: &str) -> Value {
    agent.call("a_act", json!({ "script": script }))
}

#[test]
fn at_the_copy_level_a_server_writes_only_with_the_consent_that_its_refusal_names() {
    let mut world = World::stopped();
    world.env.push(("GRANTGATE_SANDBOX".into(), "copy".into()));
    world.set_policy(&server(&world, "write = ['@notes']"));
    world.start();
    let agent = world.agent();
    let consent = format!("write_unjudged = [{}]", json!(world.at("notes")));
    let refusal = agent.fails("a_act", json!({ "script": "touch notes/a" }), "sandbox_failed");
    for said in [refusal, world.cli(&["server", "list"]).ok(), world.cli(&["doctor"]).ok()] {
        assert_eq!(said.matches(&consent).count(), 1, "{said}");
        assert!(said.contains("copy level") && said.contains("nothing there is judged"), "{said}");
    }
    assert!(!world.at("notes/a").exists());

    world.set_policy(&server(&world, &consent));
    world.crash_and_restart();
    assert_eq!(act(&agent, "touch notes/a")["status"], "succeeded");
    assert!(world.at("notes/a").exists());
    assert!(world.cli(&["doctor"]).ok().contains("in place: nothing there is judged"));
}
