//! Nothing in the home grows for ever.

use std::path::Path;

use crate::support::*;

const EAGER: &str = "[limits]\nspare_seconds = 1\n";

/// The entries of the workspaces' state folders whose names match a pattern.
fn in_state(world: &World, pattern: &str) -> usize {
    let folders = glob::glob(&format!("{}/[0-9a-f]*/{pattern}", world.home("sandbox").display())).unwrap();
    folders.flatten().count()
}

fn agent_in(world: &World, name: &str) -> Caller {
    write(&world.at(name).join("file"), name);
    world.session(json!({ "workspace": world.at(name) }))
}

/// Returns once a whole round of pruning has begun and ended.
fn wait_for_pruning(world: &World) {
    for _ in 0..2 {
        write(&world.home("held/p999999"), "left by a crash");
        eventually("the broker prunes", || !world.home("held/p999999").exists());
    }
}

/// Restarts the broker as if every session had been opened, and every message typed, long ago.
fn restart_years_later(world: &mut World) {
    world.stop();
    let ledger = rusqlite::Connection::open(world.home("ledger.db")).unwrap();
    let age =
        "UPDATE documents SET value = json_set(value, '$.opened', '2020-01-01T00:00:00.000Z') WHERE shelf = 'session'";
    ledger.execute(age, []).unwrap();
    drop(ledger);
    world.sh("find ../home/words -type f -exec touch -d 2020-01-01 {} +");
    world.start();
    wait_for_pruning(world);
}

fn sessions(world: &World) -> Vec<Value> {
    world.operator().get("/v1/sessions").ok().as_array().unwrap().clone()
}

fn record_of(world: &World, agent: &Caller) -> Option<Value> {
    sessions(world).into_iter().find(|session| session["id"] == agent.session)
}

fn end(world: &World, agent: &Caller) {
    world.host().post(&format!("/v1/sessions/{}/end", agent.session), json!({})).ok();
}

#[test]
fn spare_copies_go_after_a_burst_but_not_one_that_a_command_uses() {
    let mut world = World::stopped();
    world.env.push(("GRANTGATE_SANDBOX".into(), "copy".into()));
    world.set_policy(EAGER);
    world.start();
    let script = format!("{} 100; cat README.md", world.marked_sleep());
    std::thread::scope(|scope| {
        let commands: Vec<_> = (0..12).map(|_| scope.spawn(|| world.agent().stdout(&script))).collect();
        eventually("all twelve run", || world.sleepers() == 12);
        wait_for_pruning(&world);
        assert_eq!(in_state(&world, "copy*"), 12);
        world.wake_sleepers();
        for command in commands {
            assert_eq!(command.join().unwrap(), "hello\n");
        }
    });
    eventually("one copy is left", || in_state(&world, "copy*") == 1);
    eventually("the others are deleted", || {
        world.sh("find ../home -name README.md 2>/dev/null || true").lines().count() == 1
    });
    assert_eq!(world.agent().stdout("cat README.md"), "hello\n");
}

#[test]
fn the_cache_that_was_used_least_recently_goes_first_and_works_again() {
    at_each_level(&format!("{EAGER}cache_mib = 5"), |world, _| {
        let fill = "head -c 2000000 /dev/urandom > ~/.cache/package; chmod 500 ~/.npm";
        let (first, second, third) = (agent_in(world, "a"), agent_in(world, "b"), agent_in(world, "c"));
        first.stdout(fill);
        second.stdout(fill);
        first.stdout("true");
        third.stdout(fill);
        eventually("a cache goes", || in_state(world, "cache/.cache/package") == 2);
        wait_for_pruning(world);
        assert_eq!([&first, &second, &third].map(|agent| agent.stdout("ls ~/.cache/")), ["package\n", "", "package\n"]);
    });
}

#[test]
fn state_over_its_limit_stays_while_a_command_runs_and_is_made_again_later() {
    at_each_level(&format!("{EAGER}cache_mib = 1\ncopies_mib = 1"), |world, _| {
        world.sh("head -c 3000000 /dev/urandom > large");
        world.commit("second");
        let agent = world.agent();
        agent.stdout("true");
        let sleep = world.marked_sleep();
        let script = format!("cp large ~/.cache/; {sleep} 100; ls ~/.cache/; git log --format=%s");
        std::thread::scope(|scope| {
            let command = scope.spawn(|| agent.stdout(&script));
            eventually("it runs", || world.sleepers() == 1);
            wait_for_pruning(world);
            wait_for_pruning(world);
            world.wake_sleepers();
            assert_eq!(command.join().unwrap(), "large\nsecond\nfirst\n");
        });
        eventually("all of it goes", || in_state(world, "c*") + in_state(world, "git-*/objects") == 0);
        assert_eq!(agent.stdout("echo new > ~/.cache/new; git log --format=%s"), "second\nfirst\n");
        assert_eq!(agent.stdout("ls ~/.cache/"), "new\n");
    });
}

#[test]
fn a_workspace_that_is_gone_or_long_unused_loses_its_state_under_every_label() {
    at_each_level(EAGER, |world, _| {
        world.write("confidential/plan.txt", "plan\n");
        let raised = world.agent();
        raised.done("fs_read", json!({ "path": "confidential/plan.txt" }));
        for agent in [&world.agent(), &raised, &agent_in(world, "gone")] {
            agent.stdout("touch ~/.cache/package");
        }
        assert_eq!(in_state(world, "cache/.cache/package"), 3);
        world.sh("rm -r ../gone");
        eventually("its state goes", || in_state(world, "workspace") == 2);
        assert_eq!(in_state(world, "cache/.cache/package"), 2);
        world.sh("touch -d '31 days ago' ../home/sandbox/*/workspace");
        eventually("the rest goes", || in_state(world, "c*") + in_state(world, "git-*/objects") == 0);
        assert_eq!(raised.stdout("git show HEAD:README.md; cat confidential/plan.txt"), "hello\nplan\n");
    });
}

