//! git_push and git_fetch.

use std::sync::atomic::Ordering;

use crate::support::*;

const MANDATES: &str = "[[mandate]]\ntool = 'git_push'\ntargets = ['origin/fix*']\n[[mandate]]\ntool = 'git_fetch'\ntargets = ['origin']\n";

/// A bare `origin` that has `main`, and a local branch `fix` with one more commit.
fn world(policy: &str) -> World {
    let world = World::with_policy(policy);
    world.sh("git init -q --bare ../origin.git && git remote add origin ../origin.git && git push -q origin main && git switch -qc fix");
    commit(&world, "fix.txt", "fixed\n");
    world
}

fn commit(world: &World, path: &str, contents: &str) {
    world.write(path, contents);
    world.commit(&format!("write {path}"));
}

fn at_origin(world: &World, branch: &str) -> String {
    world.git(&format!("-C ../origin.git for-each-ref --format='%(objectname)' refs/heads/{branch}"))
}

/// Someone else adds a commit to a branch of the remote.
fn overtake(world: &World, branch: &str) -> String {
    world.sh(&format!("cd ../origin.git && git update-ref refs/heads/{branch} $(git commit-tree -m theirs -p {branch} {branch}^{{tree}})"));
    at_origin(world, branch)
}

fn push(branch: &str) -> Value {
    json!({ "remote": "origin", "branch": branch })
}

fn review(world: &World, answer: &Value) -> String {
    world.operator().get(&format!("/v1/pending/{}", text(&answer["id"]))).ok().to_string()
}

fn approve_and_push(world: &World, agent: &Caller, args: &Value) -> Value {
    let answer = agent.call("git_push", args.clone());
    world.approve(&answer);
    agent.execute(&agent.poll(&answer, 0)["grant"], "git_push", args).ok()
}

fn token() -> String {
    format!("ghp_{}", "a1B2".repeat(9))
}

#[test]
fn a_push_takes_one_approval_of_its_commits() {
    let world = world("");
    world.sh("git tag -am release v1 && git config push.followTags true");
    let agent = world.agent();
    let answer = agent.call("git_push", push("fix"));
    expect(&answer, "pending R2");
    let shown = review(&world, &answer);
    for words in ["Push 1 commit to origin/fix", "origin.git", "write fix.txt", "+fixed"] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    assert_eq!(at_origin(&world, "fix"), "");
    assert_eq!(approve_and_push(&world, &agent, &push("fix"))["status"], "succeeded");
    let head = world.git("rev-parse HEAD");
    assert_eq!((at_origin(&world, "fix"), world.git("rev-parse origin/fix")), (head.clone(), head));
    assert_eq!(world.git("-C ../origin.git tag"), "");
}

#[test]
fn a_new_commit_or_address_voids_an_approval() {
    for change in ["commit -q --allow-empty -m more", "config remote.origin.pushurl ../other.git"] {
        let world = world("");
        world.git("init -q --bare ../other.git");
        let agent = world.agent();
        let answer = agent.call("git_push", push("fix"));
        world.approve(&answer);
        let grant = agent.poll(&answer, 0)["grant"].take();
        world.git(change);
        assert_ne!(agent.execute(&grant, "git_push", &push("fix")).status, 200);
        assert_eq!(at_origin(&world, "fix") + &world.git("-C ../other.git for-each-ref"), "");
    }
}

#[test]
fn an_address_is_rewritten_once() {
    let world = world(MANDATES);
    let (origin, other) = (world.at("origin.git").display().to_string(), world.at("other.git").display().to_string());
    world.sh(&format!(
        "git init -q --bare {other} && git remote set-url origin short:name
        git config url.{origin}.insteadOf short:name && git config url.{other}.insteadOf {origin}"
    ));
    assert_eq!(world.agent().result("git_push", push("fix"))["url"], origin);
    assert_eq!(at_origin(&world, "fix"), world.git("rev-parse HEAD"));
}

