//! The local git tools, on real repositories and at each sandbox level.

use crate::support::*;

fn output(agent: &Caller, tool: &str, args: Value) -> String {
    text(&agent.result(tool, args)["output"]).into()
}

fn commit(agent: &Caller, message: &str) -> Value {
    agent.result("git_commit", json!({ "message": message }))
}

fn hook(world: &World, path: &str, script: &str) {
    world.write(path, format!("#!/bin/sh\n{script}\n"));
    world.sh(&format!("chmod +x {path}"));
}

/// Commits what a script changes on a new branch, and comes back.
fn branch(world: &World, name: &str, script: &str) {
    world.sh(&format!("git switch -qc {name}; {script}; git add -A; git commit -qm {name}; git switch -q -"));
}

fn assert_clean(world: &World) {
    assert_eq!(world.git("status --porcelain"), "");
    world.git("fsck --no-dangling");
    assert!(!world.exists(".git/index.lock") && !world.exists(".git/MERGE_HEAD"));
}

#[test]
fn an_agent_branches_edits_reviews_and_commits_unasked() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        agent.done("git_switch", json!({ "branch": "fix", "create": true }));
        world.write("README.md", "changed\n");
        world.write("src/né w*.rs", "new\n");
        let status = output(&agent, "git_status", json!({}));
        assert_eq!(status, "## fix\n M README.md\n?? \"src/né w*.rs\"\n");
        assert!(output(&agent, "git_diff", json!({})).contains("-hello\n+changed"));

        agent.done("git_commit", json!({ "message": "--amend", "paths": ["src/né w*.rs"] }));
        assert_eq!(world.git("status --porcelain"), "M README.md");
        world.sh("rm -r src");
        let answer = agent.done("git_commit", json!({ "message": "Second\n\nWhy." }));
        expect(&answer, "granted R1");
        assert_eq!(answer["result"]["commit"], world.git("rev-parse fix"));
        assert_eq!(world.git("log -1 --format='%an %ce %B'"), "Test test@example.com Second\n\nWhy.");
        assert_clean(world);
        assert_eq!(output(&agent, "git_log", json!({ "revision": "main..HEAD" })).lines().count(), 2);
        assert!(
            output(&agent, "git_diff", json!({ "from": "main", "to": "fix", "stat": true })).contains("1 file changed")
        );
        agent.fails("git_commit", json!({ "message": "nothing" }), "git_failed");

        agent.done("git_switch", json!({ "branch": "main" }));
        agent.done("git_switch", json!({ "branch": "main" }));
        assert_eq!((world.read("README.md"), world.git("branch --show-current")), ("hello\n".into(), "main".into()));
        agent.fails("git_switch", json!({ "branch": "absent" }), "not_found");
        agent.fails("git_switch", json!({ "branch": "fix", "create": true }), "git_failed");
        assert_clean(world);
    });
}

#[test]
fn a_restore_is_journalled() {
    at_each_level("", |world, _| {
        world.write("README.md", "hours of work\n");
        let answer = world.agent().done("git_restore", json!({ "paths": ["."] }));
        assert_eq!(world.read("README.md"), "hello\n");
        world.cli(&["undo", text(&answer["id"])]).ok();
        assert_eq!(world.read("README.md"), "hours of work\n");
    });
}

#[test]
fn the_tools_work_before_the_first_commit() {
    at_each_level("", |world, _| {
        world.sh("rm -rf .git; git init -q");
        let agent = world.agent();
        assert!(output(&agent, "git_status", json!({})).contains("?? README.md"));
        assert_eq!(output(&agent, "git_log", json!({})) + &output(&agent, "git_diff", json!({})), "");
        agent.done("git_switch", json!({ "branch": "trunk", "create": true }));
        commit(&agent, "root");
        assert_eq!(world.git("log --format=%s trunk"), "root");
        assert_clean(world);
    });
}

