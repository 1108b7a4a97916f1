//! A repository's history is looked through once, however many worktrees it has.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

const SHOW: &str = "git log -p --all | grep -c hunter2; git log --format=%s";

fn once_held_a_secret(world: &World) {
    world.write(".env", "PASSWORD=hunter2-hunter2\n");
    world.commit("leak");
    world.sh("git rm -q .env; git commit -qm mend");
}

/// The inodes of the packs in all history stores.
fn packs(world: &World) -> BTreeSet<u64> {
    let packs = glob::glob(&format!("{}/*/git-*/objects/pack/*.pack", world.home("sandbox").display())).unwrap();
    packs.flatten().map(|pack| pack.metadata().unwrap().ino()).collect()
}

#[test]
fn worktrees_share_the_first_look_and_add_only_what_is_new() {
    at_each_level("", |world, _| {
        once_held_a_secret(world);
        world.sh("git worktree add -q ../persons");
        let worktree = |world: &World| world.session(json!({ "worktree": true }));
        let (first, second) = (worktree(world), worktree(world));
        std::thread::scope(|scope| {
            for agent in [first, second, world.agent(), world.session(json!({ "workspace": world.at("persons") }))] {
                scope.spawn(move || assert_eq!(agent.stdout(SHOW), "0\nmend\nleak\nfirst\n"));
            }
        });
        let shared = packs(world);
        assert_eq!(shared.len(), 1);

        world.write(".env", "PASSWORD=hunter2-again\n");
        world.commit("again");
        world.crash_and_restart();
        assert_eq!(worktree(world).stdout(SHOW), "0\nagain\nmend\nleak\nfirst\n");
        assert!(packs(world).is_superset(&shared) && packs(world).len() == 2);
    });
}

#[test]
fn a_worktrees_look_does_not_serve_a_checkout_that_protects_more() {
    let world = World::new();
    world.write("settings", "PASSWORD=hunter2-old\n");
    world.commit("old");
    world.write("settings", "PASSWORD=hunter2-new\n");
    world.commit("new");
    world.sh("ln -s settings .env");
    assert_eq!(world.session(json!({ "worktree": true })).stdout(SHOW), "3\nnew\nold\nfirst\n");
    assert_eq!(world.agent().stdout(SHOW), "0\nnew\nold\nfirst\n");
}

#[test]
fn a_client_is_told_that_the_history_is_being_looked_through() {
    let mut world = World::stopped();
    let gate = world.at("go-on");
    let slow_git = format!(
        "#!/bin/sh\ncase \"$*\" in *--raw*) until [ -e {} ]; do sleep 0.05; done ;; esac\nPATH=/usr/local/bin:/usr/bin exec git \"$@\"\n",
        gate.display()
    );
    write(&world.at("bin/git"), slow_git);
    world.sh("chmod +x ../bin/git");
    world.env.push(("GRANTGATE_GIT_PATH".into(), world.at("bin").display().to_string()));
    world.start();
    let mut mcp = world.mcp(&[]);
    let call = mcp.begin("command_run", json!({ "name": "shell", "args": ["echo ran"] }));
    mcp.receive(|message| message["params"]["message"].as_str().is_some_and(|said| said.contains("history")));
    write(&gate, "");
    assert!(mcp.finish(call).unwrap().contains("ran"));
    assert_eq!(world.agent().get("/v1/activity").ok()["message"], Value::Null);
}

#[test]
fn the_persons_git_status_does_not_have_the_repository_prepared_again() {
    let world = World::new();
    world.sh("touch -d 2020-01-01 README.md; git status");
    let agent = world.agent();
    let prepared = || agent.stdout("readlink -f .git/config");
    let first = prepared();
    world.git("status");
    assert_eq!(prepared(), first);
    world.sh("echo more >> README.md; git add README.md");
    assert_eq!(agent.stdout("git status --short"), "M  README.md\n");
    assert_ne!(prepared(), first);
}
