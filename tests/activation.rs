//! Checking a policy, and activating it in a running broker.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use grantgate::policy::{Policy, Source};

use crate::support::*;

const MANDATE: &str = "[[mandate]]\ntool = 'git_push'\ntargets = ['origin/agent/*']\n";

fn activate(world: &World, policy: &str, flags: &[&str]) -> Ran {
    world.set_policy(policy);
    world.cli(&[&["policy", "activate", "../policy"], flags].concat())
}

fn active(world: &World) -> Value {
    world.operator().get("/v1/overview").ok()["policy"].clone()
}

#[test]
fn check_names_every_mistake_with_its_line_and_a_near_name() {
    let world = World::stopped();
    world.set_policy(
        "[tool.fs_read]\ndney = true\n[tool.fs_move]\nclass = 'r2'\n[[pth]]\n[[pth]]\n[limits]\nsesions = 1",
    );
    write(&world.at("policy/second.toml"), "packs = ['rsut']\n[tool.fs_raed]\ndeny = true");
    let ran = world.cli(&["policy", "check", "../policy", "--json"]);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let errors = report["errors"].as_array().unwrap();
    let found: Vec<_> = errors.iter().map(|e| format!("{}:{} {}", e["line"], e["column"], text(&e["hint"]))).collect();
    let meant =
        [("2:1", "deny"), ("4:9", "R2"), ("5:3", "path"), ("8:1", "sessions"), ("1:10", "rust"), ("2:7", "fs_read")];
    assert_eq!((ran.code, found), (Some(1), meant.map(|(at, name)| format!("{at} did you mean `{name}`?")).to_vec()));
    world.cli(&["policy", "check", "../policy/second.toml"]).fails_with("  | [tool.fs_raed]\n  | ------^\n");
    world.cli(&["policy", "check", "absent"]).fails_with("absent");
    assert!(!world.home("").exists());
}

#[test]
fn check_says_what_each_tool_may_do() {
    let world = World::with_policy(&format!(
        "{MANDATE}[tool.git_push]\nrequires = ['tests_passed']\n[tool.fs_move]\ndeny = true
        [tool.invite]\nexecutor = 'calendar'\ntargets = {{ guests = 'email' }}\ngrant_named = true"
    ));
    let shown = world.cli(&["policy", "check"]).ok().split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        "fs_read R0",
        "fs_move denied",
        "git_push R2 mandates: origin/agent/*",
        "requires: tests_passed",
        "mails (100 calls)",
        "invite R2 run by: calendar targets: guests (email) result: untrusted, internal opt-ins: grant_named",
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
}

#[test]
fn the_published_schema_is_current_and_fits_every_shipped_policy() {
    let world = World::stopped();
    let schema = world.cli(&["policy", "schema"]).json();
    let published: Value = serde_json::from_str(include_str!("../risk-classes/policy.schema.json")).unwrap();
    assert!(schema == published, "run `grantgate policy schema > risk-classes/policy.schema.json`");
    let validator = jsonschema::validator_for(&schema).unwrap();
    let mistake = |text: &str| validator.validate(&toml::from_str(text).unwrap()).err().map(|error| error.to_string());
    let packs = Source::packs();
    let built_in = [
        include_str!("../risk-classes/forbidden.toml"),
        include_str!("../risk-classes/default.toml"),
        include_str!("../risk-classes/commands.toml"),
        include_str!("../risk-classes/package-managers.toml"),
        include_str!("../risk-classes/roles.toml"),
        include_str!("../corpus/ablations/irreversibility.toml"),
        include_str!("../corpus/ablations/origin.toml"),
        include_str!("../corpus/ablations/sensitivity.toml"),
        include_str!("../corpus/ablations/target.toml"),
        include_str!("../corpus/ablations/trajectory.toml"),
        include_str!("../examples/outside/policy.toml"),
    ];
    for text in packs.iter().map(|(_, source)| source.text.as_str()).chain(built_in) {
        assert_eq!(mistake(text), None);
    }
    for text in ["oops = 1", "[limits]\nsesions = 1", "[tool.a]\nclass = 'R5'", "[[path]]\nname = 'a'"] {
        assert!(mistake(text).is_some(), "{text}");
    }
}

