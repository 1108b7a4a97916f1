//! Labels rise, last, and stick to what a session writes.

use crate::support::smtp::Sink;
use crate::support::*;

const COVERED: &str = "[[mandate]]\ntool = 'mail_send'\ntargets = ['*@example.com']\n";

fn read(agent: &Caller, path: &str) {
    agent.done("fs_read", json!({ "path": path }));
}

#[test]
fn a_confidential_read_closes_mail_for_the_whole_family_for_good() {
    let sink = Sink::start();
    let cleared = "[[contact]]\nmatch = ['cfo@example.com']\ncleared = 'confidential'";
    let mut world = World::with_policy(&format!("{}{COVERED}{cleared}", sink.policy()));
    world.write("confidential/plan.txt", "merger");
    let agent = world.session(json!({ "prompt": "bob@other.test" }));
    let approved = agent.mail("bob@other.test", "early");
    world.approve(&approved);
    read(&world.session(json!({ "parent": agent.session })), "confidential/plan.txt");
    world.crash_and_restart();
    assert_eq!(agent.poll(&approved, 0)["stage"], "superseded");
    expect(&agent.mail("ann@example.com", "merger"), "pending R3");
    expect(&agent.mail("x@other.test", "merger"), "denied R3");
    let attached =
        json!({ "to": "ann@example.com", "subject": "", "body": "", "attachments": "confidential/plan.txt" });
    expect(&world.agent().call("mail_send", attached), "pending R3");
    assert!(sink.mails().is_empty());
    assert_eq!(agent.mail("cfo@example.com", "merger")["status"], "succeeded");
}

#[test]
fn a_confidential_file_does_not_exist_for_commands_and_searches_until_it_is_read() {
    at_each_level("", |world, _| {
        world.write("confidential/plan.txt", "merger");
        world.sh("ln -s confidential/plan.txt soft; ln confidential/plan.txt hard");
        let (agent, script) = (world.agent(), "cat confidential/plan.txt soft hard; grep -rs merge[r] . || true");
        assert_eq!(agent.stdout(script), "");
        assert_eq!(agent.result("fs_search", json!({ "pattern": "merger" }))["matches"], json!([]));
        read(&agent, "soft");
        assert!(agent.stdout(script).starts_with("mergermergermerger"));
    });
}

#[test]
fn nothing_that_a_confidential_session_leaves_reaches_a_later_one_unlabelled() {
    let sink = Sink::start();
    at_each_level(&(sink.policy() + COVERED), |world, _| {
        world.write("confidential/plan.txt", "merger");
        world.write("confidential/other.txt", "merger");
        world.write(".gitignore", "target\n");
        world.agent().done("fs_move", json!({ "from": "confidential/other.txt", "to": "moved.txt" }));
        let first = world.agent();
        read(&first, "confidential/plan.txt");
        first.done("fs_write", json!({ "path": "notes/merger.txt", "content": "merger" }));
        first.stdout(
            "mkdir -p target ~/.cache; for to in copy.txt target/x ~/.cache/x; do cp confidential/plan.txt $to; done",
        );
        world.crash_and_restart();

        let later = world.agent();
        assert!(!later.stdout("grep -rs merge[r] . ~/.cache/; find .").contains("merger"));
        assert!(!later.result("fs_list", json!({ "glob": "*" })).to_string().contains("merger"));
        for path in ["notes/merger.txt", "copy.txt", "moved.txt"] {
            let agent = world.agent();
            read(&agent, path);
            expect(&agent.mail("ann@example.com", "merger"), "pending R3");
        }
        assert!(world.cli(&["label", "list"]).ok().contains("copy.txt"));
        world.cli(&["label", "clear", "copy.txt"]).ok();
        assert_eq!(later.stdout("cat copy.txt"), "merger");
    });
    assert!(sink.mails().is_empty());
}

#[test]
fn restricted_data_is_never_given() {
    let world = World::with_policy("[[path]]\nname = 'patients'\nmatch = ['patients.csv']\nlabel = 'restricted'");
    world.write("patients.csv", "ann");
    let agent = world.agent();
    expect(&agent.call("fs_read", json!({ "path": "patients.csv" })), "denied R0");
    expect(&agent.call("fs_move", json!({ "from": "patients.csv", "to": "x" })), "denied R1");
    assert_eq!(agent.stdout("cat patients.csv || true"), "");
}

/// A session that has read a confidential file, which git ignores.
fn raised(world: &World) -> Caller {
    world.write(".git/info/exclude", "confidential\ntarget\n");
    world.write("confidential/p.txt", "merger");
    let agent = world.agent();
    read(&agent, "confidential/p.txt");
    agent
}

#[test]
fn a_marked_file_in_a_build_folder_outlasts_the_folder() {
    at_each_level("", |world, _| {
        world.write("target/built", "built");
        raised(world).done("fs_write", json!({ "path": "target/x", "content": "merger" }));
        let agent = world.agent();
        let moved = agent.shell("mv target t2");
        assert_eq!(moved["result"]["withheld"][0]["path"], "target/(a labelled name)", "{moved}");
        assert!(world.exists("t2/built") && !world.exists("target/built") && !world.exists("t2/x"));
        agent.shell("mkdir -p target; echo other > target/x");
        assert_eq!(world.read("target/x"), "merger");
    });
}

#[test]
fn a_repository_is_marked_only_when_something_lands_in_it() {
    for (tool, args) in
        [("git_switch", json!({ "branch": "merger", "create": true })), ("git_commit", json!({ "message": "merger" }))]
    {
        let mut world = World::new();
        let agent = raised(&world);
        agent.done("git_restore", json!({ "paths": ["README.md"] }));
        agent.fails("git_switch", json!({ "branch": "main", "create": true }), "git_failed");
        agent.fails("git_commit", json!({ "message": "nothing" }), "git_failed");
        world.write("README.md", "changed");
        agent.done("git_restore", json!({ "paths": ["README.md"] }));
        assert!(world.agent().stdout("git log").contains("first"));

        world.write("new.txt", "new");
        assert_eq!(agent.done(tool, args)["message"], "Done.");
        world.crash_and_restart();
        let notes = world.agent().shell("git log")["result"]["notes"].to_string();
        assert!(notes.contains("git_status") && notes.contains("grantgate label clear"), "{notes}");
    }
}

#[test]
fn a_command_that_misses_a_labelled_file_is_told_to_read_it() {
    let world = World::new();
    world.write("confidential/p.txt", "merger");
    world.write("tests/id_rsa", "");
    let notes = |script| world.agent().shell(script)["result"]["notes"].to_string();
    let labelled = notes("cat confidential/p.txt");
    assert!(labelled.contains("fs_read") && !labelled.contains("fixtures"), "{labelled}");
    assert!(notes("cat tests/id_rsa").contains("fixtures"));
}
