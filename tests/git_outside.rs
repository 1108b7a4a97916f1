//! Git outside the sandbox: which settings it obeys, and which objects a command gets.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

const MANDATES: &str = "[[mandate]]\ntool = 'git_push'\ntargets = ['origin/fix']\n\
                        [[mandate]]\ntool = 'git_fetch'\ntargets = ['origin']\n";

/// Prints every object that a command can reach, whether or not anything names it.
const DUMP: &str = "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n' | rev";

fn restart_with(world: &mut World, variables: &[(&str, &str)]) {
    world.stop();
    for (name, value) in variables {
        world.env.push(((*name).into(), (*value).into()));
    }
    world.start();
}

/// Makes the person, the broker and the sandbox use the git of `.ci/git`.
fn use_newest_git(world: &mut World) {
    let folder = installed("git").canonicalize().unwrap();
    world.set_policy(&format!("{MANDATES}[sandbox]\nread = ['{}']\n", folder.display()));
    let bin = format!("{}/bin", folder.display());
    restart_with(world, &[("GRANTGATE_GIT_PATH", &bin), ("PATH", &format!("{bin}:/usr/bin:/bin"))]);
    assert_eq!(world.agent().stdout("git --version"), world.sh(&format!("{}/bin/git --version", folder.display())));
}

fn add_origin(world: &World) {
    world.sh("git init -q --bare ../origin.git; git remote add origin ../origin.git; git push -q origin main");
    world.git("switch -qc fix");
}

fn script(world: &World, path: &str, body: &str) {
    write(&world.at(path), format!("#!/bin/sh\n{body}\n"));
    world.sh(&format!("chmod +x ../{path}"));
}

fn commit(agent: &Caller, path: &str) -> Value {
    agent.done("fs_write", json!({ "path": path, "content": "new\n" }));
    agent.call("git_commit", json!({ "message": path }))
}

fn push() -> Value {
    json!({ "remote": "origin", "branch": "fix" })
}

fn token(seed: &str) -> String {
    format!("ghp_{seed}{}", "a1B2".repeat(8))
}

/// The dump is reversed in the sandbox, so that no scrubbing of results can hide what a command read.
fn readable(agent: &Caller) -> String {
    let dump = agent.stdout(DUMP);
    dump.lines().map(|line| line.chars().rev().collect::<String>() + "\n").collect()
}

#[track_caller]
fn assert_unreadable(agent: &Caller, secret: &str) {
    let objects = readable(agent);
    assert!(objects.contains("hello") && !objects.contains(secret), "{objects}");
}

#[test]
fn git_outside_gets_only_allowed_settings_from_every_source() {
    let mut world = World::with_policy(MANDATES);
    add_origin(&world);
    // The signing program shows what the git that starts it was given.
    let seen = world.at("seen").display().to_string();
    script(&world, "signer", &format!("{{ git config --list; env; }} > {seen}; exit 1"));
    script(&world, "ssh", "for last; do :; done; exec sh -c \"$last\"");
    world.sh(&format!(
        r#"git remote set-url origin short:origin.git
        git config --global url.host:{root}/.insteadOf short:
        git config --file ../system ssh.variant simple; git config --file ../system future.system x
        git config --global future.global x; git config core.futureLocal x
        git config extensions.worktreeConfig true; git config --worktree future.worktree x
        git config --worktree http.https://example.com.proxy 'a "b" \c'
        git config include.path ../../included; git config --file ../included future.included x"#,
        root = world.at("").display()
    ));
    let system = world.at("system").display().to_string();
    let variables = [
        ("GIT_CONFIG_SYSTEM", system.as_str()),
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "future.counted"),
        ("GIT_CONFIG_VALUE_0", "x"),
        ("GIT_CONFIG_KEY_1", "credential.username"),
        ("GIT_CONFIG_VALUE_1", "counted"),
        ("GIT_CONFIG_PARAMETERS", "'future.parameter=x'"),
        ("GIT_FUTURE", "x"),
        ("GIT_SSL_CAPATH", "kept"),
    ];
    restart_with(&mut world, &variables);
    let agent = world.agent();
    assert_eq!(commit(&agent, "new")["status"], "succeeded");
    world.sh(&format!("git config --file ../included core.sshCommand {}", world.at("ssh").display()));
    agent.done("git_push", push());
    assert_eq!(world.git("-C ../origin.git rev-parse fix"), world.git("rev-parse HEAD"));

    world.sh(&format!("git config commit.gpgSign true; git config gpg.program {}", world.at("signer").display()));
    assert_eq!(commit(&agent, "signed")["status"], "failed");
    let seen = std::fs::read_to_string(seen).unwrap();
    assert!(!seen.to_lowercase().contains("future"), "{seen}");
    for kept in ["ssh.variant=simple", r#"proxy=a "b" \c"#, "credential.username=counted", "GIT_SSL_CAPATH=kept"] {
        assert!(seen.contains(kept), "{kept}: {seen}");
    }
}

