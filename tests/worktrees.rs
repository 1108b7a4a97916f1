//! Worktree sessions, `diff` and git_promote.

use crate::support::*;

fn in_worktree(world: &World) -> (Caller, String) {
    let agent = world.session(json!({ "worktree": true, "name": "job" }));
    let sessions = world.operator().get("/v1/sessions").ok();
    let session = sessions.as_array().unwrap().iter().find(|session| session["id"] == agent.session).unwrap();
    let workspace = text(&session["workspace"]).into();
    (agent, workspace)
}

fn put(agent: &Caller, path: &str, content: &str) -> Value {
    agent.done("fs_write", json!({ "path": path, "content": content }))
}

fn commit(agent: &Caller, path: &str, content: &str) {
    put(agent, path, content);
    agent.done("git_commit", json!({ "message": format!("write {path}") }));
}

fn promote(world: &World, agent: &Caller) -> Value {
    let answer = agent.call("git_promote", json!({}));
    world.approve(&answer);
    agent.execute(&agent.poll(&answer, 0)["grant"], "git_promote", &json!({})).ok()
}

#[test]
fn a_worktree_session_works_apart_from_the_checkout_and_the_home() {
    at_each_level("[limits]\nforbidden_attempts = 100", |world, _| {
        let before = world.snapshot();
        let (agent, workspace) = in_worktree(world);
        put(&agent, "a.txt", "a\n");
        assert_eq!(agent.stdout("echo b > b.txt; cat README.md; git status --short"), "hello\n?? a.txt\n?? b.txt\n");
        assert_eq!(world.sh(&format!("cat {workspace}/b.txt")), "b\n");
        for path in ["../../../operator.key".into(), world.home("host.key").display().to_string()] {
            expect(&agent.call("fs_read", json!({ "path": path })), "denied R4");
            assert_eq!(agent.shell(&format!("cat {path}"))["status"], "failed");
        }
        expect(&agent.call("fs_write", json!({ "path": world.ws("x"), "content": "" })), "denied");
        assert_eq!((world.snapshot(), world.git("branch --show-current")), (before, "main".into()));

        world.crash_and_restart();
        assert_eq!(in_worktree(world).0.session, agent.session);
        assert_ne!(world.session(json!({ "name": "job" })).session, agent.session);
        assert_eq!(world.session(json!({ "parent": agent.session })).stdout("cat a.txt"), "a\n");
    });
}