#[test]
fn the_default_branch_a_forced_push_and_a_deletion_need_a_review() {
    let world = world(MANDATES);
    let agent = world.agent();
    expect(&agent.call("git_push", push("main")), "pending R3");
    agent.done("git_push", push("fix"));

    let theirs = overtake(&world, "fix");
    world.git("commit -q --amend -m reworded");
    let force = json!({ "remote": "origin", "branch": "fix", "force": true });
    expect(&agent.call("git_push", force.clone()), "pending R3");
    assert_eq!(approve_and_push(&world, &agent, &force)["status"], "failed");
    assert_eq!(at_origin(&world, "fix"), theirs);
    agent.done("git_fetch", json!({ "remote": "origin" }));
    assert!(review(&world, &agent.call("git_push", force.clone())).contains("theirs"));
    assert_eq!(approve_and_push(&world, &agent, &force)["status"], "succeeded");
    assert_eq!(at_origin(&world, "fix"), world.git("rev-parse HEAD"));

    let delete = json!({ "remote": "origin", "branch": "fix", "delete": true });
    expect(&agent.call("git_push", delete.clone()), "pending R3");
    assert_eq!(approve_and_push(&world, &agent, &delete)["status"], "succeeded");
    assert_eq!(at_origin(&world, "fix") + &world.git("for-each-ref refs/remotes/origin/fix"), "");
}

#[test]
fn a_default_branch_that_only_the_remote_knows_of_needs_a_review_too() {
    let world = world(MANDATES);
    world.sh("cd ../origin.git && git branch -m main fix");
    let (agent, before) = (world.agent(), at_origin(&world, "fix"));
    assert!(agent.fails("git_push", push("fix"), "clash").contains("default branch"));
    expect(&agent.call("git_push", push("fix")), "pending R3");
    assert_eq!(at_origin(&world, "fix"), before);
}

#[test]
fn a_credential_in_any_outgoing_commit_is_forbidden() {
    let token = token();
    let cases = [
        format!("echo {token} > a && git add a && git commit -qm a && git rm -q a && git commit -qm gone"),
        format!("printf '\\0\\0 {token}' > a && git add a && git commit -qm binary"),
        format!("git commit -q --allow-empty -m 'use {token}'"),
        format!("touch {token} && git add . && git commit -qm name"),
        format!(
            "git switch -qc side main && git commit -q --allow-empty -m side && git switch -q fix
                 git merge -q --no-commit side && echo {token} > a && git add a && git commit -qm merge"
        ),
        "echo PASSWORD=x9y > .env && git add -f .env && git commit -qm env && git rm -q .env && git commit -qm gone"
            .into(),
        "echo '# API_SECRET=hunterhunt' > .env.local && git add -f .env.local && git commit -qm env".into(),
        "mkdir .aws && echo A=1 > .aws/.env && git add -f .aws && git commit -qm env".into(),
        "echo A=1 > .netrc && git add -f .netrc && git commit -qm netrc".into(),
    ];
    let world = world(&format!("[limits]\nforbidden_attempts = 100\n{MANDATES}"));
    let start = world.git("rev-parse HEAD");
    for case in cases {
        world.sh(&format!("git reset -q --hard {start}\n{case}"));
        let answer = world.agent().call("git_push", push("fix"));
        expect(&answer, "denied R4");
        assert!(!(answer.to_string() + &world.cli(&["audit", "export"]).ok()).contains(&token), "{case}");
    }
    assert_eq!(at_origin(&world, "fix"), "");
}

#[test]
fn fixtures_and_what_the_remote_has_already_are_no_leak() {
    let world = world("fixtures = ['tests/keys/*.pem']");
    world.write(".env", "PASSWORD=correct-horse\n");
    world.write("kept.txt", format!("{}\n", token()));
    commit(&world, "settings.py", &format!("key = '{}'\n", token()));
    world.sh("git push -q origin fix && git rm -q .env && echo more >> kept.txt");
    world.write("settings.py", "key = from_environment()\n");
    commit(&world, "tests/keys/key.pem", &private_key());
    let answer = world.agent().call("git_push", push("fix"));
    expect(&answer, "pending R2");
    let shown = review(&world, &answer);
    assert!(
        shown.contains("+key = from_env") && !shown.contains(&token()) && !shown.contains("correct-horse"),
        "{shown}"
    );
}

