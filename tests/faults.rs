//! A machine and clients that misbehave.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::support::*;

fn put(agent: &Caller, path: &str) -> Value {
    serde_json::from_str(
        &agent
            .send(
                "POST",
                "/v1/calls",
                &[],
                &json!({ "tool": "fs_write", "args": { "path": path, "content": "x" } }).to_string(),
            )
            .text,
    )
    .unwrap()
}

/// A shell with mounts of its own, in which `$0` is the binary.
fn with_own_mounts(world: &World, script: &str) -> Ran {
    world.program("unshare").args(["-Urm", "sh", "-ec", script]).arg(binary()).output().unwrap().into()
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_full_disk_holds_the_broker_and_nothing_happens_unrecorded() {
    let world = World::stopped();
    let script = r#"mkdir ../home; mount -t tmpfs -o size=4m disk ../home
        "$0" serve --listen 127.0.0.1:0 2>/dev/null & trap "kill $!" EXIT
        until "$0" call fs_write '{"path": "before", "content": ""}' >/dev/null 2>&1; do sleep 0.05; done
        cat /dev/zero > ../home/ballast 2>/dev/null || true
        for call in 'fs_write {"path":"during","content":""}' 'fs_read {"path":"README.md"}' 'fs_delete {"path":"before"}'; do
            if "$0" call $call; then exit 1; fi
        done
        rm ../home/ballast
        if "$0" call fs_write '{"path": "held", "content": ""}'; then exit 1; fi
        "$0" resume; "$0" call fs_write '{"path": "after", "content": ""}'; "$0" audit verify"#;
    let ran = with_own_mounts(&world, script);
    assert!(ran.err.contains("full") && !ran.out.contains("hello"), "{ran:?}");
    ran.ok();
    assert_eq!(world.sh("ls"), "README.md\nafter\nbefore\n");
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_home_that_is_read_only_or_damaged_runs_nothing_and_says_why() {
    let mut world = World::new();
    (0..20).for_each(|number| drop(put(&world.agent(), &number.to_string())));
    world.stop();
    with_own_mounts(
        &world,
        r#"mount --bind ../home ../home; mount -o remount,bind,ro ../home; "$0" serve --listen 127.0.0.1:0"#,
    )
    .fails_with("Read-only");
    world.sh("cp -a ../home ../sound");
    let damages = [
        ("printf damaged | dd of=ledger.db conv=notrunc", "ledger.db"),
        ("rm audit.key", "audit.key is missing"),
        ("echo > grant.key", "does not hold a key"),
        ("echo { > secrets.json", "secrets.json is damaged"),
    ];
    for (damage, cause) in damages {
        world.sh(&format!("cd ..; rm -r home; cp -a sound home; cd home; rm -f ledger.db-*; {damage}"));
        Ran::from(
            world
                .program("timeout")
                .arg("30")
                .arg(binary())
                .args(["serve", "--listen", "127.0.0.1:0"])
                .output()
                .unwrap(),
        )
        .fails_with(cause);
        assert!(!world.at("home/sandbox/runs").exists(), "{damage} left a trial's folder behind");
    }
    for damage in ["rm checkpoints.jsonl", "rm ledger.db*", "rm -f ledger.db-*; truncate -s 4096 ledger.db"] {
        world.sh(&format!("cd ..; rm -r home; cp -a sound home; cd home; {damage}"));
        world.start();
        assert_eq!(put(&world.agent(), "late")["reasons"][0]["rule"], "hold", "{damage}");
        world.stop();
    }
    assert!(!world.exists("late"));
}

#[test]
#[ignore = "needs libfaketime, which .ci/run installs"]
fn a_clock_that_jumps_makes_nothing_last_longer() {
    let mut world = World::stopped();
    let library = world.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim().to_owned();
    let clock = world.at("clock");
    let set = |offset: &str| write(Path::new(&clock), offset);
    set("+0");
    let settings = [
        ("LD_PRELOAD", library.as_str()),
        ("FAKETIME_TIMESTAMP_FILE", clock.to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    world.env.extend(settings.map(|(name, value)| (name.into(), value.into())));
    world.set_policy("[limits]\ngrant_seconds = 2\n[tool.fs_delete]\nclass = 'R2'");
    world.start();
    let (agent, args) = (world.agent(), json!({ "path": "a", "content": "x" }));
    let granted = agent.propose("fs_write", &args);
    set("-1d");
    eventually("the grant expires by the other clock", || agent.poll(&granted, 0)["stage"] == "expired");
    agent.execute(&granted["grant"], "fs_write", &args).problem(403, "grant_expired");

    world.cli(&["mandate", "add", "fs_delete", "README.md", "--for", "1h"]).ok();
    let held = put(&agent, ".ci/run");
    set("+2d");
    eventually("the proposal expires", || agent.poll(&held, 0)["stage"] == "expired");
    assert_eq!(world.cli(&["mandate", "list", "--json"]).json(), json!([]));
    set("-1d");
    expect(&agent.call("fs_delete", json!({ "path": "README.md" })), "pending R2");
    assert!(!world.exists("a"));
    world.cli(&["audit", "verify"]).ok();
}

#[test]
fn slow_vanishing_and_flooding_clients_do_not_stop_another_agent() {
    let world = World::new();
    let (worker, flooder, address) = (world.agent(), world.agent(), world.url().replace("http://", ""));
    let send = |text: String| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let head = |length: usize| {
        format!(
            "POST /v1/calls HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {}\r\nContent-Length: {length}\r\n\r\n",
            flooder.key
        )
    };
    let _slow: Vec<_> =
        (0..100).map(|number| send(if number % 2 == 0 { "POST /v1/ca".into() } else { head(100) + "{" })).collect();
    let sleep = json!({ "tool": "command_run", "args": { "name": "shell", "args": format!("{} 600; touch late", world.marked_sleep()) } }).to_string();
    let vanishing = send(head(sleep.len()) + &sleep);
    eventually("its command runs", || world.sleepers() == 1);
    drop(vanishing);
    eventually("its command is stopped", || world.sleepers() == 0);

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let flood = |thread| {
            (0..)
                .take_while(|number| *number < 20 || !is_over.load(Relaxed))
                .for_each(|number| drop(put(&flooder, &format!(".ci/{thread}-{number}"))))
        };
        (0..4).for_each(|thread| drop(scope.spawn(move || flood(thread))));
        let answers: Vec<_> =
            (0..30).map(|number| put(&worker, &format!("work/{number}"))).chain([put(&worker, ".ci/own")]).collect();
        is_over.store(true, Relaxed);
        assert!(
            answers[..30].iter().all(|answer| answer["status"] == "succeeded") && answers[30]["verdict"] == "pending"
        );
    });
    assert_eq!(world.operator().get("/v1/overview").ok()["pending"], 33);
    assert!(!world.exists("late") && !world.exists(".ci"));
}

/// More connections than the broker serves at once, each of which has sent `request`.
fn crowd(world: &World, request: &str) -> Vec<TcpStream> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let address = world.url().replace("http://", "");
    let connect = |_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(request.replace("ADDRESS", &address).as_bytes()).unwrap();
        stream
    };
    (0..800).map(connect).collect()
}

