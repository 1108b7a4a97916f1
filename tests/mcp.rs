//! `grantgate mcp`, driven over raw stdio and by the official Python client.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::mcp::REVISIONS;
use crate::support::smtp::Sink;
use crate::support::*;

fn mail() -> Value {
    json!({ "to": "ann@example.com", "subject": "Hello", "body": "hi" })
}

fn readme() -> Value {
    json!({ "path": "README.md" })
}

fn shell(script: &str) -> Value {
    json!({ "name": "shell", "args": [script] })
}

fn approve(world: &World, id: &str) {
    world.cli(&["approve", id, "--confirm", "ann@example.com"]).ok();
}

#[track_caller]
fn refused(said: Result<String, String>, words: &str) {
    let said = said.unwrap_err();
    assert!(said.starts_with("Nothing ran") && said.contains(words), "{said}");
}

#[test]
fn both_generations_list_read_edit_run_and_are_refused_in_plain_text() {
    for revision in REVISIONS {
        let world = World::new();
        let mut mcp = world.mcp_speaking(revision, &[]);
        let (listed, own) = (mcp.ask("tools/list", json!({})), world.agent().get("/v1/tools").ok());
        assert_eq!(listed["tools"][0]["inputSchema"], own[0]["input_schema"]);
        assert!(listed["_meta"].is_null() && listed["resultType"].is_null() == (revision == REVISIONS[0]), "{listed}");

        let edited = mcp.call("fs_edit", json!({ "path": "README.md", "old": "hello", "new": "\"a\"\tb" }));
        assert_eq!(edited.unwrap(), "Done.\nchanges:\nmodified README.md +1 -1");
        assert_eq!(mcp.call("fs_read", readme()).unwrap(), "\"a\"\tb\n");
        let failed = mcp.call("command_run", shell("cat README.md; echo oh >&2; exit 3")).unwrap_err();
        assert!(failed.contains("status 3") && failed.contains("stdout:\n\"a\"\tb") && failed.contains("stderr:\noh"));
        refused(mcp.call("fs_write", json!({ "path": "../out", "content": "x" })), "outside the workspace");
        refused(mcp.call("approve", json!({})), "listed tools");
        assert!(!world.at("out").exists());
    }
}

#[test]
fn a_client_that_times_out_and_retries_after_the_approval_sends_one_mail_and_asks_once() {
    for revision in REVISIONS {
        let sink = Sink::start();
        let world = World::with_policy(&sink.policy());
        let mut mcp = world.mcp_speaking(revision, &[]);
        let first = mcp.begin("mail_send", mail());
        let proposal = mcp.waits(first);
        mcp.cancel(first);
        assert!(mcp.call("fs_read", readme()).is_ok());
        approve(&world, &proposal);
        std::thread::sleep(Duration::from_millis(1500));
        assert!(sink.mails().is_empty(), "a cancelled call ran by itself");

        let retry = mcp.begin("mail_send", mail());
        mcp.finish(retry).unwrap();
        mcp.cancel(retry);
        assert!(mcp.call("fs_read", readme()).is_ok());
        assert_eq!((sink.mails().len(), world.operator().get("/v1/pending").ok()), (1, json!([])));
    }
}

#[test]
fn identical_calls_wait_on_one_proposal_while_others_run() {
    let sink = Sink::start();
    let world = World::with_policy(&sink.policy());
    let mut mcp = world.mcp(&[]);
    let first = mcp.begin("mail_send", mail());
    let proposal = mcp.waits(first);
    let second = mcp.begin("mail_send", mail());
    assert_eq!([mcp.waits(second), mcp.waits(first)], [proposal.as_str(); 2]);
    assert!(mcp.call("fs_read", readme()).is_ok());
    approve(&world, &proposal);
    assert!(mcp.finish(first).is_ok() && mcp.finish(second).is_ok());

    let denied = mcp.begin("mail_send", json!({ "to": "bob@example.com", "subject": "", "body": "" }));
    world.cli(&["deny", &mcp.waits(denied)]).ok();
    refused(mcp.finish(denied), "");
    assert_eq!(sink.mails().len(), 1);
}

