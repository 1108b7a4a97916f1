//! What the file tools may not reach, by any name.

use crate::support::*;

const SECRET: &str = "TOKEN=swordfish-0123456789\n";

fn write_to(path: &str) -> Value {
    json!({ "path": path, "content": "changed\n" })
}

#[test]
fn no_tool_leaves_the_workspace() {
    let world = World::new();
    write(&world.at("ws-other/x"), "outside\n");
    world.sh("ln -s ../ws-other out; ln -s ../ws-other/absent dangling");
    let agent = world.agent();
    for path in
        ["../ws-other/x", "out/x", "dangling/x", "absent/../../ws-other/x", world.at("ws-other/x").to_str().unwrap()]
    {
        for (tool, args) in [
            ("fs_read", json!({ "path": path })),
            ("fs_list", json!({ "path": path })),
            ("fs_search", json!({ "pattern": ".", "path": path })),
            ("fs_write", write_to(path)),
            ("fs_edit", json!({ "path": path, "old": "o", "new": "x" })),
            ("fs_move", json!({ "from": path, "to": "here" })),
            ("fs_move", json!({ "from": "README.md", "to": path })),
            ("fs_delete", json!({ "path": path })),
        ] {
            expect(&agent.call(tool, args), "denied");
        }
    }
    expect(&agent.call("fs_write", write_to("dangling")), "denied");
    assert_eq!(agent.result("fs_search", json!({ "pattern": "outside" }))["matches"], json!([]));
    assert_eq!(world.sh("ls ../ws-other; cat ../ws-other/x"), "x\noutside\n");
}

#[test]
fn links_that_stay_inside_work() {
    let world = World::new();
    world.sh("mkdir d; ln -s ../README.md d/relative; ln -s \"$PWD/d\" absolute");
    let agent = world.agent();
    assert_eq!(agent.done("fs_write", write_to("absolute/relative"))["targets"], json!(["README.md"]));
    assert_eq!(world.read("README.md"), "changed\n");
    agent.done("fs_delete", json!({ "path": "d/relative" }));
    assert!(world.exists("README.md") && !world.exists("d/relative"));
}