#[test]
fn making_a_worktree_runs_no_hook_or_filter() {
    let world = World::new();
    world.write("app/.gitattributes", "* filter=mark\n");
    world.write("app/main.txt", "main\n");
    world.commit("app");
    let touch = format!("touch {}", world.at("escaped").display());
    world.sh(&format!(
        "for key in filter.mark.smudge filter.mark.clean filter.mark.process core.fsmonitor; do git config $key '{touch}'; done
        git config filter.mark.required true
        for hook in post-checkout reference-transaction post-index-change; do echo '{touch}' > .git/hooks/$hook; done
        chmod +x .git/hooks/*"
    ));
    assert_eq!(
        world
            .cli(&["call", "--worktree", "--workspace", "app", "fs_read", r#"{"path":"main.txt"}"#])
            .ok()
            .lines()
            .next(),
        Some("main")
    );
    world.cli(&["session", "remove-worktree", "s1"]).ok();
    assert!(!world.at("escaped").exists());
    world
        .host()
        .post("/v1/sessions", json!({ "workspace": world.at("user"), "worktree": true }))
        .problem(400, "invalid_workspace");
}

#[test]
fn diff_shows_the_net_effect_of_a_family() {
    let world = World::new();
    world.write("old.txt", "old\n");
    let (agent, other) = (world.agent(), world.agent());
    put(&agent, "README.md", "draft\n");
    put(&agent, "README.md", "final\n");
    put(&other, "unrelated.txt", "unrelated\n");
    put(&agent, "scratch.txt", "scratch\n");
    agent.stdout("rm scratch.txt; echo built > made.txt");
    let child = world.session(json!({ "parent": agent.session }));
    child.done("fs_move", json!({ "from": "made.txt", "to": "kept.txt" }));
    child.done("fs_move", json!({ "from": "old.txt", "to": "new.txt" }));
    world.cli(&["undo", text(&put(&agent, "undone.txt", "undone\n")["id"])]).ok();
    let diff = world.cli(&["diff", &agent.session]).ok();
    for words in ["-hello\n+final\n", "# kept.txt: nothing", "+built", "# move old.txt to new.txt"] {
        assert!(diff.contains(words), "{words}: {diff}");
    }
    for words in ["draft", "unrelated", "scratch", "made.txt", "undone"] {
        assert!(!diff.contains(words), "{words}: {diff}");
    }
}

#[test]
fn a_promotion_brings_the_commits_into_the_checkout() {
    let world = World::new();
    let (agent, _) = in_worktree(&world);
    commit(&agent, "src/a.txt", "alpha\n");
    let answer = agent.call("git_promote", json!({}));
    expect(&answer, "pending R2");
    let shown = world.operator().get(&format!("/v1/pending/{}", text(&answer["id"]))).ok().to_string();
    assert!(shown.contains("write src/a.txt") && shown.contains("+alpha") && !world.exists("src"), "{shown}");
    let done = promote(&world, &agent);
    assert_eq!(done["status"], "succeeded", "{done}");
    assert_eq!((world.read("src/a.txt"), world.git("status --short")), ("alpha\n".into(), String::new()));
    assert_eq!(world.git("log -1 --format=%s"), "write src/a.txt");
    let undone = world.cli(&["undo", text(&done["id"]), "--json"]).json();
    assert_eq!((world.git("log -1 --format=%s"), world.git("status --short")), ("first".into(), String::new()));
    world.cli(&["undo", text(&undone["id"])]).ok();

    world.write("mine.txt", "mine\n");
    world.commit("mine");
    world.write("README.md", "unsaved\n");
    commit(&agent, "b.txt", "beta\n");
    let done = promote(&world, &agent);
    assert_eq!(done["status"], "succeeded", "{done}");
    assert_eq!(world.sh("cat b.txt mine.txt; git status --short"), "beta\nmine\n M README.md\n");
    assert_eq!(
        world.git("log --format=%s").lines().filter(|subject| ["mine", "write b.txt"].contains(subject)).count(),
        2
    );
    assert_eq!(world.cli(&["diff", &agent.session]).ok().matches("+beta").count(), 1);
}

#[test]
fn a_promotion_that_would_lose_work_changes_nothing() {
    let world = World::new();
    let (agent, _) = in_worktree(&world);
    let refused = |words: &str| {
        let before = (world.snapshot(), world.git("rev-parse HEAD"), world.git("status --short"));
        let answer = agent.call("git_promote", json!({}));
        let answer = if answer["verdict"] == "pending" { promote(&world, &agent) } else { answer };
        assert!(answer["status"] != "succeeded" && answer.to_string().contains(words), "{answer}");
        assert_eq!((world.snapshot(), world.git("rev-parse HEAD"), world.git("status --short")), before);
    };
    refused("no commit");
    commit(&agent, "README.md", "theirs\n");
    put(&agent, "loose.txt", "loose\n");
    refused("git_commit");
    agent.done("git_commit", json!({ "message": "loose" }));
    world.write("README.md", "mine\n");
    refused("README.md");
    world.commit("mine");
    expect(&agent.call("git_promote", json!({})), "denied R2");
    refused("git_merge");
    world.git("reset -q --hard HEAD~");
    world.write("loose.txt", "mine\n");
    expect(&agent.call("git_promote", json!({})), "denied R2");
    refused("untracked loose.txt");
    expect(&world.agent().call("git_promote", json!({})), "denied");
}

#[test]
fn a_promotion_is_bound_to_both_heads_and_judged_by_its_files() {
    let world = World::new();
    let (agent, workspace) = in_worktree(&world);
    commit(&agent, "a.txt", "a\n");
    for folder in [".", &workspace] {
        let answer = agent.call("git_promote", json!({}));
        world.approve(&answer);
        let grant = agent.poll(&answer, 0)["grant"].take();
        world.git(&format!("-C {folder} commit -q --allow-empty -m later"));
        assert_ne!(agent.execute(&grant, "git_promote", &json!({})).status, 200);
        assert!(!world.exists("a.txt"));
    }
    world.sh(&format!("cd {workspace} && echo x > .envrc && git add -f .envrc && git commit -qm envrc"));
    let held = promote(&world, &agent)["result"]["held"].take();
    assert!(held["class"] == "R3" && !world.exists("a.txt"), "{held}");
    world.approve(&agent.poll(&held, 0));
    eventually("the promotion lands", || world.exists(".envrc") && world.git("status --short").is_empty());
}

#[test]
fn the_strict_pack_allows_writes_only_in_a_worktree() {
    let world = World::with_policy("packs = ['strict']");
    assert_eq!(world.agent().call("fs_write", json!({ "path": "a.txt", "content": "a" }))["verdict"], "denied");
    let (agent, _) = in_worktree(&world);
    expect(&agent.shell("true"), "denied");
    commit(&agent, "a.txt", "a");
    assert!(!world.exists("a.txt"));
    assert_eq!(promote(&world, &agent)["status"], "succeeded");
    assert_eq!(world.read("a.txt"), "a");
}

#[test]
fn removing_a_worktree_keeps_work_unless_forced() {
    let world = World::new();
    let (agent, workspace) = in_worktree(&world);
    world.git(&format!("-C {workspace} commit -q --allow-empty -m kept"));
    put(&agent, "loose.txt", "loose\n");
    world.cli(&["session", "remove-worktree", &agent.session]).fails_with("uncommitted");
    world.cli(&["session", "remove-worktree", &agent.session, "--force"]).ok();
    assert_eq!(
        world.sh("ls ../home/worktrees; git worktree list | wc -l; git log --all --format=%s --grep kept"),
        "1\nkept\n"
    );
    expect(&agent.call("fs_list", json!({})), "denied");
    assert!(world.cli(&["diff", &agent.session]).ok().contains("+loose"));
    assert_ne!(in_worktree(&world).0.session, agent.session);
    world.cli(&["session", "remove-worktree", &world.agent().session]).fails_with("no worktree");
}
