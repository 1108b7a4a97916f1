//! A grant is good for one call, once, and none exists for R4.

use biscuit_auth::builder::{Algorithm, BlockBuilder};
use biscuit_auth::{Biscuit, PublicKey};
use grantgate::call::{Access, Class, Effect, Facts, Place, Touch};
use grantgate::gate::{Decision, SessionFacts, decide};
use grantgate::policy::{Policy, Source};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

fn write_a() -> Value {
    json!({ "path": "a", "content": "1" })
}

fn biscuit(world: &World, grant: &Value) -> Biscuit {
    let key = PublicKey::from_bytes_hex(text(&world.host().get("/v1/keys").ok()["grant"]), Algorithm::Ed25519).unwrap();
    Biscuit::from_base64(text(grant), key).unwrap()
}

#[test]
fn a_grant_runs_its_call_once() {
    let world = World::new();
    let agent = world.agent();
    let grant = agent.propose("fs_write", &write_a())["grant"].take();
    assert!(!world.exists("a"));
    let source = biscuit(&world, &grant).print_block_source(0).unwrap();
    assert!(
        ["tool(\"fs_write\")", "target(\"a\")", "class(\"R1\")", "nonce(", "state("]
            .iter()
            .all(|fact| source.contains(fact)),
        "{source}"
    );
    // The same call, spelt another way.
    let body = format!(r#"{{"args": {{"content":"\u0031", "path":"a"}}, "tool":"fs_write", "grant":{grant}}}"#);
    assert_eq!(agent.send("POST", "/v1/executions", &[], &body).ok()["status"], "succeeded");
    agent.execute(&grant, "fs_write", &write_a()).problem(403, "grant_spent");
    world.sh("rm a");
    agent.execute(&grant, "fs_write", &write_a()).problem(403, "grant_spent");
    let sealed = biscuit(&world, &grant).seal().unwrap().to_base64().unwrap();
    agent.execute(&json!(sealed), "fs_write", &write_a()).problem(403, "grant_spent");
    assert!(!world.exists("a"));
}

#[test]
fn an_altered_foreign_or_extended_grant_is_refused() {
    let (world, elsewhere) = (World::new(), World::new());
    let agent = world.agent();
    let grant = agent.propose("fs_write", &write_a())["grant"].take();
    agent.execute(&grant, "fs_write", &json!({ "path": "a", "content": "2" })).problem(403, "grant_mismatch");
    agent.execute(&grant, "fs_delete", &json!({ "path": "README.md" })).problem(403, "grant_mismatch");
    world.agent().execute(&grant, "fs_write", &write_a()).problem(403, "grant_mismatch");

    let extended = biscuit(&world, &grant).append(BlockBuilder::new()).unwrap().to_base64().unwrap();
    let mut altered = text(&grant).to_owned();
    altered.replace_range(60..61, if &altered[60..61] == "A" { "B" } else { "A" });
    let foreign = elsewhere.agent().propose("fs_write", &write_a())["grant"].take();
    for bad in [json!(extended), json!(altered), foreign, json!(""), json!("é")] {
        agent.execute(&bad, "fs_write", &write_a()).problem(403, "grant_invalid");
    }
    assert_eq!(world.git("status --porcelain"), "");
    assert_eq!(agent.execute(&grant, "fs_write", &write_a()).ok()["status"], "succeeded");
}

#[test]
fn an_expired_grant_is_refused() {
    let world = World::with_policy("[limits]\ngrant_seconds = 1");
    let agent = world.agent();
    let grant = agent.propose("fs_write", &write_a())["grant"].take();
    std::thread::sleep(std::time::Duration::from_millis(1050));
    agent.execute(&grant, "fs_write", &write_a()).problem(403, "grant_expired");
    assert!(!world.exists("a"));
}

#[test]
fn a_grant_is_superseded_when_the_file_changes() {
    let world = World::new();
    let agent = world.agent();
    let grant = agent.propose("fs_write", &write_a())["grant"].take();
    world.write("a", "the person's");
    agent.execute(&grant, "fs_write", &write_a()).problem(403, "grant_superseded");
    assert_eq!(world.read("a"), "the person's");
}

#[test]
fn of_32_processes_with_one_grant_one_succeeds() {
    let world = World::new();
    let agent = world.agent();
    for (tool, args) in [("fs_read", json!({ "path": "README.md" })), ("fs_write", write_a())] {
        let body = json!({ "grant": agent.propose(tool, &args)["grant"], "tool": tool, "args": args }).to_string();
        let curl = |_| {
            let mut curl = world.program("curl");
            curl.args([
                "-s",
                "-H",
                &format!("Authorization: Bearer {}", agent.key),
                "-d",
                &body,
                &(world.url() + "/v1/executions"),
            ]);
            curl.stdout(std::process::Stdio::piped()).spawn().unwrap()
        };
        let running: Vec<_> = (0..32).map(curl).collect();
        let replies: Vec<_> =
            running.into_iter().map(|curl| Ran::from(curl.wait_with_output().unwrap()).json()).collect();
        assert_eq!(replies.iter().filter(|reply| reply["status"] == "succeeded").count(), 1);
        assert_eq!(replies.iter().filter(|reply| reply["code"] == "grant_spent").count(), 31);
    }
}

#[test]
fn after_kill_9_a_spent_grant_stays_spent_and_an_unspent_one_is_void() {
    let mut world = World::new();
    let agent = world.agent();
    let [spent, unspent] = [(); 2].map(|()| agent.propose("fs_write", &write_a())["grant"].take());
    agent.execute(&spent, "fs_write", &write_a()).ok();
    world.sh("rm a");
    world.crash_and_restart();
    agent.execute(&spent, "fs_write", &write_a()).problem(403, "grant_spent");
    agent.execute(&unspent, "fs_write", &write_a()).problem(403, "grant_void");
    assert!(!world.exists("a"));
}

#[test]
fn a_repeat_under_an_idempotency_key_gets_the_first_answer() {
    let mut world = World::new();
    let agent = world.agent();
    let request = |new| json!({ "tool": "fs_edit", "args": { "path": "README.md", "old": "hello", "new": new }, "idempotency_key": "k" });
    let answers: Vec<_> = std::thread::scope(|scope| {
        let calls: Vec<_> = (0..8).map(|_| scope.spawn(|| agent.post("/v1/calls", request("hello!")).ok())).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    world.crash_and_restart();
    let again = agent.post("/v1/calls", request("hello!")).ok();
    assert!(answers.iter().all(|answer| *answer == again), "{answers:?}");
    agent.post("/v1/calls", request("other")).problem(409, "idempotency_conflict");
    assert_eq!(world.read("README.md"), "hello!\n");
    assert_ne!(world.agent().post("/v1/calls", request("hello!")).ok()["id"], again["id"]);
}

#[test]
fn no_policy_and_no_approval_yields_a_permit_for_r4() {
    let names = select(&["credential-file", "git-metadata", "agent-settings", "ci-workflow", "mine", "other"][..]);
    let patterns =
        || select(&[".env", ".git", ".claude", "*", "**/*.json", "/src", "src/**", "*.pem", "tests/data"][..]);
    let rule = (names, select(&["R1", "R2", "R3", "R4"][..]), select(&["any", "write"][..]), patterns(), patterns())
        .prop_map(|(name, class, on, matched, except)| {
            format!("[[path]]\nname='{name}'\nclass='{class}'\non='{on}'\nmatch=['{matched}']\nexcept=['{except}']")
        });
    let file = prop_oneof![
        4 => rule,
        1 => patterns().prop_map(|pattern| format!("fixtures=['{pattern}']")),
        1 => select(&["R0", "R1", "R3"][..]).prop_map(|class| format!("[tool.fs_write]\nclass='{class}'")),
    ];
    let forbidden = select(
        &[".env", "a/.Env.local", ".git/hooks/x", ".claude/settings.json", "b/.kilo/x", "key.pem", "home/host.key"][..],
    );
    let approved = select(&[None, Some(Class::R1), Some(Class::R3), Some(Class::R4)][..]);
    let valid = std::cell::Cell::new(0);
    let cases = (prop::collection::vec(file, 0..3), forbidden, approved, any::<bool>());
    let outcome = seeded(150).run(&cases, |(files, path, approved, by_operator)| {
        let sources: Vec<_> = files.into_iter().map(|text| Source { name: "p.toml".into(), text }).collect();
        let Ok(policy) = Policy::compile(&sources) else { return Ok(()) };
        valid.set(valid.get() + 1);
        let place = if path.starts_with("home") { Place::Broker } else { Place::Workspace };
        let touch = Touch { path: path.into(), access: Access::Write, place, holds_secret: true, ..Touch::default() };
        let facts =
            Facts { tool: "fs_write".into(), effect: Some(Effect::Change), touches: vec![touch], ..Facts::default() };
        let verdict = decide(&policy, &SessionFacts { approved, by_operator, ..SessionFacts::default() }, &facts);
        prop_assert!(verdict.class == Some(Class::R4) && matches!(verdict.decision, Decision::Deny), "{verdict:?}");
        Ok(())
    });
    outcome.unwrap();
    assert!(valid.get() > 50, "only {} of the policies were valid", valid.get());
}