#[test]
fn a_blob_that_was_hidden_stays_hidden_when_its_store_is_made_again() {
    at_each_level(EAGER, |world, _| {
        world.write("notes.txt", "the plan\n");
        world.commit("notes");
        world.sh("git rm -q notes.txt; git commit -qm gone; echo the plan > plan.confidential");
        let show = || world.agent().stdout("git show HEAD~:notes.txt");
        assert!(show().contains("protected"));
        world.sh("rm plan.confidential; touch -d '31 days ago' ../home/sandbox/*/workspace");
        eventually("the store goes", || in_state(world, "git-*/objects") == 0);
        assert!(show().contains("protected"));
    });
}

#[test]
fn old_sessions_go_and_no_label_is_lowered() {
    let mut world = World::with_policy(EAGER);
    world.write("confidential/plan.txt", "plan\n");
    let [ended, named, nameless] = [json!({ "name": "old", "prompt": "hi" }), json!({ "name": "kept" }), json!({})]
        .map(|request| world.session(request));
    let child = world.session(json!({ "parent": ended.session }));
    let raised = world.session(json!({ "name": "raised" }));
    raised.done("fs_read", json!({ "path": "confidential/plan.txt" }));
    let label = record_of(&world, &raised).unwrap()["course"]["label"].clone();
    end(&world, &ended);
    end(&world, &raised);
    world.stop();
    world.cli(&["audit", "archive", "../archive.jsonl", "--older-than", "0s"]).ok();
    world.start();
    let with_calls = world.agent();
    with_calls.done("fs_read", json!({ "path": "README.md" }));
    end(&world, &with_calls);

    restart_years_later(&mut world);
    assert!(!world.home("words").join(&ended.session).exists());
    let is_kept =
        [&ended, &child, &named, &nameless, &raised, &with_calls].map(|agent| record_of(&world, agent).is_some());
    assert_eq!(is_kept, [false, false, true, true, true, true]);
    assert_eq!(world.session(json!({ "name": "kept" })).session, named.session);
    assert_ne!(world.session(json!({ "name": "old" })).session, ended.session);
    let fork = world.session(json!({ "has_past": true }));
    assert_eq!(record_of(&world, &fork).unwrap()["course"]["label"], label);
    world.cli(&["audit", "verify"]).ok();
    world.cli(&["policy", "whatif", "../policy"]).ok();
}

#[test]
fn an_old_session_with_no_name_and_no_calls_goes_if_another_has_its_label() {
    let mut world = World::with_policy(EAGER);
    let agents = [world.agent(), world.agent()];
    restart_years_later(&mut world);
    assert_eq!(agents.map(|agent| record_of(&world, &agent).is_some()), [false, true]);
}

#[test]
fn an_old_worktree_goes_only_if_it_holds_no_work_and_no_name() {
    let mut world = World::with_policy(EAGER);
    world.write(".gitignore", "data/\nnode_modules/\n");
    world.commit("ignore");
    let cases = [
        ("true", None, false),
        ("mkdir node_modules; touch node_modules/index.js", None, false),
        ("true", Some("resumable"), true),
        ("echo more >> README.md", None, true),
        ("touch new.txt", None, true),
        ("mkdir data; touch data/results.csv", None, true),
        ("git commit -q --allow-empty -m unmerged", None, true),
    ];
    let worktrees = cases.map(|(work, name, _)| {
        let agent = world.session(json!({ "worktree": true, "name": name }));
        let worktree = text(&record_of(&world, &agent).unwrap()["workspace"]).to_owned();
        world.sh(&format!("cd {worktree}; {work}"));
        worktree
    });
    world.crash_and_restart();
    wait_for_pruning(&world);
    assert!(worktrees.iter().all(|worktree| Path::new(worktree).exists()));
    restart_years_later(&mut world);
    assert_eq!(worktrees.map(|worktree| Path::new(&worktree).exists()), cases.map(|(_, _, stays)| stays));
    assert_eq!(world.git("worktree list").lines().count(), 6);
}

#[test]
fn the_log_and_a_long_chat_keep_only_their_latest_part() {
    let mut world = World::with_policy(EAGER);
    let words = world.home("words").join(world.session(json!({ "name": "chat", "prompt": "hi" })).session);
    world.stop();
    write(&words, "a line of words\n".repeat(300_000) + "the last\n");
    write(&world.home("broker.log"), "a line of the log\n".repeat(500_000));
    world.start();
    wait_for_pruning(&world);
    let kept = std::fs::read_to_string(words).unwrap();
    assert!(kept.len() <= 4 << 20 && kept.starts_with("\na line of words\n") && kept.ends_with("the last\n"));
    assert_eq!(["broker.log", "broker.log.1"].map(|log| world.home(log).metadata().unwrap().len()), [0, 9_000_000]);
}

#[test]
fn doctor_shows_the_space_by_kind_and_the_largest_workspace_first() {
    at_each_level("", |world, _| {
        agent_in(world, "small").stdout("true");
        agent_in(world, "large").stdout("head -c 7M /dev/urandom > ~/.cache/package");
        world.stop();
        let report = world.cli(&["doctor"]).ok();
        let line = |words: &str| report.lines().find(|line| line.contains(words)).expect(&report);
        assert!(
            line("package caches").contains(" 7.") && line("package caches").contains("limits.cache_mib"),
            "{report}"
        );
        assert!(line("MiB for").ends_with("/large"), "{report}");
    });
}