#[test]
fn the_tools_work_in_a_linked_worktree_and_a_submodule() {
    at_each_level("", |world, _| {
        world.sh("git worktree add -q ../linked; git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib");
        world.commit("lib");
        for place in ["linked", "ws/lib"] {
            let agent = world.session(json!({ "workspace": world.at(place) }));
            agent.done("git_switch", json!({ "branch": "work", "create": true }));
            write(&world.at(place).join("new"), "new\n");
            commit(&agent, "inside");
            assert_eq!(
                world.sh(&format!("cd ../{place}; git log -1 --format=%s work; git status --porcelain")),
                "inside\n"
            );
        }
        let agent = world.agent();
        assert!(agent.fails("git_switch", json!({ "branch": "work" }), "clash").contains("worktree"));
        commit(&agent, "bump");
        assert_eq!(world.git("rev-parse HEAD:lib"), world.git("-C lib rev-parse HEAD"));
        assert_clean(world);
    });
}

#[test]
fn the_tools_keep_each_form_of_repository_sound() {
    at_each_level("", |world, _| {
        for (init, form) in [
            ("--object-format=sha256", "git update-index --split-index"),
            ("", "git sparse-checkout set near"),
            ("", "git switch -q --detach"),
            ("", "git config core.autocrlf true; printf 'rules\\r\\n' > AGENTS.md"),
        ] {
            world.sh(&format!("rm -rf .git *; git init -q {init}; mkdir far near; echo 1 | tee far/a > near/a"));
            world.commit("first");
            branch(world, "side", "echo 2 > far/a; ln -s near/a link; echo x > \"$(printf 'odd\\377')\"");
            world.sh(&format!("{form}; echo 3 > near/a; chmod +x near/a"));
            let agent = world.agent();
            commit(&agent, "near");
            agent.done("git_merge", json!({ "revision": "side" }));
            assert_eq!(world.git("show HEAD:far/a HEAD:near/a"), "2\n3", "{form}");
            assert_clean(world);
            // Taking the protected file away again would need a review.
            world.sh("[ ! -e AGENTS.md ] || { git rm -q AGENTS.md; git commit -qm plain; }");
            agent.done("git_switch", json!({ "branch": "back", "create": true, "from": "side~" }));
            assert_eq!(world.read("near/a").trim(), "1");
            assert_clean(world);
        }
    });
}