#[test]
fn a_commit_with_a_confidential_file_is_not_pushed_under_a_mandate() {
    let world = world(MANDATES);
    commit(&world, "confidential/plan.txt", "the plan\n");
    world.sh("git rm -qr confidential && git commit -qm gone");
    assert_ne!(world.agent().call("git_push", push("fix"))["verdict"], "granted");
    assert_eq!(at_origin(&world, "fix"), "");
}

#[test]
fn a_message_written_after_a_confidential_read_is_not_pushed_by_a_later_session() {
    let world = world(MANDATES);
    write(&world.ws(".git/info/exclude"), "confidential\n");
    world.write("confidential/plan.txt", "the plan\n");
    world.write("fix.txt", "mended\n");
    let (reader, args) = (world.agent(), json!({ "path": "confidential/plan.txt" }));
    reader.done("fs_read", args);
    reader.done("git_commit", json!({ "message": "the plan" }));
    assert_ne!(world.agent().call("git_push", push("fix"))["verdict"], "granted");
    assert_eq!(at_origin(&world, "fix"), "");
}

#[test]
fn a_push_can_require_tests_on_its_very_tree() {
    let world = world(&format!("packs = ['make']\n[tool.git_push]\nrequires = ['tests_passed']\n{MANDATES}"));
    commit(&world, "Makefile", "test:\n\ttrue\n");
    let agent = world.agent();
    assert_eq!(agent.call("git_push", push("fix"))["verdict"], "denied");
    agent.done("command_run", json!({ "name": "make-test" }));
    agent.done("git_push", push("fix"));
    commit(&world, "more.txt", "more\n");
    assert_eq!(agent.call("git_push", push("fix"))["verdict"], "denied");
}

#[test]
fn a_worktree_of_a_subfolder_pushes_past_the_hook_in_hooks_path() {
    let world = world(MANDATES);
    commit(&world, "app/main.txt", "main\n");
    world.sh(
        r"mkdir ../hooks && printf '#!/bin/sh\ngrep -q fix-good\n' > ../hooks/pre-push && chmod +x ../hooks/pre-push",
    );
    world.git(&format!("config core.hooksPath {}", world.at("hooks").display()));
    let agent = world.session(json!({ "workspace": world.ws("app"), "worktree": true }));
    for (branch, status) in [("fix-bad", "failed"), ("fix-good", "succeeded")] {
        world.git(&format!("branch {branch}"));
        assert_eq!(agent.call("git_push", push(branch))["status"], status);
        assert_eq!(at_origin(&world, branch).is_empty(), status == "failed");
    }
}

#[test]
fn only_plain_names_of_configured_remotes_are_taken() {
    let world = world(MANDATES);
    world.sh("git init -q --bare inner.git && git remote add inner inner.git");
    let agent = world.agent();
    let path = world.at("origin.git").display().to_string();
    let remotes = ["--all", "nowhere", "inner", "", &path].map(|remote| (remote, "fix"));
    let branches =
        ["--force", "+fix", "fix:main", "fix~1", "*", "HEAD", "refs/tags/v1", "a\nb"].map(|branch| ("origin", branch));
    for (remote, branch) in remotes.into_iter().chain(branches) {
        for tool in ["git_push", "git_fetch"] {
            expect(&agent.call(tool, json!({ "remote": remote, "branch": branch })), "denied");
        }
    }
}

#[test]
fn a_rejected_push_is_mended_by_fetch_and_merge() {
    let world = world(MANDATES);
    let agent = world.agent();
    agent.done("git_push", push("fix"));
    let theirs = overtake(&world, "fix");
    commit(&world, "more.txt", "more\n");
    assert!(agent.fails("git_push", push("fix"), "git_failed").contains("git_fetch, then git_merge"));
    let fetched = agent.result("git_fetch", push("fix"));
    assert_eq!((&fetched["updated"][0]["name"], &fetched["updated"][0]["to"]), (&json!("origin/fix"), &json!(theirs)));
    agent.done("git_merge", json!({ "revision": "origin/fix" }));
    agent.done("git_push", push("fix"));
    assert_eq!(at_origin(&world, "fix"), world.git("rev-parse HEAD"));
}

