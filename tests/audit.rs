//! The audit: complete, free of payloads, and proof against edits.

use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use rusqlite::Connection;

use crate::support::*;

/// A stopped broker that has granted, failed, denied and held some calls.
fn busy_world() -> World {
    let mut world = World::new();
    let agent = world.agent();
    agent.done("fs_write", json!({ "path": "a", "content": "PAYLOAD" }));
    agent.done("fs_read", json!({ "path": "a" }));
    agent.done("fs_search", json!({ "pattern": "PAYLOAD" }));
    agent.fails("fs_edit", json!({ "path": "a", "old": "PAYLOAD2", "new": "" }), "no_match");
    agent.call("fs_read", json!({ "path": ".env" }));
    agent.call("fs_read", json!({ "path": "a", "limit": "PAYLOAD" }));
    agent.call("launch", json!({ "code": "PAYLOAD" }));
    let held = agent
        .post(
            "/v1/calls",
            json!({ "tool": "fs_write", "args": { "path": ".envrc", "content": "PAYLOAD" }, "reason": "PAYLOAD" }),
        )
        .ok();
    world.cli(&["deny", text(&held["id"])]).ok();
    world.stop();
    world
}

fn sql(world: &World, statement: &str) {
    Connection::open(world.home("ledger.db")).unwrap().execute_batch(statement).unwrap();
}

/// Checks a signed statement with nothing but the public key.
pub fn is_signed(mut statement: Value, key: &str) -> bool {
    let signature = statement.as_object_mut().unwrap().remove("signature").unwrap();
    statement.sort_all_objects();
    UnparsedPublicKey::new(&ED25519, hex::decode(key).unwrap())
        .verify(statement.to_string().as_bytes(), &hex::decode(text(&signature)).unwrap())
        .is_ok()
}

#[test]
fn every_proposal_leaves_six_steps_and_no_payload() {
    let world = busy_world();
    let export = world.cli(&["audit", "export"]).ok();
    let records: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for id in 1..=8 {
        let mut steps: Vec<_> = records
            .iter()
            .filter(|record| record["proposal"] == format!("p{id}"))
            .map(|record| text(&record["step"]))
            .collect();
        steps.dedup();
        assert_eq!(steps, ["proposed", "identified", "classified", "decided", "granted", "executed"]);
    }
    assert_eq!(world.sh("cat ../home/ledger.db* ../broker.log | grep -acE 'PAYLOAD|gg[hosx]_' || true"), "0\n");
}

#[test]
fn an_export_is_checked_with_the_public_key_alone() {
    let world = busy_world();
    let (export, key) = (world.cli(&["audit", "export"]).ok(), world.cli(&["audit", "key"]).ok());
    let mut hash = "0".repeat(64);
    for line in export.lines() {
        let value: Value = serde_json::from_str(line).unwrap();
        if value["kind"] == "checkpoint" {
            assert!(value["hash"] == hash && is_signed(value, key.trim()));
        } else {
            assert_eq!(value["prev"], hash);
            hash = hex::encode(digest(&SHA256, line.as_bytes()));
        }
    }
    assert!(export.lines().last().unwrap().contains("checkpoint"));

    let elsewhere = World::stopped();
    let verify = |export: &str, key: &str| {
        elsewhere.write("export", export);
        elsewhere.cli(&["audit", "verify", "--file", "export", "--key", key])
    };
    verify(&export.replace('\n', "\r\n"), key.trim()).ok();
    verify(&export.replace("fs_search", "fs_list"), key.trim()).fails_with("chain breaks");
    verify(&export, &"1".repeat(64)).fails_with("not signed by this key");
}

#[test]
fn a_receipt_is_signed_over_its_result() {
    let world = World::new();
    let agent = world.agent();
    let mut answer = agent.done("fs_write", json!({ "path": "é", "content": "x\n" }));
    let key = agent.get("/v1/keys").ok()["audit"].take();
    assert_eq!(answer["receipt"]["result"], hex::encode(digest(&SHA256, answer["result"].to_string().as_bytes())));
    assert!(is_signed(answer["receipt"].clone(), text(&key)));
    answer["receipt"]["targets"] = json!(["other"]);
    assert!(!is_signed(answer["receipt"].take(), text(&key)));
}

