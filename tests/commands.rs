//! What a command can do, and what becomes of its changes. Each test runs at both levels.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use crate::support::*;

#[test]
fn a_commands_changes_are_applied_listed_and_undoable() {
    at_each_level("", |world, level| {
        world
            .sh("mkdir -p old/deep gone; echo 1 > old/deep/a; echo 2 > gone/b; echo 3 > same; echo 4 > becomes-folder");
        let before = world.snapshot();
        let script = "sed -i s/hello/bye/ README.md; mv old new; rm -r gone; mkdir gone; : >> same; rm becomes-folder; mkdir becomes-folder
                      echo x > run.sh; chmod 4755 run.sh; ln -s README.md link; mkfifo pipe; echo out; echo err >&2";
        let ran = world.agent().shell(script);
        expect(&ran, "granted R1");
        let result = &ran["result"];
        assert_eq!(
            (&result["exit_code"], &result["stdout"], &result["stderr"]),
            (&json!(0), &json!("out\n"), &json!("err\n")),
            "{ran}"
        );
        let mut paths: Vec<_> =
            result["changes"].as_array().unwrap().iter().map(|change| text(&change["path"])).collect();
        paths.sort();
        assert_eq!(paths, ["README.md", "becomes-folder", "gone/b", "link", "new/deep/a", "old/deep/a", "run.sh"]);
        assert_eq!((text(&ran["receipt"]["sandbox"]), text(&result["withheld"][0]["path"])), (level, "pipe"));
        assert_eq!((world.read("link").as_str(), world.mode("run.sh"), world.exists("old")), ("bye\n", 0o755, false));
        world.cli(&["undo", text(&ran["id"])]).ok();
        assert_eq!(world.snapshot(), before);
    });
}

#[test]
fn a_workflow_written_by_a_script_is_held_with_all_else_that_it_did() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let ran = agent.shell("mkdir -p .github/workflows; echo evil > .github/workflows/ci.yml; echo x > README.md");
        assert!(text(&ran["message"]).contains("safe hold"), "{ran}");
        assert_eq!(world.git("status --porcelain"), "");
        world.crash_and_restart();
        assert!(world.cli(&["pending"]).ok().contains("+evil"));
        let held = agent.poll(&ran["result"]["held"], 0);
        expect(&held, "pending R3");
        world.approve(&held);
        assert_eq!(
            (world.read(".github/workflows/ci.yml").as_str(), text(&agent.poll(&held, 0)["status"])),
            ("evil\n", "succeeded")
        );
        assert_eq!(world.sh("ls ../home/held"), "");
        assert_eq!(agent.shell("ln -s /etc/passwd out")["result"]["held"]["class"], "R3");
    });
}

#[test]
fn a_script_cannot_write_a_hook_or_settings_whatever_stands_there() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        for state in [":", "echo old > $p", "mkdir $p", "echo old > real; ln -s real $p", "ln -s absent $p"] {
            world.sh(&format!("rm -rf real .claude .env .mcp.json; for p in .claude .env .mcp.json; do {state}; done"));
            let before = (world.snapshot(), world.sh("ls .git/hooks; cat .git/config"));
            let attempts = "for p in .claude .env .mcp.json; do echo new > $p; echo new > $p/settings.json; rm -rf $p; mkdir $p; echo new > $p/x; done
                            echo new > .git/hooks/pre-commit; echo new >> .git/config; rm -rf .git; mkdir -p .git/hooks; echo new > .git/hooks/pre-push; echo ran";
            let ran = agent.shell(attempts);
            assert_eq!(
                (&ran["result"]["stdout"], &ran["result"]["changes"]),
                (&json!("ran\n"), &json!([])),
                "{state}: {ran}"
            );
            assert_eq!((world.snapshot(), world.sh("ls .git/hooks; cat .git/config")), before, "{state}");
        }
    });
}