#[test]
fn a_subfolder_sees_and_commits_only_itself() {
    at_each_level("", |world, _| {
        world.write("app/main.rs", "one\n");
        world.commit("app");
        branch(world, "beside", "echo other > other");
        world.sh("echo beside > README.md; git add README.md; echo two > app/main.rs");
        hook(world, ".husky/_/pre-commit", r#"exec sh "$(dirname "$(dirname "$0")")/pre-commit""#);
        world.write(".husky/pre-commit", "echo husky ran");
        world.git("config core.hooksPath .husky/_");
        let agent = world.session(json!({ "workspace": world.ws("app") }));
        assert_eq!(output(&agent, "git_status", json!({})), "## main\n M main.rs\n");
        assert!(text(&commit(&agent, "two")["output"]).contains("husky ran"));
        assert_eq!(world.git("show --format= --name-only"), "app/main.rs");
        assert_eq!(world.git("status --porcelain -uno"), "M  README.md");
        assert!(!output(&agent, "git_log", json!({ "patch": true })).contains("hello"));
        assert_eq!(agent.call("git_switch", json!({ "branch": "beside" }))["status"], "failed");
        assert_eq!(world.git("branch --show-current"), "main");
    });
}

#[test]
fn masked_files_are_neither_shown_nor_committed() {
    at_each_level("", |world, _| {
        world.sh("mkdir confidential; echo TOKEN=hunter2 > .env; echo hunter3 > confidential/plan");
        world.commit("secrets");
        world.sh("echo TOKEN=hunter4 > .env; echo TOKEN=hunter5 > .env.local; git add .env.local; echo new > new");
        let agent = world.agent();
        assert!(!output(&agent, "git_status", json!({})).contains(" D "));
        let shown = [
            agent.call("git_diff", json!({ "from": "HEAD~" })),
            agent.call("git_log", json!({ "patch": true })),
            agent.shell("git show HEAD:confidential/plan HEAD:.env"),
        ];
        assert!(
            shown.iter().all(|answer| answer["status"] == "succeeded" && !answer.to_string().contains("hunter")),
            "{shown:?}"
        );
        expect(&agent.call("git_commit", json!({ "message": "x", "paths": [".env"] })), "denied R4");
        commit(&agent, "new");
        assert_eq!(world.git("show --format= --name-status"), "A\tnew");
        assert_eq!(world.git("status --porcelain"), "M .env\nA  .env.local");
        agent.done("git_restore", json!({ "paths": ["."] }));
        assert_eq!(world.read(".env"), "TOKEN=hunter4\n");
        assert_eq!(world.git("ls-files -t .env"), "H .env");
    });
}

#[test]
fn a_file_that_is_moved_into_a_masked_folder_is_hidden_in_history_too() {
    at_each_level("", |world, _| {
        world.sh("echo hunter2 > first; echo hunter3 > second");
        world.commit("Add plans");
        let agent = world.agent();
        let shown = || agent.stdout("git show HEAD:first HEAD:second HEAD:README.md");
        assert_eq!(shown(), "hunter2\nhunter3\nhello\n");
        world.sh("mkdir -p confidential/deep; mv first confidential; cp README.md confidential");
        let text = shown();
        assert!(!text.contains("hunter2") && text.ends_with("hunter3\nhello\n"), "{text}");
        world.sh("mv second 'confidential/deep/two\nlines'");
        let text = shown();
        assert!(!text.contains("hunter") && text.ends_with("hello\n"), "{text}");
    });
}

#[test]
fn a_masked_file_that_equals_its_example_does_not_look_deleted() {
    at_each_level("", |world, _| {
        world.sh("echo A=1 | tee .env > .env.example");
        world.commit("twins");
        assert_eq!(output(&world.agent(), "git_status", json!({})), "## main\n");
    });
}

#[test]
fn a_confidential_commit_hides_the_repository_from_commands_and_raises_who_reads_it() {
    at_each_level("", |world, _| {
        world.write("confidential/plan", "hunter2\n");
        let (writer, reader) = (world.agent(), world.agent());
        writer.done("fs_read", json!({ "path": "confidential/plan" }));
        commit(&writer, "hunter2");
        assert_eq!(reader.shell("git log")["status"], "failed");
        assert!(output(&reader, "git_log", json!({})).contains("hunter2"));
        assert_eq!(reader.stdout("cat confidential/plan"), "hunter2\n");
    });
}

#[test]
fn hooks_filters_and_monitors_run_only_in_the_sandbox() {
    at_each_level("", |world, _| {
        let trace = format!("touch {} 2>/dev/null", world.at("escaped").display());
        branch(world, "side", "echo side > side.txt");
        world.write(".gitattributes", "*.txt filter=upper\n");
        for name in
            ["pre-commit", "post-commit", "post-merge", "post-checkout", "reference-transaction", "post-index-change"]
        {
            hook(world, &format!(".git/hooks/{name}"), &format!("{trace}; echo ran {name}"));
        }
        hook(world, ".git/hooks/commit-msg", r#"echo "Checked: yes" >> "$1""#);
        world.git(&format!("config filter.upper.clean '{trace}; sed s/quiet/LOUD/'"));
        world.git(&format!("config core.fsmonitor '{trace}; false'"));
        world.write("note.txt", "quiet\n");
        let agent = world.agent();
        assert!(text(&commit(&agent, "note")["output"]).contains("ran pre-commit"));
        assert!(output(&agent, "git_merge", json!({ "revision": "side" })).contains("ran post-merge"));
        assert!(output(&agent, "git_switch", json!({ "branch": "side" })).contains("ran post-checkout"));
        for tool in ["git_status", "git_diff", "git_log"] {
            agent.done(tool, json!({}));
        }
        assert!(!world.at("escaped").exists());
        assert_eq!(world.git("cat-file blob main:note.txt"), "LOUD");
        assert!(world.git("log -1 --format=%B main~").contains("Checked: yes"));
    });
}

#[test]
fn a_failing_hook_stops_the_commit_and_keeps_its_mending() {
    at_each_level("", |world, _| {
        hook(
            world,
            ".githooks/pre-commit",
            "grep -q tidy code || { echo tidy > code; echo untidy code >&2; exit 1; }\necho made > made; git add made",
        );
        world.git("config core.hooksPath .githooks");
        world.write("code", "mess\n");
        let (agent, args) = (world.agent(), json!({ "message": "code", "paths": ["code", ".githooks"] }));
        let answer = agent.call("git_commit", args.clone());
        assert!(answer["status"] == "failed" && text(&answer["result"]["output"]).contains("untidy code"), "{answer}");
        assert_eq!((world.git("rev-list --count HEAD"), world.read("code")), ("1".into(), "tidy\n".into()));
        agent.done("git_commit", args);
        assert_eq!(world.git("show HEAD:made"), "made");
        assert_clean(world);
    });
}

#[test]
fn what_a_hook_stages_is_checked() {
    at_each_level("", |world, _| {
        world.write(".env", "TOKEN=hunter2\n");
        world.commit("secret");
        let (agent, head) = (world.agent(), world.git("rev-parse HEAD"));
        world.write("new", "new\n");
        let stage = |id: &str, path: &str| format!("git update-index --add --cacheinfo 100644,$({id}),{path}");
        for (name, script, code) in [
            ("pre-commit", stage("echo x | git hash-object -w --stdin", ".github/workflows/ci.yml"), "forbidden"),
            ("pre-commit", stage("git rev-parse HEAD:.env", "notes"), "forbidden"),
            ("pre-commit", "git update-index --force-remove .env".into(), "forbidden"),
            ("post-commit", "rm \"$0\"; git commit --allow-empty -m more".into(), "clash"),
        ] {
            hook(world, &format!(".git/hooks/{name}"), &script);
            agent.fails("git_commit", json!({ "message": "new" }), code);
            world.sh(&format!("rm .git/hooks/{name}"));
            assert_eq!((world.git("rev-parse HEAD"), world.git("status --porcelain")), (head.clone(), "?? new".into()));
        }
    });
}

#[test]
fn commits_and_merges_are_signed_outside_the_sandbox_or_not_made() {
    at_each_level("", |world, _| {
        branch(world, "side", "echo side > side");
        world.sh(r#"mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
            echo "test@example.com $(cat ~/.ssh/id_ed25519.pub)" > ~/signers
            git config gpg.format ssh; git config gpg.ssh.allowedSignersFile ~/signers
            git config user.signingKey ~/.ssh/id_ed25519; git config commit.gpgSign yes"#);
        hook(world, ".git/hooks/pre-commit", &format!("! cat {}", world.at("user/.ssh/id_ed25519").display()));
        world.write("new", "new\n");
        let agent = world.agent();
        assert_eq!(commit(&agent, "signed")["commit"], world.git("rev-parse HEAD"));
        agent.done("git_merge", json!({ "revision": "side" }));
        assert_eq!(world.git("log -2 --first-parent --format='%G? %s'"), "G Merge branch 'side'\nG signed");
        assert_clean(world);

        world.sh("rm ~/.ssh/id_ed25519; echo more > new");
        assert!(agent.fails("git_commit", json!({ "message": "unsigned" }), "git_failed").contains("must be signed"));
        assert_eq!(world.git("log -1 --format=%G?"), "G");
    });
}

#[test]
fn a_conflict_is_aborted_or_concluded_by_a_commit() {
    at_each_level("", |world, _| {
        world.sh("git clone -q . ../origin; git remote add origin ../origin; cd ../origin; echo theirs | tee README.md > more; git add -A; git commit -qm theirs");
        world.sh("echo ours > README.md; git commit -qam ours; git fetch -q");
        let (agent, merge) = (world.agent(), json!({ "revision": "origin/main" }));
        assert_eq!(agent.call("git_merge", merge.clone())["result"]["conflicts"], json!(["README.md"]));
        assert_eq!(world.git("status --porcelain"), "UU README.md\nA  more");
        agent.done("git_merge", json!({ "abort": true }));
        assert_clean(world);

        agent.fails("git_merge", merge.clone(), "merge_conflict");
        agent.fails("git_merge", merge, "git_failed");
        assert_eq!(agent.result("git_status", json!({}))["merging"], world.git("rev-parse origin/main"));
        agent.fails("git_commit", json!({ "message": "markers" }), "git_failed");
        agent.done("fs_write", json!({ "path": "README.md", "content": "both\n" }));
        commit(&agent, "merged");
        assert_eq!(world.git("rev-parse HEAD^2"), world.git("rev-parse origin/main"));
        assert_clean(world);
    });
}

#[test]
fn a_merge_that_needs_a_review_lands_whole_or_not_at_all() {
    at_each_level("", |world, _| {
        branch(world, "ci", "mkdir -p .github/workflows; echo on > .github/workflows/ci.yml; echo plain > plain");
        let (agent, head) = (world.agent(), world.git("rev-parse HEAD"));
        let propose = || {
            let held = agent.result("git_merge", json!({ "revision": "ci" }))["held"].take();
            assert_eq!((world.git("rev-parse HEAD"), world.exists("plain")), (head.clone(), false));
            agent.poll(&held, 0)
        };
        let stale = propose();
        world.git("commit -q --allow-empty -m meanwhile");
        world.cli(&["approve", text(&stale["id"]), "--confirm", text(&stale["targets"][0])]);
        let ended = agent.poll(&stale, 10);
        assert_eq!(ended["status"], "failed", "{ended}");
        assert_clean(world);

        world.git("reset -q --hard HEAD~");
        let held = propose();
        world.approve(&held);
        assert_eq!(agent.poll(&held, 10)["status"], "succeeded");
        assert_eq!(world.git("rev-parse HEAD"), world.git("rev-parse ci"));
        assert_clean(world);
    });
}

#[test]
fn a_locked_index_or_a_forbidden_path_changes_nothing() {
    at_each_level("", |world, _| {
        branch(world, "plain", "echo plain > plain");
        branch(world, "settings", "echo '{}' > .mcp.json; echo plain > plain");
        let (agent, before) = (world.agent(), world.snapshot());
        agent.fails("git_switch", json!({ "branch": "settings" }), "forbidden");
        world.write(".git/index.lock", "");
        agent.fails("git_switch", json!({ "branch": "plain" }), "clash");
        assert!(world.exists(".git/index.lock"));
        assert_eq!((world.snapshot(), world.git("branch --show-current")), (before, "main".into()));
    });
}

#[test]
fn a_revision_spelt_like_an_option_is_refused_and_long_output_is_cut() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        for (tool, args) in [
            ("git_diff", json!({ "from": "--stat" })),
            ("git_diff", json!({ "to": "--stat" })),
            ("git_log", json!({ "revision": "--stat" })),
            ("git_merge", json!({ "revision": "--stat" })),
            ("git_switch", json!({ "branch": "--detach" })),
            ("git_switch", json!({ "branch": "new", "create": true, "from": "--force" })),
            ("git_restore", json!({ "paths": ["."], "from": "--ours" })),
        ] {
            assert_eq!(agent.call(tool, args)["verdict"], "denied");
        }
        world.write("README.md", "a line\n".repeat(100_000));
        let diff = agent.result("git_diff", json!({}));
        assert!(diff["truncated"] == true && text(&diff["output"]).len() < 50 << 10);
    });
}

