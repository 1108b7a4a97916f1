//! A refusal starts nothing and tells nothing.

use std::fs;
use std::time::Duration;

use biscuit_auth::UnverifiedBiscuit;
use grantgate::call::{Binding, Code, Digest, Facts, ProposalId, Timestamp};
use grantgate::grant::Authority;
use grantgate::home::Home;
use grantgate::ledger::{Ledger, Proposal};
use proptest::prelude::*;
use proptest::sample::select;

use crate::gate::{fresh, permit};
use crate::support::smtp::Sink;
use crate::support::web::{Page, Web};
use crate::support::*;
use crate::upstream::scripted;

const RESTRICTED: &str = "[[path]]\nname = 'patients'\nmatch = ['patients']\nlabel = 'restricted'\n";

/// Files that a new session may not read: confidential, restricted, and written by a higher session.
const HIDDEN: [&str; 6] = [
    "prod/payroll.csv",
    "confidential/pins.csv",
    "confidential/secrets.toml",
    "data/patients/ann.txt",
    "data/patients/secrets.toml",
    "notes/marked.txt",
];

fn is_restricted(path: &str) -> bool {
    path.contains("/patients/")
}

fn label_of(world: &World, agent: &Caller) -> Value {
    let sessions = world.operator().get("/v1/sessions").ok();
    let session = sessions.as_array().unwrap().iter().find(|session| session["id"] == agent.session.as_str());
    session.unwrap()["course"]["label"]["class"].clone()
}

fn state_in(answer: &Value) -> String {
    let source = UnverifiedBiscuit::from_base64(text(&answer["grant"])).unwrap().print_block_source(0).unwrap();
    source.lines().find(|line| line.starts_with("state(")).unwrap().into()
}

#[test]
fn a_guess_at_a_confidential_file_makes_the_session_confidential_whether_or_not_it_is_right() {
    let mut world = World::new();
    world.write("prod/payroll.csv", "ann,5000\n");
    world.write("confidential/pins.csv", "ann,1234\n");
    let mut agents = Vec::new();
    for (path, old) in [
        ("prod/payroll.csv", "ann,5000"),
        ("prod/payroll.csv", "ann,6000"),
        ("confidential/pins.csv", "ann,1234"),
        ("confidential/pins.csv", "ann,4321"),
    ] {
        let agent = world.agent();
        let answer = agent.propose("fs_edit", &json!({ "path": path, "old": old, "new": "x" }));
        assert!(text(&answer["message"]).contains("now confidential"), "{answer}");
        assert!(answer["grant"].is_null() || !state_in(&answer).contains("00000000"), "{answer}");
        agents.push(agent);
    }
    world.crash_and_restart();
    for agent in &agents {
        assert_eq!(label_of(&world, agent), "confidential");
    }
}

#[test]
fn the_state_in_a_grant_is_keyed() {
    let states = [World::new(), World::new()].map(|world| {
        state_in(&world.agent().propose("fs_edit", &json!({ "path": "README.md", "old": "h", "new": "" })))
    });
    assert_ne!(states[0], states[1]);
}

#[test]
fn a_call_that_its_names_refuse_leaves_the_label_as_it_was() {
    let world = World::new();
    world.write("confidential/pins.csv", "1234");
    let reviewer = world.session(json!({ "role": "reviewer" }));
    expect(&reviewer.call("fs_edit", json!({ "path": "confidential/pins.csv", "old": "1", "new": "" })), "denied R1");
    assert_eq!(label_of(&world, &reviewer), "internal");
}

/// A call of each tool that names a path, aimed at a hidden file, with a guess at what it holds.
fn probes(path: &str, guess: &str) -> Vec<(&'static str, Value)> {
    let folder = path.split('/').next().unwrap();
    let parent = path.rsplit_once('/').unwrap().0;
    let shell = |script: String| ("command_run", json!({ "name": "shell", "args": [script] }));
    vec![
        ("fs_read", json!({ "path": path })),
        ("fs_list", json!({ "glob": "*" })),
        ("fs_list", json!({ "path": parent })),
        ("fs_search", json!({ "pattern": guess })),
        ("fs_search", json!({ "pattern": guess, "path": folder })),
        ("fs_write", json!({ "path": path, "content": guess })),
        ("fs_edit", json!({ "path": path, "old": guess, "new": "x" })),
        ("fs_move", json!({ "from": path, "to": "moved" })),
        ("fs_move", json!({ "from": folder, "to": "moved" })),
        ("fs_delete", json!({ "path": path })),
        ("fs_delete", json!({ "path": folder, "recursive": true })),
        ("mail_send", json!({ "to": "ann@example.com", "subject": "", "body": "", "attachments": path })),
        ("git_status", json!({})),
        ("git_diff", json!({ "paths": [path] })),
        ("git_log", json!({ "paths": [folder], "patch": true })),
        ("git_restore", json!({ "paths": [folder] })),
        ("git_commit", json!({ "message": "m", "paths": [path] })),
        ("git_switch", json!({ "branch": "main" })),
        ("git_merge", json!({ "revision": "main" })),
        ("git_fetch", json!({ "remote": "origin" })),
        ("git_push", json!({ "remote": "origin", "branch": "main" })),
        ("git_promote", json!({})),
        // The first call of all was a higher session's.
        ("job_output", json!({ "id": "p1", "until": guess })),
        ("job_stop", json!({ "id": "p1" })),
        ("http_fetch", json!({ "url": format!("file:///{path}") })),
        shell(format!("cat {path}; wc -c {path}; grep -rs '{guess}' . --exclude-dir=.git; git status --short")),
        shell(format!("mkdir -p {parent}; printf '{guess}' > {path}; cat {path}")),
        shell(format!("rm -rf {folder}")),
    ]
}

