//! `kill -9` while a git tool's change lands, and what the next start makes of it.

use std::cell::RefCell;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::*;

/// `side` changes every file of `main`, which has moved on. `theirs` conflicts with `main`.
fn diverged() -> World {
    let world = World::new();
    world.sh("fill() { for n in $(seq 10 29); do echo $1 > f$n; done; git add -A; git commit -qm $1; }
        fill base; git switch -qc side; fill side; git switch -qc theirs; echo theirs > README.md; fill theirs
        git switch -q main; echo ours > README.md; git commit -qam ours; git tag start");
    world
}

fn rewind(world: &World) {
    world.sh("git checkout -qfB main start; git update-ref -d refs/heads/new");
}

/// All that a landing changes, with no id that depends on the time.
fn state(world: &World) -> String {
    world.sh("cat .git/HEAD; git log --format='%T %s'; git branch; git ls-files --stage; git status --porcelain
        ls .git | grep '^index\\|^MERGE_HEAD\\|lock$'; cat f* README.md")
}

fn is_locked(world: &World) -> bool {
    world.ws(".git/index.lock").is_symlink()
}

/// Kills the broker `delay` after `is_time` first holds, or once it has answered.
fn kill(
    world: &mut World,
    agent: Caller,
    path: &'static str,
    body: Value,
    is_time: fn(&World) -> bool,
    delay: Duration,
) {
    let call = std::thread::spawn(move || drop(agent.try_send("POST", path, &[], &body.to_string())));
    while !is_time(world) && !call.is_finished() {
        std::thread::yield_now();
    }
    std::thread::sleep(delay);
    world.signal(Signal::SIGKILL);
    call.join().unwrap();
}

fn has_begun_on_files(world: &World) -> bool {
    world.read("f10") != "base\n"
}

#[test]
fn a_killed_landing_ends_all_as_before_or_all_as_after() {
    let (world, cut_short) = (RefCell::new(diverged()), RefCell::new(0));
    for (ready, tool, args) in [
        ("echo edited > f10", "git_commit", json!({ "message": "edit" })),
        (":", "git_switch", json!({ "branch": "side" })),
        (":", "git_switch", json!({ "branch": "new", "create": true, "from": "side" })),
        (":", "git_merge", json!({ "revision": "side" })),
        (":", "git_merge", json!({ "revision": "theirs" })),
    ] {
        let prepare = |world: &World| {
            rewind(world);
            world.sh(ready);
        };
        let (before, after) = {
            let world = world.borrow();
            prepare(&world);
            let before = state(&world);
            world.agent().call(tool, args.clone());
            (before, state(&world))
        };
        assert_ne!(before, after);
        // From a quarter of a millisecond to an eighth of a second, since machines differ that much.
        let case = |doublings: f64| {
            let world = &mut *world.borrow_mut();
            prepare(world);
            let (agent, delay) = (world.agent(), Duration::from_micros(250).mul_f64(doublings.exp2()));
            kill(world, agent, "/v1/calls", json!({ "tool": tool, "args": args }), is_locked, delay);
            *cut_short.borrow_mut() += usize::from(is_locked(world));
            world.start();
            let now = state(world);
            assert!(now == before || now == after, "{tool} {args} after {delay:?}:\n{now}");
            Ok(())
        };
        seeded(5).run(&(0.0..9.0), case).unwrap();
    }
    assert!(cut_short.into_inner() > 0);
    world.into_inner().git("fsck --no-dangling");
}

/// Leaves the broker dead, with the branch moved and the files begun.
fn kill_amid_a_merge(world: &mut World) {
    eventually("a kill comes in time", || {
        rewind(world);
        let (agent, call) = (world.agent(), json!({ "tool": "git_merge", "args": { "revision": "side" } }));
        kill(world, agent, "/v1/calls", call, has_begun_on_files, Duration::ZERO);
        let is_amid = world.read("f29") == "base\n";
        if !is_amid {
            world.start();
        }
        is_amid
    });
    assert!(is_locked(world) && world.git("rev-parse HEAD") != world.git("rev-parse start"));
}

#[test]
fn recovery_keeps_what_the_person_did_since_and_their_lock() {
    let mut world = diverged();
    kill_amid_a_merge(&mut world);
    world.sh("rm .git/index.lock; git commit -qam mine; : > .git/index.lock");
    let theirs = "git rev-parse HEAD; git ls-files --stage; cat f*; ls .git/index.lock";
    let before = world.sh(theirs);
    world.start();
    assert_eq!(world.sh(theirs), before);

    world.sh("rm .git/index.lock; git clean -qf");
    kill_amid_a_merge(&mut world);
    world.sh("rm .git/index.lock; git status; echo mine > f10");
    world.start();
    assert_eq!(world.git("rev-parse HEAD"), world.git("rev-parse start"));
    assert_eq!((world.git("status --porcelain"), world.read("f10")), ("M f10".into(), "mine\n".into()));
}

#[test]
fn a_killed_promotion_is_taken_back_in_the_checkout() {
    let mut world = diverged();
    let in_worktree = |world: &World| world.session(json!({ "worktree": true, "name": "job" }));
    in_worktree(&world).done("git_merge", json!({ "revision": "side" }));
    let before = state(&world);
    eventually("a kill comes in time", || {
        rewind(&world);
        let agent = in_worktree(&world);
        let answer = agent.call("git_promote", json!({}));
        world.approve(&answer);
        let call = json!({ "grant": agent.poll(&answer, 0)["grant"], "tool": "git_promote", "args": {} });
        kill(&mut world, agent, "/v1/executions", call, has_begun_on_files, Duration::ZERO);
        let is_amid = has_begun_on_files(&world) && world.read("f29") == "base\n";
        world.start();
        is_amid
    });
    assert_eq!(state(&world), before);
}
