//! Replaying the audit under another policy.

use crate::support::web::{Page, Web};
use crate::support::*;

/// Each change as `COUNT TOOL WAS -> NOW`, and the number of calls.
fn whatif(world: &World, policy: &str) -> (Vec<String>, u64) {
    write(&world.at("new.toml"), policy);
    let replay = world.cli(&["policy", "whatif", "../new.toml", "--json"]).json();
    let ruling = |ruling: &Value| format!("{} {}", text(&ruling["verdict"]), ruling["class"].as_str().unwrap_or("-"));
    let line =
        |c: &Value| format!("{} {} {} -> {}", c["count"], text(&c["tool"]), ruling(&c["was"]), ruling(&c["now"]));
    (replay["changes"].as_array().unwrap().iter().map(line).collect(), replay["calls"].as_u64().unwrap())
}

#[test]
fn the_policy_that_was_active_reproduces_every_verdict() {
    let other = Web::http(|_| Page::new(200, ""));
    let elsewhere = other.url("/x");
    let web = Web::http(move |_| Page::new(302, "").with("location", &elsewhere));
    let policy = format!("{}\n[limits]\npending_per_session = 2\nopen_per_session = 3", Web::policy(&[&web, &other]));
    let mut world = World::with_policy(&policy);
    let (agent, crowded) = (world.agent(), world.agent());
    let odd = r#"a,"call":"b,"step":"decided","expires":"#;
    agent.done("fs_write", json!({ "path": odd, "content": "x" }));
    agent.post("/v1/calls", json!({ "tool": "fs_list", "idempotency_key": "k" })).ok();
    agent.done("command_run", json!({ "name": "shell", "args": "echo x > made" }));
    for (tool, path) in
        [("fs_read", ".env"), ("fs_read", "/etc/hostname"), ("fs_read", "absent"), (odd, ""), ("undo", "")]
    {
        agent.call(tool, json!({ "path": path }));
    }
    let fetch = json!({ "url": web.url("/") });
    world.approve(&agent.call("http_fetch", fetch.clone()));
    agent.call("http_fetch", fetch);
    assert!(web.requests().len() == 1 && other.requests().is_empty());
    let last_status = |tool, args: &dyn Fn(u8) -> Value| {
        [0, 1, 2].map(|n| crowded.post("/v1/proposals", json!({ "tool": tool, "args": args(n) })).status)[2]
    };
    assert_ne!(last_status("fs_write", &|n| json!({ "path": ".envrc", "content": n.to_string() })), 200);
    assert_ne!(last_status("fs_list", &|_| json!({})), 200);
    world.cli(&["undo", "p1"]).ok();
    world.cli(&["hold"]).ok();
    expect(&agent.call("fs_write", json!({ "path": "b", "content": "" })), "denied R1");
    let calls = world.operator().get("/v1/log").ok().as_array().unwrap().len() as u64;
    assert_eq!(whatif(&world, &policy), (vec![], calls));
    world.stop();
    assert_eq!(whatif(&world, &format!("{policy}\n# the same rules")), (vec![], calls));
}

#[test]
fn changed_verdicts_are_counted_across_the_policies_of_a_log() {
    let contract = "[tool.lookup]\nexecutor = 'crm'\n";
    let world = World::with_policy(contract);
    let (agent, read) = (world.agent(), json!({ "path": "README.md" }));
    (0..3).for_each(|_| drop(agent.done("fs_read", read.clone())));
    agent.done("command_run", json!({ "name": "shell", "args": "true" }));
    agent.propose("lookup", &json!({}));
    let strict = format!("{contract}[[path]]\nname = 'notes'\nclass = 'R3'\nmatch = ['*.md']");
    world.set_policy(&strict);
    world.cli(&["policy", "activate", "../policy"]).ok();
    expect(&agent.call("fs_read", read), "pending R3");

    assert_eq!(whatif(&world, &strict).0, ["3 fs_read granted R0 -> pending R3"]);
    assert!(
        world.cli(&["policy", "whatif", "../new.toml"]).ok().ends_with("README.md\n3 of 6 verdicts would change.\n")
    );
    let looser = whatif(&world, &format!("{contract}class = 'R0'")).0;
    assert!(looser[0].starts_with("1 lookup pending") && looser[0].ends_with("-> granted R0"), "{looser:?}");
    assert_eq!(looser[1..], ["1 fs_read pending R3 -> granted R0"]);
    let bare = whatif(&world, "[command.shell]\nremove = true").0;
    assert!(bare[0] == "1 command_run granted R1 -> denied -" && bare[1].ends_with("-> denied -"), "{bare:?}");
}

#[test]
fn it_says_why_it_cannot_replay() {
    let world = World::stopped();
    world.cli(&["policy", "whatif", "../policy"]).fails_with("no audit to replay");
    world.set_policy("oops = 1");
    world.cli(&["policy", "whatif", "../policy"]).fails_with("policy.toml:1:1");
}