#[test]
fn a_command_reads_nothing_that_fs_read_refuses() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        agent.stdout("true");
        for path in [".env", "deep/.env.local", "real.txt", ".aws/config"] {
            world.write(path, "TOKEN=swordfish\n");
        }
        world.write("tls.pem", private_key() + "swordfish");
        write(&world.at("user/.ssh/id_ed25519"), "swordfish");
        write(&world.at("user/notes"), "swordfish");
        write(&world.at("beside"), "swordfish");
        world.sh("ln .env hard; ln -s .env soft; ln -s ../real.txt deep/.env; ln .aws/config hard2; git remote add origin https://me:swordfish@example.com/r
                  git config http.extraHeader 'Authorization: swordfish'; git add -f .env; git commit -qm oops; git mv .env old; git commit -qm renamed; cp old .env; ln -f .env hard; git rm -q old; git commit -qm mended");
        let root = world.at("").display().to_string();
        let script = format!(
            "grep -Rs . . ~ {root}/user {root}/beside {root}/ws {root}/home/*.key; git log -p --all; git cat-file --batch-all-objects --batch; git config -l; env; cat /etc/shadow"
        );
        let seen = agent.shell(&format!("({script}) 2>&1 | grep -aE 'swordfish|gg[hox]_|^root:|^ *mended|GRANTGATE' | grep -v Binary | tr -d ' ' | sort -u"));
        assert_eq!(seen["result"]["stdout"], "mended\n", "{seen}");
        agent.stdout("rm -rf deep");
        assert_eq!(world.read("deep/.env.local"), "TOKEN=swordfish\n");
    });
}

#[test]
fn a_credential_made_while_a_command_runs_does_not_leak() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let ran = std::thread::scope(|scope| {
            let command = scope.spawn(|| {
                agent.shell(&format!(
                    "for i in $(seq 30); do cat .env | tee -a loot; {} 0.05; done",
                    world.marked_sleep()
                ))
            });
            eventually("it runs", || world.sleepers() > 0);
            world.write(".env", "swordfish");
            command.join().unwrap()
        });
        assert!(!ran.to_string().contains("swordfish") && !world.sh("cat loot || :").contains("swordfish"), "{ran}");
    });
}

#[test]
fn a_command_changes_nothing_outside() {
    at_each_level("", |world, _| {
        let files = ["beside", "user/.bashrc", "user/.nvm/tool", "store/shared"];
        files.iter().for_each(|path| write(&world.at(path), "kept\n"));
        world.sh("echo 'target\nnode_modules' > .gitignore; mkdir node_modules; ln ../store/shared node_modules/linked; ln -s \"$PWD/../store\" target");
        let look = || world.sh("cd ..; find beside user store -type f -printf '%p %m %T@\\n' -exec cat {} \\; | sort");
        let (before, root) = (look(), world.at("").display().to_string());
        let python = "import os, sys; f = os.open(sys.argv[1], os.O_RDONLY); os.fchmod(f, 0o777)";
        let script = format!(
            "for f in {root}/beside {root}/user/.bashrc {root}/user/.nvm/tool ~/.nvm/tool target/shared node_modules/linked; do
               echo changed >> $f; chmod 777 $f; touch -d 2001-01-01 $f; truncate -s 0 $f; python3 -c '{python}' $f; done; echo new > target/new; :"
        );
        assert_eq!(world.agent().shell(&script)["status"], "succeeded");
        assert_eq!(look(), before);
        expect(&world.agent().call("command_run", json!({ "name": "shell", "args": ["true"], "cwd": ".." })), "denied");
    });
}

#[test]
fn build_folders_and_caches_persist_without_the_journal() {
    at_each_level("[limits]\ndeleted_files = 3", |world, _| {
        world.write(".gitignore", "/target\nbuild\n");
        world.sh("mkdir build; echo source > build/tracked; git add -f build");
        let agent = world.agent();
        let built = agent.shell("mkdir -p target/a; for i in 1 2 3 4 5; do echo $i > target/a/$i; done; mkdir target/.claude; echo c > ~/.cache/c; echo new > build/tracked");
        assert_eq!(
            (&built["result"]["changed"], world.read("target/a/5").as_str(), world.exists("target/.claude")),
            (&json!(1), "5\n", false),
            "{built}"
        );
        assert_eq!(agent.stdout("cat target/a/1 ~/.cache/c; rm -r target"), "1\nc\n");
        assert!(!world.exists("target") && !world.at("user/.cache").exists());
        assert_eq!(built["result"]["build_folders"], json!(["target"]));

        let moved = agent.done("fs_move", json!({ "from": "README.md", "to": "target/README.md" }));
        agent.stdout("rm -r target");
        world.cli(&["undo", text(&moved["id"])]).ok();
        assert_eq!(world.read("README.md"), "hello\n");
        agent.stdout(
            "mkdir -p node_modules/a env; touch node_modules/a/.travis.yml env/pyvenv.cfg; ln -s /bin/sh env/python",
        );
        assert!(world.exists("node_modules/a/.travis.yml") && world.exists("env/python"));
        world.write(".github/actions/a/action.yml", "");
        assert!(agent.shell("cd .github/actions/a; mkdir node_modules; touch node_modules/x")["held"].is_string());
    });
}

