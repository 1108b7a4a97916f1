//! Taking back a stretch of work, what the agent is told of it, and the history that leads a person there.

use crate::support::*;

fn put(agent: &Caller, path: &str, content: &str) -> Value {
    agent.done("fs_write", json!({ "path": path, "content": content }))
}

fn edit(agent: &Caller, path: &str, old: &str, new: &str) -> Value {
    agent.done("fs_edit", json!({ "path": path, "old": old, "new": new }))
}

fn commit(agent: &Caller) -> Value {
    agent.done("git_commit", json!({ "message": "work" }))
}

fn id(answer: &Value) -> &str {
    text(&answer["id"])
}

fn rewind(world: &World, name: &str) -> Value {
    world.cli(&["rewind", name, "--yes", "--json"]).json()
}

fn state(world: &World) -> String {
    world.snapshot() + &world.sh("cat .git/HEAD; git for-each-ref refs/heads; git ls-files --stage")
}

#[test]
fn a_rewind_takes_back_edits_commands_commits_and_branches_and_can_be_undone() {
    at_each_level("", |world, _| {
        world.write(".gitignore", "dist/\n");
        world.write("dist/old", "old");
        world.commit("ignore");
        let agent = world.agent();
        put(&agent, "kept", "kept\n");
        let before = state(world);
        let first = agent.done("git_switch", json!({ "branch": "work", "create": true }));
        edit(&agent, "README.md", "hello", "bye");
        agent.stdout("mkdir src; echo 1 > src/a; rm kept dist/old; echo new > dist/new");
        commit(&agent);
        let child = world.session(json!({ "parent": agent.session }));
        child.done("fs_move", json!({ "from": "src", "to": "lib" }));
        let after = state(world);

        let shown = world.cli(&["rewind", id(&first)]);
        for words in ["5 calls", "-bye", "+hello", "HEAD: work → main", "dist"] {
            assert!(shown.out.contains(words), "{words}: {shown:?}");
        }
        shown.fails_with("add --yes");
        assert_eq!(state(world), after);

        world.cli(&["hold"]).ok();
        let rewound = rewind(world, id(&first));
        assert_eq!(state(world), before);
        // Only the journal's pins reach the commit now.
        world.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
        world.cli(&["undo", id(&rewound)]).ok();
        assert_eq!(state(world), after);
        world.git("fsck --no-dangling");

        rewind(world, &agent.session);
        assert_eq!(world.git("status --porcelain"), "");
        assert_eq!(world.git("branch"), "* main");
    });
}

#[test]
fn edits_by_the_person_and_by_another_agent_stay() {
    let world = World::new();
    world.write("a", "1\r\n2\r\n3\r\n4\r\n");
    world.write("old-name", "text\n");
    let (agent, other) = (world.agent(), world.agent());
    let first = edit(&agent, "a", "2", "agent");
    edit(&other, "a", "4", "other");
    agent.stdout("mv old-name new-name");
    world.sh("sed -i s/1/person/ a; echo more >> new-name");
    edit(&agent, "a", "3", "again");
    rewind(&world, id(&first));
    assert_eq!(world.read("a"), "person\r\n2\r\n3\r\nother\r\n");
    assert_eq!(world.read("old-name"), "text\nmore\n");
    assert!(!world.exists("new-name"));
}

#[test]
fn a_conflict_names_the_lines_and_the_call_and_changes_nothing() {
    let world = World::new();
    world.write("a", "1\n2\n3\n4\n");
    let agent = world.agent();
    let first = put(&agent, "b", "b\n");
    let command = agent.shell("sed -i 's/[23]/agent/' a");
    commit(&agent);
    world.write("a", "1\nmine\nmine too\n4\n");
    let before = state(&world);
    let refused = world.cli(&["rewind", id(&first), "--yes"]);
    assert!(refused.err.contains(&format!("{} cannot be taken back", id(&command))), "{refused:?}");
    refused.fails_with("changed a where someone else has since, at lines 2-3");
    assert_eq!(state(&world), before);

    world.commit("mine");
    let before = state(&world);
    world.cli(&["rewind", id(&first), "--yes"]).fails_with("someone has since committed to the branch main");
    assert_eq!(state(&world), before);
}