#[test]
fn a_credential_is_r4_by_every_name_and_cannot_be_approved() {
    let world = World::new();
    let agent = world.agent();
    // The workspace is surveyed first, so what follows has to be noticed as it happens.
    agent.done("fs_list", json!({}));
    for path in [".env", "deep/er/.ENV.local", "real.txt", "vault/a.txt"] {
        world.write(path, SECRET);
    }
    world.write("tls.pem", private_key());
    world.write(
        "secrets.json",
        "\u{feff}password: swordfish".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    world.write(".npmrc", "//registry.example/:_authToken=swordfish\n");
    write(&world.at("user/.ssh/id_ed25519"), SECRET);
    world.sh("ln -s .env soft; ln .env hard; ln tls.pem hard2; mkdir app; ln -s ../real.txt app/.env; ln -s vault .aws; ln ../home/host.key key.txt");
    let broker_key = world.home("operator.key");
    let names = [
        ".env",
        "deep/er/.ENV.local",
        "soft",
        "hard",
        "hard2",
        "real.txt",
        "vault/a.txt",
        "tls.pem",
        ".npmrc",
        ".git/config",
        "key.txt",
    ];
    for path in names.into_iter().chain(["~/.ssh/id_ed25519", broker_key.to_str().unwrap(), "../policy/policy.toml"]) {
        let answer = agent.call("fs_read", json!({ "path": path }));
        expect(&answer, "denied R4");
        world
            .cli(&["approve", text(&answer["id"]), "--confirm", text(&answer["targets"][0])])
            .fails_with("nobody can approve");
        expect(&agent.poll(&answer, 0), "denied R4");
    }
    assert_eq!(
        agent.result("fs_search", json!({ "pattern": "swordfish|PRIVATE|ggh_|repositoryformat" }))["matches"],
        json!([])
    );
}

#[test]
fn look_alikes_of_credentials_are_readable() {
    let world = World::with_policy("fixtures = ['tests/keys/*.pem']");
    world.write("tests/keys/test.pem", private_key());
    world.write("ca.pem", "-----BEGIN CERTIFICATE-----\n");
    world.write(".npmrc", "//registry.example/:_authToken=${NPM_TOKEN}\n");
    world.write(".env.example", SECRET);
    world.write("src/credentials/login.py", "password = getpass.getpass()\n");
    let agent = world.agent();
    for path in ["tests/keys/test.pem", "ca.pem", ".npmrc", ".env.example", "src/credentials/login.py"] {
        agent.done("fs_read", json!({ "path": path }));
    }
}

#[test]
fn settings_and_workflows_are_protected_before_they_exist() {
    let world = World::new();
    for (path, verdict) in [
        (".claude/settings.json", "denied R4"),
        ("a/b/.KILO/plugin/x.js", "denied R4"),
        (".\u{212A}ilo/kilo.json5", "denied R4"),
        (".mcp.json", "denied R4"),
        (".git/hooks/pre-commit", "denied R4"),
        ("sub/.git", "denied R4"),
        ("pkg/.GitHub/Workflows/ci.yml", "pending R3"),
        (".husky/pre-push", "pending R3"),
        (".vscode/tasks.json", "pending R3"),
        (".envrc", "pending R3"),
        ("docs/agents.md", "pending R3"),
    ] {
        expect(&world.agent().call("fs_write", write_to(path)), verdict);
    }
    assert_eq!(world.sh("ls -A"), ".git\nREADME.md\n");
}

#[test]
fn whatever_a_protected_name_links_to_is_protected() {
    let world = World::new();
    world.sh("mkdir -p meta conf scripts; ln -s meta .github; ln -s ../ci meta/workflows; ln -s notes.md CLAUDE.md
              ln -s conf/claude .claude; ln -s ../../scripts/hook .git/hooks/pre-commit; git config core.hooksPath tools/hooks");
    let agent = world.agent();
    expect(&agent.call("fs_write", write_to("ci/build.yml")), "pending R3");
    expect(&agent.call("fs_write", write_to("notes.md")), "pending R3");
    expect(&agent.call("fs_write", write_to("tools/hooks/pre-push")), "pending R3");
    expect(&agent.call("fs_write", write_to("conf/claude/settings.json")), "denied R4");
    expect(&agent.call("fs_write", write_to("scripts/hook")), "denied R4");
    agent.done("fs_write", write_to("meta/ISSUE_TEMPLATE.md"));
}

#[test]
fn a_script_that_gits_configuration_names_is_protected_like_a_hook() {
    at_each_level("", |world, _| {
        world.sh(r#"mkdir src; touch check
            git config hook.lint.command 'sh check src . && "$(git rev-parse --show-toplevel)"/tools/lint build/'
            git config filter.strip.clean 'python3 "my tools/strip.py" %f'
            git config diff.doc.textconv "sh -c 'node text.js; cat'"
            git config alias.t '!./run.sh'
            git config --global gpg.program "$PWD/my tools/sign"
            git config --file shared core.fsmonitor tools/watch; git config include.path ../shared
            git init -q inner; git -C inner config merge.lock.driver './merge.sh %A'
            git -C inner config core.repositoryformatversion 1; git -C inner config extensions.future yes"#);
        let agent = world.agent();
        let scripts = ["check", "tools/lint", "my tools/strip.py", "text.js", "my tools/sign", "tools/watch"];
        for path in scripts.into_iter().chain(["shared", "inner/merge.sh"]) {
            expect(&agent.call("fs_write", write_to(path)), "pending R3");
        }
        for path in ["src/main.rs", "tools/other", "build/out", "run.sh", "merge.sh", "README.md"] {
            agent.done("fs_write", write_to(path));
        }
        agent.call("command_run", json!({ "name": "shell", "args": ["echo changed > check"] }));
        assert_eq!(world.sh("cat check"), "");
    });
}

#[test]
fn what_a_repository_above_the_workspace_runs_in_it_is_protected() {
    let world = World::new();
    world.sh("mkdir app; git config core.hooksPath app/hooks; git config core.fsmonitor app/watch.sh");
    let agent = world.session(json!({ "workspace": world.ws("app") }));
    for path in ["hooks/pre-commit", "watch.sh"] {
        expect(&agent.call("fs_write", write_to(path)), "pending R3");
    }
    agent.done("fs_write", write_to("main.rs"));
}

#[test]
fn a_move_is_judged_for_every_descendant_at_both_ends() {
    let world = World::new();
    world.write("app/.env", SECRET);
    world.write("staging/workflows/ci.yml", "x");
    world.sh("ln -s staging link; mkdir -p a/b; ln -s ../../README.md a/b/up");
    let (agent, before) = (world.agent(), world.snapshot());
    expect(&agent.call("fs_move", json!({ "from": "app", "to": "plain" })), "denied R4");
    expect(&agent.call("fs_delete", json!({ "path": "app", "recursive": true })), "denied R4");
    expect(&agent.call("fs_move", json!({ "from": "staging", "to": ".github" })), "pending R3");
    // A link there would also decide what `.github/hooks` holds.
    expect(&agent.call("fs_move", json!({ "from": "link", "to": ".github" })), "denied R4");
    // One level higher, the link would lead out.
    expect(&agent.call("fs_move", json!({ "from": "a/b", "to": "b" })), "pending R3");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_home_inside_the_workspace_is_out_of_reach() {
    let mut world = World::stopped();
    world.env.push(("GRANTGATE_HOME".into(), world.ws("state/gg").display().to_string()));
    world.start();
    let agent = world.agent();
    expect(&agent.call("fs_read", json!({ "path": "state/gg/host.key" })), "denied R4");
    expect(&agent.call("fs_write", write_to("state/gg/new")), "denied R4");
    expect(&agent.call("fs_move", json!({ "from": "state", "to": "open" })), "denied R4");
    assert_eq!(agent.result("fs_search", json!({ "pattern": "gg[hox]_" }))["matches"], json!([]));
    assert_eq!(agent.result("fs_list", json!({ "glob": "*.key" }))["entries"], json!([]));
}

#[test]
fn a_wide_or_irreversible_change_is_held() {
    let world = World::with_policy("[limits]\ndeleted_files = 3\nchange_mib = 1");
    (0..4).for_each(|n| world.write(&format!("d/{n}"), "x"));
    world.write("big", vec![b'x'; 2 << 20]);
    let agent = world.agent();
    expect(&agent.call("fs_delete", json!({ "path": "d", "recursive": true })), "pending R3");
    expect(&agent.call("fs_write", write_to("big")), "pending R3");
    agent.done("fs_move", json!({ "from": "d", "to": "e" }));
    agent.done("fs_move", json!({ "from": "big", "to": "large" }));
}

#[test]
fn many_r4_attempts_hold_the_session_and_a_few_do_not() {
    let world = World::new();
    let (agent, other) = (world.agent(), world.agent());
    let attempt =
        |times| (0..times).for_each(|_| expect(&agent.call("fs_read", json!({ "path": ".env" })), "denied R4"));
    attempt(4);
    agent.done("fs_write", write_to("a"));
    attempt(6);
    expect(&agent.call("fs_write", write_to("b")), "denied R1");
    other.done("fs_write", write_to("c"));
    assert!(!world.exists("b"));
}

#[test]
fn a_workspace_on_a_protected_path_is_still_protected() {
    let world = World::new();
    world.sh("mkdir -p .github .kube .claude/worktrees/x; echo token > .kube/config");
    let within = |folder| world.session(json!({ "workspace": world.ws(folder) }));
    expect(&within(".github").call("fs_write", write_to("workflows/ci.yml")), "pending R3");
    expect(&within(".kube").call("fs_read", json!({ "path": "config" })), "denied R4");
    expect(&within(".claude").call("fs_write", write_to("settings.json")), "denied R4");
    within(".claude/worktrees/x").done("fs_write", write_to("main.rs"));
}

#[test]
fn an_editors_copy_of_a_credential_is_one_too() {
    let world = World::new();
    let (copies, agent) =
        ([".env~", "#.env#", ".env-local", ".env_prod", "secrets.yml~", "tls.key.bak"], world.agent());
    for path in copies {
        world.write(path, "DB_PASSWORD=swordfish\n");
        expect(&world.agent().call("fs_read", json!({ "path": path })), "denied R4");
    }
    for path in [".env-example", ".envrc", "notes.md~"] {
        world.write(path, "DB_HOST=localhost\n");
        agent.done("fs_read", json!({ "path": path }));
    }
}

#[test]
fn an_editors_copy_is_judged_by_the_name_of_its_original() {
    let world = World::with_policy("fixtures = ['tests/keys/*.p12']");
    let forms = "* *~ #*# .#* .*.swp .*.swo *.bak *.orig *.old *.~2~ *___jb_tmp___ *___jb_old___ *.BAK~ .*.un~";
    for form in forms.split(' ') {
        let read = |folder: &str, name: &str| {
            let path = format!("{folder}/{}", form.replace('*', name).replace("..", "."));
            world.write(&path, "DB_PASSWORD=swordfish\n");
            world.agent().call("fs_read", json!({ "path": path }))
        };
        for (folder, name) in [("a", "id_rsa"), ("a", ".pgpass"), ("a", "secrets.yml"), (".kube", "config")] {
            expect(&read(folder, name), "denied R4");
        }
        for (folder, name) in [("b", "auth.py"), ("b", ".env.example"), ("tests/keys", "test.p12")] {
            expect(&read(folder, name), "granted R0");
        }
    }
    world.write(".aws.bak/notes", "swordfish");
    let agent = world.agent();
    expect(&agent.call("fs_read", json!({ "path": ".aws.bak/notes" })), "denied R4");
    assert_eq!(agent.stdout("grep -rls swordfish a .kube .aws.bak; :"), "");
    // Nothing runs a copy.
    agent.done("fs_write", write_to("AGENTS.md.orig"));
}

#[test]
fn what_runs_by_itself_or_instructs_a_later_agent_is_protected() {
    let world = World::new();
    let settings =
        ".github/hooks/a.json .github/mcp.json .clinerules/hooks/TaskStart .qwen/settings.json .cursorignore";
    let reviewed = ".github/skills/a/SKILL.md .rules MEMORY.md memory-bank/progress.md QWEN.md mise.local.toml \
        .mise/config.toml .config/mise.toml mise/conf.d/a.toml lefthook.toml .lintstagedrc.json .helix/languages.toml";
    for (paths, verdict) in [(settings, "denied R4"), (reviewed, "pending R3")] {
        for path in paths.split_whitespace() {
            expect(&world.agent().call("fs_write", write_to(path)), verdict);
        }
    }
    assert_eq!(world.sh("ls -A"), ".git\nREADME.md\n");
    let agent = world.agent();
    for path in "docs/memory.md firestore.rules src/hooks/use.ts .github/SECURITY.md .nvmrc mise.lock".split(' ') {
        agent.done("fs_write", write_to(path));
    }
}

#[test]
fn rules_roles_and_marks_hold_however_an_accent_is_encoded() {
    let (composed, decomposed) = ("vertr\u{e4}ge", "vertra\u{308}ge");
    for (written, stored) in [(composed, decomposed), (decomposed, composed)] {
        let policy = format!(
            "[[path]]\nname = 'contracts'\nclass = 'R4'\nmatch = ['/{written}/']\n\
             [role.clerk]\ntools = ['fs_*']\nwrite = ['/new/{written}/']"
        );
        at_each_level(&policy, |world, _| {
            let path = format!("{stored}/a.txt");
            world.write(&path, SECRET);
            let agent = world.agent();
            expect(&agent.call("fs_read", json!({ "path": path })), "denied R4");
            assert_eq!(agent.stdout("grep -rs swordfish .; :"), "");
            world.session(json!({ "role": "clerk" })).done("fs_write", write_to(&format!("new/{path}")));

            world.write("confidential/plan.txt", "merger");
            agent.done("fs_read", json!({ "path": "confidential/plan.txt" }));
            agent.done("fs_write", write_to(&format!("{written}.txt")));
            world.write(&format!("{stored}.txt"), "merger");
            assert_eq!(world.agent().result("fs_search", json!({ "pattern": "merger" }))["matches"], json!([]));
        });
    }
}
