//! The file tools in ordinary use.

use crate::support::*;

fn paths(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|entry| text(&entry["path"])).collect()
}

#[test]
fn ordinary_work_asks_nobody() {
    let world = World::new();
    let agent = world.agent();
    expect(&agent.done("fs_write", json!({ "path": "src/é/a.rs", "content": "let x = 1;\n" })), "granted R1");
    let edit = agent.done("fs_edit", json!({ "path": "src/é/a.rs", "old": "1", "new": "$0 \\1 .*" }));
    assert_eq!(
        edit["receipt"]["changes"],
        json!([{ "path": "src/é/a.rs", "kind": "modified", "added": 1, "removed": 1, "lines": [[1, 1]] }])
    );
    agent.done("fs_move", json!({ "from": "src/é", "to": "lib/new" }));
    let read = agent.done("fs_read", json!({ "path": world.ws("lib/new/a.rs") }));
    expect(&read, "granted R0");
    assert_eq!(read["result"]["content"], "let x = $0 \\1 .*;\n");
    agent.done("fs_delete", json!({ "path": "lib", "recursive": true }));
    assert_eq!(world.git("status --porcelain"), "");
}

#[test]
fn an_edit_keeps_every_other_byte_and_the_mode() {
    let world = World::new();
    world.write("run.sh", b"\xEF\xBB\xBFa\r\ncaf\xE9\nb\r\nend");
    world.write("private", "x");
    world.sh("chmod 755 run.sh; chmod 600 private");
    let agent = world.agent();
    agent.done("fs_edit", json!({ "path": "run.sh", "old": "b\nend", "new": "one\ntwo\nend" }));
    agent.done("fs_write", json!({ "path": "private", "content": "y" }));
    assert_eq!(std::fs::read(world.ws("run.sh")).unwrap(), b"\xEF\xBB\xBFa\r\ncaf\xE9\none\r\ntwo\r\nend");
    assert_eq!((world.mode("run.sh"), world.mode("private")), (0o755, 0o600));
}