#[test]
fn receipts_and_exports_name_their_home_through_restarts_rotations_and_restores() {
    let home_of = |world: &World| world.operator().get("/v1/overview").ok()["home"].take();
    let mut world = World::new();
    let (home, other_home) = (home_of(&world), home_of(&World::new()));
    assert_eq!(uuid::Uuid::parse_str(text(&home)).unwrap().get_version_num(), 4);
    assert_ne!(home, other_home);

    let agent = world.agent();
    let key = agent.get("/v1/keys").ok()["audit"].take();
    let mut receipt = agent.done("fs_write", json!({ "path": "a", "content": "" }))["receipt"].take();
    assert_eq!(receipt["home"], home);
    assert!(is_signed(receipt.clone(), text(&key)));
    receipt["home"] = other_home;
    assert!(!is_signed(receipt, text(&key)));

    world.stop();
    world.cli(&["rotate", "audit"]).ok();
    world.cli(&["backup", "--plain", "../backup"]).ok();
    world.sh("rm -r ../home");
    world.cli(&["restore", "../backup"]).ok();
    world.start();
    assert_eq!(home_of(&world), home);
    let export = world.cli(&["audit", "export"]).ok();
    let records = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events: Vec<_> = records.filter(|record| record["step"] == "event").collect();
    assert!(events.len() > 2 && events.iter().all(|event| event["home"] == home), "{events:?}");
}

#[test]
fn an_edited_or_cut_log_fails_and_holds_the_broker() {
    for (damage, finding) in [
        ("UPDATE audit SET record = replace(record, '.env', 'notes')", "chain breaks"),
        ("DELETE FROM audit WHERE seq = 9", "chain breaks"),
        ("UPDATE audit SET proposal = NULL WHERE proposal = 5", "hidden from the log"),
        ("DELETE FROM proposals WHERE id = 5", "hidden from the log"),
        ("DELETE FROM audit WHERE seq > 20", "was cut"),
        ("UPDATE audit SET record = replace(record, 'stop', 'halt')", "not the one that was signed"),
    ] {
        let mut world = busy_world();
        world.cli(&["audit", "verify"]).ok();
        sql(&world, damage);
        world.cli(&["audit", "verify"]).fails_with(finding);
        world.start();
        eventually("the broker holds itself", || !world.operator().get("/v1/overview").ok()["hold"].is_null());
        expect(&world.agent().call("fs_write", json!({ "path": "b", "content": "" })), "denied R1");
        assert_eq!(world.cli(&["audit", "verify"]).code, Some(1));
    }
}

#[test]
fn a_head_kept_elsewhere_catches_a_rollback_of_the_whole_home() {
    let mut world = busy_world();
    world.sh("cp -a ../home ../old");
    world.start();
    world.stop();
    let head = world.cli(&["audit", "verify", "--json"]).json()["head"].take();
    let head = format!("{}:{}", head["seq"], text(&head["hash"]));
    world.cli(&["audit", "verify", "--head", &head]).ok();
    world.sh("rm -r ../home; mv ../old ../home");
    world.cli(&["audit", "verify", "--head", &head]).fails_with("head that you kept");
}

#[test]
fn a_checkpoint_precedes_an_r3_effect() {
    let mut world = World::new();
    let (agent, args) = (world.agent(), json!({ "path": ".envrc", "content": "" }));
    world.approve(&agent.call("fs_write", args.clone()));
    agent.done("fs_write", args);
    world.signal(nix::sys::signal::Signal::SIGKILL);
    assert!(world.cli(&["audit", "verify", "--json"]).json()["unsigned_tail"].as_i64().unwrap() <= 1);
}

#[test]
fn a_newer_schema_is_refused_untouched() {
    let world = busy_world();
    sql(&world, "PRAGMA user_version = 999");
    let before = std::fs::read(world.home("ledger.db")).unwrap();
    world.cli(&["serve", "--listen", "127.0.0.1:0"]).fails_with("schema version 999");
    assert!(std::fs::read(world.home("ledger.db")).unwrap() == before);
}

#[test]
fn explain_says_why_in_plain_words() {
    let mut world = busy_world();
    world.start();
    for (id, words) in [
        ("p1", "with nobody asked"),
        ("p5", ".env is protected: it is a credential"),
        ("p7", "no tool called `launch`"),
        ("p8", "Denied by the operator"),
    ] {
        let told = world.cli(&["explain", id]).ok();
        assert!(told.contains(words), "{told}");
    }
    world.cli(&["explain", "p99"]).fails_with("no proposal p99");
    assert_eq!(world.cli(&["log", "--class", "r4"]).ok().lines().count(), 1);
}