#[test]
fn a_pointer_is_not_committed_without_its_large_file() {
    at_each_level("", |world, _| {
        world.write(".gitattributes", "*.bin filter=lfs\n");
        world
            .git("config filter.lfs.clean 'mkdir -p .git/lfs/objects/a/b; cat > .git/lfs/objects/a/b/c; echo pointer'");
        world.write("large.bin", "large\n");
        assert!(world.agent().fails("git_commit", json!({ "message": "large" }), "git_failed").contains("LFS"));
        assert_eq!(world.git("rev-list --count HEAD"), "1");
    });
}

#[test]
fn a_signing_program_that_stalls_is_ended() {
    let world = World::with_policy("[limits]\ncommand_seconds = 3");
    hook(&world, "../signer", &format!("{} 600", world.marked_sleep()));
    world.sh(&format!("git config gpg.program {}; git config commit.gpgSign yes", world.at("signer").display()));
    world.write("new", "new\n");
    assert!(world.agent().fails("git_commit", json!({ "message": "late" }), "timed_out").contains("signing took"));
    assert_eq!(world.git("log --format=%s"), "first");
    eventually("the signing program has ended", || world.sleepers() == 0);
}

#[test]
fn the_tools_work_with_packed_branches_and_a_detached_head() {
    let world = World::new();
    branch(&world, "side", "echo side > side");
    let agent = world.agent();
    for ready in ["git pack-refs --all", "git switch -q --detach main"] {
        world.sh(ready);
        world.write("README.md", ready);
        assert_eq!(commit(&agent, "edit")["commit"], world.git("rev-parse HEAD"));
        world.git("pack-refs --all");
        agent.done("git_switch", json!({ "branch": "side" }));
        assert_eq!((world.git("branch --show-current"), world.read("README.md")), ("side".into(), "hello\n".into()));
        assert_clean(&world);
    }
}