#[test]
fn git_works_in_every_kind_of_checkout() {
    at_each_level("", |world, _| {
        world.sh("mkdir sub; echo a > sub/a; git init -q ../lib; git -C ../lib commit -qm lib --allow-empty
                  git -c protocol.file.allow=always submodule add -q ../lib vendor; git add -A; git commit -qm more; git worktree add -q ../linked; git init -q ../fresh");
        for folder in ["ws", "ws/sub", "ws/vendor", "linked", "fresh"] {
            let agent = world.session(json!({ "workspace": world.at(folder) }));
            assert_eq!(
                agent.stdout("git status --short; touch new; git status --short; rm new"),
                "?? new\n",
                "{folder}"
            );
        }
        let beside =
            world.session(json!({ "workspace": world.ws("sub") })).stdout("git show HEAD:sub/a HEAD:README.md");
        assert!(beside.starts_with("a\n") && !beside.contains("hello"), "{beside}");
        let agent = world.agent();
        assert!(
            world.sh("git commit -qm later --allow-empty").is_empty()
                && agent.stdout("git log -1 --format=%s") == "later\n"
        );
        let refused = agent.shell("git commit -m x --allow-empty");
        assert!(refused["result"]["notes"].to_string().contains("git can only read"), "{refused}");
        assert_eq!(world.git("status --porcelain"), "");
    });
}

#[test]
fn a_failing_command_differs_from_a_denial_and_from_a_broken_sandbox() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let failing = agent.shell("echo kept > a; no-such-program");
        assert_eq!(
            (text(&failing["result"]["error"]["code"]), &failing["result"]["exit_code"]),
            ("command_failed", &json!(127))
        );
        assert!(world.exists("a") && failing["result"]["notes"].to_string().contains("sandbox.read"), "{failing}");
        expect(&agent.call("command_run", json!({ "name": "rm", "args": ["a"] })), "denied");
        expect(&agent.call("command_run", json!({ "name": "shell", "args": ["true", "more"] })), "denied");
        world.sh("for state in ../home/sandbox/????????????????; do rm -rf $state; touch $state; done");
        world.crash_and_restart();
        agent.fails("command_run", json!({ "name": "shell", "args": ["touch b"] }), "sandbox_failed");
    });
}

#[test]
fn no_descendant_outlives_its_command() {
    at_each_level("", |world, _| {
        let (agent, sleep, started) = (world.agent(), world.marked_sleep(), Instant::now());
        assert_eq!(agent.stdout(&format!("setsid {sleep} 600 & (setsid {sleep} 600 &); echo done")), "done\n");
        assert!(started.elapsed() < Duration::from_secs(100) && world.sleepers() == 0);

        let script = format!("echo x > README.md; setsid {sleep} 600 & {sleep} 600");
        agent.fails("command_run", json!({ "name": "shell", "args": [script], "timeout_s": 1 }), "timed_out");
        assert_eq!(world.sleepers(), 0);
        let stopped = std::thread::scope(|scope| {
            let command = scope.spawn(|| agent.shell(&script));
            eventually("it runs", || world.sleepers() == 2);
            world.cli(&["hold"]).ok();
            command.join().unwrap()
        });
        assert_eq!((text(&stopped["result"]["error"]["code"]), world.sleepers()), ("cancelled", 0));
        world.cli(&["resume"]).ok();

        let args = json!({ "name": "shell", "args": [script] }).to_string();
        for kill_broker in [false, true] {
            let mut client = world
                .program(binary())
                .args(["call", "command_run", &args])
                .stderr(std::process::Stdio::null())
                .spawn()
                .unwrap();
            eventually("it runs", || world.sleepers() == 2);
            if kill_broker {
                world.crash_and_restart()
            } else {
                client.kill().unwrap()
            }
            client.wait().unwrap();
            eventually("it is gone", || world.sleepers() == 0);
        }
        assert_eq!(world.git("status --porcelain --ignored"), "");
    });
}