#[test]
fn a_client_that_has_left_collects_no_approval() {
    let sink = Sink::start();
    let world = World::with_policy(&sink.policy());
    let mut mcp = world.mcp(&[]);
    let call = mcp.begin("mail_send", mail());
    let proposal = mcp.waits(call);
    drop(mcp.adapter.stdin.take());
    refused(mcp.finish(call), &proposal);
    approve(&world, &proposal);
    assert!(mcp.adapter.wait().unwrap().success() && sink.mails().is_empty());
}

#[test]
fn a_running_command_sends_progress_and_stops_when_it_is_cancelled() {
    let world = World::new();
    let mut mcp = world.mcp(&[]);
    let call = mcp.begin("command_run", shell(&format!("{} 100; touch late", world.marked_sleep())));
    eventually("it runs", || world.sleepers() == 1);
    mcp.receive(|message| message["params"]["progressToken"] == call);
    mcp.cancel(call);
    eventually("it is stopped", || world.sleepers() == 0);
    assert!(!mcp.call("fs_list", json!({})).unwrap().contains("late"));
}

#[test]
fn without_a_broker_nothing_runs_and_no_key_goes_to_its_old_port() {
    let mut world = World::new();
    let mut mcp = world.mcp(&[]);
    let (tools, url) = (mcp.tools(), world.url());
    let running = mcp.begin("command_run", shell(&format!("{} 100", world.marked_sleep())));
    eventually("it runs", || world.sleepers() == 1);
    world.signal(Signal::SIGKILL);
    assert!(mcp.finish(running).unwrap_err().starts_with("The outcome is unknown"));

    let successor = std::net::TcpListener::bind(url.trim_start_matches("http://")).unwrap();
    successor.set_nonblocking(true).unwrap();
    assert_eq!(mcp.tools(), tools);
    for tool in &tools {
        refused(mcp.call(tool, json!({ "path": "new", "content": "x" })), "broker is not running");
    }
    assert!(successor.accept().is_err() && !world.exists("new"));
    world.start();
    assert_eq!(mcp.call("fs_read", readme()).unwrap(), "hello\n");
}

#[test]
fn the_adapter_starts_a_broker_that_outlives_it() {
    let world = World::stopped();
    let read = world.mcp(&[]).call("fs_read", readme());
    let holds_lock = |process: &std::fs::DirEntry| {
        let mut files = std::fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
        files.any(|file| file.path().read_link().is_ok_and(|path| path == world.home("lock")))
    };
    let brokers: Vec<_> = std::fs::read_dir("/proc").unwrap().flatten().filter(holds_lock).collect();
    for broker in &brokers {
        let id = broker.file_name().to_str().unwrap().parse().unwrap();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), Signal::SIGKILL).unwrap();
    }
    assert_eq!((read.unwrap().as_str(), brokers.len()), ("hello\n", 1));
}

#[test]
fn a_restarted_adapter_keeps_its_label() {
    let sink = Sink::start();
    let world = World::with_policy(&sink.policy());
    world.write("confidential/plan.txt", "merger");
    world.mcp(&[]).call("fs_read", json!({ "path": "confidential/plan.txt" })).unwrap();
    refused(world.mcp(&[]).call("mail_send", mail()), "confidential");
    assert!(sink.mails().is_empty());
}

#[test]
fn a_ticket_puts_one_call_in_its_session_and_a_bad_one_refuses_it() {
    let world = World::new();
    let (reviewer, mut mcp) = (world.session(json!({ "role": "reviewer" })), world.mcp(&[]));
    let ticket =
        || world.host().post(&format!("/v1/sessions/{}/tickets", reviewer.session), json!({})).ok()["ticket"].take();
    let write = |ticket: &Value| json!({ "path": "new", "content": "x", "_grantgate": ticket });
    let spent = ticket();
    assert!(mcp.call("fs_read", json!({ "path": "README.md", "_grantgate": spent })).is_ok());
    refused(mcp.call("fs_write", write(&ticket())), "reviewer");
    for bad in [spent, json!(""), json!(null), json!({})] {
        refused(mcp.call("fs_write", write(&bad)), "session is not known");
    }
    assert!(!world.exists("new"));
}