#[test]
#[ignore = "needs git 2.54"]
fn configured_hooks_run_only_in_the_sandbox() {
    at_each_level("", |world, _| {
        use_newest_git(world);
        add_origin(world);
        world.write("hook.sh", format!("touch {} 2>/dev/null; echo hook ran\n", world.at("escaped").display()));
        // Outside the sandbox, git would start the hook in `.git`.
        world.sh("git config hook.all.command 'cd \"${PWD%/.git*}\"; sh hook.sh'
            for event in reference-transaction post-index-change post-commit post-checkout pre-push; do
                git config --add hook.all.event $event
            done");
        let agent = world.agent();
        let answer = commit(&agent, "new");
        assert!(answer["status"] == "succeeded" && answer.to_string().contains("hook ran"), "{answer}");
        agent.done("git_push", push());
        agent.done("git_fetch", json!({ "remote": "origin" }));
        agent.done("git_switch", json!({ "branch": "other", "create": true }));
        world.session(json!({ "worktree": true })).done("git_status", json!({}));
        assert!(!world.at("escaped").exists());
    });
}

#[test]
#[ignore = "needs git 2.54"]
fn a_configured_hook_that_fails_stops_the_commit_or_the_push() {
    at_each_level("", |world, _| {
        use_newest_git(world);
        add_origin(world);
        script(world, "user/own/lint", "echo \"lint $1\"; test -e tidy");
        world.sh(r#"git config --global hook.lint.command '~/own/lint strictly'; git config --global hook.lint.event pre-commit
            git config hook.gate.command 'f() { read ref rest; echo "$1 $ref"; test -e ready; }; f'
            git config hook.gate.event pre-push"#);
        let agent = world.agent();
        let refused = commit(&agent, "new");
        assert!(refused["status"] == "failed" && refused.to_string().contains("lint strictly"), "{refused}");
        assert_eq!(world.git("rev-list --count HEAD"), "1");
        assert_eq!(commit(&agent, "tidy")["status"], "succeeded");

        let refused = agent.call("git_push", push());
        assert!(refused["status"] == "failed" && refused.to_string().contains("origin refs/heads/fix"), "{refused}");
        assert_eq!(world.git("-C ../origin.git branch --list fix"), "");
        world.write("ready", "");
        agent.done("git_push", push());
        assert_eq!(world.git("-C ../origin.git rev-parse fix"), world.git("rev-parse HEAD"));
    });
}

#[test]
#[ignore = "needs git 2.54"]
fn each_format_of_repository_commits_pushes_and_gets_a_worktree() {
    at_each_level("", |world, _| {
        use_newest_git(world);
        for format in ["--ref-format=files", "--ref-format=reftable", "--object-format=sha256"] {
            world.sh(&format!(
                "rm -rf .git ../origin.git *; git init -q {format}; git init -q --bare {format} ../origin.git
                git remote add origin ../origin.git; echo hello > README.md; git add .; git commit -qm first
                git gc -q; git switch -qc fix"
            ));
            let agent = world.agent();
            assert_eq!(commit(&agent, "new")["status"], "succeeded", "{format}");
            agent.done("git_push", push());
            agent.done("git_fetch", json!({ "remote": "origin" }));
            assert_eq!(world.git("rev-parse origin/fix"), world.git("rev-parse HEAD"), "{format}");
            let apart = world.session(json!({ "worktree": true }));
            assert_eq!(apart.stdout("cat new"), "new\n", "{format}");
            world.git("fsck --no-dangling");
        }
    });
}

#[test]
fn a_repository_that_safe_directory_refuses_is_refused_until_the_person_trusts_it() {
    at_each_level(MANDATES, |world, _| {
        add_origin(world);
        script(world, "signer", &format!("touch {}; exit 1", world.at("escaped").display()));
        world.sh(&format!("git config commit.gpgSign true; git config gpg.program {}", world.at("signer").display()));
        // Only root can give files away, so git's own switch stands in for another owner.
        let real = world.sh("command -v git");
        script(world, "bin/git", &format!("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {} \"$@\"", real.trim()));
        restart_with(world, &[("GRANTGATE_GIT_PATH", &world.at("bin").display().to_string())]);
        let agent = world.agent();
        let cure = format!("git config --global --add safe.directory '{}'", world.at("ws").display());
        let answers = [
            commit(&agent, "new"),
            agent.call("git_status", json!({})),
            agent.call("git_merge", json!({ "revision": "main" })),
            agent.call("git_push", push()),
        ];
        for answer in answers {
            assert!(answer["status"] != "succeeded" && answer.to_string().contains(&cure), "{answer}");
        }
        assert!(!world.at("escaped").exists());

        world.sh(&format!("{cure}; git config commit.gpgSign false"));
        agent.done("git_commit", json!({ "message": "trusted" }));
        assert_eq!(world.git("log -1 --format=%s"), "trusted");
    });
}

#[test]
fn a_sessions_worktree_is_an_ordinary_one_with_the_checkouts_own_settings() {
    let mut world = World::new();
    world.sh("mkdir near far; echo 1 | tee near/a > far/a");
    world.commit("two folders");
    world.sh("git sparse-checkout set near; git config --worktree user.name Apart");
    assert_eq!(world.session(json!({ "worktree": true })).stdout("ls"), "README.md\nnear\n");
    world.crash_and_restart();
    let inside = "cd \"$(git worktree list --porcelain | sed -n 's/^worktree //p' | grep -v '/gg[^/]*/ws$')\"";
    assert_eq!(world.sh(&format!("{inside}; git status --porcelain; git config user.name")), "Apart\n");
}

#[test]
fn a_command_gets_no_object_that_nothing_reaches() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let leave =
            |value: &str| world.sh(&format!("echo KEY={value} > .env; git add .; git reset -q; echo A=1 >> .env"));
        leave("hunter1");
        assert_unreadable(&agent, "hunter");
        leave("hunter2");
        assert_unreadable(&agent, "hunter");
        // In one pack with the whole history, and then in a pack of their own.
        for repack in ["repack -qad --keep-unreachable", "gc -q"] {
            world.git(repack);
            assert_unreadable(&agent, "hunter");
        }
        world.sh("git init -q ../lender; echo hunter3 | git -C ../lender hash-object -w --stdin
            echo \"$PWD/../lender/.git/objects\" > .git/objects/info/alternates
            git worktree add -q ../linked; cd ../linked; echo hunter4 > notes; git add notes
            git tag loose $(echo hunter5 | git hash-object -w --stdin)");
        assert_unreadable(&agent, "hunter");
        assert!(agent.stdout("git log --all --format=%s").contains("first"));
    });
}