/// The limit only tells an answer from a wait for the crowd, which stays for 30 seconds or more.
fn assert_others_get_through(world: &World) {
    let cli = |arguments: &[&str]| {
        Ran::from(world.program("timeout").arg("15").arg(binary()).args(arguments).output().unwrap()).ok()
    };
    cli(&["hold"]);
    assert!(cli(&["call", "fs_read", r#"{"path": "README.md"}"#]).contains("hello"));
    let link = cli(&["open"]);
    let host = link.split('/').nth(2).unwrap();
    assert_eq!(world.caller("").send("GET", "/", &[("host", host)], "").status, 200);
    cli(&["resume"]);
}

#[test]
fn one_sessions_long_polls_keep_neither_the_operator_nor_another_session_out() {
    let world = World::new();
    let agent = world.agent();
    let held = put(&agent, ".ci/run");
    let (id, key) = (text(&held["id"]), &agent.key);
    let poll =
        format!("GET /v1/proposals/{id}?wait=120 HTTP/1.1\r\nHost: ADDRESS\r\nAuthorization: Bearer {key}\r\n\r\n");
    let polls = crowd(&world, &poll);
    assert_others_get_through(&world);

    // Those within the session's share have waited, and the rest were told to come back.
    world.cli(&["deny", id]).ok();
    let status = |mut stream: &TcpStream| {
        let mut line = [0; 12];
        stream.read_exact(&mut line).map(|()| String::from_utf8_lossy(&line[9..]).into_owned()).unwrap_or_default()
    };
    let statuses: Vec<_> = polls.iter().map(status).collect();
    assert!(statuses.iter().filter(|status| *status == "200").count() > 256 && statuses.contains(&"429".into()));
}

#[test]
fn idle_and_slow_connections_keep_nobody_out_and_end_no_running_call() {
    let world = World::new();
    let (agent, sleep) = (world.agent(), world.marked_sleep());
    let post = |path, more| format!("POST {path} HTTP/1.1\r\nHost: ADDRESS\r\n{more}Content-Length: 9\r\n\r\n{{");
    let slow_body = post("/v1/calls", format!("Authorization: Bearer {}\r\n", world.agent().key));
    let running = std::thread::spawn(move || agent.stdout(&format!("{sleep} 600 || true; echo finished")));
    eventually("the command runs", || world.sleepers() == 1);
    let silent = crowd(&world, "");
    world.wake_sleepers();
    assert_eq!(running.join().unwrap(), "finished\n");
    assert_others_get_through(&world);
    drop(silent);
    for request in ["POST /v1/ca", "GET /healthz HTTP/1.1\r\nHost: ADDRESS\r\n\r\n", &slow_body] {
        let _crowd = crowd(&world, request);
        assert_others_get_through(&world);
    }
}

#[test]
fn the_operators_cli_needs_no_place_in_the_ports_queue() {
    let mut world = World::stopped();
    // Longer than a socket's address can be.
    world.env.push(("GRANTGATE_HOME".into(), world.at(&"long".repeat(30)).display().to_string()));
    world.start();
    world.crash_and_restart();
    let agent = world.agent();
    // This `hold` can make no socket for the port.
    let mut hold = world.program(binary());
    hold.arg("hold");
    let is_inet = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, nix::libc::AF_INET as u64);
    let calls = vec![(nix::libc::SYS_socket, vec![SeccompRule::new(vec![is_inet.unwrap()]).unwrap()])];
    Ran::from(output_without(calls, hold)).ok();
    expect(&put(&agent, "held"), "denied R1");

    // A broker with no socket is reached on its port.
    std::fs::remove_file(world.home("operator.sock")).unwrap();
    world.cli(&["resume"]).ok();
    expect(&put(&agent, "resumed"), "granted R1");
}

/// Runs a program for which these system calls fail.
fn output_without(calls: Vec<(i64, Vec<SeccompRule>)>, mut program: Command) -> Output {
    let run = move || {
        let (refuse, arch) = (SeccompAction::Errno(nix::libc::EPERM as u32), std::env::consts::ARCH);
        let filter =
            SeccompFilter::new(calls.into_iter().collect(), SeccompAction::Allow, refuse, arch.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        program.output().unwrap()
    };
    std::thread::spawn(run).join().unwrap()
}

#[test]
fn a_panic_in_any_thread_ends_the_broker_and_the_next_start_goes_on() {
    let mut world = World::new();
    let written = put(&world.agent(), "before");
    world.stop();
    // The standard library panics if the kernel refuses a sleep, and the thread that commits for upkeep sleeps.
    let mut serve = world.program("timeout");
    serve.arg("20").arg(binary()).args(["serve", "--listen", "127.0.0.1:0"]);
    let sleeps = vec![(nix::libc::SYS_clock_nanosleep, Vec::new()), (nix::libc::SYS_nanosleep, Vec::new())];
    let output = output_without(sleeps, serve);
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(log.contains("'<unnamed>'") && log.contains("panicked"), "{log}");
    assert_eq!(output.status.signal(), Some(nix::libc::SIGABRT), "{log}");

    world.start();
    world.cli(&["undo", text(&written["id"])]).ok();
    assert!(!world.exists("before"));
    world.cli(&["audit", "verify"]).ok();
}
