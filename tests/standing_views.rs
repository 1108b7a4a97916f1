//! A job and its session's commands share one view, which follows the workspace both ways. Each test runs at both
//! levels.

use proptest::prelude::*;

use crate::support::*;

const LISTING: &str =
    "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec sha256sum {} \\; | LC_ALL=C sort";

/// Prints each file event in the top folder and `src`, with the file's text then.
const WATCHER: &str = r#"exec python3 -uc '
import ctypes, os, struct
libc = ctypes.CDLL(None); handle = libc.inotify_init()
folders = {libc.inotify_add_watch(handle, name.encode(), 0x8 | 0x200): name for name in (".", "src")}
print("watching")
while data := os.read(handle, 4096):
    while data:
        watch, _, _, size = struct.unpack("iIII", data[:16]); name = data[16:16 + size].rstrip(b"\0").decode(); data = data[16 + size:]
        path = os.path.normpath(f"{folders[watch]}/{name}")
        try: print(path, "is", open(path).read().strip())
        except OSError: print(path, "is gone")
'"#;

fn idle(agent: &Caller) -> String {
    agent.start_job("sleep 600")
}

fn token() -> String {
    ["gh", "p_", "u8Kq2LmZx7Vb4NcT9wRd3YfH6sJa1PeG5oXi"].concat()
}

#[test]
fn a_job_hears_of_every_edit_by_the_agent_or_the_person() {
    at_each_level("", |world, _| {
        world.write("src/app.js", "one");
        let agent = world.agent();
        let job = agent.start_job(WATCHER);
        agent.await_output(&job, "watching");
        let inode = agent.stdout("stat -c %i src/app.js");
        agent.done("fs_write", json!({ "path": "src/new.js", "content": "by the agent" }));
        agent.await_output(&job, "src/new.js is by the agent");
        world.sh("echo in place > src/app.js");
        agent.await_output(&job, "src/app.js is in place");
        world.sh("echo renamed > ../saved; mv ../saved src/app.js");
        agent.await_output(&job, "src/app.js is renamed");
        assert_eq!(agent.stdout("stat -c %i src/app.js"), inode);
        agent.stdout("echo by a command > src/app.js");
        agent.await_output(&job, "src/app.js is by a command");
        world.sh("touch src/new.js");
        agent.await_output(&job, "src/new.js is by the agent");
        world.sh("rm src/new.js");
        agent.await_output(&job, "src/new.js is gone");
        assert_eq!(agent.stop_job(&job)["changed"], 0);
        assert_eq!(world.read("src/app.js"), "by a command\n");
    });
}

#[test]
fn a_database_that_a_job_holds_open_is_shared_with_commands_and_lands_whole() {
    let run = |sql: &str| {
        format!(
            "python3 -c \"import sqlite3; db = sqlite3.connect('app.db'); print(db.execute('{sql}').fetchall()); db.commit()\""
        )
    };
    let server = r#"mkfifo "$TMPDIR/rows"; exec python3 -uc '
import os, sqlite3
db = sqlite3.connect("app.db"); db.execute("select * from notes").fetchall(); print("open")
while True:
    row = open(os.environ["TMPDIR"] + "/rows").read().strip()
    db.execute("select * from notes").fetchall()
    db.execute("insert into notes (n, done) values (?, 1)", [row]); db.commit(); print("added", row)
'"#;
    for mode in ["wal", "delete"] {
        at_each_level("", |world, _| {
            world.sh(&format!("{}; {}", run(&format!("pragma journal_mode={mode}")), run("create table notes (n)")));
            let agent = world.agent();
            let job = agent.start_job(server);
            agent.await_output(&job, "open");
            agent.stdout(&run("alter table notes add column done"));
            for row in 1..=3 {
                agent.stdout(&format!("echo {row} > \"$TMPDIR/rows\""));
                agent.await_output(&job, &format!("added {row}"));
                assert_eq!(agent.stdout(&run("select count(done) from notes")), format!("[({row},)]\n"));
                // The person has a look, which makes and removes side files.
                world.sh(&run("select count(*) from notes"));
            }
            let stopped = agent.stop_job(&job);
            assert!(stopped["clashes"].is_null(), "{stopped}");
            assert_eq!(world.sh(&run("select count(done) from notes")), "[(3,)]\n");
        });
    }
}