#[test]
fn only_the_plan_that_was_shown_runs() {
    let world = World::new();
    let (agent, operator) = (world.agent(), world.operator());
    let route = format!("/v1/rewinds/{}", id(&put(&agent, "a", "a\n")));
    let changes: [&dyn Fn() -> Value; 2] = [&|| put(&agent, "b", "b\n"), &|| commit(&agent)];
    for change in changes {
        let plan = operator.get(&route).ok();
        change();
        operator.post(&route, json!({ "digest": plan["digest"] })).problem(409, "clash");
    }
    let plan = operator.get(&route).ok();
    agent.get(&route).problem(403, "forbidden");
    agent.post(&route, json!({ "digest": plan["digest"] })).problem(403, "forbidden");
    expect(&agent.call("rewind", json!({ "to": "p1", "entries": [] })), "denied");
    assert!(world.exists("a") && world.exists("b"));

    world.sh("touch README.md; git status; echo mine > unrelated");
    assert_eq!(operator.post(&route, json!({ "digest": plan["digest"] })).ok()["status"], "succeeded");
    assert!(!world.exists("a") && !world.exists("b") && world.exists("unrelated"));
    for name in ["p999", "s999", "yesterday"] {
        operator.get(&format!("/v1/rewinds/{name}")).problem(404, "not_found");
    }
}

#[test]
fn a_change_that_has_left_the_journal_refuses_the_whole() {
    let world = World::new();
    let agent = world.agent();
    let first = put(&agent, "a", "a\n");
    let committed = commit(&agent);
    let last = put(&agent, "b", "b\n");
    std::fs::remove_file(world.home("journal").join(id(&committed))).unwrap();
    let before = state(&world);
    let why = format!("{} cannot be taken back: it has left the journal", id(&committed));
    world.cli(&["rewind", id(&first), "--yes"]).fails_with(&why);
    assert_eq!(state(&world), before);
    rewind(&world, id(&last));
    assert!(world.exists("a") && !world.exists("b"));
}

#[test]
fn a_rewind_stops_running_calls_and_drops_held_changes() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let earlier = agent.call("fs_write", json!({ "path": ".envrc", "content": "earlier" }));
        let held = agent.shell("mkdir -p .github/workflows; echo x > .github/workflows/ci.yml");
        let script = format!("echo late > late; {} 600", world.marked_sleep());
        std::thread::scope(|scope| {
            let running = scope.spawn(|| agent.shell(&script));
            eventually("the command runs", || world.sleepers() == 1);
            assert!(world.cli(&["rewind", id(&held)]).out.contains("running"));
            assert_eq!(world.sleepers(), 1);
            rewind(world, id(&held));
            assert_eq!(running.join().unwrap()["status"], "failed");
        });
        assert_eq!(agent.poll(&json!({ "id": held["held"] }), 0)["stage"], "void");
        assert_eq!(agent.poll(&earlier, 0)["stage"], "pending");
        assert!(!world.exists("late") && !world.exists(".github"));
    });
}

#[test]
fn changes_are_taken_back_in_the_order_in_which_they_landed() {
    let world = World::new();
    let (agent, before) = (world.agent(), state(&world));
    let held = agent.shell("echo x > .envrc; echo held > README.md");
    let undone = edit(&agent, "README.md", "hello", "bye");
    world.cli(&["undo", id(&undone)]).ok();
    world.approve(&agent.poll(&json!({ "id": held["held"] }), 0));
    assert_eq!(world.read("README.md"), "held\n");
    rewind(&world, id(&held));
    assert_eq!(state(&world), before);
}

#[test]
fn a_rewind_lists_what_stays_and_leaves_the_label() {
    let world = World::with_policy("[[path]]\nname = 'pay'\nmatch = ['pay']\nlabel = 'confidential'");
    world.write("pay", "pay");
    world.sh("git init -q --bare ../remote.git; git remote add origin ../remote.git");
    let agent = world.agent();
    agent.stdout("mkdir -p node_modules/left; echo 1 > node_modules/left/index.js; echo 1 > a");
    let args = json!({ "remote": "origin", "branch": "main" });
    world.approve(&agent.call("git_push", args.clone()));
    let pushed = agent.done("git_push", args);
    agent.done("fs_read", json!({ "path": "pay" }));

    let shown = world.cli(&["rewind", &agent.session, "--yes"]).ok();
    let outside = shown.split_once("Cannot be recalled").unwrap().1;
    assert!(outside.contains(id(&pushed)) && outside.contains("git_push"), "{shown}");
    assert!(shown.contains("dependencies or caches in node_modules"), "{shown}");
    assert!(world.exists("node_modules/left/index.js") && !world.exists("a"));
    assert_eq!(world.cli(&["session", "list", "--json"]).json()[0]["course"]["label"]["class"], "confidential");
}