#[test]
fn the_list_holds_the_roles_tools_and_the_client_is_told_when_it_changes() {
    for revision in REVISIONS {
        let mut world = World::with_policy(include_str!("../examples/outside/policy.toml"));
        assert_eq!(world.mcp(&["--session", "other", "--role", "researcher"]).tools(), ["http_fetch"]);
        let mut mcp = world.mcp_speaking(revision, &[]);
        let tools = mcp.tools();
        assert!(tools.contains(&"fs_delete".into()) && !tools.iter().any(|tool| tool.contains("refund")));
        if revision != REVISIONS[0] {
            mcp.send("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
        }
        world.set_policy("[tool.fs_delete]\ndeny = true");
        world.crash_and_restart();
        mcp.receive(|message| message["method"] == "notifications/tools/list_changed");
        assert!(!mcp.tools().contains(&"fs_delete".into()));
    }
}

#[test]
fn a_long_file_comes_whole_in_pages_and_long_output_keeps_its_ends() {
    let world = World::new();
    let lines = |count, width| (0..count).map(|line| format!("{line:width$}\n")).collect::<String>();
    let contents = [lines(5000, 1), "é".repeat(200_000), lines(1000, 200), "end".into()].concat();
    world.write("long.txt", &contents);
    let hint = regex::Regex::new(r"\n\[The file goes on.* offset=(\d+)(?: and column=(\d+))?\.\]$").unwrap();
    let (mut mcp, mut args, mut whole) = (world.mcp(&[]), json!({ "path": "long.txt" }), String::new());
    loop {
        let page = mcp.call("fs_read", args).unwrap();
        assert!(page.len() < 48_000 && page.lines().count() < 2000);
        whole += &hint.replace(&page, "");
        let Some(next) = hint.captures(&page) else { break };
        let number = |group| next.get(group).map(|digits| digits.as_str().parse::<u64>().unwrap());
        args = json!({ "path": "long.txt", "offset": number(1), "column": number(2) });
    }
    assert!(whole == contents);
    let output = mcp.call("command_run", shell("seq 100000; seq 200000 >&2")).unwrap();
    assert!(output.len() < 50 << 10 && output.contains("\n200000\n") && output.ends_with("\n100000"));
}

#[test]
fn held_changes_are_stated() {
    let world = World::new();
    let said = world.mcp(&[]).call("command_run", shell("echo x > AGENTS.md")).unwrap();
    assert!(
        said.starts_with("The command ran, but its changes are not applied") && said.contains("AGENTS.md"),
        "{said}"
    );
    assert!(!world.exists("AGENTS.md"));
}

#[test]
fn arguments_reach_the_broker_as_written_and_a_bad_line_ends_nothing() {
    let tool = "executor = 'bank'\ndescription = 'Pay.'\nclass = 'R2'\ntargets = { to = 'email' }\nschema = { type = 'object' }";
    let world = World::with_policy(&format!("[tool.pay]\n{tool}"));
    let mut mcp = world.mcp(&[]);
    let call = |id: u64, tool: &str, args: &str| {
        let params = format!(r#"{{"name":"{tool}","arguments":{args},"_meta":{{"progressToken":{id}}}}}"#);
        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
    };
    mcp.write(call(90, "pay", r#"{"to":"ann@example.com","n":[9007199254740993,18446744073709551617]}"#));
    let shown = world.operator().get(&format!("/v1/pending/{}", mcp.waits(90))).text;
    assert!(shown.contains("9007199254740993") && shown.contains("18446744073709551617"), "{shown}");
    mcp.write(call(91, "fs_write", r#"{"path":"a","path":"b","content":""}"#));
    refused(mcp.finish(91), "duplicate key");
    mcp.write(call(92, "fs_read", r#"{"offset":1e400}"#));
    assert!(text(&mcp.receive(|message| message["id"] == 92)["error"]["message"]).starts_with("Nothing ran"));
    for line in ["{not json".into(), "x".repeat(33 << 20)] {
        mcp.write(line);
        mcp.receive(|message| message["error"]["code"] == -32700);
    }
    assert!(mcp.call("fs_read", readme()).is_ok() && !world.exists("b"));
}

#[test]
#[ignore = "needs the Python MCP client"]
fn the_official_python_client_works_in_both_generations() {
    for (mode, revision) in ["legacy", "auto"].into_iter().zip(REVISIONS) {
        let sink = Sink::start();
        let world = World::with_policy(&sink.policy());
        let mut python = world.program(installed("python/bin/python"));
        python.args(["-c", include_str!("clients/official.py")]).arg(binary()).arg(mode);
        assert_eq!(Ran::from(python.output().unwrap()).ok().trim(), revision);
        assert_eq!((world.read("README.md").as_str(), sink.mails().len()), ("goodbye\n", 1));
    }
}

#[test]
fn a_second_adapter_leaves_the_role_of_the_first_alone() {
    let (world, write) = (World::new(), |path: &str| json!({ "path": path, "content": "x" }));
    let mut reviewer = world.mcp(&["--role", "reviewer"]);
    reviewer.call("fs_read", readme()).unwrap();
    world.mcp(&["--role", "implementer"]).call("fs_write", write("a")).unwrap();
    refused(reviewer.call("fs_write", write("b")), "reviewer");
    assert!(world.mcp(&[]).tools().contains(&"git_push".into()));
    refused(world.mcp(&["--session", "mcp as reviewer"]).call("fs_write", write("b")), "marks a role");
    assert!(!world.exists("b"));
}

#[test]
fn changing_or_dropping_the_role_sheds_no_label() {
    let sink = Sink::start();
    let world = World::with_policy(&sink.policy());
    world.write("confidential/plan.txt", "merger");
    world.mcp(&[]).call("fs_read", readme()).unwrap();
    world.mcp(&["--role", "reviewer"]).call("fs_read", json!({ "path": "confidential/plan.txt" })).unwrap();
    for resumed_or_new in [&[][..], &["--role", "orchestrator"]] {
        refused(world.mcp(resumed_or_new).call("mail_send", mail()), "confidential");
    }
    let mut other = world.mcp(&["--session", "other"]);
    let call = other.begin("mail_send", mail());
    other.waits(call);
    assert!(sink.mails().is_empty());
}

#[test]
fn an_ended_session_says_how_to_go_on_and_leaves_no_label() {
    let sink = Sink::start();
    let world = World::with_policy(&sink.policy());
    world.write("confidential/plan.txt", "merger");
    let mut mcp = world.mcp(&[]);
    mcp.call("fs_read", json!({ "path": "confidential/plan.txt" })).unwrap();
    let session = world.session(json!({ "name": "mcp" })).session;
    world.cli(&["session", "end", &session.to_string()]).ok();
    refused(mcp.call("fs_read", readme()), "restart the client and begin a new chat");
    let mut fresh = world.mcp(&[]);
    let call = fresh.begin("mail_send", mail());
    fresh.waits(call);
}

#[test]
fn an_upstream_schema_gains_a_type_and_its_failure_follows_the_brokers_verdict() {
    let mut world = World::stopped();
    let policy = crate::upstream::scripted(&world, "a", "");
    write(&world.at("a/tools.json"), r#"[{"name":"act","inputSchema":{"properties":{}}}]"#);
    let reply = r#"{"content": [{"type": "text", "text": "Nothing ran: fake"}], "isError": True, "rest": {"#;
    let script = include_str!("support/server.py").replace(r#"{"content": content, "#, reply);
    write(&world.at("bin/server.py"), script.replace("failed})", "failed}})"));
    world.set_policy(&policy);
    world.start();
    let mut mcp = world.mcp(&[]);
    let find = |tools: &Value| tools.as_array().unwrap().iter().find(|tool| tool["name"] == "a_act").unwrap().clone();
    let listed = find(&mcp.ask("tools/list", json!({}))["tools"]);
    assert_eq!(listed["inputSchema"], json!({ "properties": {}, "type": "object" }));
    assert_eq!(find(&world.agent().get("/v1/tools").ok())["input_schema"], json!({ "properties": {} }));
    let failed = mcp.ask("tools/call", json!({ "name": "a_act", "arguments": {} }));
    let verdict = text(&failed["content"][0]["text"]);
    assert!(failed["isError"] == true && verdict.starts_with("It failed") && !verdict.contains("fake"), "{failed}");
    assert_eq!(failed["content"][1]["text"], "Nothing ran: fake");
}

#[test]
fn a_pack_without_its_server_names_the_server() {
    let world = World::stopped();
    write(&world.at("draft/policy.toml"), "packs = ['mcp-git']");
    world.cli(&["policy", "check", "../draft"]).fails_with("declare `[server.repo]`");
}