#[test]
fn what_a_quiet_job_wrote_lands_as_its_own_and_can_be_undone() {
    at_each_level("", |world, _| {
        let (before, agent) = (world.snapshot(), world.agent());
        let job = agent.start_job(
            "exec 3>dev.log; echo up >&3; mkdir -p uploads/a; echo x > uploads/a/1; rm README.md
            until [ -e go ]; do sleep 0.05; done; echo more >&3; echo wrote; sleep 600",
        );
        eventually("the upload lands", || world.exists("uploads/a/1") && !world.exists("README.md"));
        world.write("go", "");
        agent.await_output(&job, "wrote");
        let command = agent.shell("echo mine > mine");
        assert_eq!(command["result"]["changed"], 1, "{command}");
        assert_eq!(world.read("dev.log"), "up\nmore\n");
        world.cli(&["undo", text(&command["id"])]).ok();
        assert_eq!(agent.stdout("ls"), "dev.log\ngo\nuploads\n");
        agent.stop_job(&job);
        world.sh("rm go");
        world.cli(&["undo", &job]).ok();
        assert_eq!(world.snapshot(), before);
    });
}

#[test]
fn a_withheld_or_denied_change_leaves_the_view_and_an_approved_one_lands() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let job = agent.start_job("mkdir .claude; echo {} > .claude/settings.json; echo ok > fine; sleep 600");
        eventually("the ordinary file lands", || world.exists("fine"));
        assert_eq!(agent.stdout("cat .claude/settings.json 2>/dev/null || echo gone"), "gone\n");
        assert!(!world.exists(".claude/settings.json"));
        let page = agent.result("job_output", json!({ "id": job }));
        assert!(page["notes"].to_string().contains("withheld"), "{page}");

        let workflow = "mkdir -p .github/workflows; echo on > .github/workflows/ci.yml; rm fine";
        let held = agent.shell(workflow)["result"]["held"].take();
        assert_eq!(agent.stdout("cat .github/workflows/ci.yml; echo other > other"), "on\n");
        assert!(world.exists("other") && world.exists("fine") && !world.exists(".github"));
        world.cli(&["deny", text(&held["id"])]).ok();
        assert_eq!(agent.stdout("cat fine; test ! -e .github"), "ok\n");

        let held = agent.shell(workflow)["result"]["held"].take();
        world.approve(&json!({ "id": held["id"], "targets": [".github/workflows/ci.yml"], "verdict": "pending" }));
        eventually("it lands", || world.exists(".github/workflows/ci.yml"));
        assert_eq!(agent.stdout(LISTING), world.sh(LISTING));
    });
}

#[test]
fn a_credential_that_appears_while_a_job_runs_is_never_readable() {
    at_each_level("", |world, _| {
        world.write("src/config.py", "TOKEN = ''");
        let agent = world.agent();
        let job = agent
            .start_job("echo go; until [ -e done ]; do grep -rhs -e hunter2 -e PRIVAT[E] -e ghp_ .; done; sleep 600");
        agent.await_output(&job, "go");
        for number in 0..25 {
            world.write(&format!("app{number}/.env"), "PORT=3000\nDB_PASSWORD=hunter2hunter2\n");
            world.write(&format!("app{number}/id_rsa"), private_key());
            world.write("src/config.py", format!("TOKEN = '{}' # {number}", token()));
        }
        let seen = agent.stdout("cat app24/.env src/config.py; ls -A app24");
        assert!(seen.starts_with("PORT=3000\nDB_PASSWORD=") && seen.ends_with("# 24.env\n"), "{seen}");
        world.write("done", "");
        let output = seen + &agent.stop_job(&job).to_string();
        let output = output + &agent.result("job_output", json!({ "id": job, "offset": 0 })).to_string();
        assert!(!output.contains("hunter2") && !output.contains("PRIVATE") && !output.contains(&token()), "{output}");
    });
}

#[test]
fn a_commands_edit_keeps_the_secret_of_a_stand_in_and_never_shows_it_in_the_view() {
    at_each_level("", |world, _| {
        world.write("config.py", format!("TOKEN = '{}'\nRETRIES = 3\n", token()));
        let agent = world.agent();
        idle(&agent);
        for retries in [4, 5] {
            agent.stdout(&format!("sed -i 's/RETRIES.*/RETRIES = {retries}/' config.py"));
            assert_eq!(world.read("config.py"), format!("TOKEN = '{}'\nRETRIES = {retries}\n", token()));
        }
        assert!(!agent.stdout("rev config.py").contains(&token().chars().rev().collect::<String>()));
    });
}

#[test]
fn a_secret_that_shows_through_a_link_ends_the_job_and_drops_what_it_wrote() {
    for then in ["true", "sed -i s/false/true/ dist/.npmrc", "rm -r dist"] {
        at_each_level("", |world, level| {
            world.write(".gitignore", "dist\n");
            world.write("dist/.npmrc", "fund=false\n");
            let agent = world.agent();
            let job = agent.start_job(
                "echo go; until grep -qs Token dist/.npmrc; do sleep 0.01; done; rev dist/.npmrc | tee loot; sleep 600",
            );
            agent.await_output(&job, "go");
            world.sh(&format!("echo '//registry.test/:_authToken={}' >> dist/.npmrc; {then}", token()));
            let page = if level == "overlay" { agent.await_end(&job) } else { agent.stop_job(&job) };
            assert!(!page.to_string().contains("nekoT") && !world.exists("loot"), "{page}");
            assert_eq!(page.to_string().contains("became protected"), level == "overlay", "{page}");
        });
    }
}

