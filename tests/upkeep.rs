//! Rotation, backups and archives. After each, the audit still verifies.

use crate::support::*;

fn work(world: &World, text: &str) -> Value {
    world.agent().done("fs_write", json!({ "path": "README.md", "content": text }))
}

#[test]
fn a_rotated_key_no_longer_works_and_the_audit_verifies_with_the_new_one() {
    let mut world = World::new();
    work(&world, "before");
    let (agent, host, operator) = (world.agent(), world.host(), world.operator());
    let (keys, page) = (host.get("/v1/keys").ok(), world.cli(&["open"]).ok());
    world.cli(&["rotate", "audit"]).fails_with("stop the broker");
    world.stop();
    for key in ["host", "operator", "session", "grant", "audit"] {
        world.cli(&["rotate", key]).ok();
        world.cli(&["audit", "verify"]).ok();
    }
    world.start();
    for old in [agent, host, operator] {
        old.get("/v1/keys").problem(401, "unauthenticated");
    }
    let new = world.host().get("/v1/keys").ok();
    assert!(new["audit"] != keys["audit"] && new["grant"] != keys["grant"]);
    assert_eq!(world.cli(&["open"]).ok().split(':').nth(1), page.split(':').nth(1));
    work(&world, "after");
    let export = world.cli(&["audit", "export"]).ok();
    assert!(export.contains(text(&keys["audit"])));
    write(&world.at("export"), export);
    world.cli(&["audit", "verify", "--file", "../export", "--key", text(&new["audit"])]).ok();
}

#[test]
fn an_edited_log_is_not_signed_afresh() {
    let mut world = World::new();
    work(&world, "x");
    world.stop();
    let database = rusqlite::Connection::open(world.home("ledger.db")).unwrap();
    database.execute("UPDATE audit SET record = replace(record, 'README', 'OTHER')", []).unwrap();
    world.cli(&["rotate", "audit"]).fails_with("edited");
    world.cli(&["audit", "archive", "../old", "--older-than", "0s"]).fails_with("edited");
}

#[test]
fn a_restored_backup_keeps_its_history_and_runs_no_old_approval() {
    let mut world = World::new();
    let (written, agent) = (work(&world, "changed"), world.agent());
    let workflow = json!({ "path": ".ci/run", "content": "x" });
    world.approve(&agent.call("fs_write", workflow.clone()));
    world.cli(&["backup", "../backup", "--plain"]).ok();
    world.cli(&["backup", "../backup", "--plain"]).fails_with("not empty");
    world.stop();
    world.cli(&["restore", "../backup"]).fails_with("not empty");
    world.sh("mv ../home ../lost");
    world.cli(&["restore", "../backup"]).ok();
    world.start();
    expect(&agent.call("fs_write", workflow.clone()), "denied R3");
    world.cli(&["resume"]).ok();
    expect(&agent.call("fs_write", workflow), "pending R3");
    world.cli(&["undo", text(&written["id"])]).ok();
    assert_eq!(world.read("README.md"), "hello\n");
    world.cli(&["audit", "verify"]).ok();
}

#[test]
fn archives_and_the_ledger_verify_apart_and_as_one() {
    let mut world = World::new();
    for (round, file) in ["../first", "../second"].into_iter().enumerate() {
        assert_eq!(work(&world, file)["id"], format!("p{}", round + 1));
        world.stop();
        world.cli(&["audit", "archive", file]).fails_with("that old");
        world.cli(&["audit", "archive", file, "--older-than", "0s"]).ok();
        world.cli(&["audit", "verify", "--file", file]).ok();
        assert!(world.cli(&["audit", "verify"]).ok().contains("in an archive"));
        world.start();
        assert_eq!(world.cli(&["log", "--json"]).json(), json!([]));
    }
    let held = world.agent().call("fs_write", json!({ "path": ".ci/run", "content": "x" }));
    write(&world.at("rest"), world.cli(&["audit", "export"]).ok());
    world.sh("cd ..; cat first second rest > whole; cat first rest > gap");
    assert_eq!(world.cli(&["audit", "verify", "--file", "../whole", "--json"]).json()["archived"], 0);
    world.cli(&["audit", "verify", "--file", "../gap"]).fails_with("was cut");

    world.stop();
    world.cli(&["audit", "archive", "../third", "--older-than", "0s"]).ok();
    world.cli(&["rotate", "audit"]).ok();
    world.start();
    world.approve(&held);
    world.cli(&["audit", "verify"]).ok();
}

#[test]
fn the_bash_completions_complete() {
    let world = World::stopped();
    write(&world.at("script"), world.cli(&["completions", "bash"]).ok());
    let tried = world.sh("bash -c '. ../script; COMP_WORDS=(grantgate appr) COMP_CWORD=1; _grantgate grantgate appr grantgate; echo $COMPREPLY'");
    assert_eq!(tried, "approve\n");
}

#[test]
fn a_backup_in_the_workspace_is_out_of_the_agents_reach() {
    let world = World::new();
    world.operator().post("/v1/secrets", json!({ "name": "token", "value": "swordfish" })).ok();
    world.cli(&["backup", "incident", "--plain"]).ok();
    let agent = world.agent();
    expect(&agent.call("fs_read", json!({ "path": "incident/grantgate-backup/secrets.json" })), "denied R4");
    assert_eq!(agent.stdout("find incident -type f"), "");
    assert_eq!(agent.call("git_commit", json!({ "message": "all" }))["status"], "failed");
}

#[test]
fn an_old_audit_key_signs_nothing_and_an_archived_head_holds_nothing() {
    let mut world = World::new();
    work(&world, "x");
    let head = world.cli(&["--json", "audit", "verify"]).json()["head"].take();
    world.stop();
    world.sh("cp ../home/audit.key ../old.key");
    world.cli(&["rotate", "audit"]).ok();
    world.sh("cd ..; mv home/audit.key new.key; cp old.key home/audit.key");
    world.cli(&["serve", "--listen", "127.0.0.1:0"]).fails_with("did not sign this log");
    world.sh("mv ../new.key ../home/audit.key");
    world.cli(&["audit", "archive", "../old", "--older-than", "0s"]).ok();
    world.start();
    let head = format!("{}:{}", head["seq"], text(&head["hash"]));
    world.cli(&["audit", "verify", "--head", &head]).fails_with("in an archive");
    work(&world, "y");
}
