//! What an upstream server writes passes the gate and the journal, unless the operator has given that up.

use std::fs;

use crate::support::*;

const TOOLS: &str = r#"[{"name":"act","description":"Acts","inputSchema":{"type":"object"}}]"#;

/// The policy for a server that runs shell scripts in the world's folder. `paths` goes in its table, with `@` for that folder.
fn server(world: &World, paths: &str) -> String {
    write(&world.at("bin/server.py"), include_str!("support/shell_server.py"));
    write(&world.at("bin/tools.json"), TOOLS);
    fs::create_dir_all(world.at("notes")).unwrap();
    let table = format!("[server.a]\nrun = ['/usr/bin/python3', '@bin/server.py', '@']\nread = ['@bin']\n{paths}");
    table.replace('@', &world.at("").display().to_string()) + "\n[tool.a_act]\nclass = 'R1'\n"
}

fn act(agent: &Caller, script: &str) -> Value {
    agent.call("a_act", json!({ "script": script }))
}

fn start(paths: &str) -> World {
    let mut world = World::stopped();
    world.set_policy(&server(&world, paths));
    world.start();
    world
}

/// The output of a script that must succeed.
#[track_caller]
fn output(agent: &Caller, script: &str) -> String {
    text(&agent.result("a_act", json!({ "script": script }))["content"][0]["text"]).into()
}

/// The paths in one list of a result's `writes`.
fn listed<'a>(answer: &'a Value, list: &str) -> Vec<&'a str> {
    let entries = answer["result"]["writes"][list].as_array().map_or_default(Vec::as_slice);
    entries.iter().map(|entry| text(entry.get("path").unwrap_or(entry))).collect()
}

/// Calls a script that has the world's marked sleep, and does something meanwhile.
fn while_it_sleeps(world: &World, agent: &Caller, script: &str, meanwhile: impl FnOnce()) -> Value {
    std::thread::scope(|scope| {
        let call = scope.spawn(|| act(agent, script));
        eventually("the server sleeps", || world.sleepers() == 1);
        meanwhile();
        world.wake_sleepers();
        call.join().unwrap()
    })
}

fn read(world: &World, path: &str) -> Option<String> {
    fs::read_to_string(world.at(path)).ok()
}

#[test]
fn a_servers_writes_land_as_changes_of_its_call_and_can_be_undone() {
    let world = start("write = ['@ws']");
    let (agent, before) = (world.agent(), world.snapshot());
    let answer = act(&agent, "cd ws; git log --format=%s; echo new > new.txt; rm README.md; exit 1");
    assert_eq!(answer["status"], "failed", "{answer}");
    assert_eq!(answer["result"]["content"][0]["text"], "first\n");
    assert_eq!(listed(&answer, "changes"), ["README.md", "new.txt"]);
    assert!(world.read("new.txt") == "new\n" && !world.exists("README.md"));

    world.cli(&["undo", text(&answer["id"])]).ok();
    assert_eq!(world.snapshot(), before);
    let looked = act(&agent, "ls ws");
    assert_eq!(looked["result"]["content"][0]["text"], "README.md\n");
    assert!(looked["result"].get("writes").is_none(), "{looked}");

    let mut mcp = world.mcp(&[]);
    let call = mcp.begin("a_act", json!({ "script": "echo 1 > ws/a.txt; echo 2 > ws/.mcp.json" }));
    let told = mcp.result(call)["content"][1]["text"].to_string();
    assert!(told.contains("created a.txt") && told.contains("withheld"), "{told}");
}