#[test]
fn rewinding_a_child_session_leaves_its_parents_work() {
    let world = World::with_policy("[limits]\nchild_depth = 2");
    let parent = world.agent();
    let child = world.session(json!({ "parent": parent.session }));
    put(&child, "child", "");
    put(&parent, "parent", "");
    put(&world.session(json!({ "parent": child.session })), "grandchild", "");
    rewind(&world, &child.session);
    assert_eq!(world.sh("ls"), "README.md\nparent\n");
}

#[test]
fn a_worktree_session_is_rewound_in_its_worktree() {
    let world = World::new();
    let agent = world.session(json!({ "worktree": true, "name": "job" }));
    let checkout = world.snapshot();
    let first = edit(&agent, "README.md", "hello", "bye");
    commit(&agent);
    let rewound = rewind(&world, id(&first));
    assert_eq!(agent.stdout("cat README.md; git log --format=%s; git status --porcelain"), "hello\nfirst\n");
    world.cli(&["undo", id(&rewound)]).ok();
    assert_eq!(agent.stdout("cat README.md; git log --format=%s; git status --porcelain"), "bye\nwork\nfirst\n");
    assert_eq!(world.snapshot(), checkout);

    world.approve(&agent.call("git_promote", json!({})));
    let promoted = agent.done("git_promote", json!({}));
    let shown = world.cli(&["rewind", id(&first), "--yes"]).ok();
    assert!(shown.contains(&format!("`grantgate undo {}` takes it back", id(&promoted))), "{shown}");
    assert_eq!(world.read("README.md"), "bye\n");
    world.cli(&["undo", id(&promoted)]).ok();
    assert_eq!((world.snapshot(), world.git("log --format=%s")), (checkout, "first".into()));
}

#[test]
fn a_version_that_only_the_index_held_comes_back() {
    let world = World::new();
    world.sh("echo staged > README.md; git add README.md; echo working > README.md");
    let (agent, before) = (world.agent(), state(&world));
    let first = commit(&agent);
    world.git("gc -q --prune=now");
    rewind(&world, id(&first));
    assert_eq!(state(&world), before);
    assert_eq!(world.git("show :README.md"), "staged");
}

#[test]
fn a_moved_workspace_is_rewound_in_its_new_place() {
    let world = World::new();
    let agent = world.agent();
    put(&agent, "a", "a\n");
    commit(&agent);
    world.sh("mkdir ../far; mv ../ws ../far/away; mkdir ../../ws");
    let mut rewind = world.program(binary());
    rewind.args(["rewind", &agent.session, "--yes"]).current_dir(world.at("far/away"));
    Ran::from(rewind.output().unwrap()).ok();
    assert_eq!(world.sh("cd ../far/away; ls; git log --format=%s"), "README.md\nfirst\n");
}

#[test]
fn each_session_of_the_family_is_told_once_also_after_a_restart() {
    let mut world = World::new();
    let (agent, stranger) = (world.agent(), world.agent());
    let child = world.session(json!({ "parent": agent.session }));
    let read = |agent: &Caller| agent.done("fs_read", json!({ "path": "README.md" }));
    let first = put(&agent, "a.txt", "a");
    let rewound = rewind(&world, id(&first));
    world.crash_and_restart();
    let told = read(&agent);
    assert!(text(&told["notice"]).contains("rewound") && text(&told["notice"]).contains("a.txt"), "{told}");
    assert!(text(&told["message"]).ends_with(text(&told["notice"])));
    assert!(text(&read(&child)["notice"]).contains("rewound"));
    world.crash_and_restart();
    let younger = world.session(json!({ "parent": agent.session }));
    for agent in [&agent, &child, &stranger, &younger] {
        assert_eq!(read(agent)["message"], "Done.");
    }
    world.cli(&["undo", id(&rewound)]).ok();
    assert!(text(&read(&agent)["notice"]).contains("undid"));
}