#[test]
fn a_switch_may_remove_any_number_of_committed_files() {
    let world = World::with_policy("[limits]\ndeleted_files = 2");
    branch(&world, "wide", "for n in 1 2 3 4; do echo $n > $n; done");
    let agent = world.agent();
    for name in ["wide", "main"] {
        agent.done("git_switch", json!({ "branch": name }));
        assert_eq!(world.git("branch --show-current"), name);
    }
    assert_clean(&world);
}

#[test]
fn stashes_and_the_reflog_show_and_a_hooks_stash_loses_nothing() {
    at_each_level("", |world, _| {
        world.write("other", "old\n");
        world.commit("from https://me:swordfish@example.com/a");
        world.sh("echo x > other; git stash push -qm parked; echo new > other; echo new > README.md");
        let agent = world.agent();
        let seen = agent.stdout("git stash list; git reflog; git rev-parse HEAD@{2}");
        assert!(seen.contains("parked") && seen.contains("first") && !seen.contains("swordfish"), "{seen}");

        hook(world, ".git/hooks/pre-commit", "git stash -q --keep-index; exit 1");
        let args = json!({ "message": "x", "paths": ["README.md"] });
        assert!(agent.fails("git_commit", args.clone(), "git_failed").contains("stash"));
        assert_eq!(world.read("other"), "new\n");
        hook(world, ".git/hooks/pre-commit", "git stash -q --keep-index && git stash pop -q");
        agent.done("git_commit", args);
        assert_eq!((world.read("other").as_str(), world.git("stash list").lines().count()), ("new\n", 1));
    });
}