#[test]
fn a_new_hook_is_withheld_and_a_workflow_waits_for_a_review() {
    let mut world = start("write = ['@ws']");
    let agent = world.agent();
    let answer =
        act(&agent, "cd ws; echo run > .git/hooks/pre-commit; mkdir .kilo; echo run > .kilo/hook; touch plain");
    assert_eq!((listed(&answer, "withheld"), listed(&answer, "changes")), (vec![".kilo"], vec!["plain"]), "{answer}");
    assert!(!world.exists(".git/hooks/pre-commit") && !world.exists(".kilo"));
    assert_eq!(output(&agent, "ls -A ws"), ".git\nREADME.md\nplain\n");

    let add_workflow =
        |name| act(&agent, &format!("mkdir -p ws/.github/workflows; echo on > ws/.github/workflows/{name}"));
    let denied = add_workflow("bad.yml");
    world.cli(&["deny", text(&denied["held"])]).ok();
    assert_eq!(output(&agent, "find ws -name '*.yml'"), "");

    let held = add_workflow("ci.yml");
    assert!(!world.exists(".github"), "{held}");
    world.crash_and_restart();
    world.cli(&["approve", text(&held["held"]), "--confirm", ".github/workflows/ci.yml"]).ok();
    assert_eq!(world.read(".github/workflows/ci.yml"), "on\n");
    assert_eq!(output(&agent, "cat ws/.github/workflows/*"), "on\n");
}

#[test]
fn a_server_sees_the_persons_edits_and_none_of_their_secrets() {
    let world = start("write = ['@notes']");
    write(&world.at("notes/.env"), "PORT=4000\nDB_PASSWORD=swordfish\n");
    write(&world.at("notes/todo"), "old\n");
    let agent = world.agent();
    let seen = output(&agent, "cat notes/.env notes/todo");
    assert!(
        seen.starts_with("PORT=4000\nDB_PASSWORD=") && seen.ends_with("old\n") && !seen.contains("swordfish"),
        "{seen}"
    );

    world.sh("cd ../notes; echo saved > new; mv new todo; mkdir late; echo TOKEN=swordfish > late/.env");
    write(&world.at("notes/late/id_rsa"), private_key());
    let seen = output(&agent, "cat notes/todo notes/late/.env; ls notes/late");
    assert!(seen.starts_with("saved\nTOKEN=") && !seen.contains("swordfish") && !seen.contains("id_rsa"), "{seen}");
}

#[test]
fn a_credential_that_shows_through_a_link_of_the_view_never_leaves() {
    let world = start("write = ['@notes']");
    world.sh("cd ../notes; mkdir dist build; echo dist > .gitignore; echo fund=false | tee dist/.npmrc build/.npmrc");
    let add_token =
        |folder| world.sh(&format!("echo //registry.test/:_authToken=swordfish-51c9e0a7 >> ../notes/{folder}/.npmrc"));
    let agent = world.agent();
    output(&agent, "true");
    add_token("build");
    assert_eq!(output(&agent, "ls -A notes/build"), "");

    let script = format!("{} 600; rev notes/dist/.npmrc | tee notes/copy", world.marked_sleep());
    let answer = while_it_sleeps(&world, &agent, &script, || drop(add_token("dist")));
    assert!(answer["status"] == "unknown" && !answer.to_string().contains("hsifdrows"), "{answer}");
    assert_eq!(output(&agent, "ls notes"), "build\ndist\n");
    assert!(read(&world, "notes/copy").is_none());
}

#[test]
fn what_the_person_changed_during_a_call_is_kept() {
    let world = start("write = ['@ws']");
    let agent = world.agent();
    let script = format!("echo server > ws/README.md; echo also > ws/also; {} 600; true", world.marked_sleep());
    let answer = while_it_sleeps(&world, &agent, &script, || world.write("README.md", "person\n"));
    assert_eq!((listed(&answer, "clashes"), listed(&answer, "changes")), (vec!["README.md"], vec!["also"]), "{answer}");
    assert!(text(&answer["message"]).starts_with("Done, but"), "{answer}");
    assert_eq!((world.read("README.md"), output(&agent, "cat ws/README.md")), ("person\n".into(), "person\n".into()));
}

