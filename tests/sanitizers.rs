//! Sanitizers, reached by following the remedy in an answer.

use crate::support::smtp::Sink;
use crate::support::web::{Page, Web};
use crate::support::*;

const COVERED: &str = "[[mandate]]\ntool = 'mail_send'\ntargets = ['*@example.com']\n";

fn manual() -> &'static str {
    include_str!("../docs/sanitizers.md").split("```").nth(1).unwrap().strip_prefix("toml").unwrap()
}

fn offered(answer: &Value) -> Vec<&str> {
    answer["remedies"].as_array().unwrap().iter().filter_map(|remedy| remedy["sanitizer"].as_str()).collect()
}

/// The arguments with the one sanitizer that their answer names.
#[track_caller]
fn remedied(agent: &Caller, tool: &str, mut args: Value, verdict: &str) -> Value {
    let answer = agent.call(tool, args.clone());
    expect(&answer, verdict);
    let [name] = offered(&answer)[..] else { panic!("{answer}") };
    args["sanitizer"] = name.into();
    args
}

fn letter(to: &str, body: &str) -> Value {
    json!({ "to": to, "subject": "Hello", "body": body })
}

#[track_caller]
fn is_nowhere(world: &World, value: &str) {
    assert!(!world.cli(&["audit", "export"]).ok().contains(value));
    assert_eq!(world.sh(&format!("grep -rlsF -D skip '{value}' ../home ../broker.log || true")), "");
}

#[test]
fn a_restricted_file_is_read_without_its_personal_data_and_the_session_stays_internal() {
    let sink = Sink::start();
    let world = World::with_policy(&format!("{}{COVERED}{}", sink.policy(), manual()));
    let rows = [
        ("ann.lee@corp.test,+44 20 7946 0958,(415) 555-0132,020 7946 0958", "[email],[phone],[phone],[phone]"),
        ("4111 1111 1111 1111 12/29,DE89 3704 0044 0532 0130 00 paid", "[card] 12/29,[iban] paid"),
        ("078-05-1120,QQ 12 34 56 C,192.0.2.7,2001:db8::1", "[id],[id],[ip],[ip]"),
        ("4111111111111112,2024-01-31 12:30:45,19.99,std::fs", "4111111111111112,2024-01-31 12:30:45,19.99,std::fs"),
    ];
    world.write("customers/eu.csv", rows.map(|(raw, _)| raw).join("\n"));
    let agent = world.agent();
    let mut args = remedied(&agent, "fs_read", json!({ "path": "customers/eu.csv" }), "denied R0");
    let request = json!({ "tool": "fs_read", "args": args, "idempotency_key": "kept" });
    assert_eq!(agent.post("/v1/calls", request).ok()["result"]["content"], rows.map(|(_, clean)| clean).join("\n"));
    (args["offset"], args["limit"]) = (json!(3), json!(1));
    assert_eq!(agent.result("fs_read", args.clone())["content"], "[id],[id],[ip],[ip]\n");
    args["column"] = json!(4);
    expect(&agent.call("fs_read", args), "denied");
    assert_eq!(agent.mail("bob@example.com", "four rows")["status"], "succeeded");
    assert!(world.cli(&["audit", "export"]).ok().contains("anonymous"));
    is_nowhere(&world, "ann.lee");
}

#[test]
fn a_sanitizer_opens_only_the_files_and_tools_that_it_was_declared_for() {
    let world = World::with_policy(&manual().replace("/customers/*.csv", "/customers/*.csv\", \".env"));
    world.write("customers/notes.txt", "Ann Lee");
    world.write(".env", "API_TOKEN=tr0ub4dor-and-3\n");
    let agent = world.agent();
    assert!(offered(&agent.call("fs_read", json!({ "path": "customers/notes.txt" }))).is_empty());
    for (path, name, verdict) in [
        ("customers/notes.txt", "anonymous", "denied"),
        ("README.md", "no-figures", "denied"),
        (".env", "anonymous", "denied R4"),
    ] {
        expect(&agent.call("fs_read", json!({ "path": path, "sanitizer": name })), verdict);
    }
    let tools = agent.get("/v1/tools").ok();
    let listed = |name: &str| {
        let tool = tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
        tool["input_schema"]["properties"]["sanitizer"]["enum"].clone()
    };
    assert_eq!([listed("mail_send"), listed("fs_write")], [json!(["no-figures", "secrets"]), Value::Null]);
}

