//! File tools and commands among a person who edits: stale writes, encodings, autosaves and packages.

use crate::support::*;

/// `x = "表示"` and a second line, in Shift-JIS. The second byte of 表 is that of a backslash.
const SHIFT_JIS: &[u8] = b"x = \"\x95\x5C\x8E\xA6\"\r\ny = 1\r\n";

fn read(agent: &Caller, path: &str) -> Value {
    agent.result("fs_read", json!({ "path": path }))
}

fn replacing(path: &str) -> Value {
    json!({ "path": path, "content": "the agent's\n" })
}

#[track_caller]
fn assert_stale(world: &World, agent: &Caller, path: &str) {
    let before = world.snapshot();
    assert!(agent.fails("fs_write", replacing(path), "clash").contains("Read it again"));
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_write_over_an_unseen_edit_is_refused_until_the_file_is_read_again() {
    let mut world = World::new();
    let agent = world.agent();
    read(&agent, "README.md");
    world.sh("echo mine >> README.md");
    assert_stale(&world, &agent, "README.md");
    // Another session's read is no help, and neither is a restart.
    read(&world.agent(), "README.md");
    world.crash_and_restart();
    let agent = world.caller(&agent.key);
    assert_stale(&world, &agent, "README.md");
    read(&agent, "README.md");
    world.sh("touch README.md");
    agent.done("fs_write", replacing("README.md"));
    assert_eq!(world.read("README.md"), "the agent's\n");

    world.agent().done("fs_write", json!({ "path": "README.md", "content": "never read\n" }));
    assert_stale(&world, &agent, "README.md");
}

#[test]
fn a_sessions_own_changes_neither_outdate_its_read_nor_hide_an_edit() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let changes: [&dyn Fn(); 4] = [
            &|| drop(agent.done("fs_edit", json!({ "path": "d/a", "old": "one", "new": "one more" }))),
            &|| drop(agent.stdout("echo two >> d/a")),
            &|| drop(agent.stdout("sed s/one/one./ d/a > new; mv new d/a")),
            &|| {
                agent.done("fs_move", json!({ "from": "d", "to": "e" }));
                agent.stdout("mv e/a b");
                agent.stdout("mv b c");
                agent.done("fs_move", json!({ "from": "c", "to": "d/a" }));
                agent.done("fs_delete", json!({ "path": "e" }));
            },
        ];
        // The larger file is known by its size and time.
        for filler in [0, 1 << 20] {
            let text = format!("one\n{}", "filler\n".repeat(filler / 6));
            for (number, change) in changes.iter().enumerate() {
                let agent_writes = json!({ "path": "d/a", "content": text });
                world.write("d/a", format!("{text}{number}\n"));
                world.commit("Add a file");
                let mut next = json!(1);
                while !next.is_null() {
                    next = agent.result("fs_read", json!({ "path": "d/a", "offset": next }))["next_offset"].take();
                }
                change();
                agent.done("fs_write", agent_writes);
                world.sh("echo mine >> d/a");
                change();
                assert_stale(world, &agent, "d/a");
            }
        }
    });
}

#[test]
fn a_file_that_a_session_wrote_counts_as_seen() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        agent.done("fs_write", replacing("written"));
        agent.done("fs_edit", json!({ "path": "README.md", "old": "hello", "new": "hi" }));
        agent.stdout("echo one > made");
        world.sh("echo mine | tee -a written README.md made");
        for path in ["written", "README.md", "made"] {
            assert_stale(world, &agent, path);
        }
    });
}

#[test]
fn git_can_take_a_file_away_and_bring_it_back() {
    let world = World::new();
    world.sh("git branch bare; echo one > a");
    world.commit("Add a file");
    let agent = world.agent();
    let switch_and_back = || {
        for branch in ["bare", "main"] {
            agent.done("git_switch", json!({ "branch": branch }));
        }
    };
    read(&agent, "a");
    switch_and_back();
    agent.done("fs_write", replacing("a"));
    world.sh("echo mine >> a");
    world.commit("Add a line");
    switch_and_back();
    assert_stale(&world, &agent, "a");
}

#[test]
fn reading_a_part_does_not_show_an_edit_elsewhere() {
    let world = World::new();
    world.write("a", "1\n2\n3\n");
    let agent = world.agent();
    let read_line = |line: u32| agent.done("fs_read", json!({ "path": "a", "offset": line, "limit": 1 }));
    read_line(1);
    world.write("a", "1\nmine\n3\n");
    for line in [1, 3, 2] {
        read_line(line);
        assert_stale(&world, &agent, "a");
    }
    read_line(3);
    agent.done("fs_write", replacing("a"));
}