#[test]
fn the_model_is_told_over_mcp() {
    let world = World::new();
    let mut mcp = world.mcp(&[]);
    for (tool, args) in [("fs_read", json!({ "path": "README.md" })), ("fs_list", json!({}))] {
        mcp.call("fs_write", json!({ "path": tool, "content": "a" })).unwrap();
        rewind(&world, "s1");
        let call = mcp.begin(tool, args.clone());
        assert!(mcp.result(call).to_string().contains("The person rewound"));
        let call = mcp.begin(tool, args);
        assert!(!mcp.result(call).to_string().contains("The person rewound"));
    }
}

#[test]
fn diff_shows_one_call_with_its_refs_and_build_folders() {
    let world = World::new();
    world.write(".gitignore", "dist/\n");
    let agent = world.agent();
    put(&agent, "other", "other\n");
    let built = agent.shell("echo bye > README.md; mkdir dist; echo out > dist/out");
    let committed = commit(&agent);
    let diff = world.cli(&["diff", id(&built)]).ok();
    assert!(
        diff.contains("-hello\n+bye\n") && diff.contains("# build folder dist") && !diff.contains("other"),
        "{diff}"
    );
    assert!(world.cli(&["diff", id(&committed)]).ok().contains("# branch main: "));
    for call in [&built, &committed] {
        assert_eq!(world.cli(&["explain", id(call), "--json"]).json()["is_undoable"], true);
    }
    let idle = agent.shell("true");
    world.cli(&["diff", id(&idle)]).fails_with("no change");
    assert_eq!(world.cli(&["explain", id(&idle), "--json"]).json()["is_undoable"], false);
}

#[test]
fn the_log_finds_every_call_that_changed_a_path() {
    let world = World::new();
    world.sh("echo dist/ > .gitignore; mkdir here; ln -s ws ../link");
    let agent = world.agent();
    let written = put(&agent, "src/café.txt", "1");
    put(&agent, "src/café.txt.bak", "1");
    agent.done("fs_read", json!({ "path": "src/café.txt" }));
    let command = agent.shell("echo 2 >> src/café.txt; mkdir dist; echo 1 > dist/out");
    let moved = agent.done("fs_move", json!({ "from": "src", "to": "lib" }));
    let deleted = agent.done("fs_delete", json!({ "path": "lib", "recursive": true }));
    let found = |arguments: &[&str]| {
        let mut log = world.program(binary());
        log.args(["log", "--json", "--path"]).args(arguments).current_dir(world.ws("here"));
        Ran::from(log.output().unwrap()).json().as_array().unwrap().iter().map(id).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(found(&["../dist/out"]), [id(&command)]);
    for _ in ["from the journal", "from the receipts"] {
        assert_eq!(found(&["../src/café.txt"]), [id(&written), id(&command), id(&moved)]);
        assert_eq!(found(&["../../link/./lib/café.txt"]), [id(&moved), id(&deleted)]);
        assert_eq!(found(&["../lib/", "-n", "1"]), [id(&deleted)]);
        assert!(found(&["src/café.txt"]).is_empty());
        world.sh("rm -rf ../home/journal/*");
    }
}

#[test]
fn the_log_shows_a_script_without_its_secrets_and_the_audit_does_not() {
    let world = World::new();
    let (token, password) = (format!("ghp_{}", "a1B2".repeat(9)), "Zq7-kestrel-Vx29-Lm4");
    world.write(".env", format!("DB_PASSWORD={password}\n"));
    let ran = world.agent().shell(&format!(": marmalade {token}\n: quince {password}"));
    let (log, explained) = (world.cli(&["log"]).ok(), world.cli(&["explain", id(&ran)]).ok());
    assert!(log.contains("shell: : marmalade") && explained.contains("| : quince"), "{log}{explained}");
    let all = [log, explained, world.cli(&["log", "--json"]).ok(), world.sh("cat ../home/journal/*")].concat();
    assert!(!all.contains(&token) && !all.contains(password), "{all}");
    assert!(!world.cli(&["audit", "export"]).ok().contains("marmalade"));
}