#[test]
fn an_object_that_appears_while_a_command_runs_stays_out_of_its_reach() {
    at_each_level("", |world, _| {
        let (agent, sleep) = (world.agent(), world.marked_sleep());
        std::thread::scope(|scope| {
            let command =
                scope.spawn(|| agent.stdout(&format!("{sleep} 600; git cat-file --batch-all-objects --batch")));
            eventually("the command runs", || world.sleepers() == 1);
            world.sh("echo hunter2 | git hash-object -w --stdin");
            world.wake_sleepers();
            let objects = command.join().unwrap();
            assert!(objects.contains("hello") && !objects.contains("hunter"), "{objects}");
        });
    });
}

#[test]
fn a_token_is_readable_through_git_only_while_a_commit_holds_it() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        for (seed, keep) in [
            ("Stag", "git add config.py"),
            ("Stsh", "git stash -qu"),
            ("Rflg", "git add config.py; git commit -qm oops; git reset -q --hard HEAD~"),
        ] {
            world.write("config.py", format!("token = '{}'\n", token(seed)));
            world.sh(keep);
            assert_unreadable(&agent, &token(seed));
            agent.stdout("git status; git diff --cached; git log -p --all --reflog");
            world.git("reset -q --hard");
        }

        world.write("config.py", format!("token = '{}'\n", token("Kept")));
        world.git("add config.py");
        assert_unreadable(&agent, &token("Kept"));
        world.commit("kept");
        assert!(readable(&agent).contains(&token("Kept")));
        world.sh("echo edited >> config.py; git add config.py");
        assert_eq!(agent.stdout("git show :config.py | tail -1"), "edited\n");
        world.git("reset -q --hard");
        world.git("reset -q --hard HEAD~");
        assert_unreadable(&agent, &token("Kept"));
    });
}