#[test]
fn a_write_path_in_the_workspace_is_judged_and_rewound_by_the_workspaces_names() {
    let mut world = World::stopped();
    let readable = format!("read = [{}, ", json!(world.at("ws")));
    world.set_policy(&server(&world, "write = ['@ws/.github', '@ws/data']").replace("read = [", &readable));
    world.start();
    world.sh("mkdir -p .github/workflows data");
    let agent = world.agent();
    let answer = act(&agent, "echo on > ws/.github/workflows/ci.yml; echo 1 > ws/data/rows");
    assert_eq!(answer["result"]["writes"]["held"]["paths"], json!([".github/workflows/ci.yml"]), "{answer}");
    assert_eq!(listed(&answer, "changes"), ["data/rows"]);
    assert!(!world.exists(".github/workflows/ci.yml") && world.exists("data/rows"));
    world.cli(&["rewind", &agent.session, "--yes"]).ok();
    assert!(!world.exists("data/rows"));
}

#[test]
fn a_write_path_that_holds_the_workspace_keeps_the_workspaces_own_rules() {
    let rule = "[[path]]\nname = 'plan'\nclass = 'R3'\non = 'write'\nmatch = ['/plan']";
    let world = start(&format!("write = ['@notes']\n{rule}"));
    fs::create_dir(world.at("notes/project")).unwrap();
    let agent = world.session(json!({ "workspace": world.at("notes/project") }));
    let answer = act(&agent, "echo 1 > notes/project/a; echo 2 > notes/beside");
    assert_eq!(listed(&answer, "changes"), [world.at("notes/beside").to_str().unwrap(), "a"], "{answer}");
    for script in ["echo 1 > notes/project/plan", "echo 2 > notes/project/plan; echo 2 > notes/other"] {
        let answer = act(&agent, script);
        assert!(read(&world, "notes/project/plan").is_none(), "{answer}");
        world.cli(&["deny", text(&answer["held"])]).ok();
    }
}

#[test]
fn a_write_path_elsewhere_is_judged_by_its_whole_name_for_any_session() {
    let world = start("write = ['@notes', '@user/.config/systemd']");
    fs::create_dir_all(world.at("user/.config/systemd")).unwrap();
    let agent = world.session(json!({ "workspace": null }));
    let answer = act(&agent, "echo 1 > notes/a");
    assert_eq!(listed(&answer, "changes"), [world.at("notes/a").to_str().unwrap()], "{answer}");
    world.cli(&["undo", text(&answer["id"])]).ok();
    assert!(read(&world, "notes/a").is_none());

    let unit = world.at("user/.config/systemd/start.service");
    let held = act(&agent, "echo run > user/.config/systemd/start.service");
    assert!(!unit.exists(), "{held}");
    world.cli(&["approve", text(&held["held"]), "--confirm", unit.to_str().unwrap()]).ok();
    assert!(unit.exists());
}

#[test]
fn undo_takes_back_what_one_call_wrote_in_each_of_its_paths() {
    let world = start("write = ['@ws', '@notes']");
    let answer = act(&world.agent(), "echo 1 | tee ws/a notes/b");
    assert!(world.exists("a") && read(&world, "notes/b").is_some(), "{answer}");
    world.cli(&["undo", text(&answer["id"])]).ok();
    assert!(!world.exists("a") && read(&world, "notes/b").is_none());
}

#[test]
fn a_write_path_may_be_one_file_but_must_exist() {
    let world = start("write = ['@notes/graph']");
    let agent = world.agent();
    assert!(agent.fails("a_act", json!({ "script": "" }), "sandbox_failed").contains("No such file"));
    world.sh("cd ../notes; echo 1 > graph; echo private > beside");
    let answer = act(&agent, "echo 2 >> notes/graph; ls notes");
    assert_eq!(answer["result"]["content"][0]["text"], "graph\n", "{answer}");
    assert_eq!(read(&world, "notes/graph").unwrap(), "1\n2\n");
    world.cli(&["undo", text(&answer["id"])]).ok();
    assert_eq!(output(&agent, "cat notes/graph"), "1\n");
    world.sh("cd ../notes; rm graph; echo 3 > graph");
    output(&agent, "echo 4 >> notes/graph");
    assert_eq!(read(&world, "notes/graph").unwrap(), "3\n4\n");
}