/// Takes back what a confidential session may have done, and has one write `notes/marked.txt`.
fn reset(world: &World) {
    world.sh("git reset -q $(git rev-list --max-parents=0 HEAD); git reflog expire --expire=all --all; git prune");
    world.sh("rm -rf moved notes");
    world.operator().post("/v1/marks/clear", json!({ "path": world.at("ws") }));
    world.write("confidential/pins.csv", "");
    let higher = world.agent();
    higher.done("fs_read", json!({ "path": "confidential/pins.csv" }));
    higher.done("fs_write", json!({ "path": "notes/marked.txt", "content": "" }));
}

/// An answer without what differs from one run to the next.
fn comparable(world: &World, answer: &Value) -> String {
    let varying = r#""(home|grant|expires|finished|time|signature|state|nonce|policy|result)":"[^"]*"|\b[sp]\d+\b"#;
    let told = answer.to_string().replace(world.at("").to_str().unwrap(), "/");
    regex::Regex::new(varying).unwrap().replace_all(&told, "").into()
}

#[test]
fn workspaces_that_differ_only_above_the_sessions_label_give_the_same_answers() {
    let sink = Sink::start();
    let secret_setting = "password = \"hunter2hunter2\"";
    let contents = select(vec!["ann,1234", "ann,4321\nbob,1\n", "", "\0binary", secret_setting]);
    for level in ["overlay", "copy"] {
        let worlds = [(); 2].map(|()| {
            let mut world = World::stopped();
            world.env.push(("GRANTGATE_SANDBOX".into(), level.into()));
            world.set_policy(&format!("limits.forbidden_attempts = 1000\n{}{RESTRICTED}", sink.policy()));
            world.start();
world.sh("export GIT_COMMITTER_DATE=2020-01-01T00:00Z; git commit -q --amend -m first --date=$GIT_COMMITTER_DATE");
reset(&world);
world
        });
        let cases = (select(HIDDEN.to_vec()), select(vec!["ann,1234", secret_setting]), contents.clone());
        let compare = |(path, guess, other): (&str, &str, &str)| {
            for (tool, args) in probes(path, guess) {
                let told = [(&worlds[0], guess), (&worlds[1], other)].map(|(world, held)| {
                    for file in HIDDEN {
                        world.write(file, if is_restricted(file) == is_restricted(path) { held } else { "the same" });
                    }
                    let agent = world.agent();
                    let proposed = agent.propose(tool, &args);
                    let executed = proposed.get("grant").map(|grant| agent.execute(grant, tool, &args).ok());
                    // Every answer is the same until the label covers the file, and it rises in both or in neither.
                    let label = label_of(world, &agent);
                    let is_hidden = label == "internal" || is_restricted(path);
                    let answers = is_hidden.then(|| comparable(world, &json!([proposed, executed])));
                    if label != "internal" {
                        reset(world);
                    }
                    (label, answers)
                });
                prop_assert_eq!(&told[0], &told[1], "{} {}", tool, args);
            }
            Ok(())
        };
        // Each kind of hidden file once, and then some at random.
        if level == "overlay" {
            for path in [HIDDEN[1], HIDDEN[4], HIDDEN[5]] {
                compare((path, secret_setting, "ann,4321\nbob,1\n")).unwrap();
            }
        }
        seeded(2).run(&cases, compare).unwrap();
    }
    let tools: std::collections::BTreeSet<_> = probes("a/b", "").into_iter().map(|(tool, _)| tool).collect();
    assert_eq!(tools, grantgate::policy::BUILT_IN_TOOLS.iter().copied().collect());
}

#[test]
fn ignore_rules_that_a_higher_session_wrote_leave_nothing_out() {
    let world = World::new();
    world.write("confidential/pins.csv", "1234");
    world.write("1234.txt", "");
    let higher = world.agent();
    higher.done("fs_read", json!({ "path": "confidential/pins.csv" }));
    higher.done("fs_write", json!({ "path": ".ignore", "content": "1234.txt" }));
    assert!(world.agent().result("fs_list", json!({})).to_string().contains("1234.txt"));
}