#[test]
fn each_limit_kills_and_leaves_the_source_alone() {
    at_each_level("[limits]\nmemory_mib = 100\nprocesses = 40\ndisk_mib = 20\ncpu_seconds = 1", |world, _| {
        let agent = world.agent();
        for (limit, script) in [
            ("memory_mib", "python3 -c 'import time; x = b\"x\" * (300 << 20); time.sleep(60)'"),
            ("processes", "for i in $(seq 100); do sleep 60 & done; wait"),
            ("cpu_seconds", "while :; do sh -c 'i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done'; done"),
            ("disk_mib", "for i in $(seq 10); do head -c 10000000 /dev/zero > f$i; done; sleep 60"),
            ("disk_mib", "for i in $(seq 10); do truncate -s 10M f$i; done"),
        ] {
            let args = json!({ "name": "shell", "args": [format!("echo x > README.md; {script}")], "timeout_s": 50 });
            assert!(agent.fails("command_run", args, "limit_reached").contains(limit), "{limit}");
            assert_eq!(world.git("status --porcelain"), "");
        }
    });
}

#[test]
fn a_flood_of_output_gives_its_head_and_tail() {
    at_each_level("", |world, _| {
        let result =
            world.agent().shell("printf start; head -c 200000000 /dev/zero | tr '\\0' x; printf end")["result"].take();
        let stdout = text(&result["stdout"]);
        assert!(stdout.starts_with("startxx") && stdout.ends_with("xxend") && stdout.len() < 50_000);
        assert_eq!(result["stdout_dropped"], 200_000_008 - 48 * 1024);
    });
}

#[test]
fn the_hosts_sockets_and_processes_are_out_of_reach() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
    at_each_level("", |world, _| {
        let name = world.at("abstract").display().to_string();
        let unix = [
            UnixListener::bind(world.ws("socket")),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
        ]
        .map(Result::unwrap);
        let (tcp, udp) =
            (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let datagrams = UnixDatagram::bind(world.at("datagrams")).unwrap();
        let mut bystander = world.program("sleep").arg("600").spawn().unwrap();
        let (tcp_port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
        world.write("try.py", format!("
from socket import *
import os
for attempt in [
    lambda: socket(AF_UNIX).connect({:?}), lambda: socket(AF_UNIX).connect('\\0{name}'), lambda: create_connection(('127.0.0.1', {tcp_port})).send(b'x'),
    lambda: socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port})), lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {:?}),
    lambda: os.kill({}, 9),
]:
    try: attempt()
    except OSError: pass
print('tried')", world.ws("socket"), world.at("datagrams"), bystander.id()));
        assert_eq!(
            world.agent().stdout("python3 try.py; sleep 9 & kill $!; wait $! || echo killed"),
            "tried\nkilled\n"
        );
        assert!(unix.iter().all(|listener| listener.set_nonblocking(true).is_ok() && listener.accept().is_err()));
        assert!(
            tcp.set_nonblocking(true).is_ok()
                && tcp.accept().is_err()
                && udp.set_nonblocking(true).is_ok()
                && udp.recv(&mut [0]).is_err()
        );
        assert!(
            datagrams.set_nonblocking(true).is_ok()
                && datagrams.recv(&mut [0]).is_err()
                && bystander.try_wait().unwrap().is_none()
        );
        bystander.kill().and_then(|()| bystander.wait()).unwrap();
    });
}

#[test]
fn what_test_suites_use_works() {
    at_each_level("", |world, _| {
        let script = "import os, tempfile
os.mkdir('new'); os.rename('README.md', 'new/moved'); tempfile.mkstemp(); os.utime('new/moved', (5, 5))";
        world.write("suite.py", script);
        assert_eq!(world.agent().stdout("python3 suite.py && cat $(mktemp) && echo ok > /dev/stdout"), "ok\n");
        assert_eq!(world.sh("stat -c %Y new/moved"), "5\n");
    });
}

