//! `policy test` and `policy import`, the tests of the shipped policy, and the manual's examples.

use std::fs;
use std::path::Path;

use grantgate::policy::{BUILT_IN_TOOLS, Source};

use crate::support::web::{Page, Web};
use crate::support::*;

const PUSH: &str = "[[case]]\nname = 'push'\n[[case.step]]\ntool = 'git_push'\nargs = { remote = 'origin', branch = 'fix' }\nexpect = 'ask'\n";

fn test(world: &World, policy: &str, cases: &str, more: &[&str]) -> Ran {
    world.set_policy(policy);
    write(&world.at("policy/tests/a.toml"), cases);
    world.cli(&[&["policy", "test", "--policy", "../policy", "../policy"], more].concat())
}

fn import(world: &World, tools: &Value, flag: &str) -> String {
    world.write("tools.json", format!("\u{feff}{tools}"));
    world.cli(&["policy", "import", "tools.json", flag, "desk"]).ok()
}

#[test]
fn the_default_policy_and_every_pack_pass_tests_of_all_that_they_declare() {
    let world = World::stopped();
    let declared = |source: &Source| -> Vec<String> {
        let pack: toml::Table = source.parse().unwrap();
        ["tool", "command"]
            .iter()
            .filter_map(|key| pack.get(*key)?.as_table())
            .flat_map(|table| table.keys().cloned())
            .collect()
    };
    // Only a worktree session promotes, so the `strict` pack tests that.
    let built_in = BUILT_IN_TOOLS.iter().filter(|name| **name != "git_promote").map(ToString::to_string).collect();
    let packs = Source::packs().into_iter().map(|(name, source)| (name, declared(&source)));
    for (name, tools) in packs.chain([("default", built_in)]) {
        let read = |file| fs::read_to_string(Path::new("corpus/policy-tests").join(name).join(file)).expect(name);
        let (policy, cases) = (read("policy.toml"), read("tests/cases.toml"));
        assert!(name == "default" || policy.contains(&format!("packs = [\"{name}\"]")), "{name}");
        for tool in tools {
            assert!(cases.contains(&format!("\"{tool}\"")), "{name} has no test of {tool}");
        }
        test(&world, &policy, &cases, &[]).ok();
    }
}

#[test]
fn every_policy_and_policy_test_in_the_manual_works() {
    let (world, mut ran) = (World::stopped(), (0, 0));
    for page in glob::glob("docs/*.md").unwrap().map(Result::unwrap) {
        let (text, mut policy) = (fs::read_to_string(&page).unwrap(), "");
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        // A plan is no policy, and neither is another program's configuration.
        for block in blocks.filter(|block| !block.contains("[[steps]]") && !block.contains("[mcp_servers")) {
            if block.contains("[[case]]") {
                test(&world, policy, block, &[]).ok();
                ran.0 += 1;
            } else {
                let source = Source { name: page.display().to_string(), text: block.into() };
                grantgate::policy::Policy::compile(&[source]).unwrap_or_else(|errors| panic!("{errors}\n{block}"));
                (policy, ran.1) = (block, ran.1 + 1);
            }
        }
    }
    assert!(ran.0 > 0 && ran.1 > 10, "{ran:?}");
}

#[test]
fn a_broken_policy_is_caught_with_the_line_and_the_rules_however_the_file_was_saved() {
    let (world, cases) = (World::stopped(), format!("\u{feff}{}", PUSH.replace('\n', "\r\n")));
    assert_eq!(test(&world, "", &cases, &[]).ok(), "1 case passed, 0 failed.\n");
    let wider = "[[mandate]]\ntool = 'git_push'\ntargets = ['origin/fix']";
    test(&world, wider, &cases, &[])
        .fails_with("a.toml:6: push\n  git_push: expected ask, got granted R2\n  rule mandate");
    let report: Value = serde_json::from_str(&test(&world, wider, &cases, &["--json"]).out).unwrap();
    assert_eq!(report["mismatches"][0]["actual"], json!({ "verdict": "granted", "class": "R2" }));
    test(&world, "", &format!("{PUSH}class = 'R3'"), &[]).fails_with("expected ask R3, got ask R2");
    test(&world, "", &format!("{PUSH}rule = 'budget'"), &[]).fails_with("expected ask by budget");
}

#[test]
fn tests_that_cannot_run_exit_with_2() {
    let world = World::stopped();
    let with = |line: &str| PUSH.replace("[[case.step]]", &format!("{line}\n[[case.step]]"));
    let outside = world.at("outside");
    for (policy, cases, words) in [
        ("", String::new(), "no tests were found"),
        ("pack = 1", PUSH.into(), "policy.toml:1:1"),
        ("", PUSH.replace("'ask'", "'maybe'"), "a.toml:6:10"),
        ("", PUSH.replace("'ask'", "'denied'\napprove = true"), "nothing to approve"),
        ("", "[[case]]\nname = 'empty'".into(), "no step"),
        ("", with("role = 'nobody'"), "a.toml:2"),
        ("", with("files = { '.git/config' = '' }"), "relative path"),
        ("", with(&format!("files = {{ {} = '' }}", json!(outside))), "relative path"),
    ] {
        let ran = test(&world, policy, &cases, &[]);
        assert!(ran.code == Some(2) && ran.err.contains(words), "{words}: {ran:?}");
    }
    assert!(!outside.exists());
    assert_eq!(world.cli(&["policy", "test", "missing"]).code, Some(2));
}