#[test]
fn a_file_that_the_person_moved_or_took_back_is_not_written_unawares() {
    let world = World::new();
    let agent = world.agent();
    read(&agent, "README.md");
    world.sh("mv README.md README.txt");
    assert_stale(&world, &agent, "README.md");
    agent.fails("fs_read", json!({ "path": "README.md" }), "not_found");
    agent.done("fs_write", replacing("README.md"));
    agent.done("fs_delete", json!({ "path": "README.md" }));
    let written = agent.done("fs_write", replacing("README.md"));
    world.cli(&["undo", text(&written["id"])]).ok();
    assert_stale(&world, &agent, "README.md");
}

#[test]
fn a_file_that_is_not_utf8_keeps_its_encoding() {
    let world = World::new();
    let files = [("sjis", SHIFT_JIS), ("latin1", b"y = 1\ncaf\xE9")];
    for (path, bytes) in files {
        world.write(path, bytes);
        let (agent, before) = (world.agent(), world.snapshot());
        let shown = read(&agent, path)["content"].take();
        for (tool, args) in [
            ("fs_edit", json!({ "path": path, "old": "1", "new": "東京" })),
            ("fs_edit", json!({ "path": path, "old": "\u{FFFD}", "new": "e" })),
            ("fs_write", json!({ "path": path, "content": shown })),
            ("fs_write", json!({ "path": path, "content": "café" })),
            ("fs_write", json!({ "path": "copy", "content": shown })),
            ("fs_edit", json!({ "path": "README.md", "old": "\n", "new": shown, "all": true })),
        ] {
            assert!(agent.fails(tool, args, "binary_file").contains("not UTF-8"));
        }
        assert_eq!(world.snapshot(), before);
        agent.done("fs_edit", json!({ "path": path, "old": "y = 1", "new": "y = 2" }));
        let edited: Vec<_> = bytes.iter().map(|byte| if *byte == b'1' { b'2' } else { *byte }).collect();
        assert_eq!(std::fs::read(world.ws(path)).unwrap(), edited);
    }
    let agent = world.agent();
    let slashes = json!({ "path": "sjis", "old": "\\", "new": "/", "all": true });
    assert!(agent.fails("fs_edit", slashes, "binary_file").contains("middle of a character"));
    world.write("wide", b"\xFF\xFEa\0");
    agent.fails("fs_write", replacing("wide"), "binary_file");
    agent.done("fs_write", json!({ "path": "meant", "content": "\u{FFFD}" }));
    agent.done("fs_delete", json!({ "path": "sjis" }));
    agent.done("fs_write", json!({ "path": "sjis", "content": "東京" }));
}

#[test]
fn an_editors_copy_of_an_ordinary_file_does_not_disturb_a_command() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let script = format!("{} 60; echo passed; echo x > report", world.marked_sleep());
        let answer = std::thread::scope(|scope| {
            let command = scope.spawn(|| agent.shell(&script));
            eventually("the command sleeps", || world.sleepers() == 1);
            for copy in ["#auth.py#", "auth.py~", ".auth.py.swp", "auth.py.bak", "auth.py___jb_tmp___"] {
                world.write(copy, "password = \"swordfish\"\n");
            }
            world.sh("ln -s user@host.1 '.#auth.py'; rm auth.py___jb_tmp___");
            world.wake_sleepers();
            command.join().unwrap()
        });
        assert_eq!(answer["result"]["stdout"], "passed\n", "{answer}");
        assert!(world.exists("report") && world.exists("#auth.py#"));
    });
}

#[test]
fn a_packages_own_agent_settings_come_and_go_with_it() {
    at_each_level("", |world, _| {
        world.write(".gitignore", "node_modules\n.venv\ntarget\n");
        let agent = world.agent();
        let store = "node_modules/.pnpm/a@1.0.0/node_modules/a";
        for package in ["node_modules/a", "node_modules/@scope/a", store, ".venv/lib/python3/site-packages/a"] {
            let install = format!(
                "mkdir -p {package}/.claude {package}/.agents/plugins {package}/sub; cd {package}; \
                 echo {{}} | tee .claude/settings.local.json .agents/plugins/a .mcp.json AGENTS.md; ln -s ../.claude sub/.claude"
            );
            agent.stdout(&install);
            assert_eq!(world.sh(&format!("cd {package}; cat sub/.claude/* .agents/plugins/a")), "{}\n{}\n");
            agent.stdout(&format!("rm -r {package}"));
            assert!(!world.exists(package));
            agent.stdout(&install);
            agent.done("fs_delete", json!({ "path": package, "recursive": true }));
            assert!(!world.exists(package));
        }
        for path in [
            "node_modules/.claude/a",
            "node_modules/@scope/.claude/a",
            "target/.claude/a",
            "node_modules/a/.git/config",
            ".opencode/node_modules/a/.claude/a",
        ] {
            let agent = world.agent();
            agent.shell(&format!("mkdir -p $(dirname {path}); echo x > {path}"));
            assert!(!world.exists(path), "{path}");
            world.write(path, "x");
            agent.shell(&format!("rm -rf $(dirname {path})"));
            expect(&agent.call("fs_delete", json!({ "path": path })), "denied R4");
            assert!(world.exists(path), "{path}");
        }
    });
}