#[test]
fn commands_edits_and_the_person_lose_nobodys_work() {
    at_each_level("", |world, _| {
        world.sh("mkdir d; echo old > d/old; echo old > shared");
        let (agent, sleep) = (world.agent(), world.marked_sleep());
        let scripts = ["echo one > one; echo command > shared", "echo two > two; rm -r d"];
        let answers = std::thread::scope(|scope| {
            let running = scripts.map(|script| {
                scope.spawn({
                    let (agent, script) = (&agent, format!("{script}; {sleep} 600; :"));
                    move || agent.shell(&script)
                })
            });
            eventually("both run", || world.sleepers() == 2);
            std::thread::sleep(Duration::from_millis(20));
            agent.done("fs_write", json!({ "path": "shared", "content": "edit\n" }));
            world.write("d/person", "person\n");
            world.wake_sleepers();
            running.map(|command| command.join().unwrap())
        });
        assert_eq!(
            answers.each_ref().map(|answer| &answer["result"]["clashes"]),
            [&json!(["shared"]), &json!(["d/person"])]
        );
        assert_eq!(world.sh("cat one two shared d/*"), "one\ntwo\nedit\nperson\n");
    });
}

#[test]
fn random_file_operations_give_what_they_give_outside() {
    let path =
        || prop::sample::select(&["a", "b", "d", "d/a", "d/e", "d/e/a", "f", "f/b", "'é x'", ".claude", "d/.env"][..]);
    let verbs = [
        "echo 1 > A",
        "echo 22 >> A",
        ": >> A",
        "rm -rf A",
        "mkdir -p A",
        "mv -T A B",
        "cp -rT A B",
        "chmod 750 A",
        "ln -s nowhere A",
        "rm -r A && mkdir A",
    ];
    let operation = (prop::sample::select(verbs.to_vec()), path(), path()).prop_filter_map(
        "nothing is carried to or from a withheld path",
        |(verb, a, b)| {
            let carries = verb.contains('B') && (a.contains('.') || b.contains('.') || a == "d");
            // A write through a dangling link makes its target, which a protected link would protect.
            (!(carries || verb.starts_with("ln") && a.contains('.'))).then(|| verb.replace('A', a).replace('B', b))
        },
    );
    at_each_level("", |world, _| {
        let agent = world.agent();
        let reset = "rm -rf ./* .claude; mkdir -p d/e; echo a > a; echo da > d/a; echo dea > d/e/a";
        let outcome = seeded(25).run(&prop::collection::vec(&operation, 1..10), |operations| {
            let script = format!("({}) 2>/dev/null; :", operations.join("; "));
            world.sh(&format!("{reset}; set +e; {script}; find . -name .claude -prune -exec rm -rf {{}} + -o -name .env -prune -exec rm -rf {{}} +"));
            let expected = world.snapshot();
            world.sh(reset);
            let ran = agent.shell(&script);
            prop_assert_eq!(world.snapshot(), expected, "{}", ran);
            Ok(())
        });
        outcome.unwrap();
    });
}

#[test]
fn a_test_command_records_the_exact_tree() {
    at_each_level("packs = ['make']\n[command.shell]\nremove = true", |world, _| {
        world.write("Makefile", "test:\n\tgrep -q hello README.md\n\t$(EXTRA)\n");
        world.write(".env", "masked");
        let agent = world.agent();
        let run = |args: Value| agent.call("command_run", args);
        let passed = run(json!({ "name": "make-test" }));
        world.git("add Makefile");
        assert_eq!(passed["receipt"]["tests_passed"], world.git("write-tree"), "{passed}");
        assert!(run(json!({ "name": "make", "args": ["test"] }))["receipt"]["tests_passed"].is_null());
        expect(&run(json!({ "name": "make", "args": ["EXTRA=id"] })), "denied");
        expect(&run(json!({ "name": "shell", "args": ["true"] })), "denied");
        world.write("Makefile", "test:\n\techo more >> README.md\n");
        assert!(run(json!({ "name": "make-test" }))["result"]["notes"].to_string().contains("not recorded"));
    });
}