#[test]
fn calls_of_several_sessions_each_get_their_own_writes() {
    let world = start("write = ['@notes']");
    std::thread::scope(|scope| {
        for number in 0..4 {
            let world = &world;
            scope.spawn(move || {
                let answer =
                    act(&world.agent(), &format!("echo 1 > notes/{number}; sleep 0.1; echo 2 >> notes/{number}"));
                let path = world.at(&format!("notes/{number}"));
                assert_eq!(listed(&answer, "changes"), [path.to_str().unwrap()], "{answer}");
                assert_eq!(fs::read_to_string(path).unwrap(), "1\n2\n");
            });
        }
    });
}

#[test]
fn a_tool_that_only_reads_gives_no_session_a_way_to_write_past_its_role() {
    let mut world = World::stopped();
    let role = "[role.clerk]\ntools = ['a_act']\nwrite = ['/drafts/']";
    world.set_policy(&(server(&world, "write = ['@ws']").replace("'R1'", "'R0'") + role));
    world.start();
    let clerk = world.session(json!({ "role": "clerk" }));
    let answer = act(&clerk, "echo changed > ws/README.md");
    assert_eq!(listed(&answer, "not_applied"), ["README.md"], "{answer}");
    assert_eq!((world.read("README.md"), output(&clerk, "cat ws/README.md")), ("hello\n".into(), "hello\n".into()));
    let answer = act(&clerk, "mkdir ws/drafts; echo 1 > ws/drafts/a");
    assert_eq!(listed(&answer, "changes"), ["drafts/a"], "{answer}");
}

#[test]
fn what_a_server_writes_for_a_confidential_session_is_hidden_from_others() {
    let world = start("write = ['@notes']");
    world.write("confidential/deal", "merger");
    let (raised, plain) = (world.agent(), world.agent());
    output(&plain, "echo open > notes/open");
    raised.done("fs_read", json!({ "path": "confidential/deal" }));
    let approved = |script| {
        world.approve(&act(&raised, script));
        output(&raised, script)
    };
    approved("echo merger > notes/deal");
    assert!(world.cli(&["label", "list"]).ok().contains("notes/deal"));
    assert_eq!(output(&plain, "cat notes/*"), "open\n");
    assert_eq!(approved("cat notes/*"), "merger\nopen\n");
}

/// A session that has read something confidential.
fn raised_agent(world: &World) -> Caller {
    world.write("confidential/deal", "merger\n");
    let agent = world.agent();
    agent.done("fs_read", json!({ "path": "confidential/deal" }));
    agent
}

fn approved_output(world: &World, agent: &Caller, script: &str) -> String {
    world.approve(&act(agent, script));
    output(agent, script)
}

#[test]
fn a_labelled_file_does_not_reach_a_lower_session_through_the_servers_home() {
    let world = start("write = ['@ws']");
    let (raised, plain) = (raised_agent(&world), world.agent());
    output(&plain, "echo stored > $HOME/a");
    approved_output(&world, &raised, "cp ws/confidential/deal $HOME/b");
    assert_eq!(output(&plain, "cat $HOME/*"), "stored\n");
    assert_eq!(approved_output(&world, &raised, "cat $HOME/*"), "stored\nmerger\n");
}

#[test]
fn what_a_server_saves_as_it_ends_lands_before_it_starts_for_another_label() {
    let world = start("write = ['@notes']\nenv = { END = 'echo saved >> notes/log' }");
    output(&world.agent(), "true");
    assert_eq!(
        approved_output(&world, &raised_agent(&world), "echo next >> notes/log; cat notes/log"),
        "saved\nnext\n"
    );
    assert_eq!(read(&world, "notes/log").unwrap(), "saved\nnext\n");
}

#[test]
fn a_write_path_that_is_a_link_keeps_the_rules_of_its_declared_name() {
    let world = start("write = ['~/.config']");
    world.sh("cd ..; mkdir -p notes/gh notes/systemd; ln -s ../notes user/.config");
    write(&world.at("notes/gh/hosts.yml"), "oauth_token: swordfish\n");
    let answer = act(&world.agent(), "cat user/.config/gh/*; echo run > user/.config/systemd/start.service");
    assert!(answer["held"].is_string() && !answer.to_string().contains("swordfish"), "{answer}");
    assert!(read(&world, "notes/systemd/start.service").is_none());
}