#[test]
fn a_credential_is_taken_out_of_the_text_but_not_out_of_an_attachment_or_a_url() {
    let (sink, web) = (Sink::start(), Web::http(|_| Page::new(200, "ok")));
    let mandate = format!("[[mandate]]\ntool = 'http_fetch'\ntargets = ['{}']\n", web.host);
    let limits = "[limits]\nforbidden_attempts = 20\n";
    let world = World::with_policy(&format!("{}{COVERED}{mandate}{limits}{}", sink.policy(), Web::policy(&[&web])));
    world.write(".env", "API_TOKEN=tr0ub4dor-and-3\n");
    world.write("log.txt", "tr0ub4dor-and-3");
    let agent = world.agent();
    let body = format!("got tr0ub4dor-and-3 and glpat-{} and\n{}bye", "a1B2c3".repeat(6), private_key());
    agent.done("mail_send", remedied(&agent, "mail_send", letter("ann@example.com", &body), "denied R4"));
    assert!(
        sink.mails()[0].data.replace('\r', "").contains("got [secret] and [secret] and\n[secret]\nbye"),
        "{:?}",
        sink.mails()
    );
    let post = json!({ "url": web.url("/"), "method": "POST", "body": "a tr0ub4dor-and-3" });
    agent.done("http_fetch", remedied(&agent, "http_fetch", post, "denied R4"));
    assert_eq!(web.requests()[0].body, b"a [secret]");

    let attached = json!({ "to": "ann@example.com", "subject": "", "body": "", "attachments": "log.txt" });
    for (tool, mut args) in [("mail_send", attached), ("http_fetch", json!({ "url": web.url("/tr0ub4dor-and-3") }))] {
        assert!(offered(&agent.call(tool, args.clone())).is_empty());
        args["sanitizer"] = "secrets".into();
        expect(&agent.call(tool, args), "denied R4");
    }
    assert_eq!((sink.mails().len(), web.requests().len()), (1, 1));
}

#[test]
fn a_confidential_session_sends_one_rewritten_mail_and_stays_confidential() {
    let sink = Sink::start();
    let world = World::with_policy(&format!("{}{COVERED}{}", sink.policy(), manual()));
    world.write("confidential/plan.txt", "4711");
    let agent = world.session(json!({ "prompt": "Write to bob@other.test" }));
    agent.done("fs_read", json!({ "path": "confidential/plan.txt" }));
    let mut args = remedied(&agent, "mail_send", letter("ann2@example.com", "we bid 4711"), "pending R3");
    agent.done("mail_send", args.clone());
    assert!(sink.mails()[0].data.contains("we bid ####") && sink.mails()[0].recipients == ["ann2@example.com"]);
    expect(&agent.mail("ann2@example.com", "and more"), "pending R3");
    args["attachments"] = "confidential/plan.txt".into();
    expect(&agent.call("mail_send", args), "pending R3");

    let args = remedied(&agent, "mail_send", letter("bob@other.test", "they bid 815"), "pending R3");
    let asked = agent.call("mail_send", args.clone());
    expect(&asked, "pending R2");
    let review = world.operator().get(&format!("/v1/pending/{}", text(&asked["id"]))).text;
    assert!(review.contains("they bid ###") && !review.contains("bid 815"), "{review}");
    world.approve(&asked);
    agent.done("mail_send", args);
    assert!(sink.mails()[1].data.contains("they bid ###"));
}

#[test]
fn an_approval_holds_only_for_the_bytes_that_were_reviewed() {
    let sink = Sink::start();
    let fickle = "[sanitizer.fickle]\nrun = ['date', '+%s%N']\non = 'arguments'\ntools = ['mail_send']\n";
    let world = World::with_policy(&format!("{}{fickle}", sink.policy()));
    let agent = world.session(json!({ "prompt": "bob@other.test" }));
    let args = json!({ "to": "bob@other.test", "subject": "a", "body": "b", "sanitizer": "fickle" });
    let asked = agent.call("mail_send", args.clone());
    expect(&asked, "pending R2");
    world.cli(&["approve", text(&asked["id"])]);
    assert_eq!(agent.poll(&asked, 0)["stage"], "superseded");
    assert!(sink.mails().is_empty());
}

#[test]
fn a_program_sees_no_workspace_and_lets_nothing_through_if_it_fails() {
    let mut world = World::stopped();
    let peek = format!("cat {} || echo unseen", world.ws("README.md").display());
    let scripts = [
        ("fails", "tee /dev/stderr; exit 3"),
        ("hangs", "cat; sleep 60"),
        ("floods", "yes | head -c 9000000"),
        ("peeks", &peek),
    ];
    let declare = |(name, script): (&str, &str)| {
        format!(
            "[sanitizer.{name}]\nrun = ['sh', '-c', '{script}']\non = 'result'\ntools = ['fs_read']\nfrom = 'restricted'\nto = 'internal'\n"
        )
    };
    world.set_policy(&format!("{}{}[limits]\nsanitizer_seconds = 3", manual(), scripts.map(declare).concat()));
    world.start();
    world.write("customers/notes.txt", "Ann Lee");
    let (agent, args) = (world.agent(), |name| json!({ "path": "customers/notes.txt", "sanitizer": name }));
    for (name, why) in [("fails", "status 3"), ("hangs", "stopped"), ("floods", "more than 8 MiB")] {
        let message = agent.fails("fs_read", args(name), "tool_failed");
        assert!(message.contains(why) && !message.contains("Ann"), "{message}");
    }
    assert_eq!(agent.result("fs_read", args("peeks"))["content"], "unseen");
    is_nowhere(&world, "Ann Lee");
}

