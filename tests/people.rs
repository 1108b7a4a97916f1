//! Several people at the terminal.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

fn workflow(agent: &Caller) -> Value {
    agent.call("fs_write", json!({ "path": ".ci/run", "content": "make\n" }))
}

#[test]
fn with_two_people_enrolled_r3_takes_both_even_across_a_restart() {
    let mut world = World::new();
    for name in ["first", "second"] {
        world.cli(&["person", "add", name]).ok();
    }
    let agent = world.agent();
    let held = workflow(&agent);
    let approve = |world: &World, who: &[&str]| {
        world.cli(&[&["approve", text(&held["id"]), "--confirm", ".ci/run"], who].concat())
    };
    approve(&world, &[]).fails_with("--as NAME");
    approve(&world, &["--as", "third"]).fails_with("nobody of that name");
    assert!(approve(&world, &["--as", "first"]).ok().contains("second person"));
    world.crash_and_restart();
    approve(&world, &["--as", "first"]).fails_with("second person");
    expect(&workflow(&agent), "pending R3");
    approve(&world, &["--as", "second"]).ok();
    workflow(&agent);
    assert_eq!(world.read(".ci/run"), "make\n");
}

#[test]
fn watching_shows_a_proposal_as_it_arrives() {
    let world = World::new();
    let mut watch = world
        .program(binary())
        .args(["pending", "--watch"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    workflow(&world.agent());
    let first = BufReader::new(watch.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    assert_eq!(first, "p1  R3  Create .ci/run");
}

#[test]
fn a_removed_person_leaves_no_approval_and_no_mandate() {
    let world = World::with_policy("[tool.fs_delete]\nclass = 'R2'");
    world.cli(&["person", "add", "first"]).ok();
    let (agent, delete) = (world.agent(), json!({ "path": "README.md" }));
    world.cli(&["approve", text(&agent.call("fs_delete", delete.clone())["id"]), "--keep"]).ok();
    world.cli(&["person", "remove", "first"]).ok();
    expect(&agent.call("fs_delete", delete), "pending R2");
    assert!(world.exists("README.md"));
}

#[test]
fn the_target_to_type_back_is_the_one_that_the_gate_objects_to() {
    let world = World::with_policy(&smtp::Sink::start().policy());
    let args = json!({ "to": ["ann@example.com", "joann@example.com"], "subject": "", "body": "" });
    let held = world.session(json!({ "prompt": "ann@example.com" })).call("mail_send", args);
    world
        .cli(&["approve", text(&held["id"]), "--confirm", "ann@example.com"])
        .fails_with("typed back: joann@example.com");
}