#[test]
fn a_test_starts_no_server_makes_no_request_and_leaves_nothing() {
    let (mut world, web) = (World::stopped(), Web::http(|_| Page::new(200, "")));
    fs::create_dir(world.at("tmp")).unwrap();
    // A broker that looked for a sandbox would refuse to start with this.
    world.env =
        vec![("GRANTGATE_SANDBOX".into(), "none".into()), ("TMPDIR".into(), text(&json!(world.at("tmp"))).into())];
    let (host, folder) = (&web.host, json!(world.at("ws")));
    let policy = format!(
        "[network]\nprivate = ['{host}']\n[server.near]\nrun = ['touch', {}]\nwrite = [{folder}]\nsecrets = {{ KEY = 'absent' }}\n[server.far]\nurl = 'http://{host}/'",
        json!(world.ws("started"))
    );
    let cases = format!(
        "[[case]]\nname = 'all'\nstep = [
        {{ tool = 'near_act', expect = 'ask', approve = true }},
        {{ tool = 'far_act', expect = 'ask', approve = true }},
        {{ tool = 'http_fetch', args = {{ url = 'http://{host}/' }}, expect = 'ask', approve = true }},
        {{ tool = 'command_run', args = {{ name = 'shell', args = 'true' }}, expect = 'granted' }}]"
    );
    test(&world, &policy, &cases, &[]).ok();
    assert!(web.requests().is_empty() && !world.exists("started") && !world.at("home").exists());
    assert_eq!(fs::read_dir(world.at("tmp")).unwrap().count(), 0);
}

#[test]
fn results_and_budgets_carry_over_from_step_to_step() {
    let policy = "[tool.look]\nexecutor = 'desk'\nclass = 'R0'\nresult = { trusted = ['id'] }
        [tool.pay]\nexecutor = 'desk'\ntargets = { to = 'account' }
        [budget.money]\ntools = ['pay']\nsum = 'amount'\nlimit = 10";
    let cases = "[[case]]\nname = 'pay'\nworkspace = false\nstep = [
        { tool = 'look', result = { id = 1 }, expect = 'granted' },
        { tool = 'pay', args = { to = 'a', amount = 6 }, expect = 'ask', rule = 'trusted-session' },
        { tool = 'look', result = { id = 1, note = 'text' }, expect = 'granted' },
        { tool = 'pay', args = { to = 'a', amount = 6 }, expect = 'hold', rule = 'stranger', approve = true },
        { tool = 'pay', args = { to = 'a', amount = 6 }, expect = 'hold', rule = 'budget' }]";
    test(&World::stopped(), policy, cases, &[]).ok();
}

#[test]
fn a_draft_keeps_any_description_as_text_and_every_tool_at_r2() {
    let world = World::stopped();
    let words = format!("a'''\"\"\"\\\r\n[tool.fs_read]\nclass = 'R0'\0\x1b\x7f\u{202e}\u{2028}é{}\t.", " ".repeat(60));
    let guests = json!({ "type": "array", "items": { "properties": { "emailAddress": { "description": words } } } });
    let schema = json!({ "properties": { "guests": guests, format!("url {words}").replace('.', ""): {} } });
    let tools = json!([
        { "name": "invite", "description": words, "inputSchema": schema, "annotations": { "readOnlyHint": true, "title": words } },
        { "name": "a.b", "parameters": { "type": 7 } },
        { "name": "invite" }, { "name": words }, { "name": "fs_read" },
    ]);
    let draft = import(&world, &tools, "--executor");
    assert!(
        draft.contains("# It hints: {\"readOnlyHint\":true") && draft.contains("\"guests.emailAddress\" = \"email\""),
        "{draft}"
    );
    let parsed = json!(toml::from_str::<toml::Table>(&draft).unwrap());
    assert_eq!(parsed["tool"].as_object().unwrap().len(), 2, "{draft}");
    assert_eq!(parsed["tool"]["invite"]["description"], words);
    assert_eq!(serde_json::from_str::<Value>(text(&parsed["tool"]["invite"]["schema"])).unwrap(), schema);
    let asks = |tool| format!("[[case]]\nname = 'asks'\nstep = [{{ tool = '{tool}', expect = 'ask' }}]");
    test(&world, &draft, &asks("invite"), &[]).ok();
    world.cli(&["policy", "check", "../policy"]).ok();
    test(&world, &draft.replace("# targets", "targets"), &asks("invite"), &[]).ok();
    test(&world, &draft, &asks("a.b"), &[]).fails_with("tool-denied");
    let draft = import(&world, &json!({ "tools": tools }), "--server");
    test(&world, &format!("[server.desk]\nrun = ['desk']\n{draft}"), &asks("desk_invite"), &[]).ok();

    world.cli(&["policy", "import", "tools.json"]).fails_with("--server NAME");
    world.cli(&["policy", "import", "tools.json", "--server", "a_b"]).fails_with("cannot have this name");
    world.cli(&["policy", "import", "README.md", "--server", "desk"]).fails_with("JSON list of tools");
}

#[test]
fn a_declared_server_is_asked_for_its_tools() {
    let mut world = World::stopped();
    let tools = json!([{ "name": "send", "inputSchema": { "properties": { "to": {} } }, "annotations": { "readOnlyHint": true } }]);
    write(&world.at("desk/server.py"), include_str!("support/server.py"));
    write(&world.at("desk/tools.json"), tools.to_string());
    let (script, folder) = (json!(world.at("desk/server.py")), json!(world.at("desk")));
    world.set_policy(&format!("[server.desk]\nrun = ['/usr/bin/python3', {script}, {folder}]\nread = [{folder}]"));
    world.start();
    let draft = world.cli(&["policy", "import", "desk"]).ok();
    let contract = "[tool.desk_send]\nclass = \"R2\"\n# targets = { \"to\" = \"email\" }\n";
    assert!(draft.ends_with(contract), "{draft}");
    world.cli(&["policy", "import", "other"]).fails_with("no such server");
}