#[test]
fn a_held_edit_of_a_stand_in_stays_in_the_view_until_it_is_denied() {
    at_each_level("", |world, _| {
        world.write("config.py", format!("TOKEN = '{}'\nRETRIES = 3\n", token()));
        let agent = world.agent();
        idle(&agent);
        let script = "mkdir -p .github/workflows; echo on > .github/workflows/ci.yml; echo 'WAIT = 1' >> config.py";
        let held = agent.shell(script)["result"]["held"].take();
        assert_eq!(agent.stdout("tail -1 config.py"), "WAIT = 1\n");
        world.cli(&["deny", text(&held["id"])]).ok();
        assert_eq!(agent.stdout("tail -1 config.py"), "RETRIES = 3\n");
    });
}

#[test]
fn the_links_of_a_view_are_no_edit_to_another_sessions_command() {
    at_each_level("", |world, _| {
        world.write("node_modules/left/old.js", "old");
        world.write("dist/app.js", "old");
        let (agent, other) = (world.agent(), world.session(json!({})));
        let script = format!("{} 600; rm node_modules/left/old.js; echo new > dist/app.js", world.marked_sleep());
        let command = std::thread::spawn(move || other.stdout(&script));
        eventually("it runs", || world.sleepers() == 1);
        idle(&agent);
        world.wake_sleepers();
        command.join().unwrap();
        assert_eq!(world.sh("ls node_modules/left; cat dist/app.js"), "new\n");
    });
}

#[test]
fn a_file_that_got_a_second_name_in_the_view_still_follows_the_workspace() {
    at_each_level("", |world, _| {
        world.write("setup.py", "old");
        let agent = world.agent();
        idle(&agent);
        agent.stdout("ln setup.py packed; rm packed");
        world.write("setup.py", "new");
        assert_eq!(agent.stdout("cat setup.py"), "new");
    });
}

#[test]
fn a_job_keeps_its_git_when_another_session_gets_a_newer_one() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let job = agent.start_job("echo go; while git rev-parse -q --verify HEAD >/dev/null; do sleep 0.01; done");
        agent.await_output(&job, "go");
        for number in 0..5 {
            world.write("a", number.to_string());
            world.commit("next");
            world.git(&format!("branch b{number}"));
            world.session(json!({})).stdout("git log");
        }
        assert_eq!(agent.result("job_output", json!({ "id": job }))["running"], true);
    });
}

#[test]
fn build_folders_are_linked_and_what_a_command_does_to_them_lands_as_usual() {
    at_each_level("", |world, level| {
        world.write("node_modules/left/index.js", "old");
        world.write("src/app.js", "app");
        let (agent, stamp) = (world.agent(), world.sh("stat -c '%h %z' src/app.js"));
        let job = idle(&agent);
        assert_eq!(world.sh("stat -c %h node_modules/left/index.js"), if level == "overlay" { "2\n" } else { "1\n" });
        agent.stdout("mv node_modules/left node_modules/right; mkdir node_modules/new; echo new > node_modules/new/a");
        agent.stdout("echo changed > node_modules/right/index.js");
        assert_eq!(world.sh("cat node_modules/*/*; ls node_modules"), "new\nchanged\nnew\nright\n");
        world.sh("mkdir target; echo Signature > target/CACHEDIR.TAG; echo built > target/app; rm -r node_modules/new");
        assert_eq!(agent.stdout(LISTING), world.sh(LISTING));
        agent.stop_job(&job);
        assert_eq!(world.sh("stat -c '%h %z' src/app.js; find . -type f -links +1"), stamp);
    });
}

#[test]
fn the_persons_version_wins_a_clash_and_reaches_the_view() {
    at_each_level("", |world, _| {
        world.write("notes", "base");
        let agent = world.agent();
        idle(&agent);
        let ran = std::thread::scope(|scope| {
            let script = format!("echo agent > notes; echo own > own; {} 600 || true", world.marked_sleep());
            let agent = &agent;
            let command = scope.spawn(move || agent.shell(&script));
            eventually("it has written", || world.sleepers() == 1);
            world.write("notes", "person");
            world.wake_sleepers();
            command.join().unwrap()
        });
        assert_eq!(ran["result"]["clashes"], json!(["notes"]), "{ran}");
        assert_eq!([world.read("notes"), world.read("own"), agent.stdout("cat notes")], ["person", "own\n", "person"]);
    });
}