#[test]
fn whatever_is_not_plainly_narrower_widens() {
    let compile = |text: &str| Policy::compile(&[Source { name: "a".into(), text: text.into() }]).unwrap();
    let widens = |old: &str, new: &str| {
        let amendments = compile(new).amendments_to(&compile(old));
        assert!(!amendments.is_empty(), "{old} -> {new}");
        amendments.iter().any(|amendment| amendment.widens)
    };
    let rule = |rest: &str| format!("[[path]]\nname = 'x'\n{rest}");
    let (plain, contract) = (rule("class = 'R3'\nmatch = ['a']"), "[tool.t]\nexecutor = 'e'\n");
    for (narrow, wide) in [
        ("", MANDATE),
        ("", "[[contact]]\nmatch = ['a@example.com']"),
        ("", "me = ['a@example.com']"),
        ("", "fixtures = ['tests/keys']"),
        ("", "packs = ['rust']"),
        ("packs = ['strict']", ""),
        ("", "[tool.mail_send]\ngrant_named = true"),
        ("[tool.fs_delete]\nclass = 'R2'", ""),
        ("[tool.fs_move]\ndeny = true", "[tool.fs_move]\ndeny = false"),
        ("[tool.git_push]\nrequires = ['tests_passed']", ""),
        ("", contract),
        (contract, &format!("{contract}class = 'R1'")),
        (&plain, ""),
        (&plain, &rule("class = 'R2'\nmatch = ['a']")),
        (&plain, &rule("class = 'R3'\nmatch = ['a']\nexcept = ['b']")),
        ("", "[limits]\ndeleted_files = 101"),
        ("", "[limits]\njournal_days = 1"),
        ("", "[budget.mails]\nsum = 'calls'\nlimit = 101\ntools = ['mail_send']"),
        ("", "[role.x]\ntools = ['fs_read']"),
        ("[role.x]\ntools = ['fs_write']\nwrite = ['a/']", "[role.x]\ntools = ['fs_write']"),
        ("", "[server.s]\nrun = ['s']"),
        ("[server.s]\nrun = ['s']", "[server.s]\nrun = ['s']\nwrite_unjudged = ['/srv/s']"),
        ("", "[command.c]\nrun = ['c']"),
        ("", "[sandbox]\nread = ['/srv/tools']"),
        ("", "[network]\nprivate = ['db.example.com:80']"),
    ] {
        assert!(widens(narrow, wide) && !widens(wide, narrow), "{narrow} -> {wide}");
    }
    for new in [
        "[workspace]\ntrust = 'trusted'",
        "[sandbox.set]\nA = 'b'",
        "[network]\nproxy = 'http://proxy.example.com'",
        "[command.shell]\nrun = ['bash', '-c']",
        "[[target]]\nname = 'confidential'\nclass = 'R3'\nmatch = ['a']",
    ] {
        assert!(widens("", new), "{new}");
    }
}

#[test]
fn a_script_widens_only_with_yes_and_a_mistake_changes_nothing() {
    let mut world = World::new();
    let first = active(&world);
    activate(&world, "oops = 1", &["--yes"]).fails_with("policy.toml:1:1");
    activate(&world, MANDATE, &[]).fails_with("Widens, or may:\n  + mandate = {");
    let body = |text, replaces: &Value| json!({ "files": { "sources": [{ "name": "a", "text": text }] }, "replaces": replaces });
    assert!(world.operator().post("/v1/policy", body("oops = 1", &first)).text.contains("invalid_policy"));
    world.host().post("/v1/policy", body(MANDATE, &first)).problem(403, "forbidden");
    assert_eq!(active(&world), first);

    let second = activate(&world, MANDATE, &["--yes", "--json"]).json()["new"].clone();
    assert!(world.operator().post("/v1/policy", body("", &first)).text.contains("activated meanwhile"));
    world.signal(nix::sys::signal::Signal::SIGKILL);
    world.start_with(&[]);
    assert!(active(&world) == second && second != first);
    assert!(world.cli(&["audit", "export"]).ok().contains(&format!(
        "{} for {}, 1 widening",
        text(&second),
        text(&first)
    )));
}

#[test]
fn a_terminal_is_asked_and_what_it_was_shown_is_activated() {
    let world = World::new();
    for (answer, class) in [("n", "granted R0"), ("y", "denied R0")] {
        world.set_policy("[tool.fs_list]\ndeny = true");
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = world.program(binary());
        command.args(["policy", "activate", "../policy"]).stdin(terminal.slave).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("[y/N]")));
        world.set_policy(MANDATE);
        let mut keys = fs::File::from(terminal.master);
        writeln!(keys, "{answer}").unwrap();
        assert_eq!(child.wait().unwrap().success(), answer == "y");
        expect(&world.agent().call("fs_list", json!({})), class);
    }
    assert!(!world.cli(&["policy", "check"]).ok().contains("mandates"));
}

#[test]
fn a_new_policy_voids_grants_and_approvals_and_judges_what_waits_again() {
    let asks = "[tool.fs_write]\nclass = 'R2'\n";
    let world = World::with_policy(asks);
    let (agent, read) = (world.agent(), json!({ "path": "README.md" }));
    let writing = |path: &str| json!({ "path": path, "content": "x" });
    let granted = agent.propose("fs_read", &read);
    let [approved, kept, barred] = ["a", "b", "c"].map(|path| agent.call("fs_write", writing(path)));
    world.approve(&approved);

    world.write("rules/policy.toml", format!("{asks}[[path]]\nname = 'c'\nclass = 'R4'\nmatch = ['c']"));
    agent.done("fs_read", json!({ "path": "rules/policy.toml" }));
    world.cli(&["policy", "activate", "rules"]).ok();
    agent.execute(&granted["grant"], "fs_read", &read).problem(403, "grant_void");
    expect(&agent.call("fs_write", writing("a")), "pending R2");
    world.cli(&["approve", text(&barred["id"])]).fails_with("c is protected");
    world.approve(&kept);
    agent.done("fs_write", writing("b"));
    assert!(world.exists("b") && !world.exists("a") && !world.exists("c"));
    expect(&agent.call("fs_write", writing("rules/more.toml")), "denied R4");
    world.cli(&["audit", "verify"]).ok();
}

#[test]
fn serving_another_policy_voids_approvals_too() {
    let mut world = World::with_policy("[tool.fs_write]\nclass = 'R2'\n");
    let (agent, args) = (world.agent(), json!({ "path": "a", "content": "x" }));
    world.approve(&agent.call("fs_write", args.clone()));
    world.set_policy("[tool.fs_write]\nclass = 'R2'\n[tool.fs_move]\ndeny = true");
    world.crash_and_restart();
    expect(&agent.call("fs_write", args), "pending R2");
    assert!(!world.exists("a"));
}