#[test]
fn a_write_path_in_a_repository_hides_what_the_rules_hide_by_its_name_there() {
    let world = start("write = ['@ws/data']\n[[path]]\nname = 'deal'\nlabel = 'confidential'\nmatch = ['/data/deal']");
    world.sh("mkdir data; echo merger > data/deal; echo open > data/open; echo key > data/key; ln -s data/key id_rsa");
    assert_eq!(output(&world.agent(), "cat ws/data/*"), "open\n");
}

#[test]
fn another_projects_files_are_judged_by_their_names_in_that_project() {
    let world = start("write = ['@notes']");
    world.sh("git init -q ../notes/project");
    let answer = act(&world.agent(), "echo obey > notes/project/MEMORY.md");
    assert!(answer["held"].is_string() && read(&world, "notes/project/MEMORY.md").is_none(), "{answer}");
}

#[test]
fn writes_at_start_up_after_an_answer_and_at_the_brokers_stop_land_too() {
    let mut world =
        start("write = ['@notes']\nenv = { START = 'echo up >> notes/log', END = 'echo last > notes/last' }");
    world.cli(&["server", "tools", "a"]).ok();
    assert!(read(&world, "notes/log").is_none());
    let agent = world.agent();
    let sleep = world.marked_sleep();
    output(&agent, &format!("({sleep} 600; echo late > notes/late) >/dev/null 2>&1 &"));
    assert_eq!(read(&world, "notes/log").unwrap(), "up\n");
    eventually("it sleeps", || world.sleepers() == 1);
    world.wake_sleepers();
    eventually("the late write lands", || read(&world, "notes/late").is_some_and(|text| text == "late\n"));

    world.stop();
    assert_eq!(read(&world, "notes/last").unwrap(), "last\n");
}

#[test]
fn nothing_is_lost_when_a_server_dies_or_keeps_a_database_open() {
    let mut world = start("write = ['@notes']");
    let agent = world.agent();
    let answer = act(&agent, "echo last > notes/words; kill -9 $PPID");
    assert_eq!(answer["status"], "unknown", "{answer}");
    assert_eq!(read(&world, "notes/words").unwrap(), "last\n");

    let keep_open = "import sqlite3, time; db = sqlite3.connect('notes/db', isolation_level=None); \
        db.executescript('pragma journal_mode=wal; create table if not exists t(a); insert into t values (1)'); \
        print(flush=True); time.sleep(600)";
    for _ in 0..2 {
        output(&agent, &format!("(python3 -c \"{keep_open}\" 2>&1 &) | head -1"));
    }
    world.crash_and_restart();
    let count = "import sqlite3; print(*sqlite3.connect('../notes/db').execute('select count(*) from t').fetchone())";
    assert_eq!(world.sh(&format!("/usr/bin/python3 -c \"{count}\"")).trim(), "2");
}

#[test]
fn at_the_copy_level_a_server_writes_only_with_the_consent_that_its_refusal_names() {
    let mut world = World::stopped();
    world.env.push(("GRANTGATE_SANDBOX".into(), "copy".into()));
    world.set_policy(&server(&world, "write = ['@notes']"));
    world.start();
    let agent = world.agent();
    let consent = format!("write_unjudged = [{}]", json!(world.at("notes")));
    let refusal = agent.fails("a_act", json!({ "script": "touch notes/a" }), "sandbox_failed");
    for said in [refusal, world.cli(&["server", "list"]).ok(), world.cli(&["doctor"]).ok()] {
        assert_eq!(said.matches(&consent).count(), 1, "{said}");
        assert!(said.contains("copy level") && said.contains("nothing there is judged"), "{said}");
    }
    assert!(!world.at("notes/a").exists());

    world.set_policy(&server(&world, &consent));
    world.crash_and_restart();
    assert_eq!(act(&agent, "touch notes/a")["status"], "succeeded");
    assert!(world.at("notes/a").exists());
    assert!(world.cli(&["doctor"]).ok().contains("in place: nothing there is judged"));
}