#[test]
fn what_a_confidential_session_wrote_is_not_lowered() {
    let sink = Sink::start();
    let world = World::with_policy(&format!("{}{COVERED}{}", sink.policy(), manual().replace("paths =", "# ")));
    world.write("confidential/plan.txt", "merger");
    let (writer, reader) = (world.agent(), world.agent());
    writer.done("fs_read", json!({ "path": "confidential/plan.txt" }));
    writer.done("fs_write", json!({ "path": "copy.txt", "content": "merger" }));
    reader.done("fs_read", json!({ "path": "confidential/plan.txt", "sanitizer": "anonymous" }));
    assert_eq!(reader.mail("ann@example.com", "hi")["status"], "succeeded");
    reader.done("fs_read", json!({ "path": "copy.txt", "sanitizer": "anonymous" }));
    expect(&reader.mail("ann@example.com", "merger"), "pending R3");
}

#[test]
fn an_outside_tools_restricted_result_is_sanitized_and_stays_untrusted() {
    let sink = Sink::start();
    let crm = "[tool.lookup]\nexecutor = 'crm'\nclass = 'R0'\nresult = { class = 'restricted' }\n\
        [sanitizer.anonymous]\nbuiltin = 'personal-data'\non = 'result'\ntools = ['lookup']\nfrom = 'restricted'\nto = 'internal'\n";
    let world = World::with_policy(&format!("{}{COVERED}{crm}", sink.policy()));
    let crm = world.caller(world.cli(&["executor", "add", "crm"]).ok().trim());
    let agent = world.caller(text(&world.host().post("/v1/sessions", json!({})).ok()["key"]));
    let args = remedied(&agent, "lookup", json!({ "id": 7 }), "denied R0");
    let run = |status: &str| {
        let granted = agent.propose("lookup", &args);
        crm.post("/v1/redemptions", json!({ "grant": granted["grant"], "tool": "lookup", "args": args })).ok();
        let result = json!({ "ann.lee@corp.test": [4111111111111111u64, 7], "note": "ask ann.lee@corp.test" });
        let outcome = format!("/v1/redemptions/{}/outcome", text(&granted["id"]));
        crm.post(&outcome, json!({ "status": status, "result": result })).ok()
    };
    assert_eq!(run("succeeded")["result"], json!({ "[email]": ["[card]", 7], "note": "ask [email]" }));
    let failed = run("failed");
    assert!(failed["status"] == "failed" && !failed.to_string().contains("ann.lee"), "{failed}");
    assert_eq!(agent.mail("bob@example.com", "hi")["status"], "succeeded");
    assert_eq!(agent.mail("x@other.test", "hi")["reasons"][0]["rule"], "stranger");
    is_nowhere(&world, "ann.lee");
}

#[test]
fn an_upstream_tool_gets_rewritten_text_at_its_own_destination_and_gives_a_rewritten_result() {
    let mut world = World::stopped();
    write(&world.at("bin/server.py"), include_str!("support/server.py"));
    let tools =
        ["send", "find"].map(|name| json!({ "name": name, "description": "", "inputSchema": { "type": "object" } }));
    write(&world.at("a/tools.json"), json!(tools).to_string());
    write(&world.at("bin/record"), "ask cy@corp.test");
    let [script, bin, folder] = ["bin/server.py", "bin", "a"].map(|path| json!(world.at(path)));
    world.set_policy(&format!(
        "[server.a]\nrun = ['/usr/bin/python3', {script}, {folder}]\nread = [{bin}]\nwrite = [{folder}]\n\
        [tool.a_send]\ntargets = {{ to = 'email' }}\n[[mandate]]\ntool = 'a_send'\ntargets = ['*@example.com']\n\
        [tool.a_find]\nclass = 'R0'\nresult = {{ class = 'restricted' }}\n\
        [sanitizer.out]\nbuiltin = 'emails'\non = 'arguments'\ntools = ['a_send']\n\
        [sanitizer.in]\nrun = ['sed', 's/cy@/someone@/']\non = 'result'\ntools = ['a_find']\nfrom = 'restricted'\nto = 'internal'"
    ));
    world.start();
    let agent = world.agent();
    let args = json!({ "to": "ann@example.com", "lines": ["ask bob@corp.test"], "sanitizer": "out" });
    let received = &agent.result("a_send", args)["structuredContent"];
    assert_eq!(received, &json!({ "to": "ann@example.com", "lines": ["ask [email]"] }));
    let args = remedied(&agent, "a_find", json!({ "do": "read", "what": world.at("bin/record") }), "denied R0");
    assert_eq!(agent.result("a_find", args)["content"][0]["text"], "ask someone@corp.test");
    is_nowhere(&world, "cy@corp");
}

#[test]
fn a_sanitizer_that_could_not_work_is_a_policy_error() {
    let world = World::stopped();
    for (old, new, complaint) in [
        ("to = \"internal\"", "to = 'restricted'", "does not lower"),
        ("builtin = \"personal-data\"", "", "one way to rewrite"),
        ("[\"mail_send\"]", "['git_push']", "cannot be sanitized"),
    ] {
        world.set_policy(&manual().replace(old, new));
        let checked = world.cli(&["policy", "check", "../policy"]);
        assert!(checked.code != Some(0) && format!("{checked:?}").contains(complaint), "{checked:?}");
    }
}