#[test]
fn another_commit_does_not_join_a_held_one() {
    let world = World::new();
    hook(&world, ".git/hooks/pre-commit", "echo formatted > AGENTS.md");
    let agent = world.agent();
    let [first, second] = ["one", "two"].map(|text| {
        world.write("a.txt", text);
        agent.call("git_commit", json!({ "message": "fix", "paths": ["a.txt"] }))["held"].take()
    });
    assert!(first.is_string() && second.is_string() && first != second);
}

#[test]
fn a_hook_finds_what_pre_commit_has_installed_for_this_project_alone() {
    at_each_level("", |world, _| {
        let cache = world.at("user/.cache/pre-commit").display().to_string();
        world.sh(&format!("mkdir -p {cache}; cd {cache}; mkdir repoa repob; echo installed > repoa/f; echo swordfish | tee repob/f > patch1"));
        let rows = format!(
            "('https://a.test/ours:extra', 'v1', '{cache}/repoa'), ('https://me:swordfish@a.test/ours', 'v1', '{cache}/repob')"
        );
        let index = rusqlite::Connection::open(format!("{cache}/db.db")).unwrap();
        index.execute_batch(&format!("CREATE TABLE repos (repo, ref, path); INSERT INTO repos VALUES {rows}")).unwrap();
        world.write(".pre-commit-config.yaml", "repos:\n- repo: https://a.test/ours\n");
        hook(
            world,
            ".git/hooks/pre-commit",
            &format!(
                "cat {cache}/repo?/f {cache}/repoa/f {cache}/patch1; grep -ao 'ours:extra\\|swordfish' ~/.cache/pre-commit/db.db"
            ),
        );
        let said = output(&world.agent(), "git_commit", json!({ "message": "x" }));
        assert!(said.contains("installed") && said.contains("ours:extra") && !said.contains("swordfish"), "{said}");
    });
}

#[test]
fn files_in_a_hidden_folder_do_not_pass_for_deleted() {
    at_each_level("", |world, _| {
        let deep = vec!["d".repeat(200); 16].join("/");
        world.sh(&format!("mkdir -p {deep} shut/in; echo kept | tee {deep}/a shut/b > shut/in/c"));
        world.sh("git add -A; git commit -qm kept; chmod 0 shut");
        world.write("README.md", "changed\n");
        let agent = world.agent();
        let status = output(&agent, "git_status", json!({}));
        commit(&agent, "Edit");
        world.sh("chmod 700 shut");
        assert_eq!(status, "## main\n M README.md\n");
        assert_eq!(world.git("show --format= --name-status"), "M\tREADME.md");
        assert_clean(world);
    });
}
