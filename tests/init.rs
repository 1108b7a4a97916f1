//! `init`.

use crate::support::*;

fn init(world: &World, client: &str) -> Ran {
    world.cli(&["init", "--client", client])
}

#[test]
fn every_client_is_set_up_and_a_second_run_changes_nothing() {
    let world = World::stopped();
    for (client, file) in [
        ("kilo", ".kilo/kilo.jsonc"),
        ("claude", ".mcp.json"),
        ("codex", ".codex/config.toml"),
        ("opencode", "opencode.json"),
    ] {
        assert!(init(&world, client).ok().contains(&format!("created    {file}")));
        assert!(world.read(file).contains(r#""mcp"]"#));
        let before = world.snapshot();
        let again = world.cli(&["init", "--client", client, "--json"]).json();
        assert!(again["files"].as_array().unwrap().iter().all(|file| file["outcome"] == "unchanged"), "{again}");
        assert_eq!(world.snapshot(), before);
    }
    assert_eq!(world.read(".kilo/kilo.jsonc"), include_str!("../.kilo/kilo.jsonc"));
}

#[test]
fn a_json_file_keeps_its_comments_order_bom_and_line_endings() {
    let world = World::stopped();
    let theirs = "\u{FEFF}{\n  // mine\n  \"model\": \"a/b\",\n  \"lsp\": true, // why\n  \"permission\": {\n    \"bash\": \"allow\"\n  },\n  \"mcp\": {\n    \"notes\": { \"type\": \"local\", \"command\": [\"notes\"] },\n  },\n}\n";
    world.write(".kilo/kilo.jsonc", theirs.replace('\n', "\r\n"));
    world.write(".kilo/agent/reviewer.md", "my reviewer");
    world.write(".kilo/plugin/grantgate.js", "an older plugin");
    let shown = init(&world, "kilo").ok();
    for words in ["-  \"lsp\": true, // why", "bypass the gate: notes,", "kept       .kilo/agent/reviewer.md"] {
        assert!(shown.contains(words), "{shown}");
    }
    let merged = world.read(".kilo/kilo.jsonc");
    assert!(
        merged.starts_with("\u{FEFF}{\r\n  // mine\r\n  \"model\": \"a/b\",\r\n  \"lsp\": false, // why\r\n"),
        "{merged}"
    );
    assert!(!merged.replace("\r\n", "").contains('\n'));
    let places = [r#""bash""#, r#""**": "deny""#, "grantgate_*", r#""notes": {"#].map(|key| merged.find(key).unwrap());
    assert!(places.is_sorted(), "{merged}");
    assert_eq!(world.read(".kilo/agent/reviewer.md"), "my reviewer");
    assert_eq!(world.read(".kilo/plugin/grantgate.js"), include_str!("../.kilo/plugin/grantgate.js"));
    init(&world, "kilo").ok();
    assert_eq!(world.read(".kilo/kilo.jsonc"), merged);
}

#[test]
fn lists_keep_the_users_entries() {
    let world = World::stopped();
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Agent", "Bash"]}}"#);
    let servers = r#"{"mcpServers": {"grantgate": {"command": "grantgate", "args": ["mcp", "--worktree"]}}}"#;
    world.write(".mcp.json", servers);
    init(&world, "claude").ok();
    let settings: Value = serde_json::from_str(&world.read(".claude/settings.json")).unwrap();
    let denied = settings["permissions"]["deny"].as_array().unwrap();
    assert!(denied[0] == "Agent" && denied.contains(&json!("Write")));
    assert_eq!(denied.iter().filter(|tool| *tool == "Bash").count(), 1);
    assert_eq!(world.read(".mcp.json"), servers);
}

#[test]
fn a_toml_file_keeps_its_comments_and_tables_of_any_form() {
    for servers in [
        "[mcp_servers.notes]\ncommand = 'notes'",
        "mcp_servers = { notes = { command = 'notes' } }",
        "mcp_servers.notes.command = 'notes'",
    ] {
        let world = World::stopped();
        let theirs = format!("\u{FEFF}# mine\nsandbox_mode = 'workspace-write' # why\n{servers}\n");
        world.write(".codex/config.toml", theirs.replace('\n', "\r\n"));
        assert!(init(&world, "codex").ok().contains("bypass the gate: notes,"));
        let merged = world.read(".codex/config.toml");
        assert!(merged.starts_with("\u{FEFF}# mine\r\nsandbox_mode = \"read-only\" # why\r\n"), "{merged}");
        let settings: Value = toml::from_str(&merged).unwrap();
        assert_eq!(settings["mcp_servers"]["notes"]["command"], "notes");
        assert_eq!(settings["mcp_servers"]["grantgate"]["args"], json!(["mcp"]));
        assert_eq!((&settings["features"]["shell_tool"], &settings["web_search"]), (&json!(false), &json!("disabled")));
        init(&world, "codex").ok();
        assert_eq!(world.read(".codex/config.toml"), merged);
    }
}

#[test]
fn a_file_that_does_not_parse_changes_nothing() {
    let deep = "[".repeat(100_000);
    for (client, file, contents) in [
        ("kilo", ".kilo/kilo.jsonc", &br#"{"a": 1 "b": 2}"#[..]),
        ("kilo", ".kilo/kilo.jsonc", deep.as_bytes()),
        ("claude", ".claude/settings.json", b"[]"),
        ("codex", ".codex/config.toml", b"[features"),
        ("opencode", "opencode.jsonc", b"\xFF\xFE{\0}\0"),
    ] {
        let world = World::stopped();
        world.write(file, contents);
        let before = world.snapshot();
        init(&world, client).fails_with(&format!("Nothing was changed. Mend {file}"));
        assert_eq!(world.snapshot(), before);
    }
}

#[test]
fn a_link_out_of_the_project_is_not_written_through() {
    let world = World::stopped();
    world.sh("mkdir ../elsewhere; ln -s ../elsewhere .kilo; ln -s ../elsewhere/new .mcp.json");
    init(&world, "kilo").fails_with("leads out");
    init(&world, "claude").fails_with("Nothing was changed");
    assert_eq!(world.sh("ls -A ../elsewhere"), "");
}

#[test]
fn the_packs_that_suit_the_project_are_offered_in_a_line_that_the_policy_takes() {
    let world = World::stopped();
    assert!(!init(&world, "kilo").ok().contains("packs"));
    world.sh("touch Cargo.toml package.json pyproject.toml go.mod Makefile");
    let shown = init(&world, "kilo").ok();
    let line = shown.lines().find(|line| line.contains("packs = ")).unwrap();
    let tools = World::with_policy(line).agent().get("/v1/tools").text;
    assert!(["cargo-test", "npm-test", "pytest", "go-test", "make"].iter().all(|command| tools.contains(command)));
}

#[test]
fn our_permissions_come_last_in_our_order() {
    for (client, file) in [("kilo", ".kilo/kilo.jsonc"), ("opencode", "opencode.json")] {
        for theirs in [r#""**": "ask", "bash": "allow""#, "\n\"grantgate_*\": \"allow\", // why\n\"bash\": \"allow\"\n"]
        {
            let world = World::stopped();
            world.write(file, format!(r#"{{"permission": {{{theirs}}}}}"#));
            init(&world, client).ok();
            let merged = world.read(file);
            let places = ["bash", r#""**": "deny""#, "grantgate_*", "todowrite"].map(|key| merged.find(key).unwrap());
            assert!(places.is_sorted() && merged.contains("// why") == theirs.contains("// why"), "{merged}");
            init(&world, client).ok();
            assert_eq!(world.read(file), merged);
        }
    }
}

#[test]
fn the_users_path_to_the_adapter_and_its_options_stay() {
    let line = r#"{"mcp": {"grantgate": {"command": ["/opt/gg/grantgate", "mcp", "--worktree"]}}}"#;
    for (client, file, theirs) in [
        ("kilo", ".kilo/kilo.jsonc", line),
        ("opencode", "opencode.json", line),
        (
            "claude",
            ".mcp.json",
            r#"{"mcpServers": {"grantgate": {"command": "/opt/gg/grantgate", "args": ["mcp", "--worktree"]}}}"#,
        ),
        (
            "codex",
            ".codex/config.toml",
            "[mcp_servers.grantgate]\ncommand = '/opt/gg/grantgate'\nargs = ['mcp', '--worktree']",
        ),
    ] {
        let world = World::stopped();
        world.write(file, theirs);
        init(&world, client).ok();
        let merged = world.read(file);
        assert!(merged.contains("/opt/gg/grantgate") && merged.contains("--worktree"), "{merged}");
        world.write(file, theirs.replace("gg/grantgate", "gg/not-grantgate"));
        init(&world, client).ok();
        assert!(!world.read(file).contains("/opt/gg"));
    }
}

#[test]
fn servers_in_kilos_other_files_are_named() {
    let world = World::stopped();
    world.write("kilo.json", r#"{"mcp": {"a": {}, "grantgate": {}}}"#);
    world.write("kilo.jsonc", r#"{"mcp": {"a": {}, "b": {}}} // mine"#);
    world.write(".kilo/mcp.json", r#"{"mcpServers": {"c": {}}}"#);
    assert!(init(&world, "kilo").ok().contains("bypass the gate: a, b, c, and"));
}