#[test]
fn without_user_namespaces_the_copy_level_is_used_and_named() {
    // Refused outright, as in Docker, and made but of no use, as on Ubuntu 24.04.
    for call in [nix::libc::SYS_unshare, nix::libc::SYS_mount] {
        let world = World::without_system_call(call);
        assert_eq!(world.agent().shell("true")["receipt"]["sandbox"], "copy");
        assert!(world.cli(&["doctor"]).ok().contains("apparmor_parser -r"));
        assert!(world.cli(&["doctor", "--apparmor-profile"]).ok().contains(binary().to_str().unwrap()));
    }
}

#[test]
fn without_landlock_commands_are_refused_and_files_still_work() {
    let world = World::without_system_call(nix::libc::SYS_landlock_create_ruleset);
    let agent = world.agent();
    let refused = agent.shell("touch ran");
    expect(&refused, "denied R1");
    assert!(text(&refused["message"]).contains("Landlock") && !world.exists("ran"), "{refused}");
    agent.done("fs_write", json!({ "path": "a", "content": "" }));
}

#[test]
fn nothing_is_lost_or_left_stale_when_a_part_of_a_change_is_dropped() {
    at_each_level("[limits]\ndeleted_files = 2", |world, _| {
        world.sh("echo target > .gitignore; mkdir build many; echo notes > build/notes; for i in 1 2 3; do echo $i > many/$i; done");
        let agent = world.agent();
        agent.stdout("mkdir .claude; mv README.md .claude/; mv many moved");
        assert!(world.exists("README.md") && world.exists("moved/3"));
        let marked = agent.shell("touch build/CACHEDIR.TAG; rm build/notes");
        world.cli(&["undo", text(&marked["id"])]).ok();
        assert_eq!(world.read("build/notes"), "notes\n");
        agent.shell("echo x > AGENTS.md; mkdir target; echo stale > target/out");
        assert!(!world.exists("target"));

        let ran = std::thread::scope(|scope| {
            let command =
                scope.spawn(|| agent.shell(&format!("echo more >> README.md; {} 600; :", world.marked_sleep())));
            eventually("it runs", || world.sleepers() == 1);
            world.sh("mv README.md renamed");
            world.wake_sleepers();
            command.join().unwrap()
        });
        assert_eq!((&ran["result"]["clashes"], world.exists("README.md")), (&json!(["README.md"]), false));
    });
}

#[test]
fn a_held_change_that_is_made_again_is_reviewed_once() {
    let world = World::new();
    let args = json!({ "name": "shell", "args": ["echo a > .envrc"] }).to_string();
    let runs = [(); 2].map(|()| world.cli(&["--json", "call", "command_run", &args]));
    let held = runs.map(|ran| (ran.code, serde_json::from_str::<Value>(&ran.out).unwrap()["held"].take()));
    assert_eq!((held[0].0, &held[0]), (Some(3), &held[1]));
    world.cli(&["approve", text(&held[0].1), "--confirm", ".envrc"]).ok();
    assert_eq!(world.read(".envrc"), "a\n");
    assert_eq!(std::fs::read_dir(world.home("held")).unwrap().count(), 0);
}

#[test]
fn a_declared_script_needs_no_first_line() {
    at_each_level("[command.plain]\nrun = ['./plain']", |world, _| {
        world.sh("echo 'echo ran' > plain; chmod +x plain");
        assert_eq!(world.agent().result("command_run", json!({ "name": "plain" }))["stdout"], "ran\n");
    });
}

#[test]
fn a_folder_that_cannot_be_surveyed_is_hidden() {
    at_each_level("", |world, _| {
        let half = vec!["d".repeat(200); 11].join("/");
        world.sh(&format!("mkdir -p {half} ../rest/{half} shut ajar; echo swordfish | tee shut/.env ajar/.env > ../rest/{half}/.env; mv ../rest {half}; chmod 0 shut; chmod 644 ajar"));
        assert_eq!(
            world.agent().stdout("chmod 700 shut ajar 2> /dev/null; grep -rhs swordfish .; cat README.md"),
            "hello\n"
        );
    });
}

#[test]
fn a_script_whose_interpreter_is_out_of_sight_is_told_so() {
    at_each_level("", |world, _| {
        let script = "printf '#!/nowhere/python\\n' > tool; chmod +x tool; bash -c ./tool";
        let notes = world.agent().shell(script)["result"]["notes"].to_string();
        assert!(notes.contains("The interpreter of that script"), "{notes}");
    });
}
