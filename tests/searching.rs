//! What `fs_search` and `fs_list` give, what they say they left out, and what they refuse.

use crate::support::*;

/// Each kind that was left out, with the paths that are named for it.
fn left_out(result: &Value) -> Value {
    let omissions = result["left_out"].as_array().map_or_default(Vec::as_slice);
    omissions.iter().map(|omission| (text(&omission["kind"]), omission["paths"].clone())).collect()
}

#[test]
fn a_search_gives_context_files_or_counts() {
    let world = World::new();
    world.write("a.txt", "1\n2\nhit\n4\nhit\n6\n7\n8\n9\nhit");
    world.write("b.txt", "\u{feff}é\r\nhit\r\n3\r\n");
    let agent = world.agent();
    assert_eq!(
        agent.result("fs_search", json!({ "pattern": "^hit$", "context": 1 }))["matches"],
        json!([
            { "path": "a.txt", "line": 3, "text": "hit", "before": ["2"], "after": ["4"] },
            { "path": "a.txt", "line": 5, "text": "hit", "after": ["6"] },
            { "path": "a.txt", "line": 10, "text": "hit", "before": ["9"] },
            { "path": "b.txt", "line": 2, "text": "hit", "before": ["é"], "after": ["3"] },
        ])
    );
    let files = json!({ "pattern": "hit", "output": "files" });
    assert_eq!(agent.result("fs_search", files.clone()), json!({ "files": ["a.txt", "b.txt"], "truncated": false }));
    world.write("b.txt", "hit\n".repeat(700));
    let count = json!({ "pattern": "hit", "output": "count" });
    let counts = json!([{ "path": "a.txt", "count": 3 }, { "path": "b.txt", "count": 700 }]);
    assert_eq!(agent.result("fs_search", count.clone()), json!({ "counts": counts, "total": 703, "truncated": false }));

    let mut mcp = world.mcp(&[]);
    let lines = mcp.call("fs_search", json!({ "pattern": "hit", "context": 2, "path": "a.txt" })).unwrap();
    assert!(lines.contains("a.txt-1-1\na.txt-2-2\na.txt:3:hit\na.txt-4-4\na.txt:5:hit\na.txt-6-6\n"), "{lines}");
    assert!(mcp.call("fs_search", files).unwrap().ends_with("files:\na.txt\nb.txt"));
    assert!(mcp.call("fs_search", count).unwrap().ends_with("total: 703\ncounts:\na.txt:3\nb.txt:700"));
    assert!(mcp.call("fs_search", json!({ "pattern": "hit" })).unwrap().contains("Left out (limit). "));
}

#[test]
fn a_glob_that_names_a_folder_takes_in_what_the_folder_holds() {
    let world = World::new();
    for path in ["src/a", "src/deep/b", "web/src/c", "web/src.txt", "web/srcs/d"] {
        world.write(path, "hit");
    }
    let agent = world.agent();
    for (glob, files) in [
        ("src", json!(["src/a", "src/deep/b", "web/src/c"])),
        ("./src", json!(["src/a", "src/deep/b"])),
        ("web/src", json!(["web/src/c"])),
        ("src/*", json!(["src/a"])),
    ] {
        let search = json!({ "pattern": "hit", "glob": glob, "output": "files" });
        assert_eq!(agent.result("fs_search", search)["files"], files, "{glob}");
        let listed = agent.result("fs_list", json!({ "glob": glob }));
        let entries = listed["entries"].as_array().unwrap().iter().filter(|entry| entry["kind"] == "file");
        assert_eq!(entries.map(|entry| entry["path"].clone()).collect::<Value>(), files, "{glob}");
    }
}

#[test]
fn whatever_is_left_out_is_named_and_the_advice_works() {
    let world = World::new();
    world.write(".gitignore", "dist\n*.log\n");
    for path in ["dist/a.js", "src/run.log", ".env", "confidential/plan.js", "../elsewhere/b.js"] {
        world.write(path, "needle\n");
    }
    world.write("logo.bin", "needle\0");
    world.write("wide.txt", b"\xFF\xFE\x2d\x4e");
    world.sh("ln -s ../elsewhere out; ln -s src same");
    let agent = world.agent();
    let found = agent.result("fs_search", json!({ "pattern": "needle" }));
    assert_eq!(found["matches"], json!([]));
    let all = json!({
        "ignored": ["dist", "src/run.log"], "protected": [".env", "confidential"], "link": ["out"],
        "binary": ["logo.bin", "wide.txt"],
    });
    assert_eq!(left_out(&found), all);
    assert_eq!(agent.result("fs_search", json!({ "pattern": "in no file" })), found);
    let listed = agent.result("fs_list", json!({ "glob": "*.js" }));
    assert_eq!(left_out(&listed), json!({ "ignored": ["dist"], "protected": ["confidential"], "link": ["out"] }));
    assert_eq!(left_out(&agent.result("fs_list", json!({ "path": "src" }))), json!({ "ignored": ["src/run.log"] }));
    assert_eq!(left_out(&agent.result("fs_list", json!({ "glob": "src/*.js" }))), json!({}));
    let said = world.mcp(&[]).call("fs_list", json!({ "path": "src" })).unwrap();
    assert!(said.contains("Left out (ignored): \"src/run.log\". Pass `ignored: true`"), "{said}");

    let files = |mut args: Value| {
        (args["pattern"], args["output"]) = (json!("needle"), json!("files"));
        agent.result("fs_search", args)["files"].take()
    };
    assert_eq!(files(json!({ "ignored": true })), json!(["dist/a.js", "src/run.log"]));
    assert_eq!(files(json!({ "path": "dist" })), json!(["dist/a.js"]));
    assert_eq!(files(json!({ "path": "confidential" })), json!(["confidential/plan.js"]));
}