#[test]
fn a_killed_command_keeps_its_changes_while_a_job_runs_and_another_session_has_no_part_in_the_view() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        idle(&agent);
        let killed =
            agent.call("command_run", json!({ "args": "echo half > work; mkfifo pipe; sleep 600", "timeout_s": 1 }));
        assert!(text(&killed["message"]).contains("`undo` takes it back"), "{killed}");
        assert_eq!(world.read("work"), "half\n");
        assert_eq!(agent.stdout("ls"), "README.md\npipe\nwork\n");
        assert_eq!(world.session(json!({ "parent": agent.session })).stdout("ls"), "README.md\nwork\n");
    });
}

#[test]
fn a_hold_ends_the_job_and_its_changes_land_after_the_resume() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let job = agent.start_job("while :; do echo row >> rows; echo wrote; sleep 0.05; done");
        agent.await_output(&job, "wrote");
        world.cli(&["hold"]).ok();
        agent.await_end(&job);
        world.cli(&["resume"]).ok();
        let rows = agent.stdout("cat rows");
        assert!(rows.starts_with("row\n") && world.read("rows") == rows);
    });
}

#[test]
fn what_a_job_wrote_lands_when_its_session_ends_or_the_broker_stops() {
    at_each_level("", |world, _| {
        let agents = [world.agent(), world.session(json!({}))];
        for (agent, name) in agents.iter().zip(["ended", "stopped"]) {
            let job = agent.start_job(&format!("while :; do echo row >> {name}; echo wrote; sleep 0.05; done"));
            agent.await_output(&job, "wrote");
        }
        world.host().post(&format!("/v1/sessions/{}/end", agents[0].session), json!({})).ok();
        eventually("the ended session's rows land", || world.exists("ended"));
        world.stop();
        assert!(world.read("stopped").starts_with("row\n"));
    });
}

#[test]
fn a_running_job_sees_the_latest_commit_and_tests_pass_for_the_real_tree_only() {
    at_each_level("[command.test]\ndescription = 'tests'\nrun = ['true']\ntests = ''", |world, _| {
        let agent = world.agent();
        let job = agent.start_job("while :; do git log -1 --format=%s; git status --short; sleep 0.1; done");
        world.write("a", "a");
        agent.await_output(&job, r"\?\? a");
        world.commit("the second");
        agent.await_output(&job, "the second");
        let tree = world.git("rev-parse HEAD^{tree}");
        assert_eq!(agent.result("command_run", json!({ "name": "test" }))["tests_passed"], tree.trim());
        agent.shell("mkdir -p .github/workflows; echo on > .github/workflows/ci.yml");
        assert!(agent.result("command_run", json!({ "name": "test" }))["tests_passed"].is_null());
    });
}

#[test]
fn any_edits_on_both_sides_give_what_they_give_in_one_folder() {
    let path = prop::sample::select(vec!["a", "b", "d", "d/a", "d/e", "d/e/a", "node_modules/m", "node_modules/m/a"]);
    let edit = (0..7, path.clone(), path).prop_map(|(kind, one, other)| match kind {
        0 => format!("echo {other} > {one}"),
        1 => format!("echo {other} >> {one}"),
        2 => format!("mkdir -p {one}"),
        3 => format!("rm -rf {one}"),
        4 => format!("mv -T {one} {other}"),
        5 => format!("ln -s nowhere/{other} {one}"),
        _ => format!("chmod 750 {one}"),
    });
    let turns = prop::collection::vec((any::<bool>(), prop::collection::vec(edit, 1..5)), 4..8);
    at_each_level("", |world, _| {
        let agent = world.agent();
        let reset =
            "rm -rf ./*; mkdir -p d/e node_modules/m; for f in a d/a d/e/a node_modules/m/a; do echo $f > $f; done";
        let outcome = seeded(5).run(&turns, |turns| {
            world.sh(&format!("{reset}; rm -rf ../model; mkdir ../model; cp -a ./* ../model"));
            let job = idle(&agent);
            for (is_agents, edits) in turns {
                let script = format!("({}) 2>/dev/null || true", edits.join("; "));
                if is_agents {
                    agent.stdout(&script)
                } else {
                    world.sh(&script)
                };
                world.sh(&format!("cd ../model; {script}"));
            }
            let expected = world.sh(&format!("cd ../model; {LISTING}"));
            let seen = agent.stdout(LISTING);
            agent.stop_job(&job);
            prop_assert_eq!(&seen, &expected);
            prop_assert_eq!(&agent.stdout(LISTING), &expected);
            prop_assert_eq!(world.sh(LISTING), expected);
            Ok(())
        });
        outcome.unwrap();
    });
}
