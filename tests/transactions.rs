//! One transaction: nothing is lost, and all that lands unasked can be taken back.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;

use crate::support::*;

/// Runs a script that waits at `WAIT`, does something else meanwhile, and lets it go on.
fn during(world: &World, script: &str, meanwhile: impl FnOnce()) -> Value {
    let agent = world.agent();
    let script = script.replace("WAIT", &format!("{{ {} 600 || :; }} 2> /dev/null", world.marked_sleep()));
    std::thread::scope(|scope| {
        let command = scope.spawn(|| agent.shell(&script));
        eventually("it waits", || world.sleepers() == 1);
        meanwhile();
        world.wake_sleepers();
        command.join().unwrap()
    })
}

/// A Python program of the person's, which has run up to its `input()`.
fn waiting_program(world: &World, source: &str) -> Child {
    let mut program = world.program("python3");
    let mut child = program.args(["-uc", source]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn finish(mut program: Child) {
    program.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(program.wait().unwrap().success());
}

fn undo(world: &World, answer: &Value) {
    world.cli(&["undo", text(&answer["id"])]).ok();
}

fn journal_mib(world: &World) -> u64 {
    world.sh("du -sm --apparent-size ../home/journal | cut -f1").trim().parse().unwrap()
}

#[test]
fn a_database_that_is_open_keeps_its_rows_and_a_command_can_read_it() {
    let sql = |statement: &str| {
        format!(
            "python3 -c \"import sqlite3; db = sqlite3.connect('dev.db'); print(db.execute('{statement}').fetchall()); db.commit(); db.close()\""
        )
    };
    at_each_level("", |world, _| {
        let server = waiting_program(world, "import sqlite3
db = sqlite3.connect('dev.db', isolation_level=None); db.execute('pragma journal_mode = wal'); db.execute('create table t (n)')
def add(rows): [db.execute('insert into t values (1)') for _ in range(rows)]
add(10); print(); input(); add(90)");
        let agent = world.agent();
        assert_eq!(agent.stdout(&sql("select count(*) from t")), "[(10,)]\n");
        let written = agent.shell(&(sql("insert into t values (2)") + "; echo kept > beside"));
        assert_eq!(written["result"]["error"]["code"], "clash", "{written}");
        assert!(written["result"]["clashes"].to_string().contains("dev.db") && world.exists("beside"));
        finish(server);
        assert_eq!(world.sh(&sql("select count(*), sum(n) from t")), "[(100, 100)]\n");
        agent.stdout(&sql("insert into t values (2)"));
        assert_eq!(world.sh(&sql("select count(*) from t")), "[(101,)]\n");
    });
}

#[test]
fn undo_puts_no_old_database_under_a_later_log() {
    let world = World::new();
    let python = |code: &str| {
        format!("python3 -c \"import os, sqlite3; db = sqlite3.connect('dev.db', isolation_level=None); {code}\"")
    };
    world.sh(&python("db.execute('pragma journal_mode = wal'); db.execute('create table t (n)'); db.close()"));
    let ran = world.agent().shell(&python("db.execute('create table agents (n)'); db.close()"));
    // A server that is stopped abruptly leaves its rows in the log alone.
    world.sh(&python("db.execute('insert into agents values (1)'); os._exit(0)"));
    world.cli(&["undo", text(&ran["id"])]).fails_with("dev.db-wal holds later changes");
    assert_eq!(world.sh(&python("print(db.execute('select n from agents').fetchall())")), "[(1,)]\n");
}

#[test]
fn a_file_that_was_packed_into_a_build_folder_stays_if_that_is_dropped() {
    at_each_level("", |world, _| {
        world.sh("echo dist > .gitignore; mkdir dist; echo old > dist/index; echo rows > data.csv");
        let script = "gzip data.csv; mv data.csv.gz dist; echo agent > dist/index; WAIT";
        let ran = during(world, script, || world.write("dist/index", "person\n"));
        assert_eq!(ran["result"]["clashes"], json!(["data.csv"]), "{ran}");
        assert_eq!(world.sh("cat data.csv dist/*"), "rows\nperson\n");
    });
}

#[test]
fn a_file_that_is_open_for_writing_or_mapped_is_never_replaced() {
    at_each_level("", |world, _| {
        world.write("mapped", "....");
        let writer = waiting_program(
            world,
            "import mmap
log = open('app.log', 'a', buffering=1); log.write('first\\n')
with open('mapped', 'r+b') as file: view = mmap.mmap(file.fileno(), 0)
print(); input(); log.write('second\\n'); view[:] = b'late'",
        );
        let agent = world.agent();
        let ran = agent.shell("echo agent >> app.log; rm mapped");
        assert_eq!(ran["result"]["clashes"], json!(["mapped", "app.log"]), "{ran}");
        let edit = json!({ "path": "app.log", "old": "first", "new": "x" });
        assert!(agent.fails("fs_edit", edit, "clash").contains("open for writing"));
        agent.fails("fs_delete", json!({ "path": "mapped" }), "clash");
        finish(writer);
        assert_eq!(world.sh("cat app.log mapped; ls -A"), "first\nsecond\nlate.git\nREADME.md\napp.log\nmapped\n");
    });
}

#[test]
fn a_build_never_passes_for_one_of_an_edit_that_it_missed() {
    for output in ["out", "build/out"] {
        at_each_level("", |world, _| {
            world.write("Makefile", format!("{output}: source\n\tmkdir -p build; cp source $@\n"));
            world.sh("echo old > source; echo build > .gitignore; git add -A; git commit -qm more");
            // The compiler has read the file, and writes its output after the edit.
            let slow = format!("text=$(cat source); WAIT; mkdir -p build; echo $text > {output}");
            let ran = during(world, &slow, || world.write("source", "new\n"));
            assert_eq!((text(&ran["status"]), world.read(output).as_str()), ("succeeded", "old\n"), "{ran}");
            assert_eq!(world.sh("make -q || echo stale"), "stale\n");
            assert_eq!(world.agent().stdout(&format!("make -s; cat {output}")), "new\n");
            assert_eq!(world.sh("make -q && echo fresh"), "fresh\n");

            // The person builds from the old file while a command's edit of it has yet to land.
            during(world, "echo newer > source; WAIT", || drop(world.sh("make -sB")));
            assert_eq!(world.sh(&format!("make -s; cat {output}")), "newer\n");
            let agent = world.agent();
            let held = agent.shell("echo newest > source; touch AGENTS.md");
            world.sh("make -sB");
            world.approve(&agent.poll(&held["result"]["held"], 0));
            assert_eq!(world.sh(&format!("make -s; cat {output}")), "newest\n");
        });
    }
}

#[test]
fn an_edit_below_a_build_folders_name_outdates_a_build_too() {
    at_each_level("", |world, _| {
        world.write("Makefile", "build/out: src/env/source\n\tcp $< $@\n");
        world.sh(
            "mkdir -p src/env; echo old > src/env/source; echo /build > .gitignore; git add -A; git commit -qm more",
        );
        let slow = "text=$(cat src/env/source); WAIT; mkdir build; echo $text > build/out";
        during(world, slow, || world.write("src/env/source", "new\n"));
        assert_eq!(world.sh("make -s; cat build/out"), "new\n");
    });
}

#[test]
fn undo_brings_back_dependencies_that_were_moved() {
    at_each_level("", |world, _| {
        world.sh(
            "echo node_modules > .gitignore; mkdir -p node_modules/a sub/node_modules/b; echo a > node_modules/a/index
            echo b > sub/node_modules/b/index; echo source > sub/main",
        );
        let (agent, before) = (world.agent(), world.snapshot());
        for script in ["mv node_modules x", "mv node_modules/a vendored", "mv sub sub2"] {
            let ran = agent.shell(script);
            assert!(ran["status"] == "succeeded" && world.snapshot() != before, "{ran}");
            undo(world, &ran);
            assert_eq!(world.snapshot(), before, "{script}");
        }
    });
}

#[test]
fn a_mode_or_a_removal_that_cannot_land_is_told() {
    at_each_level("", |world, _| {
        world.sh("mkdir -m 755 folder; echo mine > closed; chmod 000 closed");
        let agent = world.agent();
        let ran = agent.shell("chmod 555 folder");
        assert!(ran.to_string().contains("not applied to 1 folder, such as folder"), "{ran}");
        assert!(!agent.shell("touch folder/new").to_string().contains("not applied"));
        // Root can read the file, and so can journal it.
        let ran = agent.shell("rm -f closed");
        assert!(
            !world.exists("closed") || (ran["status"] == "failed" && ran["result"].to_string().contains("closed")),
            "{ran}"
        );
    });
}

#[test]
fn a_commands_edit_stays_newer_than_a_build_that_missed_it() {
    at_each_level("", |world, _| {
        world.write("Makefile", "out: source\n\tcp source $@\nbuild/out: new\n\tmkdir -p build; cp new $@\n");
        world.sh("echo 0 > source; echo build > .gitignore; git add -A; git commit -qm more; echo 0 > new");
        let made = |output: &str| world.sh(&format!("make -s {output}; cat {output}"));
        let edit_another = || drop(world.sh("echo more >> README.md"));

        during(world, "make -s; sleep 0.05; echo 1 > source; WAIT", edit_another);
        assert_eq!(made("out"), "1\n");
        during(world, "echo 2 > source; WAIT", edit_another);
        assert_eq!(made("out"), "2\n");
        // Git does not know this source yet.
        during(world, "echo 3 > new; WAIT", || drop(made("build/out")));
        assert_eq!(made("build/out"), "3\n");

        let agent = world.agent();
        let held = agent.shell("touch source AGENTS.md");
        world.sh("make -sB; sleep 0.05; echo 4 > source");
        world.approve(&agent.poll(&held["result"]["held"], 0));
        assert_eq!(made("out"), "4\n");
    });
}

#[test]
fn a_folder_keeps_the_mode_that_the_person_gave_it_during_a_command() {
    at_each_level("", |world, _| {
        world.sh("mkdir -m 755 private");
        during(world, "echo new > private/file; WAIT", || drop(world.sh("chmod 700 private")));
        assert_eq!(world.sh("stat -c %a private; cat private/file"), "700\nnew\n");
    });
}

#[test]
fn commands_that_change_one_folder_and_files_in_it_at_once_all_land() {
    at_each_level("", |world, _| {
        world.sh("mkdir -m 755 d");
        let wait = format!("{} 600 || :", world.marked_sleep());
        std::thread::scope(|scope| {
            for name in ["a", "b", "c"] {
                let script = format!("chmod 750 d; for n in $(seq 50); do echo {name} > d/{name}$n; done; {wait}");
                let agent = world.agent();
                scope.spawn(move || agent.stdout(&script));
            }
            eventually("all wait", || world.sleepers() == 3);
            world.wake_sleepers();
        });
        assert_eq!(world.sh("stat -c %a d; ls d | wc -l"), "750\n150\n");
    });
}

#[test]
fn a_file_or_a_link_can_take_the_place_of_a_folder() {
    at_each_level("", |world, _| {
        world.sh("mkdir -p docs/deep src; echo a > docs/deep/a; echo b > src/b");
        let before = world.snapshot();
        let ran = world.agent().shell("rm -r docs; echo file > docs; mv src lib; ln -s lib src");
        assert_eq!(ran["status"], "succeeded", "{ran}");
        assert_eq!(world.sh("cat docs src/b; readlink src"), "file\nb\nlib\n");
        undo(world, &ran);
        assert_eq!(world.snapshot(), before);
    });
}

#[test]
fn what_is_moved_into_a_build_folder_arrives_and_can_be_taken_back() {
    at_each_level("[limits]\nchange_mib = 8\ndeleted_files = 3", |world, _| {
        world.sh("echo dist > .gitignore; head -c 9000000 /dev/urandom > model.bin; mkdir small; cd small; for n in 1 2 3 4; do echo $n > $n; : > empty$n; done");
        let (agent, before) = (world.agent(), world.snapshot());
        for script in [
            "mkdir dist; mv model.bin dist/",
            "mkdir dist; mv small/empty* dist/",
            "mkdir node_modules; mv small/? model.bin node_modules",
        ] {
            let ran = agent.shell(script);
            assert_eq!(world.snapshot(), before, "{ran}");
            world.approve(&agent.poll(&ran["result"]["held"], 0));
            assert_eq!(world.sh("find . -name .git -prune -o -type f -print | wc -l"), "11\n", "{script}");
            assert_ne!(world.snapshot(), before);
            undo(world, &ran);
            assert_eq!(world.snapshot(), before, "{script}");
        }
    });
}

#[test]
fn only_dependencies_and_caches_that_were_made_with_their_marker_skip_the_journal() {
    at_each_level("[limits]\ndeleted_files = 3", |world, _| {
        world.sh("printf 'data/\\ndist\\n' > .gitignore; mkdir -p data/target/deep dist; echo mine > dist/notes; for n in 1 2 3 4 5; do echo $n > data/target/deep/$n.csv; done");
        let agent = world.agent();
        for (ready, script) in [
            ("true", "rm -r data/target"),
            ("true", "rm dist/notes"),
            ("true", "touch data/target/CACHEDIR.TAG; rm -r data/target/deep"),
            ("touch data/target/CACHEDIR.TAG", "rm -r data/target/deep"),
            ("mkdir target; touch target/CACHEDIR.TAG", "mv dist/notes target; rm -r target/notes"),
        ] {
            agent.stdout(ready);
            let before = world.snapshot();
            let ran = agent.shell(script);
            assert!(ran["status"] == "succeeded" && ran["held"].is_null() && world.snapshot() != before, "{ran}");
            undo(world, &ran);
            assert_eq!(world.snapshot(), before, "{script}");
        }
        // A file that the person moves into a real cache is older than its marker.
        world.sh("mv data/target/deep/1.csv target");
        let ran = agent.shell("rm -r target");
        undo(world, &ran);
        assert_eq!(world.read("target/1.csv"), "1\n");

        let fill = "mkdir -p node_modules/a .venv/lib; touch .venv/pyvenv.cfg; for f in node_modules/a/x .venv/lib/x; do head -c 3000000 /dev/urandom > $f; done";
        for script in [fill, fill, "rm -r node_modules .venv"] {
            agent.stdout(script);
        }
        assert!(journal_mib(world) < 3 && !world.exists("node_modules") && !world.exists(".venv"));
    });
}

#[test]
fn deleting_what_the_session_generated_does_not_ask() {
    at_each_level("[limits]\ndeleted_files = 3", |world, _| {
        let fill = "mkdir -p out; for n in 1 2 3 4 5; do echo $n > out/$n; done";
        let agent = world.agent();
        agent.stdout(fill);
        world.crash_and_restart();
        assert!(world.agent().shell("rm -r out")["held"].is_string());
        agent.stdout("echo again >> out/1");
        agent.stdout("rm -r out");
        agent.stdout(fill);
        agent.done("fs_delete", json!({ "path": "out", "recursive": true }));

        world.sh("mkdir theirs; for n in 1 2 3 4 5; do echo theirs $n > theirs/$n; done");
        agent.stdout("mv theirs out");
        assert!(agent.shell("rm -r out")["held"].is_string() && world.exists("out/5"));
    });
}

#[test]
fn large_files_push_no_draft_out_of_the_journal() {
    let mut world = World::with_policy("[limits]\njournal_mib = 25");
    std::fs::create_dir(world.at("other")).unwrap();
    world.sh("echo draft > draft; echo theirs > ../other/draft; head -c 10000000 /dev/urandom > big.db");
    let (agent, other) = (world.agent(), world.session(json!({ "workspace": world.at("other") })));
    let deleted = [&agent, &other].map(|agent| agent.done("fs_delete", json!({ "path": "draft" })));
    agent.stdout("truncate -s 60M disk.img");
    assert_eq!(journal_mib(&world), 1);
    let rows: Vec<_> = (0..4).map(|_| agent.shell("echo row >> big.db")).collect();
    assert_eq!(journal_mib(&world), 39);
    world.crash_and_restart();
    eventually("the journal is pruned", || journal_mib(&world) <= 25);
    deleted.iter().for_each(|answer| undo(&world, answer));
    assert_eq!(world.sh("cat draft ../other/draft"), "draft\ntheirs\n");
    undo(&world, &rows[3]);
    undo(&world, &rows[2]);
    world
        .cli(&["undo", text(&rows[1]["id"])])
        .fails_with("cannot be taken back: the journal could not keep what big.db held");
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_disk_that_fills_leaves_no_part_of_a_change() {
    for (level, folder) in
        [("overlay", "dist"), ("copy", "dist"), ("overlay", "node_modules"), ("copy", "node_modules")]
    {
        let mut world = World::stopped();
        world.env.push(("GRANTGATE_SANDBOX".into(), level.into()));
        let build = format!(
            "echo new > source; mkdir {folder}; for n in 1 2 3; do head -c 1000000 /dev/zero > {folder}/$n; done"
        );
        let script = format!(
            r#"mkdir ../small; mount -t tmpfs -o size=2m disk ../small; cd ../small; echo old > source; echo dist > .gitignore
            "$0" serve --listen 127.0.0.1:0 2>/dev/null & trap "kill $!" EXIT
            until "$0" call fs_list '{{}}' > /dev/null 2>&1; do sleep 0.05; done
            "$0" --json call command_run '{}' > ../answer || :; cat source; ls -A"#,
            json!({ "name": "shell", "args": build })
        );
        let ran =
            Ran::from(world.program("unshare").args(["-Urm", "sh", "-ec", &script]).arg(binary()).output().unwrap());
        assert_eq!(ran.ok(), "old\n.gitignore\nsource\n");
        let answer: Value = serde_json::from_str(&world.sh("cat ../answer")).unwrap();
        assert_eq!(answer["result"]["not_applied"], json!([folder, "source"]), "{answer}");
        assert!(text(&answer["message"]).contains("No space left"), "{answer}");
    }
}

#[test]
fn a_crash_leaves_all_of_an_install_or_none() {
    at_each_level("", |world, _| {
        let fill = |text: &str| {
            format!(
                "mkdir -p node_modules; cd node_modules; for n in $(seq 100 399); do echo {text} > $n; done; echo {text} > ../lock"
            )
        };
        let state = |world: &World| world.sh("cat lock node_modules/* | uniq -c; ls -A . node_modules | grep -c .");
        eventually("a kill comes while the install lands", || {
            world.sh(&fill("old"));
            let (agent, before) = (world.agent(), state(world));
            let request = json!({ "tool": "command_run", "args": { "name": "shell", "args": fill("new") } });
            let call = std::thread::spawn(move || agent.try_send("POST", "/v1/calls", &[], &request.to_string()));
            let is_new = |world: &World, path| std::fs::read(world.ws(path)).is_ok_and(|text| text == b"new\n");
            while !is_new(world, "node_modules/100") && !call.is_finished() {
                std::hint::spin_loop();
            }
            world.signal(Signal::SIGKILL);
            call.join().unwrap();
            let is_amid = !is_new(world, "node_modules/399");
            world.start();
            let now = state(world);
            assert!(now == before || (!is_amid && now == before.replace("old", "new")), "{now}");
            is_amid
        });
    });
}

#[test]
#[ignore = "needs libfaketime, which .ci/run installs"]
fn an_edit_during_a_command_is_kept_when_the_brokers_clock_is_ahead() {
    at_each_level("", |world, _| {
        world.stop();
        let library = world.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim().to_owned();
        let settings = [
            ("LD_PRELOAD", library.as_str()),
            ("FAKETIME", "+1h"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("NO_FAKE_STAT", "1"),
        ];
        world.env.extend(settings.map(|(name, value)| (name.into(), value.into())));
        world.start();
        let ran = during(world, "echo agent > README.md; WAIT", || world.write("README.md", "person\n"));
        assert_eq!((&ran["result"]["clashes"], world.read("README.md").as_str()), (&json!(["README.md"]), "person\n"));
    });
}

fn git_state(world: &World) -> String {
    world.sh("cat .git/HEAD; git for-each-ref refs/heads; git ls-files --stage; git status --porcelain; ls .git | grep -c MERGE_HEAD || :") + &world.snapshot()
}

#[test]
fn undo_takes_back_the_branch_and_the_index_too() {
    let world = World::new();
    world.sh("git switch -qc side; echo side > side; git add -A; git commit -qm side; git switch -qc theirs; echo theirs > README.md
        git commit -qam theirs; git switch -q main; echo ours > README.md; git commit -qam ours");
    let agent = world.agent();
    for (ready, tool, args) in [
        (":", "git_switch", json!({ "branch": "side" })),
        (":", "git_switch", json!({ "branch": "new", "create": true })),
        (":", "git_merge", json!({ "revision": "side" })),
        (":", "git_merge", json!({ "revision": "theirs" })),
        ("echo planned > 'plan*'; git add -N .", "git_commit", json!({ "message": "m" })),
        (
            "echo staged > README.md; git add -A; echo later > README.md; echo new > new",
            "git_commit",
            json!({ "message": "m" }),
        ),
    ] {
        world.sh(ready);
        let before = git_state(&world);
        let done = agent.call(tool, args.clone());
        let after = git_state(&world);
        assert_ne!(before, after, "{done}");
        for (round, expected) in [&before, &after, &before].into_iter().enumerate() {
            world.sh("git reflog expire --expire=all --all; git gc -q --prune=now");
            let last = if round == 0 {
                done.clone()
            } else {
                world.cli(&["log", "--json"]).json().as_array().unwrap().last().unwrap().clone()
            };
            undo(&world, &last);
            assert_eq!(&git_state(&world), expected, "{tool} {args}");
        }
    }
    assert_eq!(world.git("show :README.md"), "staged");
    world.git("fsck --no-dangling");

    let done = agent.done("git_commit", json!({ "message": "m" }));
    world.git("commit -qm mine --allow-empty");
    world.cli(&["undo", text(&done["id"])]).fails_with("committed to the branch main");
}

#[test]
fn a_held_merge_names_its_conflict_before_and_after_the_approval() {
    let world = World::new();
    world.sh("git switch -qc side; mkdir -p .github/workflows; echo on > .github/workflows/ci.yml; echo theirs > README.md; git add -A
        git commit -qm side; git switch -q main; echo ours > README.md; git commit -qam ours");
    let agent = world.agent();
    let merged = agent.call("git_merge", json!({ "revision": "side" }));
    assert_eq!(merged["result"]["conflicts"], json!(["README.md"]), "{merged}");
    assert!(world.cli(&["pending"]).ok().contains("conflicts in README.md"));
    let held = agent.poll(&merged["result"]["held"], 0);
    world.approve(&held);
    assert!(text(&agent.poll(&held, 0)["message"]).contains("conflicts in README.md"));
    assert!(world.read("README.md").contains("<<<<<<<"));
}

#[test]
fn undo_finds_a_workspace_that_was_moved() {
    let mut world = World::new();
    let agent = world.agent();
    let written = agent.done("fs_write", json!({ "path": "README.md", "content": "agent" }));
    let committed = agent.done("git_commit", json!({ "message": "m" }));
    world.stop();
    world.sh("mv ../ws ../renamed; mkdir ../ws ../far; echo other > ../ws/README.md");
    world.start();
    undo(&world, &committed);
    world.sh("mv ../renamed ../far/away");
    world.crash_and_restart();
    Ran::from(
        world
            .program(binary())
            .current_dir(world.at("far/away"))
            .args(["undo", text(&written["id"])])
            .output()
            .unwrap(),
    )
    .ok();
    assert_eq!(world.sh("cat README.md; cd ../far/away; cat README.md; git log --format=%s"), "other\nhello\nfirst\n");
}

#[test]
fn a_large_change_keeps_no_other_write_waiting() {
    let world = World::with_policy("[limits]\ndeleted_files = 100000");
    (0..3000).for_each(|n| world.write(&format!("d/{n:04}"), n.to_string()));
    let agent = world.agent();
    std::thread::scope(|scope| {
        let deletion = scope.spawn(|| agent.done("fs_delete", json!({ "path": "d", "recursive": true })));
        eventually("the deletion runs", || !world.operator().get("/v1/log?stage=running").ok()[0].is_null());
        let written = agent.done("fs_write", json!({ "path": "beside", "content": "" }));
        let finished = |answer: &Value| text(&answer["receipt"]["finished"]).to_owned();
        assert!(finished(&written) < finished(&deletion.join().unwrap()));
    });
}

#[test]
#[ignore = "needs strace, which .ci/run installs"]
fn an_edit_syncs_twice_before_it_answers() {
    let world = World::stopped();
    let script = r#"strace -f -o ../trace -e trace=fsync,fdatasync,syncfs,sync_file_range,recvfrom,writev -s 200 "$0" serve --listen 127.0.0.1:0 2> /dev/null &
        until "$0" call fs_write '{"path": "a", "content": "x"}' > /dev/null 2>&1; do sleep 0.05; done
        "$0" call fs_edit '{"path": "README.md", "old": "hello", "new": "bye"}'
        kill $(head -1 ../trace | cut -d' ' -f1); wait"#;
    Ran::from(world.program("sh").args(["-ec", script]).arg(binary()).output().unwrap()).ok();
    let trace = world.sh("cat ../trace");
    // Each connection has a thread, which runs its call.
    let request = trace.lines().rfind(|line| line.contains("POST /v1/calls")).unwrap();
    let thread = request.split_whitespace().next();
    let calls =
        trace.lines().skip_while(|line| *line != request).filter(|line| line.split_whitespace().next() == thread);
    let syncs = calls
        .take_while(|line| !line.contains("writev("))
        .filter(|line| line.contains("sync") && !line.contains("resumed"));
    assert!((1..=2).contains(&syncs.count()) && world.read("README.md") == "bye\n", "{trace}");
}

/// Shuts the file system at `disk` down with no flush, so all that it has not written yet is gone.
const POWER_CUT: &str = r#"python3 -c 'import fcntl, os, struct; fcntl.ioctl(os.open("../disk", os.O_RDONLY), 0x8004587d, struct.pack("I", 2))'"#;

#[test]
#[ignore = "mounts a disk, so it needs root; .ci/run runs it"]
fn an_edit_that_was_answered_outlasts_a_power_cut_and_never_overwrites_a_later_one() {
    let mut world = World::stopped();
    world.sh("cd ..; mkdir disk; truncate -s 32M image; mkfs.ext4 -q image; mount -o loop image disk");
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually("a cut comes before the edits are synced", || {
            world.sh("cd ../disk; rm -f new; echo first | tee edited > theirs; sync -f .");
            world.start();
            let agent = world.session(json!({ "workspace": world.at("disk") }));
            for (path, content) in [("edited", "second"), ("new", "new"), ("theirs", "agent"), ("edited", "third")] {
                agent.done("fs_write", json!({ "path": path, "content": content }));
            }
            world.signal(Signal::SIGKILL);
            world.sh(POWER_CUT);
            world.sh("cd ..; umount disk; mount -o loop image disk");
            let is_lost = world.sh("cat ../disk/edited") != "third";
            world.sh("sleep 0.02; echo first > ../disk/theirs");
            world.start();
            assert_eq!(world.sh("cd ../disk; cat edited new theirs"), "thirdnewfirst\n");
            world.stop();
            is_lost
        })
    }));
    world.sh("umount -l ../disk");
    outcome.unwrap();
}