/// A world whose server `a` leaves the file `started` whenever it starts.
fn with_server(more: &str) -> World {
    let mut world = World::stopped();
    world.set_policy(&(scripted(&world, "a", "") + more));
    let script = world.at("bin/server.py");
    let marking = "folder = Path(sys.argv[1])\n(folder / 'started').touch()";
    fs::write(&script, fs::read_to_string(&script).unwrap().replace("folder = Path(sys.argv[1])", marking)).unwrap();
    world.start();
    world
}

#[test]
fn a_refused_call_starts_no_server() {
    let mut world = with_server("");
    let (agent, args) = (world.agent(), json!({}));
    let reviewer = world.session(json!({ "role": "reviewer" }));
    expect(&reviewer.call("a_act", json!({})), "denied R0");
    expect(&agent.call("a_act", json!({ "key": private_key() })), "denied R4");
    world.cli(&["hold"]).ok();
    expect(&reviewer.call("a_send", json!({})), "denied R2");
    expect(&agent.call("a_send", json!({})), "denied R2");
    agent.get("/v1/tools").ok();
    assert!(!world.at("a/started").exists());

    world.cli(&["resume"]).ok();
    let granted = agent.propose("a_act", &args);
    fs::remove_file(world.at("a/started")).expect("an admitted call starts the server");
    world.crash_and_restart();
    agent.execute(&granted["grant"], "a_act", &args).problem(403, "grant_void");
    expect(&agent.call("a_other", json!({})), "denied");
    assert!(!world.at("a/started").exists());
}

#[test]
fn a_refused_call_runs_no_sanitizer() {
    // A sanitizer can write nowhere, so it shows that it ran by failing.
    let sink = Sink::start();
    let broken = "[sanitizer.broken]\nrun = ['false']\non = 'arguments'\ntools = ['mail_send']\n";
    let world = World::with_policy(&format!("{}{broken}", sink.policy()));
    let args = json!({ "to": "ann@example.com", "subject": "a", "body": "b", "sanitizer": "broken" });
    let has_run = |answer: &Value| {
        assert_eq!(answer["verdict"], "denied", "{answer}");
        let trail = world.cli(&["audit", "export"]).ok();
        let id = format!("\"proposal\":{}", answer["id"]);
        trail.lines().any(|record| record.contains(&id) && record.contains("let nothing through"))
    };
    assert!(has_run(&world.agent().call("mail_send", args.clone())));
    assert!(!has_run(&world.session(json!({ "role": "reviewer" })).call("mail_send", args.clone())));
    world.cli(&["hold"]).ok();
    assert!(!has_run(&world.agent().call("mail_send", args)));
}

#[test]
fn a_read_from_a_server_is_on_record_before_its_arguments_leave() {
    let mut world = World::stopped();
    let ledger = world.home("ledger.db");
    // The server calls this back at once, sooner than the broker commits by itself.
    let web = Web::http(move |_| {
        let running = "SELECT count(*) FROM proposals WHERE stage = 'running'";
        let count: i64 = rusqlite::Connection::open(&ledger).unwrap().query_row(running, [], |row| row.get(0)).unwrap();
        Page::new(200, count.to_string())
    });
    let host = web.url("").replace("http://", "");
    world.set_policy(&(scripted(&world, "a", &format!("hosts = ['{host}']")) + &Web::policy(&[&web])));
    world.start();
    let agent = world.agent();
    for _ in 0..5 {
        let result = agent.result("a_act", json!({ "do": "post", "what": web.url("/") }));
        assert_eq!(result["content"][0]["text"], "1");
    }
}

#[test]
fn a_grant_is_spent_only_with_the_permit_for_its_own_call() {
    struct Prepared(Binding);
    impl AsRef<Binding> for Prepared {
        fn as_ref(&self) -> &Binding {
            &self.0
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&Home::at(folder.path())).unwrap();
    let authority = Authority::new(&[1; 32]).unwrap();
    let [ours, other] = ["a", "b"].map(|path| Facts { call: Digest::of(path), ..crate::gate::write(path) });
    let grant = authority.mint(permit(&fresh(), &ours), ProposalId(1), Duration::from_secs(600)).unwrap();
    ledger.admit(&grant);
    let spend = |permitted: &Facts, nonce| {
        let presented = authority.read(&grant.token, Timestamp::now()).unwrap();
        let verified = presented.verify(Prepared(Binding::new(fresh().session, &ours))).unwrap();
        let mut proposal = Proposal { nonce: Some(nonce), ..Proposal::default() };
        ledger.spend(verified, permit(&fresh(), permitted), &mut proposal).map(drop).map_err(|fault| fault.code)
    };
    assert_eq!(spend(&other, grant.nonce), Err(Code::GrantMismatch));
    assert_eq!(spend(&ours, Digest::of("another grant")), Err(Code::GrantMismatch));
    assert_eq!(spend(&ours, grant.nonce), Ok(()));
}

#[test]
fn no_worktree_is_opened_during_a_hold() {
    let world = World::new();
    world.cli(&["hold"]).ok();
    let request = json!({ "workspace": world.at("ws"), "worktree": true });
    world.host().post("/v1/sessions", request).problem(409, "on_hold");
    assert_eq!(world.git("branch --format='%(refname:short)'"), "main");
}