#[test]
fn a_clean_pack_is_shared_and_later_commits_do_not_pile_up_packs() {
    at_each_level("", |world, _| {
        world.git("gc -q");
        let pack = world.ws(world.sh("ls .git/objects/pack/*.pack").trim());
        let agent = world.agent();
        assert!(readable(&agent).contains("hello"));
        // In the repository, in the store that its worktrees share, and in this workspace's.
        assert_eq!(pack.metadata().unwrap().nlink(), 3);
        for round in 0..30 {
            world.write("counter", format!("{round}\n"));
            world.commit("count");
            assert_eq!(agent.stdout("git show HEAD:counter"), format!("{round}\n"));
        }
        let packs = agent.stdout("git fsck --no-dangling >&2 && ls $(cat .git/objects/info/alternates)/pack/*.idx");
        assert!(packs.lines().count() <= 24, "{packs}");
    });
}

#[test]
fn history_that_a_shallow_or_partial_clone_downloads_later_is_judged_and_shown() {
    at_each_level("", |world, _| {
        world.sh("echo KEY=hunter2 > .env; echo earlier > notes; git config uploadpack.allowFilter true");
        world.commit("earlier");
        world.sh("git rm -q .env; echo later > notes");
        world.commit("later");
        for (name, option, download) in
            [("shallow", "--depth=1", "fetch -q --unshallow"), ("partial", "--filter=blob:none", "log -p")]
        {
            world.sh(&format!("git clone -q {option} file://$PWD ../{name}"));
            let agent = world.session(json!({ "workspace": world.at(name) }));
            assert_eq!(commit(&agent, "new")["status"], "succeeded", "{name}");
            assert_unreadable(&agent, "hunter");
            world.git(&format!("-C ../{name} {download}"));
            assert_eq!(agent.stdout("git show HEAD~2:notes"), "earlier\n");
            assert_unreadable(&agent, "hunter");
        }
    });
}

#[test]
fn git_works_with_the_home_on_another_file_system_and_puts_nothing_among_the_packs() {
    at_each_level("", |world, _| {
        let home = tempfile::tempdir_in("/dev/shm").unwrap();
        assert_ne!(home.path().metadata().unwrap().dev(), world.ws("").metadata().unwrap().dev());
        restart_with(world, &[("GRANTGATE_HOME", home.path().to_str().unwrap())]);
        let changed = || world.ws(".git/objects/pack").metadata().unwrap().modified().unwrap();
        let (agent, before) = (world.agent(), changed());
        assert_eq!(commit(&agent, "new")["status"], "succeeded");
        assert_eq!(agent.stdout("git show HEAD:new HEAD~:README.md"), "new\nhello\n");
        assert_eq!(changed(), before);
        world.stop();
    });
}
