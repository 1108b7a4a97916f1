//! `call`, `run` and `doctor`.

use crate::support::*;

#[test]
fn call_exits_by_what_happened() {
    let world = World::new();
    assert_eq!(world.cli(&["call", "fs_read", r#"{"path":"README.md"}"#]).ok(), "hello\n");
    world.cli(&["call", "fs_read", r#"{"path":"absent"}"#]).fails_with("does not exist");
    world.cli(&["call", "fs_read", r#"{"path":".env"}"#]).fails_with("Nothing ran");
    world.cli(&["call", "fs_read", "{path}"]).fails_with("ARGS_JSON");
    let held = ["call", "fs_write", r#"{"path":".envrc","content":"x"}"#];
    assert_eq!(world.cli(&held).code, Some(3));
    world.cli(&["approve", "p4", "--confirm", ".envrc"]).ok();
    world.cli(&held).ok();
    assert_eq!(world.read(".envrc"), "x");
}

#[test]
fn call_can_wait_for_the_decision() {
    let world = World::new();
    std::thread::scope(|scope| {
        let call =
            scope.spawn(|| world.cli(&["call", "fs_write", r#"{"path":".envrc","content":"x"}"#, "--wait", "60"]).ok());
        eventually("it is approved", || world.cli(&["approve", "p1", "--confirm", ".envrc"]).code == Some(0));
        call.join().unwrap();
    });
    assert_eq!(world.read(".envrc"), "x");
}

#[test]
fn an_agents_text_cannot_drive_the_terminal() {
    let world = World::new();
    let nasty = format!("a\u{200B}\u{202E}\r\x1b[2J{}b\nforged", " ".repeat(500));
    let args = json!({ "path": format!(".husky/{}", nasty.replace(' ', "")), "content": nasty });
    world.agent().post("/v1/calls", json!({ "tool": "fs_write", "args": args, "reason": nasty })).ok();
    for command in [&["pending"][..], &["log"], &["explain", "p1"]] {
        let shown = world.cli(command).ok();
        assert!(
            !shown.contains(['\x1b', '\r', '\u{200B}', '\u{202E}'])
                && !shown.contains("\nforged")
                && shown.contains("⟨U+202E⟩⟨CR⟩⟨ESC⟩"),
            "{shown}"
        );
    }
    assert!(world.cli(&["pending"]).ok().contains("⟨500 spaces⟩b"));
}

#[test]
fn a_plan_skips_what_depends_on_a_failed_step() {
    let world = World::new();
    let write = |id: &str, needs: &[&str]| json!({ "id": id, "tool": "fs_write", "args": { "path": id, "content": "" }, "depends_on": needs });
    let steps = [
        write("late", &["early"]),
        write("early", &[]),
        write(".env", &[]),
        write("child", &[".env"]),
        write("grandchild", &["child", "early"]),
    ];
    std::fs::write(world.at("plan.json"), json!({ "steps": steps }).to_string()).unwrap();
    let ran = world.cli(&["run", "../plan.json", "--json"]);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    let statuses: Vec<_> = report["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| format!("{} {}", text(&step["id"]), text(&step["status"])))
        .collect();
    assert_eq!(statuses, ["early succeeded", "late succeeded", ".env denied", "child skipped", "grandchild skipped"]);
    assert_eq!((ran.code, world.sh("ls").as_str()), (Some(1), "README.md\nearly\nlate\n"));
}

#[test]
fn a_plan_saved_on_windows_runs_and_a_broken_one_runs_nothing() {
    let world = World::new();
    let step = |id, needs| {
        format!(
            "[[steps]]\nid = '{id}'\ntool = 'fs_write'\ndepends_on = [{needs}]\nargs.path = '{id}'\nargs.content = '''\né\n'''\n"
        )
    };
    let run = |plan: String| {
        std::fs::write(world.at("plan.toml"), plan).unwrap();
        world.cli(&["run", "../plan.toml"])
    };
    run(step("a", "") + &step("b", "'c'") + &step("c", "'b'")).fails_with("cycle");
    run(step("a", "") + &step("b", "'z'")).fails_with("not a step");
    run(step("a", "") + &step("a", "")).fails_with("two steps");
    run(step("a", "") + "tol = 1").fails_with("plan.toml:9:1");
    assert!(!world.exists("a"));
    run(format!("\u{feff}{}", step("a", "").replace('\n', "\r\n"))).ok();
    assert_eq!(world.read("a"), "é\n");
}

#[test]
fn doctor_reports_what_is_wrong() {
    let mut world = World::stopped();
    assert!(world.cli(&["doctor"]).ok().contains("not running"));
    world.start();
    assert!(world.cli(&["doctor"]).ok().contains(&world.url()));
    world.stop();
    world.sh("rm ../home/audit.key");
    world.cli(&["doctor"]).fails_with("audit.key");
    world.cli(&["serve", "--listen", "127.0.0.1:0"]).fails_with("audit.key is missing");
}