#[test]
fn a_link_that_a_glob_names_is_reported_if_its_end_is_not_searched() {
    let world = World::new();
    world.write("src/notes.md", "needle\n");
    world.sh("ln -s src/notes.md GUIDE.md; ln -s src same");
    let agent = world.agent();
    let search = |glob| agent.result("fs_search", json!({ "pattern": "needle", "glob": glob }));
    assert_eq!(left_out(&search("GUIDE.md")), json!({ "link": ["GUIDE.md"] }));
    assert_eq!(left_out(&search("same/**")), json!({ "link": ["same"] }));
    assert_eq!(left_out(&search("**/*.md")), json!({}));
    let named = json!({ "pattern": "needle", "glob": "GUIDE.md", "path": "GUIDE.md", "output": "files" });
    assert_eq!(agent.result("fs_search", named)["files"], json!(["src/notes.md"]));
}

#[test]
fn ignore_rules_stop_at_the_top_of_a_repository_and_hold_where_there_is_none() {
    let world = World::new();
    write(&world.at(".gitignore"), "*\n");
    world.write(".gitignore", "*.log\n");
    for path in ["src/a.js", "src/b.log"] {
        world.write(path, "needle\n");
    }
    let files = |path| {
        world.agent().result("fs_search", json!({ "pattern": "needle", "path": path, "output": "files" }))["files"]
            .take()
    };
    assert_eq!([files("."), files("src")], [json!(["src/a.js"]), json!(["src/a.js"])]);
    world.sh("rm -rf .git ../.gitignore");
    assert_eq!(files("."), json!(["src/a.js"]));
}

#[test]
fn what_is_left_out_tells_nothing_of_what_is_above_the_session() {
    let world = World::new();
    world.write(".gitignore", "*.log\n");
    world.write("confidential/a", "");
    let agent = world.agent();
    let answers = || {
        [
            ("fs_search", json!({ "pattern": "merger", "output": "count" })),
            ("fs_search", json!({ "pattern": "merger", "glob": "*.log", "ignored": true })),
            ("fs_list", json!({ "glob": "*" })),
            ("fs_list", json!({})),
        ]
        .map(|(tool, args)| agent.result(tool, args))
    };
    let before = answers();
    world.write("confidential/a", "merger\0");
    world.write("confidential/b.log", "merger");
    world.sh("ln -s /usr confidential/link");
    let higher = world.agent();
    higher.done("fs_list", json!({ "path": "confidential" }));
    for (path, content) in [("merger.log", "merger"), ("merger.bin", "merger\0"), ("merger.txt", "merger")] {
        higher.done("fs_write", json!({ "path": path, "content": content }));
    }
    assert_eq!(answers(), before);
}

#[test]
fn a_role_and_the_systems_permissions_are_named_as_causes() {
    let world = World::with_policy("[role.reader]\ntools = [\"fs_*\"]\nread = [\"*.md\"]");
    world.write("a.rs", "needle");
    let found = world.session(json!({ "role": "reader" })).result("fs_search", json!({ "pattern": "needle" }));
    assert_eq!(left_out(&found), json!({ "role": null }));
    world.sh("mkdir closed; chmod 0 closed a.rs");
    let found = world.agent().result("fs_search", json!({ "pattern": "needle" }));
    // Nothing is closed to root.
    let is_root = nix::unistd::geteuid().is_root();
    assert_eq!(left_out(&found), if is_root { json!({}) } else { json!({ "unreadable": ["a.rs", "closed"] }) });
}

#[test]
fn a_huge_pattern_or_a_very_deep_path_is_refused_and_large_real_ones_work() {
    let world = World::new();
    world.write("long", "a".repeat(10_000));
    let agent = world.agent();
    let deep = "d/".repeat(1800) + "f";
    for (tool, args, cause) in [
        ("fs_search", json!({ "pattern": "(a{1000}){1000}" }), "10,000 characters"),
        ("fs_search", json!({ "pattern": "((a{1,99999}){99999,}){99999}{99999}" }), "10,000 characters"),
        ("fs_search", json!({ "pattern": "a", "context": 101 }), "at most 100"),
        ("fs_list", json!({ "glob": "{a,b}".repeat(300) }), "1,024 bytes"),
        ("fs_list", json!({ "glob": "../lib/*" }), "as `path`"),
        ("fs_search", json!({ "pattern": "a", "glob": "src/" }), "add `**`"),
        ("fs_read", json!({ "path": deep }), "256 folders"),
        ("fs_list", json!({ "path": deep }), "256 folders"),
        ("fs_write", json!({ "path": deep, "content": "" }), "256 folders"),
        ("fs_move", json!({ "from": "long", "to": deep }), "256 folders"),
        ("git_diff", json!({ "paths": [deep] }), "256 folders"),
        ("command_run", json!({ "name": "shell", "args": ["true"], "cwd": deep }), "256 folders"),
    ] {
        let answer = agent.call(tool, args);
        expect(&answer, "denied");
        assert!(text(&answer["message"]).contains(cause), "{answer}");
    }
    let words = (0..1500).map(|n| format!("word{n}|")).collect::<String>() + "^a";
    for pattern in ["^a{10000}", r"\w{100}", ".{0,200}a.{0,200}", &words] {
        assert_eq!(
            agent.result("fs_search", json!({ "pattern": pattern, "path": "long", "output": "count" }))["total"],
            1
        );
    }
    agent.done("fs_write", json!({ "path": "d/".repeat(60) + "f", "content": "" }));
}
