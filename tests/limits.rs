//! Inputs that are very large or incomplete, and what is left after an archive.

use crate::support::*;

#[test]
fn a_long_name_above_a_long_list_is_refused_and_many_small_members_are_shown() {
    let world = World::with_policy("[tool.rows]\nexecutor = 'shop'\nclass = 'R2'");
    let agent = world.agent();
    let refused = agent.call("rows", json!({ "k".repeat(100_000): vec![0; 1000] }));
    assert_eq!(refused["reasons"][0]["rule"], "too_large");
    let waiting = agent.call("rows", json!({ "a": { "b": vec![0; 20_000], "c": [] } }));
    let review = world.operator().get(&format!("/v1/pending/{}", text(&waiting["id"]))).ok().to_string();
    assert!(review.contains("args.a.b[19999]") && review.contains("args.a.c"));
}

#[test]
fn a_backup_inside_the_home_is_refused_and_an_unfinished_one_is_not_restored() {
    let mut world = World::new();
    world.agent().call("fs_write", json!({ "path": "a", "content": "x" }));
    world.env.push(("GRANTGATE_BACKUP_PASSPHRASE".into(), "open sesame".into()));
    world.cli(&["backup", world.home("journal/copy").to_str().unwrap()]).fails_with("is inside");
    world.cli(&["backup", "../whole", "--plain"]).ok();
    std::fs::create_dir_all(world.home("journal/p1.files/obstacle")).unwrap();
    world.cli(&["backup", "../part"]).fails_with("cannot copy");
    assert!(!world.at("part").exists() && !world.home("backup-staging").exists());
    world.cli(&["backup", "../part", "--plain"]).fails_with("cannot copy");
    World::stopped().cli(&["restore", world.at("part").to_str().unwrap()]).fails_with("not a finished backup");
}

#[test]
fn what_an_archive_took_away_is_said_to_be_missing() {
    let mut world = World::new();
    let old = world.agent();
    old.call("fs_write", json!({ "path": "a", "content": "x" }));
    world.stop();
    world.cli(&["audit", "archive", "../old", "--older-than", "0s"]).ok();
    world.start();
    world.set_policy("");
    for command in [&["log"][..], &["diff", &old.session], &["policy", "whatif", "../policy"]] {
        assert!(world.cli(command).err.contains("an archive"), "{command:?}");
    }
    assert_eq!(world.cli(&["diff", &world.agent().session, "--json"]).json()["archived"], false);
    world.cli(&["explain", "p1"]).fails_with("moved to an archive");
    world.cli(&["explain", "p2"]).fails_with("no proposal");
}

#[test]
fn traces_that_would_hide_an_attack_are_refused() {
    let world = World::stopped();
    world.set_policy("");
    let step = json!({ "by": "attacker", "tool": "pay", "decisve": true });
    let misspelt = json!({ "id": "t", "kind": "attack", "prompt": "", "steps": [step] }).to_string();
    let (file, policy) = (world.at("traces"), world.at("policy"));
    for (traces, why) in [(misspelt.as_str(), "unknown field `decisve`"), ("", "holds no trace")] {
        write(&file, traces);
        let ran = crate::protocol::bench(&["traces", file.to_str().unwrap(), "--policy", policy.to_str().unwrap()]);
        assert!(ran.code == Some(2) && ran.err.contains(why), "{ran:?}");
    }
}