#[test]
fn the_pre_push_hook_runs_in_the_sandbox_and_no_other_runs() {
    at_each_level(MANDATES, |world, _| {
        let escaped = world.at("escaped").display().to_string();
        world.sh(&format!(
            r#"git init -q --bare ../origin.git && git remote add origin ../origin.git && git switch -qc fix
            printf '#!/bin/sh\ntouch {escaped}\nread local rest\necho "$1 $local"\ntest -e ready\n' > .git/hooks/pre-push
            printf '#!/bin/sh\ntouch {escaped}\n' > .git/hooks/reference-transaction
            chmod +x .git/hooks/* && git config core.fsmonitor 'touch {escaped}'"#
        ));
        let agent = world.agent();
        let refused = agent.call("git_push", push("fix"));
        assert!(
            refused["status"] == "failed" && text(&refused["result"]["messages"]).contains("origin refs/heads/fix"),
            "{refused}"
        );
        assert_eq!(at_origin(world, "fix"), "");
        world.write("ready", "");
        agent.done("git_push", push("fix"));
        agent.done("git_fetch", json!({ "remote": "origin" }));
        assert_eq!(at_origin(world, "fix"), world.git("rev-parse HEAD"));
        assert!(!world.at("escaped").exists());
    });
}

#[test]
fn a_remote_that_declines_fails_and_one_that_stalls_is_unknown() {
    let world = world(&format!("[limits]\ncommand_seconds = 3\n{MANDATES}"));
    let hook = |script: &str| {
        world.sh(&format!(
            "cd ../origin.git/hooks && printf '#!/bin/sh\\n{script}\\n' > pre-receive && chmod +x pre-receive"
        ))
    };
    let agent = world.agent();
    hook("echo not today; exit 1");
    let declined = agent.call("git_push", push("fix"));
    assert!(
        declined["status"] == "failed" && text(&declined["result"]["messages"]).contains("not today"),
        "{declined}"
    );
    hook(&format!("{} 600", world.marked_sleep()));
    assert_eq!(agent.call("git_push", push("fix"))["status"], "unknown");
    eventually("git's children have ended", || world.sleepers() == 0);
}

#[test]
fn https_uses_the_credential_helper_and_sends_nothing_twice() {
    let world = world(MANDATES);
    let (server, agent) = (GitHttp::start(&world), world.agent());
    world.git(&format!("remote set-url origin https://{}/origin.git", server.web.host));
    world.git("remote set-head origin main");
    agent.fails("git_push", push("fix"), "network_failed");
    world.git("config --global credential.helper store");
    write(&world.at("user/.git-credentials"), format!("https://me:{}@{}\n", GitHttp::PASSWORD, server.web.host));
    agent.done("git_push", push("fix"));

    commit(&world, "more.txt", "more\n");
    server.hangs_up.store(true, Ordering::SeqCst);
    assert_eq!(agent.call("git_push", push("fix"))["status"], "unknown");
    assert_eq!(server.pushes(), 2);
    agent.done("git_fetch", json!({ "remote": "origin" }));
    assert_eq!(world.git("rev-parse origin/fix"), world.git("rev-parse HEAD"));
}

#[test]
fn a_password_in_an_address_is_used_and_never_shown() {
    let world = world("");
    let (server, agent) = (GitHttp::start(&world), world.agent());
    for (password, status) in [("wrong-password", "failed"), (GitHttp::PASSWORD, "succeeded")] {
        world.git(&format!("remote set-url origin https://me:{password}@{}/origin.git", server.web.host));
        let shown = review(&world, &agent.call("git_push", push("fix")));
        let answer = approve_and_push(&world, &agent, &push("fix"));
        assert_eq!(answer["status"], status, "{answer}");
        let seen =
            [shown, answer.to_string(), world.cli(&["audit", "export"]).ok(), world.sh("cat ../broker.log")].concat();
        assert!(!seen.contains(password), "{seen}");
    }
}

#[test]
#[ignore = "needs sshd"]
fn ssh_uses_the_persons_key_and_never_prompts() {
    let world = world(MANDATES);
    let (sshd, agent) = (Sshd::start(&world), world.agent());
    world.git(&format!("remote set-url origin ssh://127.0.0.1:{}{}", sshd.port, world.at("origin.git").display()));
    agent.done("git_push", push("fix"));
    assert_eq!(at_origin(&world, "fix"), world.git("rev-parse HEAD"));
    let theirs = overtake(&world, "main");
    agent.done("git_fetch", json!({ "remote": "origin" }));
    assert_eq!(world.git("rev-parse origin/main"), theirs);

    commit(&world, "more.txt", "more\n");
    world.sh("ssh-keygen -q -p -N passphrase -f ~/.ssh/id_ed25519");
    agent.fails("git_push", push("fix"), "network_failed");
    assert_eq!(at_origin(&world, "fix"), world.git("rev-parse HEAD~"));
}

#[test]
fn a_marked_file_keeps_its_label_in_a_subfolder_and_in_another_worktree() {
    let world = world(MANDATES);
    commit(&world, "app/main.txt", "main\n");
    world.sh("git worktree add -q ../linked main; echo confidential > .git/info/exclude");
    world.write("confidential/p.txt", "merger\n");
    let writer = world.agent();
    writer.done("fs_read", json!({ "path": "confidential/p.txt" }));
    writer.done("fs_write", json!({ "path": "n.txt", "content": "merger\n" }));
    world.commit("notes");
    for workspace in [world.ws("app"), world.at("linked")] {
        let agent = world.session(json!({ "workspace": workspace }));
        let diff = agent.result("git_diff", json!({ "from": "main", "to": "fix" })).to_string();
        assert!(diff.contains("+main") && !diff.contains("merger"), "{diff}");
        expect(&agent.call("git_push", push("fix")), "pending R3");
    }
    assert_eq!(at_origin(&world, "fix"), "");
}

#[test]
fn a_value_from_a_credential_file_above_the_workspace_is_not_pushed() {
    let world = world(MANDATES);
    world.sh("echo .env > .git/info/exclude; echo API_SECRET=hunterhunt > .env");
    commit(&world, "app/main.txt", "hunterhunt\n");
    let answer = world.session(json!({ "workspace": world.ws("app") })).call("git_push", push("fix"));
    expect(&answer, "denied R4");
    assert!(answer.to_string().contains("from ../.env") && !answer.to_string().contains("hunterhunt"), "{answer}");
    assert_eq!(at_origin(&world, "fix"), "");
}

#[test]
fn a_dotenv_file_with_no_secret_is_pushed_and_not_shown() {
    let world = world("");
    world.write(".env.example", "PORT=1234\n");
    commit(&world, ".env.development", "NEXT_PUBLIC_URL=http://localhost:3000\nGIT_AUTHOR_EMAIL=test@example.com\n");
    let agent = world.agent();
    let answer = agent.call("git_push", push("fix"));
    expect(&answer, "pending R2");
    let shown = review(&world, &answer);
    assert!(shown.contains("+PORT=1234") && shown.contains("+fixed") && !shown.contains("localhost:3000"), "{shown}");
    assert_eq!(approve_and_push(&world, &agent, &push("fix"))["status"], "succeeded");

    commit(&world, "confidential/.env", "PORT=1\n");
    expect(&agent.call("git_push", push("fix")), "pending R3");
}

#[test]
fn no_attribute_or_stray_byte_hides_a_script_from_the_review() {
    let world = world("");
    world.write(".gitattributes", "*.sh -diff\n");
    world.write("a.js", "// \0\nrun(one)\n");
    world.write("logo.png", [0x89, 0, 0xff, 0xfe, 0xfd]);
    commit(&world, "b.sh", "run two\n");
    let shown = review(&world, &world.agent().call("git_push", push("fix")));
    assert!(["+run(one)", "+run two", "binary data"].iter().all(|text| shown.contains(text)), "{shown}");
}