#[test]
fn a_call_that_cannot_work_says_why_and_changes_nothing() {
    let world = World::new();
    world.write("twice", "x\ny\nx\n");
    world.write("d/image.png", b"\x89PNG\0\0");
    world.write("wide.txt", b"\xFF\xFEa\0");
    world.sh("mkfifo pipe");
    let (agent, before) = (world.agent(), world.snapshot());
    assert!(
        agent
            .fails("fs_edit", json!({ "path": "twice", "old": "x", "new": "z" }), "ambiguous_match")
            .contains("lines 1, 3")
    );
    agent.fails("fs_edit", json!({ "path": "twice", "old": "q", "new": "z" }), "no_match");
    agent.fails("fs_read", json!({ "path": "d/image.png" }), "binary_file");
    assert!(agent.fails("fs_read", json!({ "path": "wide.txt" }), "binary_file").contains("UTF-16"));
    agent.fails("fs_read", json!({ "path": "absent" }), "not_found");
    agent.fails("fs_read", json!({ "path": "d" }), "not_a_file");
    agent.fails("fs_read", json!({ "path": "pipe" }), "not_a_file");
    agent.fails("fs_write", json!({ "path": "twice/below", "content": "" }), "not_a_folder");
    agent.fails("fs_move", json!({ "from": "twice", "to": "README.md" }), "already_exists");
    agent.fails("fs_delete", json!({ "path": "d" }), "folder_not_empty");
    for (tool, args) in [
        ("fs_read", json!({})),
        ("fs_read", json!(["README.md"])),
        ("fs_read", json!({ "path": "a\0b" })),
        ("fs_write", json!({ "path": "a", "content": "", "mode": 1 })),
        ("fs_search", json!({ "pattern": "(" })),
        ("fs_list", json!({ "glob": "[" })),
        ("fs_delete", json!({ "path": ".", "recursive": true })),
    ] {
        let answer = agent.call(tool, args);
        expect(&answer, "denied");
        assert_eq!(answer["reasons"][0]["rule"], "invalid_arguments");
    }
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_large_file_is_read_whole_in_ranges() {
    let world = World::new();
    let contents = (1..=40_000).map(|n| format!("line {n}\n")).collect::<String>() + &"é".repeat(300_000) + "\nlast";
    world.write("big", &contents);
    let agent = world.agent();
    assert_eq!(
        agent.result("fs_read", json!({ "path": "big", "offset": 7, "limit": 2 }))["content"],
        "line 7\nline 8\n"
    );
    let (mut read, mut page) = (String::new(), json!({ "next_offset": 1 }));
    while !page["next_offset"].is_null() {
        page = agent
            .result("fs_read", json!({ "path": "big", "offset": page["next_offset"], "column": page["next_column"] }));
        read += text(&page["content"]);
    }
    assert!(read == contents);
}

#[test]
fn listing_and_searching_respect_gitignore() {
    let world = World::new();
    world.write(".gitignore", "target\n");
    for path in ["src/a.rs", "src/deep/b.rs", "src/c.py", "target/d.rs", ".hidden.rs"] {
        world.write(path, "one\r\nneedle 7\r\n");
    }
    let agent = world.agent();
    assert_eq!(paths(&agent.result("fs_list", json!({}))["entries"]), [".gitignore", ".hidden.rs", "README.md", "src"]);
    assert_eq!(
        paths(&agent.result("fs_list", json!({ "glob": "*.rs" }))["entries"]),
        [".hidden.rs", "src/a.rs", "src/deep/b.rs"]
    );
    assert_eq!(paths(&agent.result("fs_list", json!({ "path": "target" }))["entries"]), ["target/d.rs"]);
    let found = agent.result("fs_search", json!({ "pattern": r"^needle \d$", "glob": "src/*.rs" }));
    assert_eq!(
        found,
        json!({ "matches": [{ "path": "src/a.rs", "line": 2, "text": "needle 7" }], "truncated": false })
    );
    assert_eq!(
        paths(&agent.result("fs_search", json!({ "pattern": "needle", "path": "src/c.py" }))["matches"]),
        ["src/c.py"]
    );
}

#[test]
fn a_long_search_gives_its_first_matches_and_says_so() {
    let world = World::new();
    (0..30).for_each(|n| world.write(&format!("f{n:02}"), "hit\n".repeat(100)));
    let found = world.agent().result("fs_search", json!({ "pattern": "hit" }));
    assert_eq!(
        (&found["truncated"], &found["matches"][499]),
        (&json!(true), &json!({ "path": "f04", "line": 100, "text": "hit" }))
    );
}

#[test]
fn parallel_edits_of_one_file_all_land() {
    let world = World::new();
    world.write("list", (0..16).map(|n| format!("<{n}>\n")).collect::<String>());
    let agent = world.agent();
    std::thread::scope(|scope| {
        for n in 0..16 {
            let agent = &agent;
            scope.spawn(move || {
                agent.done("fs_edit", json!({ "path": "list", "old": format!("<{n}>"), "new": "done" }))
            });
        }
    });
    assert_eq!(world.read("list"), "done\n".repeat(16));
}

#[test]
fn a_workspace_that_was_cloned_again_is_used_as_it_is_now() {
    let world = World::new();
    let agent = world.agent();
    agent.done("fs_read", json!({ "path": "README.md" }));
    world.sh("cd .. && mv ws old && mkdir ws && echo new > ws/README.md");
    assert_eq!(agent.result("fs_read", json!({ "path": "README.md" }))["content"], "new\n");
}

#[test]
fn sessions_in_nested_workspaces_do_not_mix_their_writes() {
    let world = World::new();
    world.sh("mkdir sub");
    let writers =
        [(world.agent(), "sub/a", "sub/a"), (world.session(json!({ "workspace": world.ws("sub") })), "b", "sub/b")];
    std::thread::scope(|scope| {
        for (agent, path, real) in &writers {
            scope.spawn(|| {
                for n in 0..40 {
                    agent.done("fs_write", json!({ "path": *path, "content": format!("{}{n}", *path) }));
                    assert_eq!(world.read(real), format!("{}{n}", *path));
                }
            });
        }
    });
}

#[test]
fn a_bom_an_absolute_glob_and_a_trailing_slash_mislead_no_tool() {
    let world = World::new();
    world.write("src/a.cs", "\u{feff}using A;\r\nusing B;\r\n");
    world.write("src/wide.cs", b"\xff\xfeu\0s\0i\0n\0g\0");
    let agent = world.agent();
    assert_eq!(paths(&agent.result("fs_search", json!({ "pattern": "^using" }))["matches"]), ["src/a.cs"; 2]);
    assert_eq!(paths(&agent.result("fs_list", json!({ "glob": world.ws("src/a.*") }))["entries"]), ["src/a.cs"]);
    expect(&agent.call("fs_move", json!({ "from": "README.md", "to": "lib/" })), "denied");
}
